"""Predictions in bins against the distributions that their histograms were made from."""

import numpy as np
import pytest
from scipy import optimize, stats

import hepgof
from hepgof import Histogram, Nuisance, Process, Reference, Sample
from hepgof.model.bins.bin_weights import weights_of_bins
from hepgof.model.bins.reading import from_events, from_histograms
from hepgof.model.bins.variations import Sums

EDGES = np.linspace(60, 120, 41)
SHAPES = {
    "peak": stats.norm(91, 2),
    "lorentzian": stats.cauchy(91, 2),
    "threshold": stats.expon(75.4, 20),
    "edge": stats.triang(0.97, 30, 70),
}


def contents(shape, scale=0.0, edges=EDGES):
    """5000 events of a shape over a falling background, all scaled by exp(scale)."""
    x = edges * np.exp(-scale)
    return np.diff(5000 * shape.cdf(x) + 2000 * stats.expon(0, 60).cdf(x))


def scale_of(shape, size, name="scale"):
    up, down = (Histogram(contents(shape, sign * size), edges=EDGES) for sign in (1, -1))
    return Nuisance(name, up=up, down=down)


def exact(shape, nuisances):
    return Reference(Histogram(contents(shape), edges=EDGES), exact=True, nuisances=nuisances)


@pytest.mark.parametrize("size", [0.008, 0.015, 0.03])
@pytest.mark.parametrize("name", SHAPES)
def test_a_scale_is_right_to_three_sigma(name, size):
    shape = SHAPES[name]
    prediction = from_histograms(exact(shape, scale_of(shape, size)), ["scale"])
    for nu in (-1, 0, 1):
        mean = prediction.base * prediction.ratio(np.array([nu * 1.0]))
        assert mean == pytest.approx(contents(shape, size * nu), rel=1e-6)
    for nu in (-3.0, -2.0, 0.5, 2.0, 3.0):
        data = np.round(contents(shape, size * nu))
        result = hepgof.goodness_of_fit(
            data, exact(shape, scale_of(shape, size)), toys=1, rng=1, max_significance=None
        )
        assert result.nuisances["scale"]["value"] == pytest.approx(nu, abs=0.25)
        # Counts without fluctuations leave only the model's misfit, which its stated error must cover.
        assert result.statistic - nu**2 < len(data) / 2


def test_opposite_shifts_cancel():
    shape = SHAPES["peak"]
    prediction = from_histograms(exact(shape, [scale_of(shape, 0.01, name) for name in "ab"]), ["a", "b"])
    assert prediction.base @ (prediction.ratio(np.array([1.5, -1.5])) - 1) ** 2 < 5  # a χ² in 40 bins


def test_a_small_smooth_variation_is_a_parabola():
    shape, nu = stats.expon(0, 30), 2.5
    up, down = (np.log(contents(shape, size) / contents(shape)) for size in (0.02, -0.02))
    prediction = from_histograms(exact(shape, scale_of(shape, 0.02)), ["scale"])
    assert np.log(prediction.ratio(np.array([nu]))) == pytest.approx(
        nu * (up - down) / 2 + nu**2 * (up + down) / 2
    )


def test_shifts_along_two_axes_have_their_gradient(rng):
    def grid(a=0.0, b=0.0):
        x, y = (np.diff(stats.norm(mean, 1.2).cdf(np.arange(13.0))) for mean in (6 + a, 5.5 + b))
        return Histogram(20_000 * np.outer(x, y) + 3)

    nuisances = [
        Nuisance("a", up=grid(a=0.5), down=grid(a=-0.5)),
        Nuisance("b", up=grid(b=0.6)),
        Nuisance("tilt", up=grid().values * np.linspace(0.9, 1.1, 12)[:, None] ** 2 / 2 + grid().values / 2),
    ]
    prediction = from_histograms(Reference(grid(), exact=True, nuisances=nuisances), ["a", "b", "tilt"])
    truth, mean = grid(1, -1.2).values.ravel(), prediction.base * prediction.ratio(np.array([2.0, -2, 0]))
    assert np.abs(mean - truth).sum() < 0.06 * truth.sum()
    nu, weights = rng.normal(size=3), rng.normal(size=144)
    known = optimize.approx_fprime(nu, lambda at: prediction.effect.log_ratio(at[None])[0] @ weights, 1e-7)
    assert prediction.effect.gradient(nu[None], weights[None])[0] == pytest.approx(known, rel=1e-4, abs=1e-4)


def test_events_and_their_histograms_give_one_prediction(rng):
    x, weights = rng.normal(91, 3, 4000), rng.lognormal(-2, 0.5, 4000)
    samples = [Sample(x * scale, weights, ids=np.arange(4000)) for scale in (1, 1.02, 0.98)]
    samples.append(Sample(x, weights * (x / 91) ** 3))

    def reference(nominal, up, down, tilt):
        return Reference(nominal, nuisances=[Nuisance("scale", up=up, down=down), Nuisance("tilt", up=tilt)])

    def filled(sample):
        sums = (
            np.histogram(sample.values, [0, *EDGES, 999], weights=sample.weights[:, None] ** k)[0]
            for k in (1, 2)
        )
        return Histogram(*sums, edges=EDGES, flow=[(True, True)])

    names, nu = ["scale", "tilt"], np.array([[2.2, -1.0]])
    events = from_events(reference(*samples), names, EDGES, Sample(x[:5]))[0]
    histograms = from_histograms(reference(*map(filled, samples)), names)
    assert events.base * events.ratio(nu[0]) == pytest.approx(
        histograms.base * histograms.ratio(nu[0]), rel=1e-4
    )
    assert events.weights_at(nu) == pytest.approx(histograms.weights_at(nu), rel=1e-3)


def test_a_process_s_rate_is_an_exact_factor(rng):
    parts = {
        name: Sample(rng.exponential(slope, 2000), np.full(2000, 0.1)) for name, slope in (("a", 1), ("b", 3))
    }
    rates = [Nuisance(name, norm=1.0, processes=[name], free=True) for name in parts]
    reference = Reference([Process(*part) for part in parts.items()], nuisances=rates)
    prediction, _ = from_events(reference, ["a", "b"], [0, 1, 3], Sample([0.5]))
    a, b = (0.1 * np.histogram(part.values, [-1, 0, 1, 3, 999])[0] for part in parts.values())
    assert prediction.base * prediction.ratio(np.array([-3.0, 2])) == pytest.approx(
        a * np.exp(-3) + b * np.exp(2)
    )


def test_equal_weights_and_well_filled_bins_keep_their_own_weight():
    counts = np.array([0.0, 3, 400, 1, 0, 0, 9])
    assert weights_of_bins(Sums(0.3 * counts, 0.09 * counts)) == pytest.approx(0.3)
    slices = np.repeat([20, 2, 0.1], 6)
    assert weights_of_bins(Sums(300 * slices, 300 * slices**2)) == pytest.approx(slices)


def test_a_bin_that_chance_took_below_zero_is_tested_as_empty():
    values, variances = np.array([300, 120, 30, 4, -0.5]), np.array([150, 60, 15, 2, 0.75])
    assert hepgof.goodness_of_fit([310, 115, 28, 5, 1], Histogram(values, variances), rng=1).pvalue > 0.3
    with pytest.raises(hepgof.HepgofError, match="negative total"):
        hepgof.goodness_of_fit([310, 115, 28, 5, 1], Histogram(values, variances / 100))
