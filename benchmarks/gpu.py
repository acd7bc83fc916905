"""CUDA against the CPU on the same toys, and both toy rates, at every benchmark size.

    python -m benchmarks.gpu
    python -m benchmarks.gpu mixed 5D --methods network

The events are generated here, so it needs no files. The exit status is 1 if the devices disagree.
Without a GPU it says so, and times the CPU.
"""

import argparse
import time

import numpy as np
import torch
from scipy import stats

import hepgof
from benchmarks.neural import SETUPS
from hepgof.inference.calibration import prepare

# The features, the published kernel's width, and the toys of a network on the CPU and on the GPU.
SIZES = {
    "mixed": (3, 1.5, 60, 500),
    "1D": (1, 0.7, 200, 4000),
    "5D": (5, 3.0, 24, 500),
    "8D": (8, 4.5, 6, 200),
    "21D": (21, 7.0, 6, 200),
}
KERNEL_TOYS = 200, 2000
METHODS = ("published", "kernel", "scan", "network")


def problem(name):
    """A reference and data. The "mixed" one has nuisances, negative weights and a signal."""
    rng, d = np.random.default_rng(0), SIZES[name][0]

    def events(n):
        return np.column_stack([rng.exponential(size=(n, -(-d // 3))), rng.normal(size=(n, d + -d // 3))])

    if name != "mixed":
        expected, size = SETUPS[name][:2]
        return hepgof.Reference(events(expected + size), expected=expected), None
    x, weights = events(20_000), np.where(rng.random(20_000) < 0.1, -0.1, 0.1)
    up, down = (hepgof.Sample(x * [factor, 1, 1], weights) for factor in (1.03, 1 / 1.03))
    nuisances = [hepgof.Nuisance("scale", up=up, down=down), hepgof.Nuisance("rate", norm=0.03)]
    data = np.vstack([events(1600), rng.normal(2, 0.2, (60, d))])
    return hepgof.Reference(hepgof.Sample(x, weights), nuisances=nuisances), data


def method(kind, name, device):
    if kind == "network":
        return hepgof.NeuralNPLM(*(SETUPS[name][2:] if name in SETUPS else ((4,), 2.0)), device=device)
    if kind == "published":
        return hepgof.KernelNPLM.published(sigma=SIZES[name][1], device=device)
    return {"kernel": hepgof.KernelNPLM, "scan": hepgof.LocalScan}[kind](device=device)


def measure(reference, data, settings, toys):
    """The toys, the data's statistics, the seconds of set-up, and the toys a second after it."""
    start = time.perf_counter()
    calibration = prepare(reference, settings, toys, 1)
    job = calibration.blind_job if data is None else calibration.job_for(data)
    job(range(1))  # builds what stays on the device
    ready = time.perf_counter()
    null = job(range(toys)).statistic  # on the host, so the device has finished
    rate = toys / (time.perf_counter() - ready)
    observed = None if data is None else job.measure(calibration.model.observe(data).matched).statistic
    return null, observed, ready - start, rate


def compare(kind, cpu, other):
    """Whether two runs of `measure` agree, and by how much."""
    ours, theirs, width = cpu[0], other[0][: len(cpu[0])], other[0].std(axis=0)
    if kind != "network":
        gap = np.abs(ours - theirs) / width
        if cpu[1] is not None:
            gap = np.vstack([gap, np.abs(cpu[1] - other[1]) / (width + cpu[1] / 10)])
        # An event on the edge of one of a scan's balls can round to either side.
        worst = np.quantile(gap, 0.95) if kind == "scan" else gap.max()
        return bool(worst < 0.02), f"differences of {worst:.1g} widths of t"
    # Rounding can send a network to another minimum, so its toys must agree on average and in distribution.
    gaps = (theirs - ours)[:, 0] / width
    error, p = gaps.std(ddof=1) / len(gaps) ** 0.5, stats.ks_2samp(ours[:, 0], other[0][:, 0]).pvalue
    agree = abs(gaps.mean()) < 0.05 + stats.t(len(gaps) - 1).isf(0.001) * error and p > 0.001
    agree &= cpu[1] is None or np.allclose(cpu[1], other[1], rtol=0.25)
    return bool(agree), f"mean difference {gaps.mean():+.2f} ± {error:.2f} widths of t, KS p = {p:.2g}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", metavar="SIZE", help=f"of {', '.join(SIZES)}; all by default")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--toys", type=int, help="on both devices, in place of each size's own numbers")
    parser.add_argument("--device", default="cuda", help="the device to compare with the CPU")
    arguments = parser.parse_args(arguments)
    if unknown := set(arguments.sizes) - set(SIZES):
        parser.error(f"there is no size {unknown.pop()}")
    device, agreed = arguments.device, True
    if device.startswith("cuda") and not torch.cuda.is_available():
        device = None
        print(f"torch {torch.__version__} finds no GPU: nothing is compared, and only the CPU is timed.")
    elif device.startswith("cuda"):
        print(f"torch {torch.__version__} on {torch.cuda.get_device_name(device)}")
    print(f"CPU threads: {torch.get_num_threads()}")
    for name in arguments.sizes or SIZES:
        reference, data = problem(name)
        for kind in arguments.methods:
            toys = [arguments.toys or n for n in (SIZES[name][2:] if kind == "network" else KERNEL_TOYS)]
            cpu = measure(reference, data, method(kind, name, "cpu"), toys[0])
            line = f"{name:<6}{kind:<10} CPU: set-up {cpu[2]:.1f} s, {cpu[3]:.3g} toys/s"
            if device:
                other = measure(reference, data, method(kind, name, device), toys[1])
                agree, how = compare(kind, cpu, other)
                agreed &= agree
                line += f"; {device}: {other[2]:.1f} s, {other[3]:.3g} toys/s, {other[3] / cpu[3]:.1f} times"
                line += f"; {'agree' if agree else 'DISAGREE'}: {how}"
            print(line, flush=True)
    return int(not agreed)


if __name__ == "__main__":
    raise SystemExit(main())
