"""The simulation at any ν, against events that are generated there."""

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof.model.events.model import EventModel

N = 60_000


def selected(x, passes, ids=True, weights=0.05):
    kept = passes(x)
    return hepgof.Sample(
        x[kept], (weights * np.ones(len(x)))[kept], ids=np.flatnonzero(kept) if ids else None
    )


def scaled(x, nu, size=0.02):
    return x * np.where(np.arange(x.shape[1]) == 0, 1 + size * nu, 1)


def model_of(x, passes, sides=(1, -1), ids=True):
    ends = {name: selected(scaled(x, s), passes, ids) for name, s in (("up", 1), ("down", -1)) if s in sides}
    return EventModel(hepgof.Reference(selected(x, passes, ids), nuisances=hepgof.Nuisance("s", **ends)), 1)


SPECTRA = {
    "peak": lambda rng: rng.normal(90, 2, N),
    "threshold": lambda rng: 45 + rng.exponential(20, N),
    "steep": lambda rng: 25 * (1 + rng.pareto(4, 3 * N)),
    "flat": lambda rng: rng.uniform(20, 130, N),
}
CUTS = {
    "window": lambda x: (x[:, 0] > 30) & (x[:, 0] < 120),
    "veto": lambda x: (x[:, 0] > 30) & (np.abs(x[:, 0] - 70) > 8),
    "diagonal": lambda x: x[:, 0] + 20 * x[:, 1] > 60,
}


@pytest.mark.parametrize(
    ("spectrum", "cut", "sides", "ids"),
    [
        ("peak", "window", (1, -1), True),
        ("peak", "window", (1, -1), False),
        ("threshold", "window", (-1,), True),
        ("steep", "window", (1, -1), True),
        ("steep", "window", (1,), True),
        ("flat", "veto", (1, -1), True),
        ("flat", "diagonal", (1, -1), True),
        ("flat", "diagonal", (1,), False),
    ],
)
def test_moved_events_are_those_generated_at_three_sigmas(rng, spectrum, cut, sides, ids):
    first = SPECTRA[spectrum](rng)
    x = np.column_stack([first, rng.random(len(first))])
    morphing = model_of(x, CUTS[cut], sides, ids).expansion.morphing
    for nu in (-3, -0.5, 1, 3):
        truth, state = selected(scaled(x, nu), CUTS[cut]), morphing.at(np.array([nu], float))
        edges = np.quantile(truth.values[:, 0], np.linspace(0, 1, 41))
        edges = np.concatenate([[0], edges, [1e9]])
        ours, theirs = (
            np.histogram(s.T[0], edges, weights=w)[0]
            for s, w in ((state.x, state.weights), (truth.values, truth.weights))
        )
        assert ours.sum() == pytest.approx(theirs.sum(), rel=0.015)
        assert ((ours - theirs) ** 2 / (theirs + 1)).sum() < 4  # the χ² that it would add to the data


def test_independent_samples_of_a_moved_peak_move_it_further(rng):
    up, nominal, down = (rng.normal(90, 2, 20_000) * (1 + 0.01 * nu) for nu in (1, 0, -1))
    model = EventModel(
        hepgof.Reference(nominal, expected=2000, nuisances=hepgof.Nuisance("s", up=up, down=down)), 1
    )
    state = model.expansion.morphing.at(np.array([3.0]))
    mean = np.average(state.x[:, 0], weights=state.weights)
    assert mean == pytest.approx(92.7, abs=0.15)
    assert np.average((state.x[:, 0] - mean) ** 2, weights=state.weights) ** 0.5 == pytest.approx(
        2.06, abs=0.12
    )


@pytest.mark.parametrize("form", [lambda a: 1 + a, np.exp])
def test_linear_and_exponential_weights_are_exact_at_any_nu(rng, form):
    x = rng.random(2000)
    up, down = (hepgof.Sample(x, form(0.3 * sign * x)) for sign in (1, -1))
    reference = hepgof.Reference(x, expected=2000, nuisances=hepgof.Nuisance("w", up=up, down=down))
    state = EventModel(reference, 1).expansion.morphing.at(np.array([-3.0]))
    np.testing.assert_allclose(state.weights, form(-0.9 * state.x[:, 0]))


