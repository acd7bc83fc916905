"""Fits of densities to the data, and the expansion about them."""

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import HepgofError, Nuisance, Parametric, Reference
from hepgof.model.density.model import DensityModel

KS = hepgof.KolmogorovSmirnov()


def peak(x, mass):
    return 0.07 + 0.3 * stats.norm.pdf(x, mass, 0.05)


def with_peak(rng, count, mass):
    return np.where(rng.random(count) < 0.3, rng.normal(mass, 0.05, count), rng.uniform(0, 10, count))


def moving_peak(**settings):
    """1σ moves the peak by 10 of its widths."""
    nominal, up = (Parametric(peak, fixed={"mass": mass}, box=(0, 10)) for mass in (5, 5.5))
    return Reference(nominal, nuisances=[Nuisance("scale", up=up)], **settings)


@pytest.mark.parametrize("binned", [False, True])
def test_a_narrow_peak_is_found_far_from_the_nominal(binned, rng):
    data = with_peak(rng, 1000, 5 - 2.9 * 0.5)
    data, method = (np.histogram(data, 200, (0, 10)), None) if binned else (data, KS)
    result = hepgof.goodness_of_fit(
        data, moving_peak(expected=1000), method, toys=9, rng=1, max_significance=None
    )
    assert result.nuisances["scale"]["value"] == pytest.approx(-2.9, abs=0.03)


def test_the_search_sees_a_moved_peak_where_it_is(rng):
    data = with_peak(rng, 1000, 5 + 3 * 0.5)
    result = hepgof.goodness_of_fit(data, moving_peak(expected=1000), hepgof.KernelNPLM(), toys=19, rng=1)
    assert np.median(result.null_distribution) < 40  # hundreds, about the nominal
    assert not result.is_bound
    shown = hepgof.explain(result, data, moving_peak(expected=1000)).projection("x0", [6.3, 6.7])
    assert shown.expected[1] == pytest.approx(1000 * (0.3 + 0.4 * 0.07), rel=0.05)


@pytest.mark.parametrize(("up", "down"), [(1.3, 1.3), (1.1, 1.4), (1.4, 1.1)])
def test_variations_on_one_side_give_the_lower_minimum(up, down, rng):
    data = rng.normal(0, 1.35, 400)
    nuisance = Nuisance("width", up=stats.norm(0, up), down=stats.norm(0, down))
    model = DensityModel(Reference(stats.norm(), size=400, nuisances=[nuisance]), 1)

    def loss(nu, events, measured):
        scale = np.exp(nu * np.log(up / down) / 2 + nu**2 * np.log(up * down) / 2)
        return len(events) * np.log(scale) + (events**2).sum() / scale**2 / 2 + (nu - measured) ** 2 / 2

    seen, scan = model.observe(data), np.linspace(-5, 5, 4001)
    assert loss(seen.fitted[0], data, 0) < loss(scan, data, 0).min() + 0.01
    toys = seen.model.draw(range(12), seen.at)
    for k, (nu, measured) in enumerate(zip(toys.fitted[:, 0], toys.constraint.center[:, 0], strict=True)):
        assert loss(nu, toys.events[k], measured) < loss(scan, toys.events[k], measured).min() + 0.01


def test_a_fit_without_a_minimum_is_refused(rng):
    def spike(x, height):  # its integral never sees the event that it sits on
        return 1 + np.exp(np.sqrt(np.abs(height)) * 1e-3) * (x == 0.5) * (1 + np.log1p(np.abs(height)))

    with pytest.raises(HepgofError, match="finds no minimum"):
        hepgof.goodness_of_fit(
            np.append(rng.random(50), 0.5), Parametric(spike, free={"height": 1}, box=(0, 1)), KS
        )


@pytest.mark.parametrize("source", [stats.expon(scale=2), Parametric(stats.gamma, fixed={"loc": 0})])
def test_events_and_their_histogram_give_one_deviance(source, rng):
    data, edges = rng.exponential(2.1, 800), (0.5, 1, 2, 3, 5, 8)
    nuisances = [] if isinstance(source, Parametric) else [Nuisance("scale", up=stats.expon(scale=2.1))]
    reference = Reference(source, expected=780, nuisances=nuisances)
    counts = np.histogram(data, [0, *edges, 1e3])
    binned = hepgof.goodness_of_fit(
        hepgof.Histogram(counts[0], edges=counts[1]), reference, toys=3, rng=1, max_significance=None
    )
    unbinned = hepgof.goodness_of_fit(
        data, reference, hepgof.Deviance(bins=edges), toys=3, rng=1, max_significance=None
    )
    assert binned.statistic == pytest.approx(unbinned.statistic, abs=1e-5)


def test_a_histogram_may_hold_more_events_than_a_toy(rng):
    edges = np.linspace(-6, 6, 25)
    counts = rng.poisson(1e9 * np.diff(stats.norm.cdf(edges, 0.01)))
    reference = Reference(stats.norm(), expected=1e9, nuisances=[Nuisance("shift", up=stats.norm(0.01))])
    result = hepgof.goodness_of_fit(hepgof.Histogram(counts, edges=edges), reference, toys=19, rng=1)
    assert result.nuisances["shift"]["value"] == pytest.approx(1, abs=0.02)
    assert result.statistic < 60


def test_an_extended_model_is_a_reference_as_it_is(rng):
    model = Parametric(lambda x, n: n / 3 + 0 * x, free={"n": 50}, box=(0, 3), extended=True)
    fit = hepgof.goodness_of_fit(
        rng.uniform(0, 3, 144), model, KS, toys=3, rng=1, max_significance=None
    ).nuisances["n"]
    assert (fit["value"], fit["error"]) == pytest.approx((144, 12), rel=0.005)


@pytest.mark.parametrize(("shape", "seed"), [((2.3, 0.63, 91, 2), 0), ((3, 0.4), 2), ((0.5, 0.5), 4)])
def test_the_search_survives_a_pole_that_the_fit_put_on_an_event(shape, seed):
    data = stats.beta(*shape).rvs(200, random_state=seed)
    result = hepgof.goodness_of_fit(
        data, stats.beta, hepgof.KernelNPLM(), toys=9, rng=seed, max_significance=None
    )
    assert result.failed_toys == 0 and result.statistic < 30
