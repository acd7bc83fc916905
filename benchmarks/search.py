"""What the default search costs: 1000 toys with set-up, each row in a process of its own.

python -m benchmarks.search [ROW ...]
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import hepgof
from benchmarks import sources


def paper(events, expected):
    return partial(hepgof.calibrate, hepgof.Reference(events, expected=expected), rng=1)


def nuisances(count):
    """5D dimuons with weight variations along random smooth directions."""
    events, rng = sources.dimuon()[:120_000, :5], np.random.default_rng(0)
    nominal, bounded = hepgof.Sample(events), np.tanh((events - events.mean(axis=0)) / events.std(axis=0))
    tilts = (0.01 * np.sin(bounded @ rng.normal(size=5) + rng.uniform(0, 6)) for _ in range(count))
    varied = [
        hepgof.Nuisance(
            f"n{k}", up=hepgof.Sample(nominal, np.exp(tilt)), down=hepgof.Sample(nominal, np.exp(-tilt))
        )
        for k, tilt in enumerate(tilts)
    ]
    return partial(hepgof.calibrate, hepgof.Reference(nominal, expected=20_000, nuisances=varied), rng=1)


def two_arrays(size):
    data, simulation = np.random.default_rng(0).gamma(3, size=(2, size, 5))
    return partial(hepgof.goodness_of_fit, data, simulation, rng=1)


def generated(count, features):
    """Correlated features, of which every other one has a long tail."""
    rng = np.random.default_rng(0)
    events = rng.normal(size=(count, features)) + 0.5 * rng.normal(size=(count, 1))
    events[:, ::2] = np.exp(0.6 * events[:, ::2])
    return events


ROWS = {
    "1D": lambda: paper(np.random.default_rng(0).exponential(size=202_000), 2000),
    "5D": lambda: nuisances(0),
    "5D-20-nuisances": lambda: nuisances(20),
    "8D": lambda: paper(sources.standin("susy"), 100_000),
    "21D": lambda: paper(sources.standin("higgs"), 100_000),
    "21D-generated": lambda: paper(generated(600_000, 21), 100_000),
    "arrays-10k": lambda: two_arrays(10_000),
    "arrays-100k": lambda: two_arrays(100_000),
}


def measure(row, toys):
    hepgof.goodness_of_fit(
        np.arange(10.0) / 7, np.arange(300.0) / 7, toys=1, max_significance=None
    )  # imports
    run, marks = ROWS[row](), []
    start = time.perf_counter()
    run(toys=toys, progress=lambda done, total: marks.append((total, done, time.perf_counter())))
    marks = [mark[1:] for mark in marks if mark[0] == toys]  # the others are the set-up's
    seconds, memory = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    (first, begun), (last, ended) = marks[0], marks[-1]
    each = f"{1000 * (ended - begun) / (last - first):.1f} ms" if last > first else ""
    return f"| {row} | {toys} | {seconds:.1f} s | {each} | {memory:.1f} GB |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--toys", type=int, default=1000)
    arguments = parser.parse_args()
    print("| set-up | toys | time | each toy after the first batch | peak memory |\n" + "|---" * 5 + "|")
    for row in arguments.rows or ROWS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure, row, arguments.toys).result(), flush=True)


if __name__ == "__main__":
    main()
