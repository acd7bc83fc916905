"""Every method and interface, on small and large inputs that nothing was tuned to.

    python -m benchmarks.matrix [WORD ...]

It prints the rows whose names hold one of the words, or all; docs/performance.md sums them up. Each row runs
in a process of its own.

The floor is the time that this machine's fastest product and copy need for the least that a row must do:
read its input, write each toy's data and, for kernels, build the basis and take one gradient a toy.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import psutil
from scipy import stats

import hepgof
from hepgof.inference.calibration import prepare
from hepgof.inference.toys import Job

ENOUGH = 1.0  # seconds of a baseline's toys, from which the rest are extrapolated
PEERS = {
    "Pearson": lambda a, b: stats.chi2_contingency(
        [np.histogram(x, np.quantile(b, np.linspace(0, 1, 11)))[0] for x in (a, b)]
    ),
    "KolmogorovSmirnov": lambda a, b: stats.ks_2samp(a, b, method="asymp"),
    "CramerVonMises": lambda a, b: stats.cramervonmises_2samp(a, b, method="asymptotic"),
    "AndersonDarling": lambda a, b: stats.anderson_ksamp([a, b], variant="midrank"),
}


@dataclass(frozen=True)
class Row:
    """One test of data against ten times as many simulated events."""

    method: str = "default"
    features: int = 4
    events: int = 50_000
    nuisances: int = 0
    weighted: bool = False
    toys: int = 1000
    interface: str = "Python"

    def __str__(self):
        extras = ["weighted"] * self.weighted + [f"{self.nuisances} nuisances"] * bool(self.nuisances)
        return ", ".join(
            [self.interface, self.method, f"{self.features}D", f"{self.events:,} events", *extras]
        )

    def draw(self, count, seed):
        """Skewed and correlated events."""
        z = np.random.default_rng(seed).standard_normal((count, self.features))
        z[:, 1:] += 0.4 * z[:, :-1]
        return np.exp(0.3 * z) + 0.2 * z

    def inputs(self):
        """The data, the simulation and its weights, of which a fifth are negative."""
        rng, weights = np.random.default_rng(2), None
        if self.weighted:
            weights = rng.lognormal(0, 0.4, self.events) * rng.choice([1, -1], self.events, p=[0.8, 0.2])
        return self.draw(self.events // 10, 0), self.draw(self.events, 1), weights

    def reference(self, events, weights):
        nominal, rng = hepgof.Sample(events, weights), np.random.default_rng(3)
        tilts = (0.02 * np.cos(events @ rng.normal(size=self.features)) for _ in range(self.nuisances))
        scale = 1.0 if weights is None else weights
        nuisances = [
            hepgof.Nuisance(f"n{k}", up=hepgof.Sample(nominal, scale * np.exp(tilt)))
            for k, tilt in enumerate(tilts)
        ]
        return hepgof.Reference(nominal, expected=self.events // 10, nuisances=nuisances)

    @property
    def methods(self):
        return None if self.method == "default" else getattr(hepgof, self.method)()


ONE_FEATURE = (*PEERS, "Deviance", "Moran", "RPS", "C2ST", "KernelNPLM", "NeuralNPLM")
SEVERAL = ("Deviance", "KolmogorovSmirnov", "C2ST", "KernelNPLM", "FeatureNPLM", "LocalScan", "TailScan")
ROWS = [
    *(Row(method, 1, toys=200 if method in ("C2ST", "NeuralNPLM") else 1000) for method in ONE_FEATURE),
    *(Row(method, toys=200 if method == "C2ST" else 1000) for method in SEVERAL),
    Row("NeuralNPLM", toys=20),
    *(Row(events=events) for events in (100, 5000, 50_000, 500_000)),
    *(Row(features=features) for features in (1, 15, 50)),
    *(Row(features=1, events=events, toys=100) for events in (1_000_000, 10_000_000)),
    Row("Deviance", events=10_000_000, toys=100),
    Row(weighted=True),
    Row("Deviance", weighted=True),
    *(Row(method, nuisances=count) for method in ("default", "Deviance") for count in (10, 100)),
    Row("KolmogorovSmirnov", 1, nuisances=10, weighted=True),
    *(Row(events=events, interface=way) for way in ("CLI", "coffea", "dask") for events in (5000, 500_000)),
    *(Row("Deviance", events=10_000_000, toys=100, interface=way) for way in ("CLI", "coffea")),
]


def in_python(row):
    """The row's seconds, its baseline's name and seconds, and the operations of its floor."""
    from hepgof.cli.workers import connect

    data, *simulation = row.inputs()
    hepgof.goodness_of_fit(
        row.draw(30, 0), row.draw(600, 1), row.methods, toys=2, max_significance=None
    )  # imports
    start = time.perf_counter()
    with connect(2, None) if row.interface == "dask" else nullcontext() as client:
        calibration = prepare(row.reference(*simulation), row.methods, row.toys, 1)
        calibration.evaluate(data, executor=client, max_significance=None)
        seconds = time.perf_counter() - start
    if row.interface == "dask":
        return seconds, None
    model = calibration.model if calibration.model.blind else calibration.model.rehearsal()
    statistics = [method.freeze(model) for method in calibration.methods]
    kernels = [kernel for statistic in statistics for kernel in getattr(statistic, "kernels", ())]
    operations = sum(
        2 * len(k.points) * k.basis.rank * (len(k.basis.centers) + 3 * row.toys) for k in kernels
    )
    name, job = "one toy a call", Job(model, statistics, model.auxiliary.values)

    def toy(number):
        job(range(number, number + 1))

    if row.method in PEERS and row.features == 1 and not row.weighted:
        name = "scipy"
        warnings.filterwarnings("ignore", "p-value")

        def toy(number):
            pooled = np.random.default_rng(number).permutation(simulation[0][:, 0])
            PEERS[row.method](pooled[: len(data)], pooled[len(data) :])

    toy(0)
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < ENOUGH:
        toy(done := done + 1)
    return seconds, (name, (time.perf_counter() - start) / done * row.toys, operations)


def from_files(row):
    """The seconds of `hepgof test` on parquet files, or of `hepgof run` on ROOT trees, with its report."""
    import pyarrow as pa
    import pyarrow.parquet
    import uproot

    with tempfile.TemporaryDirectory() as folder:
        for name, events in zip(("data", "simulation"), row.inputs(), strict=False):
            columns = {f"x{j}": np.ascontiguousarray(column) for j, column in enumerate(events.T)}
            if row.interface == "CLI":
                pyarrow.parquet.write_table(pa.table(columns), Path(folder, f"{name}.parquet"))
            else:
                with uproot.recreate(Path(folder, f"{name}.root"), compression=None) as file:
                    tree = file.mktree("Events", dict.fromkeys(columns, "f8"))
                    for k in range(0, len(events), 50_000):
                        tree.extend({key: column[k : k + 50_000] for key, column in columns.items()})
        settings = {"expected": row.events // 10, "toys": row.toys}
        settings |= {} if row.method == "default" else {"methods": row.method}
        command = ["test", "data.parquet", "simulation.parquet"]
        command += [f"--{key}={value}" for key, value in settings.items()]
        if row.interface == "coffea":
            settings |= {"data": "data.root", "simulation": "simulation.root", "features": list(columns)}
            Path(folder, "analysis.yaml").write_text(json.dumps(settings))
            command = ["run", "analysis.yaml"]
        command += ["--max-significance=none"]
        del events, columns
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "hepgof", *command], cwd=folder, check=True, capture_output=True
        )
        return time.perf_counter() - start, None


def watched(function, *arguments):
    """The function's result from a new process, and the peak memory of it and its children in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        future, peak = pool.submit(function, *arguments), 0
        while wait([future], 0.1).not_done:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in psutil.Process().children(recursive=True)))
        return future.result(), peak / 2**30


