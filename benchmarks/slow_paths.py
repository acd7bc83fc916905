"""Jobs that are slow for other reasons than their toys: many shifts, repeated data, and a busy machine.

    python -m benchmarks.slow_paths [shifts] [evaluate] [busy]

The first two print CPU times. `busy` also prints wall times, which need a machine that is otherwise quiet.
"""

import argparse
import subprocess
import sys
import time

import numpy as np

import hepgof
from benchmarks.matrix import Row
from hepgof.model.build import build_model
from hepgof.numerics.threads import cores


def seconds(work, clock=time.process_time):
    start = clock()
    work()
    return clock() - start


def shifted(events, count):
    """A reference whose shifts each scale one feature by about 1%, and move events across a cut."""

    def selected(k, sign):
        x, d = events.copy(), events.shape[1]
        x[:, k % d] *= 1 + sign * 0.01 * (1 + 0.5 * np.cos(0.1 * k * events[:, (k + 1) % d]))
        return x[x[:, 0] > 0.5]

    nominal = selected(0, 0)
    nuisances = [hepgof.Nuisance(f"n{k}", up=selected(k, 1), down=selected(k, -1)) for k in range(count)]
    return hepgof.Reference(nominal, expected=len(nominal) / 10, nuisances=nuisances)


def shifts(size=200_000):
    events = Row(features=5).draw(size, 1)
    hepgof.calibrate(shifted(events[:3000], 1), toys=2)  # imports
    reference = shifted(events, 30)
    first, again = (seconds(lambda: build_model(reference, 1)) for _ in range(2))
    plain = seconds(lambda: hepgof.calibrate(shifted(events, 0), kernels_and_scans(), rng=1))
    print(f"30 shifts: {first:.1f} s, and {again:.1f} s once learned; 1000 toys without them: {plain:.1f} s")
    model, data = build_model(reference, 1), shifted(Row(features=5).draw(size // 10, 5), 0).source
    first, again = (seconds(lambda: model.observe_pooled(data)) for _ in range(2))
    print(f"taking them to the data's fit: {first:.1f} s, and {again:.1f} s once learned")


def kernels_and_scans():
    return [hepgof.KernelNPLM(), hepgof.LocalScan(), hepgof.TailScan(), hepgof.FeatureNPLM()]


def evaluate():
    draw = Row(features=6).draw
    for name, methods in (("kernels and scans", kernels_and_scans()), ("the default search", None)):
        calibration = hepgof.calibrate(
            hepgof.Reference(draw(200_000, 1), expected=5000), methods, toys=20, rng=1
        )
        times = [
            seconds(lambda k=k, c=calibration: c.evaluate(draw(5000, k), max_significance=None))
            for k in range(2, 8)
        ]
        print(f"evaluate with {name}: {times[0]:.2f} s at first, then {np.median(times[1:]):.2f} s")


def busy():
    arrays = np.random.default_rng(0).gamma(3, size=(2, 5000, 5))

    def search():
        hepgof.goodness_of_fit(*arrays, kernels_and_scans(), toys=300, rng=1, max_significance=None)

    def report(where):
        start = time.process_time()
        print(
            f"{where}: {seconds(search, time.perf_counter):.1f} s, {time.process_time() - start:.1f} s of CPU"
        )

    search()  # imports
    report("alone")
    jobs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(cores())]
    try:
        report("with a job on each core")
    finally:
        for job in jobs:
            job.kill()
            job.wait()


if __name__ == "__main__":
    known = {job.__name__: job for job in (shifts, evaluate, busy)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", choices=known)
    for name in parser.parse_args().jobs or known:
        known[name]()
