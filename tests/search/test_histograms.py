"""The searches on histograms, against plain loops and closed forms."""

from itertools import product

import hist
import numpy as np
import pytest
from scipy import optimize, special, stats

import hepgof
from hepgof.report import plots

EDGES = np.geomspace(100, 1000, 41)
CENTRES = np.sqrt(EDGES[1:] * EDGES[:-1])
MEAN = 4000 * (CENTRES / 100) ** -3
TILT = 0.05 * np.log(CENTRES / 300)


def spectrum(scale=1.0):
    mean = scale * MEAN
    nuisances = [
        hepgof.Nuisance("norm", norm=0.1),
        hepgof.Nuisance("tilt", up=mean * np.exp(TILT), down=mean * np.exp(-TILT)),
    ]
    return hepgof.Reference(
        hepgof.Histogram(mean, edges=EDGES, names="mass"), exact=True, nuisances=nuisances
    )


def bumped(rng):
    return rng.poisson(MEAN * np.exp(0.08 + TILT) * np.where((np.arange(40) // 3) == 8, 2, 1))


def poisson_ratio(observed, expected):
    return 2 * special.kl_div(observed, expected)


def test_the_scan_tries_every_window_at_the_fitted_prediction(rng):
    counts = bumped(rng)
    result = hepgof.calibrate(spectrum(), hepgof.LocalScan(), toys=200, rng=1).evaluate(counts)

    def predicted(nu):
        return MEAN * np.exp(nu[0] + nu[1] * TILT)

    width = np.log1p(0.1)
    fit = optimize.minimize(
        lambda nu: poisson_ratio(counts, predicted(nu)).sum() + (nu[0] / width) ** 2 + nu[1] ** 2, [0.0, 0.0]
    )
    windows = [slice(a, a + w) for w in range(1, 21) for a in range(41 - w)]
    ratios = [poisson_ratio(counts[w].sum(), predicted(fit.x)[w].sum()) for w in windows]
    best = windows[np.argmax(ratios)]
    assert result.statistic == pytest.approx(max(ratios), rel=2e-3)
    assert result.details["ranges"] == {"mass": (EDGES[best.start], EDGES[best.stop])}
    assert (best.start, best.stop) == (24, 27)
    assert result.details["observed"] == counts[best].sum()
    assert result.is_bound


def test_windows_in_two_dimensions_allow_for_the_simulations_error(rng):
    mean = rng.uniform(20, 60, (6, 9))
    counts = rng.poisson(mean * (1 - 0.7 * np.outer(np.arange(6) // 2 == 1, np.arange(9) // 3 == 2)))
    source = hepgof.Histogram(mean, mean / 4, edges=[np.arange(7.0), 10 * np.arange(10.0)], names=("a", "b"))
    result = hepgof.goodness_of_fit(counts, hepgof.Reference(source), hepgof.LocalScan(), toys=50, rng=1)
    spans = [[slice(a, a + w) for w in (*range(1, n // 2 + 1), n) for a in range(n + 1 - w)] for n in (6, 9)]
    y, k = (np.array([part[w].sum() for w in product(*spans)]) for part in (counts, 4 * mean))
    ratios = poisson_ratio(y, (y + k) / 5) + poisson_ratio(k, 4 * (y + k) / 5)
    assert result.statistic == pytest.approx((ratios - 6 * (4 * y < k)).max())
    assert result.details["ranges"] == {"a": (2, 4), "b": (60, 90)}


@pytest.mark.parametrize("factor", [0.8, 1, 1.2])
def test_the_loop_over_one_axis_misses_no_window(rng, factor):
    mean = 2 * MEAN
    counts = rng.poisson(mean * np.where(np.arange(40) // 4 == 3, factor, 1))
    reference = hepgof.Reference(hepgof.Histogram(mean, mean / 4))
    result = hepgof.goodness_of_fit(
        counts, reference, hepgof.LocalScan(), toys=2, rng=1, max_significance=None
    )
    windows = [slice(a, a + w) for w in range(1, 21) for a in range(41 - w)]
    y, k = (np.array([part[w].sum() for w in windows]) for part in (counts, 4 * mean))
    ratios = poisson_ratio(y, (y + k) / 5) + poisson_ratio(k, 4 * (y + k) / 5)
    assert result.statistic == pytest.approx((ratios - 6 * (4 * y < k)).max(), rel=1e-5)


def test_a_tail_reaches_into_the_overflow_and_categories_have_names(rng):
    mass = hist.Hist.new.Reg(20, 0, 5, name="mass").Weight
    simulated, data = rng.exponential(size=200_000), np.append(rng.exponential(size=2000), np.full(40, 9.0))
    reference = hepgof.Reference(mass().fill(simulated, weight=0.01))
    result = hepgof.goodness_of_fit(mass().fill(data), reference, hepgof.TailScan(), toys=50, rng=1)
    assert result.details["ranges"] == {"mass": (5, np.inf)}
    named = hepgof.Reference(hepgof.Histogram([50.0] * 4, edges=list("abcd"), names="lepton"), exact=True)
    result = hepgof.goodness_of_fit(np.array([50, 50, 90, 80]), named, hepgof.LocalScan(), toys=50, rng=1)
    assert result.details["ranges"] == {"lepton": ("c", "c")}


@pytest.mark.parametrize("scale", [0.05, 1e6])
def test_the_searches_keep_their_level_with_nuisances(rng, scale):
    """Each data set has its own true nuisances, from a few events a bin to billions."""
    methods = [hepgof.LocalScan(), hepgof.TailScan(), hepgof.KernelNPLM(sigma=0.5)]
    calibration = hepgof.calibrate(spectrum(scale), methods, toys=200, rng=1)
    truths = [scale * MEAN * 1.1 ** rng.normal() * np.exp(rng.normal() * TILT) for _ in range(40)]
    results = [calibration.evaluate(rng.poisson(truth), max_significance=None) for truth in truths]
    assert not any(result.health["unconverged_toys"] or result.failed_toys for result in results)
    for name in calibration.names:
        assert stats.kstest([r.by_method[name].pvalue for r in results], "uniform").pvalue > 0.003


def test_edges_that_only_the_data_have_do_not_change_the_statistic(rng):
    calibration = hepgof.calibrate(
        hepgof.Reference(hepgof.Histogram(MEAN), exact=True), hepgof.KernelNPLM(), toys=20, rng=1
    )
    counts = rng.poisson(MEAN)
    bare, edged = (calibration.evaluate(data) for data in (counts, hepgof.Histogram(counts, edges=EDGES)))
    assert (edged.statistic, edged.pvalue) == (bare.statistic, bare.pvalue)


@pytest.mark.parametrize("method", [hepgof.KernelNPLM(), hepgof.LocalScan(), hepgof.Deviance()])
def test_explain_finds_the_bins(rng, method):
    counts, calibration = bumped(rng), hepgof.calibrate(spectrum(), method, toys=100, rng=1)
    explanation = hepgof.explain(calibration.evaluate(counts, max_significance=None), counts, calibration)
    assert explanation.region.bounds == {"mass": (EDGES[24], EDGES[27])}
    assert explanation.region.observed == counts[24:27].sum()
    projection = explanation.projection("mass")
    assert projection.data[1:-1].tolist() == counts.tolist()
    assert projection.expected.sum() == pytest.approx(counts.sum(), rel=2e-3)
    assert not projection.variance.any()
    assert not explanation.events()
    if explanation.method:
        assert explanation.ratio(CENTRES[25:26]) > 1.2
    assert plots.edf(explanation, "mass").axes[0].lines[1].get_ydata()[-1] == 1


def test_a_scan_of_one_feature_counts_whole_events(rng):
    data = np.append(rng.exponential(size=1000), rng.normal(3, 0.1, 40))
    reference = hepgof.Reference(rng.exponential(size=20_000), expected=1000)
    result = hepgof.goodness_of_fit(data, reference, hepgof.LocalScan(), toys=20, rng=1)
    assert result.details["observed"] == np.count_nonzero(result.alternative(data[:, None]))
