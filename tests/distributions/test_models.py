"""Distributions and functions as references."""

from concurrent.futures import ThreadPoolExecutor

import hist
import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import (
    C2ST,
    RPS,
    AndersonDarling,
    HepgofError,
    KolmogorovSmirnov,
    Moran,
    Nuisance,
    Parametric,
    Reference,
)
from hepgof.model.density.model import DensityModel

KS = KolmogorovSmirnov()
PLANE = stats.multivariate_normal([0, 1], [[1, 0.6], [0.6, 2]])


def test_batched_fits_equal_scipys(rng):
    model = DensityModel(Reference(Parametric(stats.gamma, fixed={"loc": 0}), expected=80), 1)
    seen = model.observe(rng.gamma(3, size=80))
    batch = seen.model.draw(range(10), seen.at)
    theirs = [stats.gamma.fit(batch.events[toy], floc=0)[::2] for toy in range(10)]
    np.testing.assert_allclose(batch.fitted, theirs, rtol=5e-3)
    assert seen.model.health()["fit"]["valid"]


def test_a_steep_function_equals_its_distribution(rng):
    data = stats.truncpareto(3, 1000).rvs(300, random_state=rng)
    function = Parametric(lambda x, theta: x ** -(theta[0] + 1), free=[2], box=(1, 1000))
    family = Parametric(stats.pareto, fixed={"loc": 0, "scale": 1}, box=(1, 1000))
    ours, theirs = (
        hepgof.goodness_of_fit(data, model, KS, toys=5, rng=1, max_significance=None)
        for model in (function, family)
    )
    assert ours.statistic == pytest.approx(theirs.statistic, abs=2e-4)
    assert ours.nuisances["theta0"]["value"] == pytest.approx(1 / np.log(data).mean(), rel=1e-3)
    assert ours.nuisances["theta0"]["error"] == pytest.approx(
        1 / np.log(data).mean() / np.sqrt(300), rel=0.01
    )


@pytest.mark.parametrize(
    "source", [stats.expon(scale=2), stats.poisson(3), stats.Normal(mu=1, sigma=2), PLANE]
)
def test_saved_and_parallel_calibrations_have_the_same_toys(source, tmp_path):
    reference, methods = Reference(source, expected=30), [KS, C2ST()]
    calibration = hepgof.calibrate(reference, methods, toys=12, rng=3)
    calibration.save(tmp_path / "toys.npz")
    with ThreadPoolExecutor(1) as pool:
        loaded = hepgof.Calibration.load(tmp_path / "toys.npz").reference
        again = hepgof.calibrate(loaded, methods, toys=12, rng=3, executor=pool)
    np.testing.assert_allclose(again.null_distribution, calibration.null_distribution, atol=1e-3)


def test_a_function_is_not_saved(tmp_path):
    reference = Reference(Parametric(lambda x: x, box=(0, 1)), size=10)
    with pytest.raises(HepgofError, match="no code"):
        hepgof.calibrate(reference, KS, toys=2).save(tmp_path / "toys.npz")


@pytest.mark.parametrize("source", [stats.norm(), np.linspace(-2, 2, 500)])
def test_empty_data_and_toys_have_a_statistic(source):
    methods = [KS, hepgof.CramerVonMises(), AndersonDarling(), Moran(), RPS(), C2ST()]
    result = hepgof.goodness_of_fit(np.empty(0), Reference(source, expected=0.5), methods, toys=20, rng=1)
    assert result.failed_toys == 0
    assert result.pvalue > 0.2


def test_events_outside_the_support_are_counted(rng):
    result = hepgof.goodness_of_fit(
        rng.normal(size=200), stats.expon(), AndersonDarling(), toys=19, rng=1, max_significance=None
    )
    assert result.is_bound
    assert "density is 0" in result.notes[0]


@pytest.mark.parametrize(
    ("source", "method", "message"),
    [
        (lambda: Parametric(stats.norm, fixed={"sclae": 1}), KS, "did you mean 'scale'"),
        (lambda: Parametric(lambda x: x), KS, "finite box"),
        (lambda: Parametric(lambda x, a: x, box=(0, 9)), KS, "does not match"),
        (lambda: Parametric(lambda x: x - 1, box=(0, 9)), KS, "negative"),
        (lambda: Parametric(lambda x: x, box=(0, 2)), KS, "outside the model's box"),
        (lambda: stats.binom, KS, "whole number"),
        (lambda: stats.norm(0, -1), KS, "'scale' must be"),
        (lambda: PLANE, KS, "1 columns"),
        (lambda: stats.expon, KolmogorovSmirnov(bootstrap="projected"), "edge of the model's support"),
        (lambda: Reference(stats.norm(), size=9, nuisances=[Nuisance("a", up=stats.t(3))]), KS, "family"),
    ],
)
def test_bad_input_names_its_cause(source, method, message):
    with pytest.raises(HepgofError, match=message):
        hepgof.goodness_of_fit(np.linspace(0.5, 4.5, 9), source(), method, toys=2)


@pytest.mark.parametrize("method", [Moran(), C2ST()])
def test_a_histogram_is_refused(method, rng):
    histogram = hist.Hist.new.Reg(4, 0, 1).Double().fill(rng.random(500))
    with pytest.raises(HepgofError, match="not a histogram"):
        hepgof.calibrate(Reference(histogram), method, toys=2)


def test_searches_see_toys_on_a_fitted_edge_as_they_see_the_data(rng):
    data = rng.uniform(3, 5, 20)
    seen = hepgof.calibrate(hepgof.Reference(stats.uniform), hepgof.TailScan(), rng=1).model.observe(data)
    events = seen.model.points().read(seen.model.draw(range(4), seen.at)).events
    for toy in range(4):
        assert (events[toy].min(), events[toy].max()) == pytest.approx((data.min(), data.max()))
    assert not np.allclose(events[0], events[1])


def test_scipy_still_gives_the_domains_of_shape_parameters():
    """It has no public way to, so a release could take them away unnoticed."""
    parameters = hepgof.Parametric(stats.binom, fixed={"n": 10}).parameters
    assert (parameters.low[1], parameters.high[1]) == (0, 1)
    with pytest.raises(hepgof.HepgofError, match="whole number"):
        hepgof.Parametric(stats.binom)


def test_a_nuisance_can_move_an_edge_beyond_the_nominal_s(rng):
    data, scale = rng.uniform(0, 1.05, 500), hepgof.Nuisance("scale", up=stats.uniform(0, 1.05))
    reference = hepgof.Reference(stats.uniform(), size=500, nuisances=scale)
    result = hepgof.goodness_of_fit(data, reference, hepgof.KolmogorovSmirnov(), toys=19, rng=1)
    assert 1.05 ** result.nuisances["scale"]["value"] == pytest.approx(data.max(), abs=1e-3)
    assert result.statistic == pytest.approx(stats.kstest(data / data.max(), "uniform").statistic, abs=1e-3)
