"""What the set-up learns is learned once, and checked before it is trusted."""

import numpy as np
import pytest

import hepgof
from hepgof.model.events.model import EventModel
from hepgof.model.events.morphing import memory
from hepgof.model.events.morphing.learning import Learner
from hepgof.model.events.morphing.smooth import SmoothBasis

SHIFTS = 4


def shifted(rng, count=SHIFTS):
    x = rng.gamma(3, size=(6000, 2))
    factors = [1 + 0.01 * (k + 1) * np.eye(2)[k % 2] for k in range(count)]
    nuisances = [hepgof.Nuisance(f"n{k}", up=x * f, down=x / f) for k, f in enumerate(factors)]
    return hepgof.Reference(x, expected=500, nuisances=nuisances)


@pytest.fixture
def fits(monkeypatch):
    """One entry for each variation that is learned, at ν = 0 or at a fit."""
    calls = []

    def counted(original):
        def method(*arguments, **settings):
            calls.append(original.__name__)
            return original(*arguments, **settings)

        return method

    monkeypatch.setattr(Learner, "fit", counted(Learner.fit))
    monkeypatch.setattr(Learner, "slope", counted(Learner.slope))
    return calls


def test_a_loaded_calibration_and_its_shards_learn_one_nuisance_again(rng, fits, tmp_path):
    calibration = hepgof.calibrate(shifted(rng), hepgof.KolmogorovSmirnov(), toys=20, rng=1)
    calibration.save(tmp_path / "c.npz")
    assert len(fits) == SHIFTS
    loaded, data = hepgof.Calibration.load(tmp_path / "c.npz"), rng.gamma(3, size=(500, 2))
    assert np.array_equal(loaded.model.columns, calibration.model.columns)
    assert loaded.model.health() == calibration.model.health()
    assert loaded.fingerprint == calibration.fingerprint
    assert fits.count("fit") == SHIFTS + 1
    shard = hepgof.calibrate(loaded.reference, loaded.methods, toys=20, rng=1, shard=(1, 2))
    assert shard.null_distribution == pytest.approx(calibration.null_distribution[10:], rel=1e-4)
    assert loaded.evaluate(data).pvalue == calibration.evaluate(data).pvalue
    assert fits.count("fit") == SHIFTS + 2


def test_a_file_keeps_what_regions_have_learned(rng, fits, tmp_path):
    reference = hepgof.Reference({"a": shifted(rng), "b": shifted(rng)})
    hepgof.calibrate(reference, hepgof.Deviance(), toys=2, rng=1).save(tmp_path / "c.npz")
    fits.clear()
    assert hepgof.Calibration.load(tmp_path / "c.npz").model.blind
    assert fits == ["fit", "fit"]


def test_the_expansion_at_a_fit_is_kept_for_those_data_only(rng, fits):
    model, data = EventModel(shifted(rng), 1), rng.gamma(3, size=(500, 2))
    first = model.observe_pooled(data).model.columns
    rounds = fits.count("slope") // SHIFTS
    assert np.array_equal(model.observe_pooled(data).model.columns, first)
    assert fits.count("slope") == rounds * (SHIFTS + 1)
    model.observe_pooled(data * 1.02)
    assert fits.count("slope") >= rounds * (SHIFTS + 1) + SHIFTS


@pytest.mark.parametrize("fault", ["other samples", "another version"])
def test_what_does_not_come_out_again_is_dropped(rng, fits, monkeypatch, fault):
    reference = shifted(rng)
    right = EventModel(reference, 1).columns
    if fault == "other samples":
        reference.learned.update(EventModel(shifted(rng), 1).reference.learned)
    else:
        monkeypatch.setattr(memory, "VERSION", memory.VERSION + 1)
    fits.clear()
    assert np.array_equal(EventModel(reference, 1).columns, right)
    assert len(fits) == SHIFTS


def test_threads_learn_the_same(monkeypatch):
    columns = []
    for threads in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        columns.append(EventModel(shifted(np.random.default_rng(1)), 1).columns)
    np.testing.assert_allclose(*columns, atol=1e-6)


def test_the_set_up_reports_its_progress_before_the_toys(rng):
    calls = []
    hepgof.calibrate(shifted(rng), hepgof.Deviance(), toys=30, rng=1, progress=lambda *c: calls.append(c))
    assert calls == [*((k, 4 * SHIFTS) for k in range(4 * SHIFTS + 1)), (30, 30)]


def test_the_basis_is_that_of_its_formulas(rng):
    x = np.column_stack([rng.gamma(2, size=9000), rng.uniform(-np.pi, np.pi, 9000), rng.poisson(2, 9000)])
    basis, x = SmoothBasis.of(x, np.ones(len(x))), x * [1.3, 1, 1]
    scaling = basis.coordinates.scaling
    u, near, angles = scaling(x), scaling(x).clip(-3, 3), np.linspace(0, np.pi, basis.knots.shape[1])
    ranks = np.column_stack([np.interp(u[:, j], basis.knots[j], angles) for j in range(3)])
    distances = ((basis.coordinates(x)[:, None] - basis.centers) ** 2).sum(axis=2)
    raw = [
        np.ones((len(x), 1)),
        scaling.standard(x).clip(-12, 12),
        u**2,
        near[:, basis.pairs[:, 0]] * near[:, basis.pairs[:, 1]],
        *(np.cos(order * ranks) for order in range(1, basis.orders + 1)),
        np.exp(-distances / (2 * basis.width**2)),
    ]
    expected, weights = np.hstack(raw) @ basis.transform, rng.normal(size=len(x))
    np.testing.assert_allclose(basis(x), expected, atol=0.005)
    np.testing.assert_allclose(basis.sums(x, weights), weights @ expected, atol=0.05)
