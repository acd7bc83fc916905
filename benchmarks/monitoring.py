"""The monitor's speed, false-alarm rate and power, on the toy drift-tube chamber.

    python -m benchmarks.monitoring [--references N]

Every trial has a fresh batch of a random size, and a fresh run where the null includes their spread.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

import hepgof
from example_analyses.drift_tubes.chamber import Chamber


def speed(rng: np.random.Generator) -> hepgof.Monitor:
    """Time a batch of 5000 events against 200,000."""
    good, start = Chamber().tracks(200_000, rng), time.perf_counter()
    monitor = hepgof.Monitor.calibrate(good, rng=rng)
    print(f"calibration on 200,000 events, {monitor.toys} toys: {time.perf_counter() - start:.1f} s")
    with tempfile.TemporaryDirectory() as folder:
        monitor.save(Path(folder) / "monitor.npz")
        monitor = hepgof.Monitor.load(Path(folder) / "monitor.npz")
    times = []
    for _ in range(30):
        batch, wall, cpu = Chamber().tracks(5000, rng), time.perf_counter(), time.process_time()
        monitor.check(batch)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = 1e3 * np.median(times, axis=0)
    print(f"one batch of 5000 events: {wall:.1f} ms, {cpu:.1f} ms of CPU (target: under 50 ms)")
    return monitor


def false_alarms(references: int, runs: int, drifts: bool, rng: np.random.Generator) -> None:
    """Count alarms on good batches of 100 to 20,000 events."""
    day: Callable[[], Chamber] = (lambda: Chamber().on_another_day(rng)) if drifts else Chamber
    pvalues = []
    for _ in range(references):
        good = [day().tracks(40_000 // runs, rng) for _ in range(runs)]
        monitor = hepgof.Monitor.calibrate(good, toys=199, rng=rng)
        sizes = np.exp(rng.uniform(np.log(100), np.log(20_000), 40)).astype(int)
        pvalues += [monitor.check(day().tracks(size, rng)).pvalue for size in sizes]
    rates = ", ".join(f"{np.mean(np.array(pvalues) <= rate):.2%} at {rate:.0%}" for rate in (0.05, 0.01))
    print(f"false alarms, {runs} {'drifting' if drifts else 'steady'} runs: {rates} ({len(pvalues)} batches)")


def power(monitor: hepgof.Monitor, rng: np.random.Generator) -> None:
    """Count alarms on faulty batches of 5000 events."""
    for fault in ("cathode", "threshold"):
        for share in (0.95, 0.9, 0.75):
            chamber = replace(Chamber(), **{fault: share})
            alarms = np.mean([monitor.check(chamber.tracks(5000, rng)).status == "alarm" for _ in range(40)])
            print(f"alarms with the {fault} at {share:.0%}: {alarms:.0%}")


def main() -> None:
    """Print each figure."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--references", type=int, default=25, help="fresh references for each false-alarm rate"
    )
    references, rng = parser.parse_args().references, np.random.default_rng(1)
    power(speed(rng), rng)
    for runs, drifts in [(1, False), (10, False), (5, True), (20, True)] if references else []:
        false_alarms(references, runs, drifts, rng)


if __name__ == "__main__":
    main()
