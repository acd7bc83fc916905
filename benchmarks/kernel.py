"""The published statistic's toy rate, with set-up counted, beside Falkon's in the same run.

    python -m benchmarks.kernel 1D 5D 21D

Falkon is timed where `nplm.LogFalkonNPLM` (mletizia/kernel-nplm) can be imported. It runs in float64, in a
process of its own, with glibc told to keep freed memory. In 21D that takes over 20 GB; with tcmalloc
preloaded and TCMALLOC_RELEASE_RATE=0 it takes less, and Falkon is faster still.
"""

import argparse
import importlib.util
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import hepgof
from benchmarks import sources

CENTERS, PENALTY = 1000, 1e-6


def setup(name):
    """The simulation, the expected events, the size of a toy's reference, and the kernel's width."""
    if name == "1D":
        return np.random.default_rng(0).exponential(size=(202_000, 1)), 2000, 200_000, 0.7
    if name == "5D":
        return sources.as_published(sources.dimuon()[:120_000, :5])[0], 20_000, 100_000, 3.0
    events = sources.standin({"8D": "susy", "21D": "higgs"}[name])[:600_000]
    return sources.as_published(events)[0], 100_000, 500_000, {"8D": 4.5, "21D": 7.0}[name]


def falkon_toy(events, expected, size, sigma):
    from nplm import LogFalkonNPLM

    labels = (np.arange(len(events)) >= size).astype(float)
    config = {
        "sigma": sigma,
        "M": CENTERS,
        "lambda": PENALTY,
        "NR": expected,
        "cpu": True,
        "verbose": 0,
        "seed": 1,
    }
    start = time.perf_counter()
    t = LogFalkonNPLM(config).compute_statistic(events, labels)
    return time.perf_counter() - start, t


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="+", choices=["1D", "5D", "8D", "21D"])
    parser.add_argument("--toys", type=int, default=1000)
    arguments = parser.parse_args()
    warm_up = hepgof.Reference(np.random.default_rng(0).normal(size=(5000, 2)), expected=100)
    hepgof.calibrate(
        warm_up, hepgof.KernelNPLM.published(sigma=1, centers=50), toys=2
    )  # imports, on neither clock
    for name in arguments.setups:
        events, expected, size, sigma = setup(name)
        method = hepgof.KernelNPLM.published(sigma=sigma, centers=CENTERS, penalty=PENALTY, device="cpu")
        start = time.perf_counter()
        calibration = hepgof.calibrate(
            hepgof.Reference(events, expected=expected), method, toys=arguments.toys, rng=1
        )
        ours, null = time.perf_counter() - start, calibration.null_distribution
        line = f"{name}: {arguments.toys} toys in {ours:.2f} s, t = {null.mean():.1f} ± {null.std():.1f}"
        del calibration
        if importlib.util.find_spec("falkon") and importlib.util.find_spec("nplm"):
            os.environ.update(MALLOC_TRIM_THRESHOLD_=str(2**35), MALLOC_MMAP_MAX_="0")
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                theirs, t = pool.submit(falkon_toy, events, expected, size, sigma).result()
            times = theirs * arguments.toys / ours
            line += f"; Falkon: one toy in {theirs:.1f} s, t = {t:.1f}; {times:,.0f} times"
        print(line, flush=True)


if __name__ == "__main__":
    main()
