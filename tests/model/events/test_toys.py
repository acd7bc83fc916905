"""Toys of events have the moments that real data and a real simulation have."""

import numpy as np
import pytest

import hepgof
from hepgof.model.events.donors import draw_donors
from hepgof.model.events.model import EventModel

N, EXPECTED = 8000, 500


def weights_of_kind(kind, rng):
    if kind == "log-normal":
        weights = rng.lognormal(0, 0.5, N)
    else:
        weights = np.where(rng.random(N) < (0.25 if kind == "negative" else 0), -1.0, 1.0)
    return weights * EXPECTED / weights.sum()


def differences(model, toys=3000):
    cells = model.cells(4, lambda x: (4 * x[:, 0]).astype(int))
    batch = model.draw(range(toys), model.auxiliary.values)
    return batch.data(cells) - batch.reference(cells)


@pytest.mark.parametrize("kind", ["equal", "log-normal", "negative"])
def test_split_and_permuted_toys_carry_both_fluctuations(rng, kind):
    weights = weights_of_kind(kind, rng)
    model = EventModel(hepgof.Reference(hepgof.Sample(rng.random(N), weights)), seed=1)
    assert model.blind
    data = rng.random((EXPECTED, 1))
    pooled = model._pooled(data, model.expansion, draw_donors(model.pool, data))
    for toys in (differences(model), differences(pooled)):
        assert (toys**2).mean() == pytest.approx((EXPECTED + weights @ weights) / 4, rel=0.07)
        assert np.abs(toys.mean()) < 0.5


def test_a_stated_yield_gives_poisson_counts_and_a_size_fixed_ones(rng):
    x = rng.random(N)
    batch = EventModel(hepgof.Reference(x, expected=EXPECTED), 1).draw(range(4000), np.empty(0))
    assert batch.counts.mean() == pytest.approx(EXPECTED, rel=0.005)
    assert batch.counts.var() == pytest.approx(EXPECTED, rel=0.07)
    np.testing.assert_allclose(batch.reference(batch.model.one_cell), EXPECTED)
    assert set(EventModel(hepgof.Reference(x, size=77), 1).draw(range(50), np.empty(0)).counts) == {77}


def test_pseudo_data_are_not_in_the_reference_or_the_design(rng):
    model = EventModel(hepgof.Reference(rng.random(N), expected=EXPECTED), 1)
    batch = model.draw(range(20), np.empty(0))
    assert not (batch.data() * batch.reference()).any()
    assert not batch.data()[:, model.set_aside].any()
    assert batch.data().max() == 1


@pytest.mark.parametrize(("times", "blind"), [(1, False), (3, False), (5, True)])
def test_a_small_simulation_is_permuted(rng, times, blind):
    calibration = hepgof.calibrate(
        hepgof.Reference(rng.random(500 * times), expected=500), hepgof.Pearson(), toys=200, rng=1
    )
    result = calibration.evaluate(rng.random(500))
    assert ("permutations" in str(result)) != blind
    assert (calibration.thrown is not None) == blind
    assert calibration.null_distribution.mean() == pytest.approx(result.null_distribution.mean(), rel=0.1)


def test_too_few_effective_events_are_refused(rng):
    weights = np.append(np.full(999, 0.01), 90)
    with pytest.raises(hepgof.HepgofError, match=r"worth 1\.2 effective events.* needs 30"):
        hepgof.calibrate(hepgof.Reference(hepgof.Sample(rng.random(1000), weights)))


def test_processes_are_scaled_to_their_yields(rng):
    first = hepgof.Process("a", rng.random(3000), cross_section=2.0, luminosity=100, sum_of_weights=6000)
    weighted = hepgof.Sample(1 + rng.random(2000), np.full(2000, 5.0))
    second = hepgof.Process("b", weighted, cross_section=1.0, luminosity=100, sum_of_weights=20_000)
    nuisance = hepgof.Nuisance("b", norm=0.2, processes="b")
    model = EventModel(hepgof.Reference([first, second], nuisances=[nuisance]), 1)
    assert model.expected == pytest.approx(100 + 50)
    counts = (
        model.draw(range(3000), np.ones(1)).data(model.cells(2, lambda x: x[:, 0].astype(int))).mean(axis=0)
    )
    np.testing.assert_allclose(counts, [100, 50 * np.exp(0.2)], rtol=0.03)


def test_a_huge_reference_is_subsampled_with_its_yield(rng, monkeypatch):
    monkeypatch.setattr("hepgof.inputs.simulation.MAX_EVENTS", 5000)
    model = EventModel(hepgof.Reference(hepgof.Sample(rng.random(50_000), np.full(50_000, 0.002))), 1)
    assert len(model.pool) == pytest.approx(5000, rel=0.05)
    assert model.pool.weights.sum() == pytest.approx(100, rel=0.05)
    assert "subsampled" in model.notes[0]
