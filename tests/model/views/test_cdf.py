"""Kolmogorov-Smirnov, Cramér-von Mises and Anderson-Darling on histograms."""

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import HepgofError, Histogram, Nuisance, Reference

METHODS = [hepgof.KolmogorovSmirnov(), hepgof.CramerVonMises(), hepgof.AndersonDarling()]
EXPECTED, DATA = np.array([20.0, 30, 25, 15, 10]), np.array([27, 33, 20, 14, 6])


def statistics(data, reference):
    result = hepgof.goodness_of_fit(data, reference, METHODS, toys=20, rng=1, max_significance=None)
    return np.array([own.statistic for own in result.by_method.values()])


def exact(values, **options):
    return Reference(Histogram(values), exact=True, **options)


def test_the_statistics_are_the_discrete_ones():
    p = EXPECTED / 100
    g = p.cumsum()[:-1]
    z = DATA.cumsum()[:-1] / 100 - g
    wanted = np.abs(z).max(), 100 * p[:-1] @ z**2, 100 * p[:-1] @ (z**2 / g / (1 - g))
    np.testing.assert_allclose(statistics(DATA, exact(EXPECTED)), wanted)


def test_against_counts_the_distance_is_scipys():
    other, bins = np.array([50, 41, 66, 20, 31]), np.arange(5)
    wanted = stats.ks_2samp(bins.repeat(DATA), bins.repeat(other)).statistic
    assert statistics(Histogram(DATA), Reference(Histogram(other), size=100))[0] == pytest.approx(wanted)


def test_each_region_has_its_own_distribution_function():
    both = Reference(
        {"a": Histogram(EXPECTED), "b": Histogram(3 * EXPECTED[::-1]), "c": Histogram([9.0])}, exact=True
    )
    data = {"a": DATA, "b": 2 * DATA, "c": [7]}
    result = hepgof.goodness_of_fit(data, both, hepgof.AndersonDarling(), toys=5, max_significance=None)
    apart = statistics(DATA, exact(EXPECTED))[2], statistics(2 * DATA, exact(3 * EXPECTED[::-1]))[2], 0
    np.testing.assert_allclose([own.statistic for own in result.by_region.values()], apart, atol=1e-9)


def test_the_order_of_categories_does_not_matter():
    def of(order):
        edges = [tuple("abcde"[k] for k in order)]
        reference = Reference(Histogram(EXPECTED[order], edges=edges), exact=True)
        return statistics(Histogram(DATA[order], edges=edges), reference)

    np.testing.assert_allclose(of([0, 1, 2, 3, 4]), of([3, 0, 4, 2, 1]))


def test_a_nuisance_is_profiled():
    tilt = np.exp(np.linspace(-0.2, 0.2, 5))
    free = Nuisance("tilt", up=Histogram(100 * EXPECTED * tilt), down=Histogram(100 * EXPECTED / tilt))
    data = np.round(100 * EXPECTED * tilt**1.5)
    assert statistics(data, exact(100 * EXPECTED))[0] > 0.05
    assert statistics(data, exact(100 * EXPECTED, nuisances=[free]))[0] < 0.002


def test_the_level_holds_with_a_nuisance_and_a_small_simulation():
    rng, pvalues = np.random.default_rng(5), []
    mean, tilt = 150 * np.exp(-np.arange(10) / 4), np.exp(np.linspace(-0.15, 0.15, 10))
    for _ in range(200):
        k = rng.poisson(mean / 2)
        up, nominal, down = (Histogram(2 * k * tilt**s, 4 * k * tilt ** (2 * s)) for s in (1, 0, -1))
        reference = Reference(nominal, nuisances=[Nuisance("tilt", up=up, down=down)])
        data = Histogram(rng.poisson(mean * tilt ** rng.normal()))
        result = hepgof.goodness_of_fit(data, reference, METHODS, toys=99, rng=rng, max_significance=None)
        pvalues.append([own.pvalue for own in result.by_method.values()])
    assert (np.mean(np.array(pvalues) <= 0.05, axis=0) < 0.1).all()
    np.testing.assert_allclose(np.mean(pvalues, axis=0), 0.5, atol=0.07)


@pytest.mark.parametrize(
    ("method", "bins", "message"),
    [
        (hepgof.AndersonDarling(bootstrap="rotated"), 5, "needs a distribution"),
        (hepgof.Moran(), 5, "needs events, not a histogram"),
        (hepgof.KolmogorovSmirnov(), 1, "one bin has no shape"),
    ],
)
def test_what_bins_cannot_give_is_refused(method, bins, message):
    with pytest.raises(HepgofError, match=message):
        hepgof.goodness_of_fit(Histogram(DATA[:bins]), exact(EXPECTED[:bins]), method)


@pytest.mark.parametrize("features", [1, 2])
def test_a_toy_that_leaves_no_reference_is_extreme(rng, features):
    """Six pooled events are all data in one toy of 64."""
    simulation, data = rng.normal(size=(2, 3, features))
    reference = Reference(hepgof.Sample(simulation, np.ones(3)))
    result = hepgof.goodness_of_fit(data, reference, METHODS[0], toys=400, rng=1, max_significance=None)
    assert result.failed_toys == 0 and np.isfinite(result.null_distribution).all()
    assert (result.null_distribution == 1).any() or features > 1
