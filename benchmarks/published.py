"""`KernelNPLM.published` against the toys that its authors stored (mletizia/multiple-testing-nplm).

    python -m benchmarks.published

Each of 10 draws has its own reference, centres and 1000 toys.
"""

import numpy as np
from scipy import stats

import hepgof
from benchmarks import sources
from hepgof.inference.toys import Job

WIDTHS = {3: 0.7, 4: 1.4, 5: 2.3, 6: 3.0, 7: 4.5, 8: 9.0}  # by column of the authors' files
SIGNALS = {"tail_peak": (stats.norm(6.4, 0.16), 10), "bulk_peak": (stats.norm(1.6, 0.16), 90)}
DRAWS, TOYS = 10, 1000


def one_draw(seed):
    """t for the null and each signal, (toys, widths) each."""
    events = np.random.default_rng(seed).exponential(size=sources.EXPO_REFERENCE + sources.EXPO_EVENTS)
    methods = [
        hepgof.KernelNPLM.published(sigma=sigma, centers=1000, penalty=1e-6) for sigma in WIDTHS.values()
    ]
    calibration = hepgof.calibrate(
        hepgof.Reference(events, expected=sources.EXPO_EVENTS), methods, toys=TOYS, rng=seed
    )
    toys = {"null": calibration.null_distribution}
    for name, (signal, count) in SIGNALS.items():
        injection = calibration.model.injection(signal, count, instead=False)
        job = Job(calibration.model, calibration.statistics, np.empty(0), injection)
        toys[name] = job(range(TOYS, 2 * TOYS)).statistic
    return toys


def main():
    draws = [one_draw(seed) for seed in range(DRAWS)]
    print(
        "| | "
        + " | ".join(f"σ = {sigma}" for sigma in WIDTHS.values())
        + " |\n"
        + "|---" * (len(WIDTHS) + 1)
        + "|"
    )
    for name in draws[0]:
        theirs = np.load(
            sources.folder("HEPGOF_TEST_DATA", "public files") / "published_toys" / f"expo1d_{name}.npy"
        )
        summary, word = (np.mean, "mean") if name == "null" else (np.median, "median")
        ours = summary(np.concatenate([draw[name] for draw in draws]), axis=0)
        cells = [
            f"{mine:.2f} / {other:.2f} ({mine / other - 1:+.1%})"
            for mine, other in zip(ours, summary(theirs[:, list(WIDTHS)], axis=0), strict=True)
        ]
        print(f"| {name.replace('_', ' ')}, {word} | " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
