"""The learned log r against exact ones."""

import numpy as np
import pytest

import hepgof
from hepgof.model.events.model import EventModel

GRID = np.linspace(0.02, 6, 30)[:, None]


def exact(nu, width):
    return -nu * width + GRID[:, 0] * (1 - np.exp(-nu * width))


def model_of(source, *nuisances):
    return EventModel(hepgof.Reference(source, expected=2000, nuisances=nuisances), seed=1)


@pytest.mark.parametrize("width", [0.05, 0.15])
@pytest.mark.parametrize("paired", [True, False])
def test_expo_1d(rng, width, paired):
    x = rng.exponential(size=200_000)
    up, down = (np.exp(sign * width) * (x if paired else rng.exponential(size=200_000)) for sign in (1, -1))
    response = model_of(x, hepgof.Nuisance("scale", up=up, down=down)).response
    for nu in (-1, 0.5, 1):
        error = response.log_ratio(GRID, np.array([nu], float)) - exact(nu, width)
        assert np.abs(error).max() < 0.05
        assert np.sqrt(np.average(error**2, weights=np.exp(-GRID[:, 0]))) < 0.01
    assert response.checks["scale"]["ok"]


def test_weight_variation_at_two_sigmas_and_one_sided(rng):
    x = rng.exponential(size=40_000)
    noise = rng.lognormal(-0.005, 0.1, len(x))
    tilted = hepgof.Sample(x, np.exp(0.1 * x) * noise)
    model = model_of(x, hepgof.Nuisance("tilt", up=tilted, at=2))
    for nu in (-1.0, 2.0):
        np.testing.assert_allclose(
            model.response.log_ratio(GRID, np.array([nu])), 0.05 * nu * GRID[:, 0], atol=0.02
        )
    own = (
        model.expansion.morphing.at(np.array([2.0])).weights / model.pool.weights
    )  # toys use each event's own
    np.testing.assert_allclose(np.sort(own), np.sort(tilted.weights))


def test_nuisances_of_one_name_are_one_parameter(rng):
    x = rng.exponential(size=20_000)
    shape = hepgof.Nuisance("both", up=hepgof.Sample(x, np.exp(0.1 * x)))
    response = model_of(x, shape, hepgof.Nuisance("both", norm=0.3)).response
    assert response.size == 1
    np.testing.assert_allclose(response.log_ratio(GRID, np.ones(1)), 0.3 + 0.1 * GRID[:, 0], atol=0.02)


def test_a_variation_that_is_only_noise_teaches_little(rng):
    x, up, down = (rng.normal(size=(20_000, 3)) for _ in range(3))
    model = model_of(x, hepgof.Nuisance("none", up=up, down=down))
    assert model.yields @ np.log(model.ratio(np.ones(1))) ** 2 < 2  # the χ² that it would add to the data


def test_a_variation_too_fine_to_learn_is_exact_if_paired_and_else_refused(rng):
    def chequered(x):
        return hepgof.Sample(x, 0.5 + (x * 8).astype(int).sum(axis=1) % 2)

    x, other, data = rng.random((60_000, 2)), rng.random((60_000, 2)), chequered(rng.random((3000, 2)))
    data = data.values[rng.random(3000) < data.weights / 1.5]
    paired, unpaired = (
        hepgof.Reference(x, expected=2000, nuisances=hepgof.Nuisance("squares", up=chequered(events)))
        for events in (x, other)
    )
    result = hepgof.goodness_of_fit(data, paired, hepgof.LocalScan(), toys=49, rng=1)
    assert result.pvalue > 0.05
    assert not result.health["learned_shapes"]["squares"]["ok"]
    with pytest.raises(hepgof.HepgofError, match=r"'squares' .* finer structure .* with their ids"):
        hepgof.goodness_of_fit(data, unpaired, toys=9)


def test_a_shift_is_fitted_and_is_no_signal(rng):
    x = rng.exponential(size=40_000)
    nuisances = [
        hepgof.Nuisance("scale", up=x * np.exp(0.15), down=x * np.exp(-0.15)),
        hepgof.Nuisance("n", norm=0.15),
    ]
    data = rng.exponential(np.exp(0.15), 2300)
    result = hepgof.goodness_of_fit(
        data, hepgof.Reference(x, expected=2000, nuisances=nuisances), toys=99, rng=1
    )
    assert result.nuisances["scale"]["value"] == pytest.approx(
        np.log(data.mean() / x.mean()) / 0.15, abs=0.06
    )
    assert result.nuisances["scale"]["error"] == pytest.approx(1 / 0.15 / np.sqrt(2300), rel=0.1)
    assert result.delta > 50
    assert result.pvalue > 0.02
    assert "at the fitted parameters" in result.notes[0]
    assert hepgof.goodness_of_fit(
        data, hepgof.Reference(x, expected=2000), toys=99, rng=1, max_significance=None
    ).is_bound


def test_a_hundred_shape_nuisances(rng):
    x = rng.normal(size=(5000, 2))
    directions = rng.normal(0, 0.01, (100, 2))
    nuisances = [
        hepgof.Nuisance(f"n{k}", up=hepgof.Sample(x, np.exp(x @ v))) for k, v in enumerate(directions)
    ]
    reference = hepgof.Reference(x, expected=500, nuisances=nuisances)
    result = hepgof.goodness_of_fit(
        rng.normal([0.1, 0], 1, (500, 2)), reference, hepgof.KernelNPLM(), toys=49, rng=1
    )
    assert result.failed_toys == 0
    assert result.pvalue > 0.02


def test_an_effect_that_small_varied_samples_barely_show_is_not_dropped(rng):
    """Shrinking it to nothing would reject 16%."""

    def varied(shift):
        return hepgof.Sample(rng.exponential(np.exp(shift), 600), np.full(600, 5.0))

    rejected = 0
    for _ in range(200):
        scale = hepgof.Nuisance("scale", up=varied(0.1), down=varied(-0.1), measured=rng.normal(1))
        reference = hepgof.Reference(rng.exponential(size=3000), size=500, nuisances=scale)
        data = rng.exponential(np.exp(0.1), 500)
        rejected += hepgof.goodness_of_fit(
            data, reference, hepgof.AndersonDarling(), toys=19, rng=rng, max_significance=None
        ).is_bound
    assert rejected <= 19  # which a rate of 5% passes 99.7% of the time
