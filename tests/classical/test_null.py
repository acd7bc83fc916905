"""False-alarm rates, with fresh data and a fresh simulation in each trial, and power.

HEPGOF_TRIALS multiplies the number of trials.
"""

import os

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import C2ST, RPS, Moran, Nuisance, Parametric, Reference, Sample

KINDS = hepgof.KolmogorovSmirnov, hepgof.CramerVonMises, hepgof.AndersonDarling
EDF = [kind(points=128) for kind in KINDS]
LINE = [*EDF, Moran(), RPS()]
NO_REFIT = [KINDS[k](bootstrap=name, points=128) for name in ("projected", "rotated") for k in (0, 2)]
CLASSIFIERS = [C2ST(), C2ST(metric="auc", in_sample=True)]
PLANE = stats.multivariate_normal([0, 1], [[1, 0.6], [0.6, 2]])
FREE_PLANE = Parametric(PLANE, free=["mean0", "mean1", "sigma0", "sigma1", "corr0_1"])


def law(source, truth, n, poisson=False):
    def case(rng):
        count = rng.poisson(n) if poisson else n
        data = truth.rvs(count, random_state=rng)
        return data, Reference(source, expected=n) if poisson else Reference(source, size=n)

    return case


def events(n, simulated, dimension=1, weighted=False, negative=0.0, feature=lambda x: x):
    def case(rng):
        x = rng.exponential(1.4 if weighted else 1, (simulated, dimension))
        weights = np.exp(-x.sum(axis=1) * (1 - 1 / 1.4)) if weighted else np.ones(simulated)
        weights = weights * np.where(rng.random(simulated) < negative, -1, 1)
        data = rng.exponential(size=(rng.poisson(n), dimension))
        return feature(data), Reference(Sample(feature(x), weights), expected=n)

    return case


def uncertain_scale(simulated):
    def case(rng):
        true, x = rng.normal(), rng.exponential(size=simulated)
        if simulated:
            source, up, down = (Sample(x, np.exp(x - x / s) / s) for s in np.exp([0, 0.15, -0.15]))
        else:
            source, up, down = (stats.expon(scale=s) for s in np.exp([0, 0.15, -0.15]))
        nuisances = [
            Nuisance("scale", up=up, down=down, measured=true + rng.normal()),
            Nuisance("rate", norm=0.1),
        ]
        data = rng.exponential(np.exp(0.15 * true), rng.poisson(200))
        return data, Reference(source, expected=200, nuisances=nuisances)

    return case


def rounded(rng):
    return rng.exponential(size=100).round(2), stats.expon()


def falling(x, slope, bump):
    return np.exp(-slope * x) + bump * np.exp(-((x - 2) ** 2) / 0.1)


FALLING = Parametric(falling, free={"slope": 2, "bump": 0.1}, limits={"bump": (0, None)}, box=(0, 5))
CASES = {
    "known law": (law(stats.gamma(2), stats.gamma(2), 300), LINE, 100),
    "known law, 2 expected": (law(stats.norm(), stats.norm(), 2, True), LINE, 100),
    "fitted normal": (law(stats.norm, stats.norm(3, 2), 300), LINE + NO_REFIT, 60),
    "fitted normal, 12 events": (law(stats.norm, stats.norm(3, 2), 12), LINE + NO_REFIT, 60),
    "fitted edge": (law(stats.expon, stats.expon(1, 2), 20, True), LINE, 100),
    "fitted by search": (law(Parametric(stats.gamma, fixed={"loc": 0}), stats.gamma(3), 40), LINE, 60),
    "fitted function at a limit": (law(FALLING, stats.truncexpon(5), 100), LINE, 40),
    "fitted counts": (law(stats.poisson, stats.poisson(2), 60), LINE, 60),
    "rounded data": (rounded, LINE, 100),
    "fitted plane": (law(FREE_PLANE, PLANE, 100), EDF + NO_REFIT, 30),
    "law with nuisances": (uncertain_scale(0), LINE + NO_REFIT[:1], 40),
    "classifier, fitted law": (law(stats.norm, stats.norm(), 100), CLASSIFIERS, 30),
    "split": (events(200, 1200), LINE + CLASSIFIERS, 60),
    "split, 3 expected": (events(3, 400), LINE + CLASSIFIERS, 60),
    "permutation": (events(100, 150), LINE + CLASSIFIERS, 60),
    "weighted": (events(100, 1500, weighted=True), LINE + CLASSIFIERS, 60),
    "negative weights": (events(100, 2000, weighted=True, negative=0.15), LINE + CLASSIFIERS, 60),
    "discrete feature": (events(100, 1000, feature=np.floor), LINE + CLASSIFIERS, 60),
    "three features": (events(100, 1000, 3, weighted=True), EDF + CLASSIFIERS, 60),
    "three features, negative weights": (events(100, 2000, 3, negative=0.1), EDF + CLASSIFIERS, 40),
    "events with nuisances": (uncertain_scale(3000), LINE + CLASSIFIERS, 30),
}


