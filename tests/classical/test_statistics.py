"""Observed statistics against scipy, known answers and plain sums."""

import numpy as np
import pytest
from scipy import special, stats

import hepgof
from hepgof import (
    RPS,
    AndersonDarling,
    CramerVonMises,
    KolmogorovSmirnov,
    Moran,
    Parametric,
    Reference,
    Sample,
)
from hepgof.classical import limits
from hepgof.distributions import tabulated
from hepgof.numerics.orthants import Orthants

EDF = [KolmogorovSmirnov(), CramerVonMises(), AndersonDarling()]


def results(data, reference, methods=EDF, toys=19):
    result = hepgof.goodness_of_fit(data, reference, methods, toys=toys, rng=1, max_significance=None)
    return list(result.by_method.values())


@pytest.mark.parametrize("law", [stats.norm(1, 2), stats.expon(scale=3), stats.gamma(2.5), stats.beta(2, 3)])
def test_one_sample_statistics_and_pvalues_equal_scipys(law, rng):
    data = law.rvs(150, random_state=rng)
    ks, cvm, ad = results(data, law)
    for ours, theirs in ((ks, stats.kstest(data, law.cdf)), (cvm, stats.cramervonmises(data, law.cdf))):
        assert ours.statistic == pytest.approx(theirs.statistic, rel=1e-9)
        assert ours.asymptotic_pvalue == pytest.approx(theirs.pvalue, rel=1e-7)
    x, odd = np.sort(data), 2 * np.arange(150) + 1
    assert ad.statistic == pytest.approx(-150 - odd @ (law.logcdf(x) + law.logsf(x[::-1])) / 150, rel=1e-8)
    assert ks.tested == "shape"
    assert ks.details["location"] == stats.kstest(data, law.cdf).statistic_location


@pytest.mark.parametrize(
    ("family", "fixed", "rel"),
    [
        (stats.expon, {"loc": 0}, 1e-9),
        (stats.norm, {"loc": 1}, 1e-9),
        (stats.laplace, {}, 1e-9),
        (stats.lognorm, {"loc": 0}, 1e-9),
        (stats.gamma, {"loc": 0}, 1e-3),
        (stats.gumbel_r, {}, 1e-3),
    ],
)
def test_fitted_statistics_equal_scipys(family, fixed, rel, rng):
    data = rng.gamma(3, size=120)
    for ours, name in zip(results(data, Parametric(family, fixed=fixed)), ("ks", "cvm", "ad"), strict=True):
        theirs = stats.goodness_of_fit(family, data, known_params=fixed, statistic=name, n_mc_samples=2)
        assert ours.statistic == pytest.approx(theirs.statistic, rel=rel)
        assert ours.asymptotic_pvalue is None


def test_fitted_normal_has_the_published_critical_values(rng):
    ks, cvm, ad = results(rng.normal(size=200), stats.norm, toys=20_000)
    # Stephens (1974), at the 5% level.
    assert np.quantile(ks.null_distribution, 0.95) * np.sqrt(200) == pytest.approx(0.895, rel=0.02)
    assert np.quantile(cvm.null_distribution, 0.95) == pytest.approx(0.126, rel=0.03)
    assert np.quantile(ad.null_distribution, 0.95) == pytest.approx(0.752, rel=0.03)


@pytest.mark.parametrize("simulated", [60, 3000])
def test_two_sample_statistics_equal_scipys(simulated, rng):
    data, events = rng.normal(0.3, 1, 80), rng.normal(size=simulated)
    ks, cvm, ad = results(data, events)
    theirs = stats.ks_2samp(data, events, method="asymp")
    assert (ks.statistic, ks.asymptotic_pvalue) == pytest.approx((theirs.statistic, theirs.pvalue), rel=1e-9)
    assert cvm.statistic == pytest.approx(stats.cramervonmises_2samp(data, events).statistic, rel=1e-9)
    total = 80 + simulated
    j, below = np.arange(1, total), (np.argsort(np.append(data, events)) < 80).cumsum()[:-1]
    pettitt = ((below * total - 80 * j) ** 2 / (j * (total - j))).sum() / (80 * simulated)
    assert ad.statistic == pytest.approx(pettitt, rel=1e-8)


def test_ties_give_the_true_largest_distance(rng):
    data, events = rng.poisson(3, 90), rng.poisson(3, 2000)
    (ks,) = results(data, events, EDF[:1])
    assert ks.statistic == pytest.approx(stats.ks_2samp(data, events).statistic)
    assert ks.asymptotic_pvalue is None
    (ks,) = results(data, stats.poisson(3), EDF[:1])
    k = np.arange(30)
    assert ks.statistic == pytest.approx(np.abs((data[:, None] <= k).mean(0) - stats.poisson.cdf(k, 3)).max())
    assert ks.asymptotic_pvalue is None


