"""A 4σ threshold from toys alone, and how far a χ² fitted to a few toys can be trusted.

    python -m benchmarks.tail --toys 1000000 --shards 10

Expo-1D toys of `KernelNPLM` are thrown in shards, saved, and merged.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import stats

import hepgof
from benchmarks import sources
from hepgof.inference.pvalues import fit_chi_square

FEW = 1000
LEVELS = (2, 3, 4)


def throw(toys, shards):
    events = np.random.default_rng(0).exponential(size=sources.EXPO_REFERENCE + sources.EXPO_EVENTS)
    reference = hepgof.Reference(events, expected=sources.EXPO_EVENTS)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{k}.npz") for k in range(shards)]
        for k, path in enumerate(paths):
            hepgof.calibrate(reference, hepgof.KernelNPLM(), toys=toys, rng=1, shard=(k, shards)).save(path)
            if k in (0, shards - 1):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                print(f"after shard {k}: {peak:.0f} MB at most")
        return hepgof.Calibration.merge(map(hepgof.Calibration.load, paths))


def compare(channels, null):
    """For each Z by toys, the Z of a χ² fitted to 1000 of them: its median and 95th percentile."""
    print(f"| channel | χ² accepted | {' | '.join(f't at {z}σ | χ² says' for z in LEVELS)} |")
    print("|---" * (2 + 2 * len(LEVELS)) + "|")
    for name, column in zip(channels, null.T, strict=True):
        fits = [
            fit_chi_square(column[start : start + FEW])
            for start in range(0, min(len(column), 300 * FEW), FEW)
        ]
        curves, cells = [curve for curve in fits if curve], []
        for threshold in np.quantile(column, stats.norm.cdf(LEVELS)):
            said = np.quantile(
                [stats.norm.isf(curve.sf(threshold)) for curve in curves] or [np.nan], [0.5, 0.95]
            )
            cells.append(f"{threshold:.1f} | {said[0]:.2f}, {said[1]:.2f}")
        print(f"| {name} | {len(curves) / len(fits):.0%} | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toys", type=int, default=1_000_000)
    parser.add_argument("--shards", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="save the merged calibration here")
    arguments = parser.parse_args()
    start, used = time.perf_counter(), time.process_time()
    calibration = throw(arguments.toys, arguments.shards)
    seconds, used = time.perf_counter() - start, time.process_time() - used
    print(f"{arguments.toys:,} toys in {seconds:.0f} s ({used:.0f} s of CPU)")
    if arguments.keep:
        calibration.save(arguments.keep)
    compare(calibration.channels, calibration.null_distribution)


if __name__ == "__main__":
    main()
