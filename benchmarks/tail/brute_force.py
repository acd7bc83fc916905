"""The whole default search, with weights and a shape nuisance, against a million plain toys."""

import time
from pathlib import Path

import numpy as np
from scipy import stats

import hepgof
from hepgof.inference.judging import columns_of
from hepgof.inference.pvalues import fit_chi_square, shares_of, tail_scores
from hepgof.inference.toys import Table

EXPECTED, SIMULATED, FEW = 1000, 40_000, 99
SIGNALS = {
    "narrow peak": stats.norm(1.6, 0.05),
    "wide peak": stats.norm(2.5, 0.4),
    "peak in the tail": stats.norm(5, 0.2),
    "smooth excess": stats.gamma(3),
}


def reference():
    """An exponential from a harder one, with scattered weights and an uncertain slope."""
    rng = np.random.default_rng(0)
    x = rng.exponential(1.25, SIMULATED)
    weights, tilt = np.exp(-0.2 * x) * rng.lognormal(0, 0.3, SIMULATED), np.exp(0.03 * np.tanh(x - 1))
    nominal = hepgof.Sample(x, weights)
    up, down = (hepgof.Sample(nominal, weights * factor) for factor in (tilt, 1 / tilt))
    slope = hepgof.Nuisance("slope", up=up, down=down)
    return hepgof.Reference(nominal, expected=EXPECTED, nuisances=[slope])


def calibration_of(toys, keep):
    """The plain toys, from the file `keep` if it has them."""
    if keep and Path(keep).exists():
        return hepgof.Calibration.load(keep)
    start = time.process_time()
    calibration = hepgof.calibrate(reference(), toys=toys, rng=1)
    print(f"{toys:,} toys took {time.process_time() - start:.0f} s of CPU\n", flush=True)
    if keep:
        calibration.save(keep)
    return calibration


class Ranking:
    """The global Z of `evaluate`, with the toys sorted once, to find data sets of a given Z."""

    def __init__(self, calibration):
        self.calibration, null = calibration, calibration.blind_toys.standard
        self.null, self.shares = np.sort(null, axis=0).T, shares_of(columns_of(calibration.statistics))
        scores = np.column_stack([tail_scores(column) for column in null.T])
        self.combined = np.sort(np.sqrt(self.shares * np.exp(scores)).sum(axis=1))

    def __call__(self, data):
        """NaN for data that pull the nuisance so far that they need toys of their own."""
        observation, toys = self.calibration.model.observe(data), len(self.combined)
        if observation.reason:
            return np.nan
        values = Table.of(
            [s(observation.matched if s.matched else observation.batch) for s in self.calibration.statistics]
        )
        beyond = [toys - np.searchsorted(*pair) for pair in zip(self.null, values.standard[0], strict=True)]
        combined = np.sqrt(self.shares * (toys + 1) / np.add(beyond, 1)).sum()
        return stats.norm.isf((toys + 1 - np.searchsorted(self.combined, combined)) / (toys + 1))


def data_at(z, signal, ranking, rng):
    """Background, and the signal events that bring it within 0.15 of this Z."""
    for _ in range(100):
        background, events = rng.exponential(size=rng.poisson(EXPECTED)), signal.rvs(256, random_state=rng)
        low, high = 0, len(events)
        while high - low > 1:
            middle = (low + high) // 2
            found = ranking(data := np.append(background, events[:middle]))
            if abs(found - z) < 0.15:
                return data, found
            low, high = (middle, high) if found < z else (low, middle)
    raise SystemExit(f"no data set reaches {z}σ; throw more toys")


def extrapolations(calibration, few=1000, levels=(2, 3, 4)):
    """For each Z by toys, the Z of the χ² that is fitted to a few of them: its median and 95th percentile."""
    print(f"| channel | sets with a χ² | {' | '.join(f'at {z}σ' for z in levels)} |\n" + "|---" * 5 + "|")
    null, kernels = calibration.null_distribution[: 300 * few], calibration.statistics[0].channels
    for c, name in enumerate(kernels):
        fits = [fit_chi_square(null[start : start + few, c]) for start in range(0, len(null), few)]
        thresholds = np.quantile(calibration.null_distribution[:, c], stats.norm.cdf(levels))
        said = np.quantile([stats.norm.isf(fit.sf(thresholds)) for fit in fits if fit], [0.5, 0.95], axis=0)
        cells = " | ".join(f"{median:.2f}, {high:.2f}" for median, high in said.T)
        print(f"| {name} | {np.mean([bool(fit) for fit in fits]):.0%} | {cells} |")
    print()


def run(toys, repeats, keep):
    """Print each data set's two significances, then their differences."""
    calibration = calibration_of(toys, keep)
    extrapolations(calibration)
    ranking, rng, differences = Ranking(calibration), np.random.default_rng(2), {3: [], 4: []}
    print("| signal | brute force | followed from 99 toys | local | channel | CPU |\n" + "|---" * 6 + "|")
    for z, own in differences.items():
        for name in list(SIGNALS) * repeats:
            (data, brute), start = data_at(z, SIGNALS[name], ranking, rng), time.process_time()
            result = hepgof.goodness_of_fit(data, calibration.reference, toys=FEW, rng=rng)
            if result.tail is None:  # one of the 99 toys was more extreme
                continue
            own.append(result.significance - brute)
            followed = f"{result.headline.split(', ')[1]} | {stats.norm.isf(result.local_pvalue):.2f}"
            seconds = time.process_time() - start
            print(
                f"| {name} | {brute:.2f} | {followed} | {result.tail.channel} | {seconds:.1f} s |", flush=True
            )
    print("\n| Z | data sets | followed - brute force | spread | lowest | highest |\n" + "|---" * 6 + "|")
    for z, own in differences.items():
        cells = f"{np.mean(own):+.2f} | {np.std(own, ddof=1):.2f} | {min(own):+.2f} | {max(own):+.2f}"
        print(f"| {z} | {len(own)} | {cells} |")