def pvalues(name, trials):
    """(trials, methods), with the global p-value last."""
    (case, methods, _), rng, rows = CASES[name], np.random.default_rng(list(name.encode())), []
    for trial in range(trials):
        result = hepgof.goodness_of_fit(*case(rng), methods, toys=19, rng=trial, max_significance=None)
        assert not result.failed_toys
        assert all(np.isfinite(part.null_distribution).all() for part in result.by_method.values())
        rows.append([*(part.pvalue for part in result.by_method.values()), result.pvalue])
    return np.array(rows)


@pytest.mark.parametrize("name", CASES)
def test_null_pvalues_are_uniform(name):
    trials = CASES[name][2] * int(os.environ.get("HEPGOF_TRIALS", 1))
    p = pvalues(name, trials)
    for level in (0.05, 0.2, 0.5):
        assert (p <= level + 1e-9).sum(axis=0).max() <= stats.binom.isf(1e-4, trials, level)
    if not any(word in name for word in ("expected", "rounded")):  # those have ties, and may be conservative
        assert (p <= 0.5).sum(axis=0).min() >= stats.binom.ppf(1e-4, trials, 0.5)


@pytest.mark.parametrize("reference", ["law", "fitted", "events"])
def test_every_method_sees_a_large_peak(reference, rng):
    data = np.append(rng.exponential(size=400), rng.normal(2, 0.03, 150))
    source = {
        "law": stats.expon(),
        "fitted": Parametric(stats.expon, fixed={"loc": 0}),
        "events": rng.exponential(size=5000),
    }
    methods = LINE + CLASSIFIERS + NO_REFIT * (reference != "events")
    result = hepgof.goodness_of_fit(data, source[reference], methods, toys=49, rng=1, max_significance=None)
    assert all(part.is_bound for part in result.by_method.values())


def test_a_wrong_correlation_is_seen_in_five_dimensions(rng):
    data = stats.multivariate_normal(np.zeros(5), 0.3 + 0.7 * np.eye(5)).rvs(1000, random_state=rng)
    result = hepgof.goodness_of_fit(
        data, stats.multivariate_normal(np.zeros(5)), EDF + CLASSIFIERS, toys=19, rng=1, max_significance=None
    )
    assert all(part.is_bound for part in result.by_method.values())


def test_nuisances_absorb_the_change_that_they_describe(rng):
    data, scales = rng.exponential(1.2, 3000), np.exp([0, 0.15, -0.15])
    x = rng.exponential(size=30_000)
    for source, up, down in (
        [stats.expon(scale=s) for s in scales],
        [Sample(x, np.exp(x - x / s) / s) for s in scales],
    ):
        plain, varied = (
            hepgof.goodness_of_fit(
                data,
                Reference(source, size=3000, nuisances=nuisances),
                EDF,
                toys=49,
                rng=1,
                max_significance=None,
            )
            for nuisances in ([], [Nuisance("scale", up=up, down=down)])
        )
        assert plain.is_bound
        assert varied.pvalue > 0.05
        assert varied.nuisances["scale"]["value"] == pytest.approx(np.log(data.mean()) / 0.15, abs=0.1)


def ridge(x, a, b):
    return np.exp(-a * x[:, 0] - b * x[:, 1] - x[:, 0] * x[:, 1])


@pytest.mark.parametrize("dimension", [1, 2])
def test_the_rotated_null_is_the_same_for_two_models(dimension, rng):
    if dimension == 1:
        models = {Parametric(stats.norm, fixed={"scale": 1}): rng.normal(size=500)}
        models[Parametric(stats.norm, fixed={"loc": 0})] = rng.normal(size=500)
    else:
        models = {Parametric(PLANE, free=["sigma0", "sigma1"]): PLANE.rvs(500, random_state=rng)}
        models[Parametric(ridge, free={"a": 1, "b": 1}, box=[(0, 1), (0, 2)])] = rng.random((500, 2))
    methods = [kind(bootstrap=name, points=128) for name in ("rotated", "projected") for kind in KINDS[:2]]
    first, second = (
        hepgof.goodness_of_fit(
            data, model, methods, toys=1500, rng=k, max_significance=None
        ).by_method.values()
        for k, (model, data) in enumerate(models.items())
    )
    p = [
        stats.ks_2samp(a.null_distribution, b.null_distribution).pvalue
        for a, b in zip(first, second, strict=True)
    ]
    assert min(p[:2]) > 0.001
    assert max(p[2:]) < 1e-6  # without the rotation they differ
