"""The default search on a GPU, beside two cores of the same machine, at the papers' sizes.

    python -m benchmarks.gpu_search 5D 21D
    python -m benchmarks.gpu_search 5D --tail

The events are generated here. Imports, the start of CUDA and compilation are off the clock.
"""

import argparse
import time
import warnings
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import hepgof
from benchmarks.gpu import problem
from hepgof.inference.calibration import prepare


def calibration_on(reference, device, toys):
    methods = [replace(method, device=device) for method in prepare(reference, None, 1, 1).methods]
    return prepare(reference, methods, toys, 1)


def timed(reference, device, toys):
    """The job, its toys, the seconds for them with set-up, and the seconds for as many more."""
    start = time.perf_counter()
    job = calibration_on(reference, device, toys).blind_job
    table = job(range(toys))
    middle = time.perf_counter()
    job(range(toys, 2 * toys))
    return job, table.statistic, middle - start, time.perf_counter() - middle


def waits(job):
    """How often the host waits for the GPU in one batch."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        job(range(min(job.batch_size, 1000)))
        torch.cuda.set_sync_debug_mode("default")
    return sum("synchroniz" in str(warning.message) for warning in caught)


def tail(reference, name):
    """A bump of about 5σ, followed on the GPU."""
    rng, x = np.random.default_rng(1), reference.source.values
    data = np.column_stack([rng.permutation(column)[: round(reference.expected)] for column in x.T])
    data[:, -1] += 6.3 / np.sqrt(len(data))
    start = time.perf_counter()
    result = calibration_on(reference, "cuda", 1000).evaluate(data)
    print(
        f"{name}: {result.headline} from {result.method} in {time.perf_counter() - start:.1f} s", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="+", choices=["1D", "5D", "8D", "21D"])
    parser.add_argument(
        "--cpu-toys", type=int, default=100, help="the CPU's time for 1000 is scaled from these"
    )
    parser.add_argument("--tail", action="store_true", help="also follow a signal into the tail")
    given = parser.parse_args()
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name()}")
    torch.set_num_threads(2)
    threadpool_limits(2)
    small = hepgof.Reference(np.random.default_rng(0).gamma(3, size=(30_000, 5)), expected=3000)
    for device in ("cpu", "cuda"):
        timed(small, device, 20)
    for name in given.sizes:
        reference, _ = problem(name)
        torch.cuda.reset_peak_memory_stats()
        job, null, whole, more = timed(reference, "cuda", 1000)
        line = f"{name}: GPU {whole:.2f} s, and {more:.2f} s for 1000 more; {waits(job)} waits in a batch"
        line += f"; {torch.cuda.max_memory_allocated() / 2**30:.1f} GB"
        del job
        if toys := given.cpu_toys:
            _, theirs, first, again = timed(reference, "cpu", toys)
            gap = np.abs(null[:toys] - theirs)
            line += f"; two cores {first + again * (1000 / toys - 1):.1f} s and {again * 1000 / toys:.1f} s"
            line += f"; {np.mean(gap < np.maximum(0.05, 1e-3 * theirs)):.1%} of t within 0.05 or 0.1%"
        print(line, flush=True)
        if given.tail:
            tail(reference, name)


if __name__ == "__main__":
    main()
