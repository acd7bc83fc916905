"""Expo-1D: the default search beside the classical tests, and with nuisances.

python -m benchmarks.expo
"""

import numpy as np

import hepgof
from benchmarks import sources

SEED = 11


def cell(outcome):
    return f"{'≥ ' * outcome.is_bound}{outcome.median:.2f} ± {outcome.error:.2f}"


def calibrated(events, expected, methods, toys):
    return hepgof.calibrate(hepgof.Reference(events, expected=expected), methods, toys=toys, rng=SEED)


def expo():
    events = np.random.default_rng(SEED).exponential(size=sources.EXPO_REFERENCE + sources.EXPO_EVENTS)
    methods = {
        "default": None,
        "X²": hepgof.Pearson(),
        "KS": hepgof.KolmogorovSmirnov(),
        "CvM": hepgof.CramerVonMises(),
        "AD": hepgof.AndersonDarling(),
        "Moran": hepgof.Moran(),
        "RPS": hepgof.RPS(),
        "C2ST": hepgof.C2ST(),
    }
    signals = sources.expo_signals()
    print("| method | " + " | ".join(signals) + " |\n" + "|---" * (len(signals) + 1) + "|")
    for name, method in methods.items():
        calibration = calibrated(events, sources.EXPO_EVENTS, method, 20_000)
        outcomes = [
            hepgof.sensitivity(calibration, **signal, trials=300).outcomes[0] for signal in signals.values()
        ]
        print(f"| {name} | " + " | ".join(map(cell, outcomes)) + " |", flush=True)


def systematics():
    """Expo-1D with 5% in the scale and the normalisation."""
    events = np.random.default_rng(SEED).exponential(size=sources.EXPO_REFERENCE + sources.EXPO_EVENTS)
    nuisances = [
        hepgof.Nuisance("scale", up=events * np.exp(0.05), down=events * np.exp(-0.05)),
        hepgof.Nuisance("norm", norm=0.05),
    ]
    reference = hepgof.Reference(events, expected=sources.EXPO_EVENTS, nuisances=nuisances)
    calibration = hepgof.calibrate(reference, toys=20_000, rng=SEED)
    outcomes = [
        hepgof.sensitivity(calibration, **s, trials=300).outcomes[0] for s in sources.expo_signals().values()
    ]
    print("| default, 5% nuisances | " + " | ".join(map(cell, outcomes)) + " |", flush=True)


if __name__ == "__main__":
    expo()
    systematics()