def test_only_what_moves_fine_structure_loses_the_blind_toys(rng):
    for spectrum, size, blind in (("threshold", 0.02, False), ("peak", 0.01, False), ("flat", 0.003, True)):
        x = SPECTRA[spectrum](rng)[:, None]
        up, nominal, down = (selected(scaled(x, nu, size), CUTS["window"]) for nu in (1, 0, -1))
        reference = hepgof.Reference(nominal, nuisances=hepgof.Nuisance("s", up=up, down=down))
        assert EventModel(reference, 1).blind == blind


@pytest.mark.parametrize(("spectrum", "error"), [("threshold", 0.08), ("peak", 0.1)])
def test_a_far_shift_is_measured_and_hides_no_signal(rng, spectrum, error):
    x, data = SPECTRA[spectrum](rng)[:, None], scaled(SPECTRA[spectrum](rng)[:3000, None], -2.6)
    reference = model_of(x, CUTS["window"]).reference
    data = data[CUTS["window"](data)]
    result = hepgof.goodness_of_fit(data, reference, toys=99, rng=1, max_significance=None)
    assert result.pvalue > 0.02
    assert result.nuisances["s"]["value"] == pytest.approx(-2.6, abs=error)
    bump = np.vstack([data, rng.normal(105, 0.5, (40, 1))])
    assert hepgof.goodness_of_fit(bump, reference, toys=99, rng=1, max_significance=None).is_bound


@pytest.mark.parametrize("nu", [-1.0, 2.0])
def test_toys_have_the_predictions_yield_under_a_variation_of_signed_weights(rng, nu):
    x = rng.exponential(size=40_000)
    negative = rng.random(len(x)) < 0.25
    w, change = np.where(negative, -0.1, 0.1), negative * 0.3 * np.tanh(x)
    up, down = (hepgof.Sample(x, w * (1 + sign * change)) for sign in (1, -1))
    reference = hepgof.Reference(hepgof.Sample(x, w), nuisances=hepgof.Nuisance("mu", up=up, down=down))
    counts = EventModel(reference, 1).draw(range(500), np.array([nu])).counts
    assert counts.mean() == pytest.approx(w @ (1 + nu * change), rel=0.005)


def test_free_rates_are_known_factors_even_with_outliers(rng):
    def draw(center, n):
        x = rng.normal(center, 1, (n, 2))
        return x * (1 + (rng.random((n, 1)) < 0.005) * rng.pareto(0.8, (n, 1)))

    factors = {"a": 3.0, "b": 0.4, "c": 1.0}
    processes = [
        hepgof.Process(p, hepgof.Sample(draw(8 * k + 5, 4000), np.full(4000, 0.1)))
        for k, p in enumerate(factors)
    ]
    free = [hepgof.Nuisance(p, norm=1, processes=p, free=True) for p in factors]
    data = np.vstack([draw(8 * k + 5, round(400 * factor)) for k, factor in enumerate(factors.values())])
    reference, method = hepgof.Reference(processes, nuisances=free), hepgof.KernelNPLM(sigma=1)
    result = hepgof.goodness_of_fit(data, reference, method, toys=99, rng=1, max_significance=None)
    assert {p: np.exp(fit["value"]) for p, fit in result.nuisances.items()} == pytest.approx(
        factors, rel=0.02
    )
    assert result.pvalue > 0.02
    assert np.median(result.null_distribution) < 40
    bump = np.vstack([data, rng.normal([7, 3], 0.2, (50, 2))])
    assert hepgof.goodness_of_fit(bump, reference, method, toys=99, rng=1, max_significance=None).is_bound


def test_up_and_down_on_one_side_reach_the_lower_minimum(rng):
    x = rng.exponential(size=20_000)
    up, down = (
        hepgof.Sample(x, 0.1 * np.where(x > 1, high, 1) * np.where(x < 0.2, low, 1))
        for high, low in ((1.4, 1.0), (1.35, 1.25))
    )
    reference = hepgof.Reference(
        hepgof.Sample(x, np.full(len(x), 0.1)), nuisances=hepgof.Nuisance("n", up=up, down=down)
    )
    grid = stats.expon.ppf((np.arange(2000) + 0.5) / 2000)
    for extra, nu in (
        (grid[grid > 1][::5].repeat(2), 1),
        (np.append(grid[grid > 1][::3], grid[grid < 0.2][::4]), -1),
    ):
        result = hepgof.goodness_of_fit(
            np.append(grid, extra + 1e-4),
            reference,
            hepgof.KernelNPLM(),
            toys=9,
            rng=1,
            max_significance=None,
        )
        assert result.nuisances["n"]["value"] == pytest.approx(nu, abs=0.15)