@pytest.mark.parametrize("negative", [0, 0.1])
def test_weighted_events_give_the_weighted_distance(negative, rng):
    data, events = np.sort(rng.normal(size=50)), rng.normal(size=3000)
    weights = rng.uniform(0.5, 2, 3000) * np.where(rng.random(3000) < negative, -1, 1)
    (ks,) = results(data, Sample(events, weights), EDF[:1])
    predicted = weights @ (events[:, None] <= data) / weights.sum()
    assert ks.statistic == pytest.approx(
        np.abs(predicted - (np.arange(50) + 0.5) / 50).max() + 0.01, rel=1e-5
    )
    assert ks.asymptotic_pvalue is None


@pytest.mark.parametrize("feature", [lambda x: x, np.round])
def test_each_toy_faces_its_own_reference(feature, rng):
    reference = Reference(feature(rng.normal(size=1000)), expected=40)
    calibration = hepgof.calibrate(reference, KolmogorovSmirnov(), toys=6, rng=2)
    batch = calibration.model.draw(range(6), np.empty(0))
    x = calibration.model.pool.x[:, 0]
    for toy, weights in enumerate(batch.reference()):
        data = batch.events[toy][:, 0]
        distance = np.abs((data[:, None] <= x).mean(0) - weights @ (x[:, None] <= x) / weights.sum()).max()
        assert calibration.null_distribution[toy] == pytest.approx(distance, abs=1e-5)


def test_spacing_statistics_equal_their_authors():
    moran, rps = results(np.random.RandomState(0).rand(100), stats.uniform(), [Moran(), RPS()])
    assert moran.statistic == pytest.approx(525.7712608675, abs=1e-8)
    assert rps.statistic == pytest.approx(0.9861622858, abs=1e-9)


def test_limiting_laws_have_the_published_quantiles_and_far_tails():
    for statistic, tail in ((0.34730, 0.1), (0.46136, 0.05), (0.74346, 0.01), (0.02480, 0.99)):
        assert limits.cramer_von_mises_tail(statistic) == pytest.approx(tail, rel=1e-3)
    for statistic, tail in ((1.93296, 0.1), (2.49237, 0.05), (3.87813, 0.01)):
        assert limits.anderson_darling_tail(statistic) == pytest.approx(tail, rel=1e-3)
    assert limits.anderson_darling_tail(100) == pytest.approx(
        np.sqrt(3) * special.chdtrc(1, 200), rel=0.01, abs=0
    )


def test_tables_equal_the_special_functions():
    z, u, zero, one = (
        np.linspace(-15, 15, 99_991)[None],
        np.linspace(0, 1, 99_991)[None],
        np.zeros(1),
        np.ones(1),
    )
    np.testing.assert_allclose(tabulated.normal_cdf(z, zero, one), special.ndtr(z), rtol=1e-9)
    np.testing.assert_allclose(tabulated.normal_ppf(u, zero, one), special.ndtri(u), atol=1e-9)
    np.testing.assert_allclose(tabulated.exponential_cdf(z, zero, one), stats.expon.cdf(z), atol=1e-13)


@pytest.mark.parametrize("count", [1, 64, 100])
def test_orthant_sums_equal_a_plain_comparison(count, rng):
    x, corners, weights = (
        rng.integers(6, size=(700, 3)) * 1.0,
        rng.integers(6, size=(count, 3)) * 1.0,
        rng.normal(size=700),
    )
    corners[::3, 1] = np.inf
    orthants, inside = Orthants(corners), (x[:, None] <= corners).all(axis=2)
    sums = orthants.sums(orthants.ranks(x), weights, np.array([0, 300, 300, 700]))
    np.testing.assert_allclose(
        sums, [weights[:300] @ inside[:300], np.zeros(count), weights[300:] @ inside[300:]], atol=1e-10
    )


def test_multivariate_statistics_approach_their_integrals(rng):
    data, law = rng.normal(0.2, 1, (300, 2)), stats.multivariate_normal(np.zeros(2))
    methods = [type(method)(points=8192) for method in EDF]
    x = special.ndtri(stats.qmc.Sobol(2, rng=1).random(2**13))
    predicted = special.ndtr(x).prod(axis=1)
    difference = (data[:, None] <= x).all(axis=2).mean(axis=0) - predicted
    squares = 300 * difference**2
    expected = np.abs(difference).max(), squares.mean(), (squares / (predicted * (1 - predicted))).mean()
    for reference in (law, law.rvs(200_000, random_state=rng)):
        assert [r.statistic for r in results(data, reference, methods, 2)] == pytest.approx(
            expected, rel=0.07
        )


def test_projection_leaves_the_fitted_data_as_they_are(rng):
    data = rng.normal(size=400)
    exact = results(data, stats.norm)
    projected = results(data, stats.norm, [type(method)(bootstrap="projected") for method in EDF])
    assert [r.statistic for r in projected] == pytest.approx([r.statistic for r in exact], rel=0.06)


def test_c2st_scores_reach_the_best_possible(rng):
    methods = [hepgof.C2ST(metric=m, in_sample=s) for m in ("accuracy", "AUC") for s in (False, True)]
    found = results(rng.normal(1, 1, 4000), stats.norm(), methods, 2)
    best = np.repeat([special.ndtr(0.5), special.ndtr(np.sqrt(0.5))], 2)
    assert [r.statistic for r in found] == pytest.approx(best, abs=0.02)
