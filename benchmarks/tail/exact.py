"""Tails that are known exactly, or by a computation that shares nothing with splitting."""

from functools import cache

import numpy as np
from scipy import special, stats

import hepgof

LEVELS, LIMIT, TOYS = (3, 4, 5, 6), 8, 19


def closest(z, candidates, pvalue):
    """The candidate whose p-value is nearest to this Z, and that p-value."""
    pvalues = np.array([pvalue(candidate) for candidate in candidates])
    k = np.abs(stats.norm.isf(pvalues.clip(1e-300, 0.5)) - z).argmin()
    return candidates[k], pvalues[k]


def on_off(y, k, weight):
    """Twice the log likelihood ratio of y data events against k simulated ones of this weight."""
    mean = (y + k) * weight / (1 + weight)
    return 2 * (special.xlogy(y, y / mean) + special.xlogy(k, k * weight / mean))


def deviance(y, mean):
    """A window's G², less the 6 that the scan takes from a deficit."""
    return 2 * (special.xlogy(y, y / mean) - y + mean) - 6 * (y < mean)


def poisson_bins(bins, mean):
    """X² of equal Poisson bins. Σ (y - mean)² is a whole number, whose law is a convolution."""

    @cache
    def beyond():
        y, top = np.arange(20 * mean), 8 * bins * mean + 200 * mean
        one = np.bincount((y - mean) ** 2, stats.poisson.pmf(y, mean))[:top]
        steps, law = np.flatnonzero(one), np.eye(1, top)[0]
        for _ in range(bins):
            law = sum(one[s] * np.pad(law[: top - s], (s, 0)) for s in steps)
        return law[::-1].cumsum()[::-1]

    def case(z):
        rng = np.random.default_rng(0)
        candidates = rng.poisson(mean * rng.uniform(1, 1.5 + 3 / bins**0.5, (400, 1)), (400, bins))
        squares = lambda y: min(((y - mean) ** 2).sum(), len(beyond()) - 1)  # noqa: E731
        data, pvalue = closest(z, candidates, lambda y: beyond()[squares(y)])
        reference = hepgof.Reference(hepgof.Histogram(np.full(bins, float(mean))), exact=True)
        return data, reference, hepgof.Pearson(), pvalue

    return case


def two_sample_ks(z):
    """100 events against 500, by scipy's count of lattice paths."""
    rng = np.random.default_rng(0)
    x, simulated = rng.normal(size=100), rng.normal(size=500)
    candidates = [x + shift for shift in np.arange(0.2, 1.2, 0.01)]
    data, pvalue = closest(z, candidates, lambda y: stats.ks_2samp(y, simulated, method="exact").pvalue)
    return data, hepgof.Reference(simulated, size=100), hepgof.KolmogorovSmirnov(), pvalue


def count(as_events, simulated=40, weight=0.1):
    """Given their sum, the data's share of the events is binomial."""

    def pvalue(y):
        others = np.arange(y + simulated + 1)
        t = on_off(others, y + simulated - others, weight)
        return stats.binom.pmf(others, y + simulated, weight / (1 + weight))[t >= t[y] - 1e-9].sum()

    def case(z):
        y, p = closest(z, range(8, 40), pvalue)
        if not as_events:
            source = hepgof.Histogram([simulated * weight], [simulated * weight**2])
            return np.array([y]), hepgof.Reference(source), hepgof.Deviance(), p
        x = np.random.default_rng(0).random(y + simulated)
        source = hepgof.Sample(x[y:], np.full(simulated, weight))
        return x[:y], hepgof.Reference(source), hepgof.Deviance(bins=(0.0, 1.0)), p

    return case


def scan(z, draws=20_000):
    """The largest G² of all windows in a spectrum that falls from 300 to 0.02 events a bin.

    The chance that any window passes is Σ P(window) × E[1 / windows that pass], where one window, drawn by
    its chance, is made to pass. Sampling that mean of numbers up to 1 adds an error of about 1%.
    """
    rng, means, y = np.random.default_rng(0), np.geomspace(300, 0.02, 30), np.arange(2000)
    windows = np.array([[a <= b < a + w for b in range(30)] for w in range(1, 16) for a in range(31 - w)])
    totals, base = windows @ means, means.round()
    table, chances = deviance(y, totals[:, None]), stats.poisson.pmf(y, totals[:, None])

    def passing(data):
        return table >= deviance(windows @ data, totals).max() * (1 - 1e-9)

    candidates = [base + n * (np.arange(30) == 8) for n in range(5, 70)]
    data, union = closest(z - 0.25, candidates, lambda data: chances[passing(data)].sum())
    passes = passing(data)
    window, inside = np.divmod(rng.choice(table.size, draws, p=(chances * passes).ravel() / union), len(y))
    shares = windows[window] * means / totals[window, None]
    order = np.argsort(shares, axis=1)  # numpy gives the remainder to the last bin
    counts = rng.poisson(means, (draws, 30)) * ~windows[window]
    drawn = rng.multinomial(inside, np.take_along_axis(shares, order, 1))
    counts += np.take_along_axis(drawn, np.argsort(order, axis=1), 1)
    pvalue = union * np.mean(1 / passes[np.arange(len(windows)), counts @ windows.T].sum(axis=1))
    return data, hepgof.Reference(hepgof.Histogram(means), exact=True), hepgof.LocalScan(), pvalue


CASES = {
    "X² of 5 bins of 3": poisson_bins(5, 3),
    "X² of 50 bins of 10": poisson_bins(50, 10),
    "two-sample KS": two_sample_ks,
    "count, as a histogram": count(as_events=False),
    "count, as events": count(as_events=True),
    "scan of 30 bins": scan,
}


def run(repeats):
    """For each case and Z, the mean and the spread of the misses over seeds; then all together."""
    print(f"| case | {' | '.join(f'near {z}σ' for z in LEVELS)} |\n" + "|---" * (1 + len(LEVELS)) + "|")
    found, bounds = {z: [] for z in LEVELS}, 0
    for name, case in CASES.items():
        cells = []
        for z in LEVELS:
            *arguments, pvalue = case(z)
            results = [
                hepgof.goodness_of_fit(*arguments, toys=TOYS, rng=100 * z + k, max_significance=LIMIT)
                for k in range(repeats)
            ]
            exact, followed = stats.norm.isf(pvalue), [result for result in results if result.tail]
            own = [
                (r.significance - exact, r.significance_error, r.tail.toys)
                for r in followed
                if not r.is_bound
            ]
            found[z], bounds = found[z] + own, bounds + len(followed) - len(own)
            misses = [miss for miss, *_ in own]
            cells.append(f"{exact:.2f}: {np.mean(misses):+.2f} ± {np.std(misses, ddof=1):.2f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(
        "\n| Z | runs | mean miss | within 0.2 | mean error | within 1 error | within 2 | toys |\n"
        + "|---" * 8
        + "|"
    )
    for z, own in (*found.items(), ("all", [row for rows in found.values() for row in rows])):
        miss, error, toys = np.transpose(own)
        within = [f"{np.mean(np.abs(miss) <= limit):.0%}" for limit in (0.2, error, 2 * error)]
        cells = f"{miss.mean():+.3f} | {within[0]} | {error.mean():.3f} | {within[1]} | {within[2]}"
        print(f"| {z} | {len(own)} | {cells} | {round(toys.mean(), -2):,.0f} |")
    print(f"\n{bounds} runs gave only a bound.")
