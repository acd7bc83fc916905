"""Neural NPLM at the published sizes.

    python -m benchmarks.neural speed 1D 5D 8D 21D     # and the peak memory; beside the NPLM package
    python -m benchmarks.neural select 1D              # the selected clip, then fresh toys against the χ²
    python -m benchmarks.neural power --clip 8         # Expo-1D's five signals
    python -m benchmarks.neural adam                   # against 300,000 Adam epochs on the same toys

The NPLM package (GaiaGrosso/NPLM_package) is timed if this interpreter, or `--peer-python`, imports it.
"""

import argparse
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy import stats

import hepgof
from benchmarks import sources

EPOCHS = 300_000
# The expected and the reference events, the hidden layers and the clip, as published.
SETUPS = {
    "1D": (2000, 200_000, (4,), 8.0),
    "5D": (20_000, 100_000, (5, 5, 5), 2.15),
    "8D": (100_000, 500_000, (10, 10), 0.87),
    "21D": (100_000, 500_000, (6,) * 5, 0.65),
}
SPEED_TOYS = {"1D": 100, "5D": 8, "8D": 2, "21D": 2}
PUBLISHED_POWER = [0.71, 0.79, 0.85, 0.94, 1.00]  # P(Z > 2.1) in arXiv 2305.14137, read off its plots


def simulation(name):
    """Enough events for a toy's data and a reference of the published size."""
    size = sum(SETUPS[name][:2])
    if name == "1D":
        return np.random.default_rng(0).exponential(size=(size, 1))
    if name == "5D":
        return sources.dimuon()[:size, :5]
    return sources.standin({"8D": "susy", "21D": "higgs"}[name])[:size]


def reference(name):
    return hepgof.Reference(simulation(name), expected=SETUPS[name][0])


def timed_toys(name, toys):
    """The seconds a toy with set-up counted, the toys, and the process's peak memory in GB."""
    warm_up = hepgof.Reference(np.random.default_rng(0).normal(size=(5000, 2)), expected=100)
    hepgof.calibrate(warm_up, hepgof.NeuralNPLM(steps=1), toys=1)  # imports, on neither clock
    events, method = reference(name), hepgof.NeuralNPLM(*SETUPS[name][2:], device="cpu")
    start, busy = time.perf_counter(), time.process_time()
    calibration = hepgof.calibrate(events, method, toys=toys, rng=1)
    seconds = np.array([time.perf_counter() - start, time.process_time() - busy]) / toys
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    return seconds, calibration.null_distribution, calibration.converged, peak


def peer_epoch(name, python):
    """The wall-clock and CPU seconds of one epoch of the NPLM package, or None."""
    if subprocess.run([python, "-c", "import NPLM.NNutils"], capture_output=True).returncode:
        return None
    expected, size, layers, clip = SETUPS[name]
    with tempfile.TemporaryDirectory() as folder:
        path, events = Path(folder) / "toy.npz", sources.as_published(simulation(name))[0]
        np.savez(path, events=events, expected=expected, size=size, layers=layers, clip=clip)
        script = Path(__file__).with_name("neural_peer.py")
        output = subprocess.run([python, script, path], capture_output=True, text=True, check=True).stdout
    return np.array(output.split()[-2:], float)


def speed(arguments):
    for name in arguments.setups:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            ours, t, converged, peak = pool.submit(
                timed_toys, name, arguments.toys or SPEED_TOYS[name]
            ).result()
        print(
            f"{name}: {ours[0]:.3g} s a toy ({ours[1]:.3g} s of CPU), mean t {t.mean():.1f}, "
            f"{converged.sum()} of {len(t)} converged, peak memory {peak:.2f} GB",
            flush=True,
        )
        if (epoch := peer_epoch(name, arguments.peer_python)) is not None:
            wall, cpu = epoch * EPOCHS / ours
            print(f"  NPLM package: {1e3 * epoch[0]:.1f} ms an epoch; {wall:,.0f} times ({cpu:,.0f} by CPU)")


def select(arguments):
    for name in arguments.setups:
        events, method = reference(name), hepgof.NeuralNPLM(SETUPS[name][2], None)
        checkpoint = arguments.checkpoints and Path(arguments.checkpoints) / f"{name}.npz"
        selection = hepgof.select_network(events, method, rng=1, checkpoint=checkpoint)
        print(selection, flush=True)
        toys, ndof = arguments.toys or (300 if name == "1D" else 100), selection.chosen.ndof
        calibration = hepgof.calibrate(events, selection.method, toys=toys, rng=2)
        t = calibration.null_distribution
        print(
            f"{name}: {toys} fresh toys, {calibration.converged.sum()} converged, "
            f"t = {t.mean():.1f} ± {t.std():.1f}; "
            f"KS p = {stats.kstest(t, stats.chi2(ndof).cdf).pvalue:.2g} against χ² of {ndof}"
        )


def power(arguments):
    method = hepgof.NeuralNPLM((4,), arguments.clip)
    calibration = hepgof.calibrate(reference("1D"), method, toys=arguments.toys or 3000, rng=arguments.seed)
    print(f"Z = 2.1 is t = {np.quantile(calibration.null_distribution, stats.norm.cdf(2.1)):.1f}")
    for (name, signal), published in zip(sources.expo_signals().items(), PUBLISHED_POWER, strict=True):
        (outcome,) = hepgof.sensitivity(calibration, trials=500, **signal).outcomes
        print(f"{name}: P(Z > 2.1) = {outcome.power(2.1):.2f}, published {published:.2f}", flush=True)


def adam(arguments):
    methods = {
        "default": hepgof.NeuralNPLM((4,), arguments.clip),
        "one start": hepgof.NeuralNPLM((4,), arguments.clip, starts=1),
        "Adam": hepgof.NeuralNPLM((4,), arguments.clip, optimiser="adam", steps=EPOCHS),
    }
    calibration = hepgof.calibrate(reference("1D"), list(methods.values()), toys=arguments.toys or 10, rng=4)
    for name, t in zip(methods, calibration.null_distribution.T, strict=True):
        print(f"{name}: mean t {t.mean():.2f};", *t.round(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for study in (speed, select, power, adam):
        command = commands.add_parser(study.__name__)
        command.set_defaults(study=study)
        command.add_argument("--toys", type=int)
        if study in (speed, select):
            command.add_argument("setups", nargs="+", choices=list(SETUPS))
        else:
            command.add_argument("--clip", type=float, default=8.0)
    commands.choices["power"].add_argument("--seed", type=int, default=3)
    commands.choices["speed"].add_argument("--peer-python", default=sys.executable)
    commands.choices["select"].add_argument("--checkpoints", help="a folder, to resume from")
    arguments = parser.parse_args()
    arguments.study(arguments)


if __name__ == "__main__":
    main()
