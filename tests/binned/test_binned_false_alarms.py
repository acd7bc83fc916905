"""Each trial has fresh data, a fresh reference and fresh auxiliary data."""

import os

import numpy as np
import pytest
from scipy import stats

import hepgof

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
    result = hepgof.goodness_of_fit(y, reference, [hepgof.Pearson(), hepgof.Deviance()], toys=19, rng=rng)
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
