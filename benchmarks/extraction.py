"""Extraction against a bare coffea processor, its growth with the input, and toys on two workers.

    python -m benchmarks.extraction [--events 10000000] [--skip-toys]

Each extraction runs in a fresh process. Times are CPU seconds, but for the workers' wall clock.
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import awkward as ak
import numpy as np
import psutil
import uproot
from coffea import processor
from coffea.nanoevents import BaseSchema

import hepgof
import hepgof.processors.running
from hepgof.analysis import Analysis
from hepgof.cli.workers import connect

FILES, CHUNK = 10, 200_000
CONFIG = {
    "cuts": "nMuon >= 2 && Muon_pt[0] > 20 && MET < 100",
    "features": ["Muon_pt[0]", "Muon_pt[1]", "Muon_eta[0] - Muon_eta[1]", "MET"],
    "chunk_size": CHUNK,
}


def write_files(folder: Path, events: int) -> list[str]:
    """Ten compressed trees with the same events, each with a UUID of its own."""
    rng, count = np.random.default_rng(0), events // FILES
    muons = rng.poisson(2.0, count)
    flat = {"pt": rng.exponential(40, muons.sum()), "eta": rng.normal(size=muons.sum())}
    branches = {
        "Muon": ak.zip({key: ak.unflatten(values.astype("f4"), muons) for key, values in flat.items()}),
        "MET": rng.exponential(30, count).astype("f4"),
        "genWeight": rng.normal(1, 0.1, count).astype("f4"),
    }
    first = folder / "part_0.root"
    with uproot.recreate(first) as file:
        tree = file.mktree("Events", {key: values[:0] for key, values in branches.items()})
        for start in range(0, count, 20_000):
            tree.extend({key: values[start : start + 20_000] for key, values in branches.items()})
    with uproot.open(first) as file:
        identity = file.file.fUUID
    for k in range(1, FILES):
        (folder / f"part_{k}.root").write_bytes(first.read_bytes().replace(identity, rng.bytes(16)))
    return sorted(map(str, folder.glob("part_*.root")))


def only_reads(events: ak.Array) -> int:
    """Reads the branches and does nothing with them."""
    ak.materialize(events[["nMuon", "Muon_pt", "Muon_eta", "MET", "genWeight"]])
    return len(events)


def selects(events: ak.Array) -> list[np.ndarray]:
    """The same job as CONFIG, as an analyst would write it."""
    events = events[
        (events.nMuon >= 2) & ak.fill_none(ak.firsts(events.Muon_pt) > 20, False) & (events.MET < 100)
    ]
    pt, eta = events.Muon_pt, events.Muon_eta
    columns = [pt[:, 0], pt[:, 1], eta[:, 0] - eta[:, 1], events.MET, events.genWeight]
    return [np.column_stack([ak.to_numpy(column) for column in columns])]


def measure(job: str, files: list[str]) -> tuple[float, float, float]:
    """CPU seconds, the growth of the peak memory in MB, and the output's size in MB."""
    with tempfile.TemporaryDirectory() as folder:
        before, start, size = psutil.Process().memory_info().rss, time.process_time(), 0
        if job == "hepgof":
            path = Path(folder, "analysis.yaml")
            path.write_text(
                json.dumps(
                    CONFIG | {"data": "unused.root", "simulation": {"files": files, "weight": "genWeight"}}
                )
            )
            events = Analysis(path).inputs.prediction.nominal()["simulation"]
            size = events.values.nbytes + events.weights.nbytes + events.ids.nbytes
        else:
            runner = processor.Runner(
                processor.IterativeExecutor(status=False), schema=BaseSchema, chunksize=CHUNK
            )
            output = runner({"simulation": files}, globals()[job], treename="Events")
            size = np.concatenate(output).nbytes if job == "selects" else 0
        seconds = time.process_time() - start
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before) / 1e6, size / 1e6


def fresh(function, *arguments):
    """The function's result, from a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def toy_rate(workers: int, toys: int) -> float:
    """Toys a second, after the workers have loaded their libraries."""
    rng = np.random.default_rng(0)
    reference, method = hepgof.Reference(rng.normal(size=(30_000, 3)), expected=3000), hepgof.KernelNPLM()
    with connect(workers, None) as client:
        hepgof.calibrate(reference, method, toys=16, rng=0, executor=client)
        start = time.perf_counter()
        hepgof.calibrate(reference, method, toys=toys, rng=0, executor=client)
        return toys / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--toys", type=int, default=16_000)
    parser.add_argument("--skip-toys", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = fresh(write_files, Path(folder), options.events)
        small, large = fresh(measure, "hepgof", files[:1]), fresh(measure, "hepgof", files)
        for events, (seconds, memory, size) in ((options.events // FILES, small), (options.events, large)):
            print(f"{events:>12,} events: {seconds:6.2f} s, {memory:5.0f} MB for an output of {size:.0f} MB")
        print(f"ten times the events take {large[0] / small[0]:.1f} times as long")
        for job, what in (("selects", "makes the same selection"), ("only_reads", "only reads the branches")):
            seconds = fresh(measure, job, files)[0]
            print(
                f"a bare processor that {what}: {seconds:.2f} s; hepgof takes "
                f"{large[0] / seconds:.2f} times that"
            )
    if not options.skip_toys:
        one, two = toy_rate(1, options.toys), toy_rate(2, options.toys)
        print(f"toys a second: {one:.0f} on one worker, {two:.0f} on two, {two / one:.2f} times (target 1.8)")


if __name__ == "__main__":
    main()