def machine():
    """Float32 operations and copied bytes a second."""
    import torch

    a, source = torch.ones(2048, 2048), torch.ones(2**26)
    target = source.clone()
    product, copy = (
        min(timeit.repeat(work, number=1)) for work in (lambda: a @ a, lambda: target.copy_(source))
    )
    return 2 * len(a) ** 3 / product, source.nbytes / copy


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="such as dask, weighted or 50D")
    words = parser.parse_args().words
    (rate, bandwidth), _ = watched(machine)
    print(f"{rate / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.0f} GB/s\n")
    print("| row | toys | time | peak memory | baseline | its time | floor / time |\n" + "|---" * 7 + "|")
    measured = {}

    def measure(row):
        if row not in measured:
            measured[row] = watched(from_files if row.interface in ("CLI", "coffea") else in_python, row)
        return measured[row]

    for row in ROWS:
        if words and not any(word in str(row) for word in words):
            continue
        (seconds, _), memory = measure(row)
        (plain, (name, baseline, operations)), _ = measure(replace(row, interface="Python"))
        if row.interface != "Python":
            name, baseline = "Python", plain
        moved = 8 * row.events * (row.features * (1 + row.toys / 10) + row.nuisances + row.weighted)
        share = (operations / rate + moved / bandwidth) / seconds
        cells = (
            row,
            row.toys,
            f"{seconds:.2f} s",
            f"{memory:.1f} GB",
            name,
            f"{baseline:.1f} s",
            f"{share:.1%}",
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
