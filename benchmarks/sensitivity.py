"""The default search with half the data, beside the published statistic with all of it; and Expo-1D.

    python -m benchmarks.sensitivity expo systematics zprime eft susy higgs shapes unseen

It prints the tables of docs/sensitivity.md. The stand-ins come from HEPGOF_STANDINS.
"""

import argparse

import numpy as np

import hepgof
from benchmarks import sources

SEED = 11


def cell(outcome):
    return f"{'≥ ' * outcome.is_bound}{outcome.median:.2f} ± {outcome.error:.2f}"


def calibrated(events, expected, methods, toys):
    return hepgof.calibrate(hepgof.Reference(events, expected=expected), methods, toys=toys, rng=SEED)


def half_and_full(simulation, expected, sigma, signals, toys, trials):
    """One row for each of `signals`, {name: (events, yield with all the data)}.

    A yield of None becomes the one that gives the published statistic a Z of about 2.5.
    """
    scaled, *others = sources.as_published(simulation, *(events for events, _ in signals.values()))
    cells = {name: [] for name in signals}
    runs = (
        (scaled, others, 1, hepgof.KernelNPLM.published(sigma=sigma)),
        (simulation, [events for events, _ in signals.values()], 0.5, None),
    )
    for events, samples, share, methods in runs:
        calibration = calibrated(events, share * expected, methods, toys)
        for (name, (_, count)), sample in zip(signals.items(), samples, strict=True):
            if count is None:
                tried = np.geomspace(15, 1000, 10)
                study = hepgof.sensitivity(calibration, signal=sample, yields=tried.tolist(), trials=30)
                medians = np.maximum.accumulate([outcome.median for outcome in study.outcomes])
                signals[name] = signals[name][0], (count := round(np.interp(2.5, medians, tried)))
            (outcome,) = hepgof.sensitivity(
                calibration, signal=sample, yields=share * count, trials=trials
            ).outcomes
            cells[name].append(cell(outcome))
            if outcome.by_method:
                cells[name].append(max(outcome.by_method, key=lambda key: outcome.by_method[key].median))
        del calibration
    for name, (_, count) in signals.items():
        print(f"| {name} | {count} | {toys:,} | " + " | ".join(cells[name]) + " |", flush=True)


def zprime():
    yields = {200: 80, 300: 45, 600: 20}
    signals = {
        f"5D, Z' {m} GeV": (sources.standin("dimuon", f"zprime{m}")[:, :5], n) for m, n in yields.items()
    }
    half_and_full(sources.standin("dimuon", "sm")[:120_000, :5], 20_000, 3.0, signals, 2000, 150)


def susy():
    signals = {"8D, SUSY": (sources.standin("susy", "signal"), 400)}
    half_and_full(sources.standin("susy"), 100_000, 4.5, signals, 600, 80)


def higgs():
    signals = {"21D, heavy Higgs": (sources.standin("higgs", "signal"), 2200)}
    half_and_full(sources.standin("higgs"), 100_000, 7.0, signals, 600, 60)


def eft():
    """The authors' EFT sample replaces the Standard Model: 20,052 events for 20,000."""
    simulation, other = sources.dimuon()[:120_000, :5], sources.dimuon("eft")[:, :5]
    runs = (
        (*sources.as_published(simulation, other), 1, hepgof.KernelNPLM.published(sigma=3.0)),
        (simulation, other, 0.5, None),
        (simulation, other, 1, None),
    )
    cells = []
    for events, alternative, share, methods in runs:
        calibration = calibrated(events, share * 20_000, methods, 400)
        study = hepgof.sensitivity(calibration, alternative=alternative, yields=share * 20_052, trials=100)
        cells.append(cell(study.outcomes[0]))
    print(f"| 5D, EFT | | 400 | {cells[0]} | {cells[1]} | with all the data: {cells[2]} |", flush=True)


def other_signals(choose):
    """Signals cut from the authors' Standard Model sample, by `choose(*columns)`: {name: (mask, yield)}."""
    events = sources.dimuon()
    simulation, spare = events[:120_000, :5], events[120_000:]
    signals = {f"5D, {name}": (spare[mask, :5], count) for name, (mask, count) in choose(*spare.T).items()}
    half_and_full(simulation, 20_000, 3.0, signals, 1000, 80)


def shapes():
    """Signals of other shapes. The boxes and the small balls were added after a look at these."""

    def choose(pt1, pt2, eta1, eta2, dphi, mass):
        chance = np.random.default_rng(SEED).random(len(mass))
        return {
            "mass 120 to 125 GeV": ((mass > 120) & (mass < 125), 150),
            "both muons central": (np.hypot(eta1, eta2) < 0.4, 250),
            "boosted pairs": ((np.abs(dphi) < 2) & (pt1 > 60), 60),
            "a hot spot in η1 and pT2": ((np.abs(eta1 - 1.7) < 0.1) & (np.abs(pt2 - 25) < 3), 150),
            "forward-backward tilt": (chance < (eta1 + eta2) / 4.8, 700),
            "mass 65 to 70 GeV": ((mass > 65) & (mass < 70), 200),
            "mass above 160 GeV": (mass > 160, 80),
            "a gap of over 3 in η": (np.abs(eta1 - eta2) > 3, 50),
            "pT1 over twice pT2": (pt1 > 2 * pt2, 250),
            "soft and forward": ((pt1 < 30) & (eta1 > 1.5) & (eta2 > 1), 80),
        }

    other_signals(choose)


def unseen():
    """Signals that were first run after the default was fixed."""

    def choose(pt1, pt2, eta1, eta2, dphi, mass):
        masks = {
            "mass 100 to 105 GeV": (mass > 100) & (mass < 105),
            "mass 140 to 150 GeV": (mass > 140) & (mass < 150),
            "pT2 above 70 GeV": pt2 > 70,
            "pT1 of 58 to 62 GeV": (pt1 > 58) & (pt1 < 62),
            "opposite η": np.abs(eta1 + eta2) < 0.15,
            "Δφ of 2 to 2.4": (np.abs(dphi) > 2) & (np.abs(dphi) < 2.4),
            "both muons in one endcap": (eta1 < -1.6) & (eta2 < -1.6),
            "a cluster in four features": np.hypot(pt1 - 38, pt2 - 33) / 8 + np.hypot(eta1 - 1, eta2) < 0.5,
        }
        return {name: (mask, None) for name, mask in masks.items()}

    other_signals(choose)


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


def main():
    studies = {
        study.__name__: study for study in (expo, systematics, zprime, eft, susy, higgs, shapes, unseen)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=studies)
    for name in parser.parse_args().studies:
        studies[name]()


if __name__ == "__main__":
    main()
