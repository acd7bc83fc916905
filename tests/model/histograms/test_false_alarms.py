"""Each trial has fresh data, a fresh reference and fresh auxiliary data."""

import os

import numpy as np
import pytest
from scipy import stats

import hepgof
from benchmarks.false_alarms import result_of

TRIALS = int(os.environ.get("HEPGOF_TRIALS", 300))


def trial(rng, expected, ratio, weights, shape_only=False, control=False):
    chances = np.exp(-0.3 * np.arange(12))
    mean = expected * chances / chances.sum()
    values = np.array([-1])
    while values.min() < 0:  # a negative bin is refused
        cell = np.repeat(np.arange(12), rng.poisson(mean * ratio))
        w = np.full(len(cell), 1 / ratio)
        if weights == "log-normal":
            w *= rng.lognormal(-0.5, 1, len(w))
        if weights == "negative":
            w *= rng.choice([-2, 2], len(w), p=[0.25, 0.75])
        values = np.bincount(cell, w, 12)
    y, options = rng.poisson(mean * (1.5 if control else 1)), {}
    if control:
        count = hepgof.PoissonConstraint("k", int(rng.poisson(30)), 20)
        options = {"nuisances": hepgof.Nuisance("k", norm=1.0), "auxiliary": count}
    source = hepgof.Histogram(values, np.bincount(cell, w**2, 12))
    reference = hepgof.Reference(source, size=y.sum() if shape_only else None, **options)
    result = hepgof.goodness_of_fit(
        y, reference, [hepgof.Pearson(), hepgof.Deviance()], toys=19, rng=rng, max_significance=None
    )
    return [part.pvalue for part in result.by_method.values()]


@pytest.mark.parametrize(
    "case",
    [
        (2000, 5, "equal"),
        (30, 1, "equal"),
        (30, 1, "equal", True),
        (100, 1, "log-normal"),
        (2000, 5, "negative"),
        (20, 100, "equal", False, True),
    ],
    ids=str,
)
def test_a_true_null_is_rejected_at_the_stated_rate(case, rng):
    pvalues = np.array([trial(rng, *case) for _ in range(TRIALS)])
    rejected = (pvalues <= 0.05).sum(axis=0)
    assert (rejected <= stats.binom.ppf(0.9995, TRIALS, 0.05)).all()
    assert pvalues.mean(axis=0) == pytest.approx([0.525, 0.525], abs=0.08)


def test_few_events_of_both_signs_give_a_cautious_test(rng):
    pvalues = np.array([trial(rng, 200, 2, "negative") for _ in range(TRIALS)])
    assert ((pvalues <= 0.05).sum(axis=0) <= stats.binom.ppf(0.9995, TRIALS, 0.05)).all()


def rejections(problem, rng):
    pvalues = [
        hepgof.goodness_of_fit(*problem(), hepgof.Pearson(), toys=19, rng=rng, max_significance=None).pvalue
        for _ in range(TRIALS)
    ]
    return sum(pvalue <= 0.05 for pvalue in pvalues)


@pytest.mark.parametrize(
    ("nominal", "varied", "truth", "sides"), [(20, 2, 1, ("up", "down")), (5, 5, -1, ("up",))], ids=str
)
def test_noise_in_varied_histograms_is_no_signal(nominal, varied, truth, sides, rng):
    """Taking these histograms for exact ratios would reject 17% and 30%."""

    def mean(nu):
        return 2000 * np.diff(stats.expon(scale=np.exp(0.1 * nu)).cdf(np.linspace(0, 4, 17)))

    def simulated(nu, ratio):
        counts = rng.poisson(ratio * mean(nu))
        return hepgof.Histogram(counts / ratio, counts / ratio**2)

    def problem():
        ends = {side: simulated(sign, varied) for side, sign in zip(sides, (1, -1), strict=False)}
        scale = hepgof.Nuisance("scale", measured=rng.normal(truth), **ends)
        return rng.poisson(mean(truth)), hepgof.Reference(simulated(0, nominal), nuisances=scale)

    assert 0 < rejections(problem, rng) <= stats.binom.ppf(0.9995, TRIALS, 0.05)


def test_reweighted_histograms_add_no_noise(rng):
    values, factors = 1.0 * rng.poisson(400, 12), np.exp(np.linspace(-0.2, 0.2, 12))
    data, results = rng.poisson(400 / factors**2), []
    for up in (hepgof.Histogram(values * factors, values * factors**2), values * factors):
        reference = hepgof.Reference(hepgof.Histogram(values), nuisances=hepgof.Nuisance("w", up=up))
        results.append(
            hepgof.goodness_of_fit(data, reference, toys=19, rng=1, max_significance=None).statistic
        )
    assert results[0] == pytest.approx(results[1])


def test_rare_heavy_weights_are_no_signal(rng):
    """Trusting each bin's variance from 25 effective events would reject 11%."""
    edges = np.linspace(0, 5, 21)

    def problem():
        x, w = rng.exponential(size=2000), rng.lognormal(-1.125, 1.5, 2000) / 4
        sums = [np.histogram(x, edges, weights=w**power)[0] for power in (1, 2)]
        return rng.poisson(500 * np.diff(stats.expon.cdf(edges))), hepgof.Histogram(*sums)

    assert 0 < rejections(problem, rng) <= stats.binom.ppf(0.99, TRIALS, 0.05)


@pytest.mark.parametrize(
    ("case", "trials"),
    [
        ("thin-process-binned", 150),
        ("fine-process-in-tail-binned", 600),
        ("z-peak-3-sigma-binned", 30),
        ("threshold-binned", 30),
        ("other-generator-binned", 60),
    ],
)
def test_hard_cases_hold_their_level(case, trials):
    results = [result_of(1, k, case, 19, ("Deviance", "Pearson")) for k in range(trials)]
    pvalues = np.array([[part.pvalue for part in result.by_method.values()] for result in results])
    assert ((pvalues <= 0.05).sum(axis=0) <= stats.binom.isf(0.002, trials, 0.05)).all()
    assert (pvalues.mean(axis=0) < 0.8).all()
