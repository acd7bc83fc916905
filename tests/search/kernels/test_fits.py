"""The batched float32 fits against plain float64 ones."""

import numpy as np
import plain
import pytest
import torch

import hepgof
from hepgof.model.events.draws import Drawer
from hepgof.numerics.ragged import Ragged
from hepgof.search import points
from hepgof.search.basis import KernelBasis


def events(rng, n, d):
    return np.column_stack([rng.exponential(size=n), rng.normal(size=(n, d - 1))])


def varied(x, **settings):
    stretch = np.where(np.arange(x.shape[1]) == 0, 1.05, 1)
    return [
        hepgof.Nuisance("scale", up=x * stretch, down=x / stretch, **settings),
        hepgof.Nuisance("n", norm=0.05),
    ]


def references(rng, d):
    x = events(rng, 12_000, d)
    signs = np.where(rng.random(len(x)) < 0.25, -1.0, 1.0)
    return {
        "plain": hepgof.Reference(x, expected=1000),
        "nuisances": hepgof.Reference(x, expected=1000, nuisances=varied(x, measured=0.7)),
        "shape only": hepgof.Reference(x, size=1000, nuisances=varied(x)),
        "negative": hepgof.Reference(hepgof.Sample(x, signs * rng.uniform(0.1, 0.2, len(x)))),
    }


@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("kind", ["plain", "nuisances", "shape only", "negative"])
def test_converged_fit_matches_scipy(rng, d, kind):
    calibration = hepgof.calibrate(references(rng, d)[kind], hepgof.KernelNPLM(), toys=3, rng=1)
    model = calibration.model
    for c, kernel in enumerate(calibration.statistics[0].kernels):
        pool = plain.functions(kernel.basis, kernel.points.scaled(model.pool.x))
        for toy in (0, 2):
            data, *rest = plain.one_toy(model, toy)
            on_data = plain.functions(kernel.basis, kernel.points.scaled(data))
            tau = plain.converged(on_data, pool, kernel.penalty, model, data, *rest)
            delta = plain.converged(on_data[:, :0], pool[:, :0], 0, model, data, *rest)
            assert calibration.null_distribution[toy, c] == pytest.approx(tau - delta, abs=0.05)
            assert calibration.thrown.table.delta[toy, c] == pytest.approx(delta, abs=0.05)


@pytest.mark.parametrize(("d", "sigma"), [(1, 0.7), (3, 1.5)])
def test_published_matches_its_formula_and_truncation_is_small(rng, d, sigma):
    x = events(rng, 12_000, d)
    method = hepgof.KernelNPLM.published(sigma=sigma, centers=400, penalty=1e-5)
    calibration = hepgof.calibrate(hepgof.Reference(x, expected=1000), method, toys=100, rng=1)
    model, null = calibration.model, calibration.null_distribution
    x = model.pool.x
    bases = calibration.statistics[0].basis, KernelBasis.spanning(x[model.set_aside[:400]], sigma)
    for basis, tolerance in zip(bases, (0.05, null.std() / 10), strict=True):
        pool = plain.functions(basis, x)
        for toy in range(4):
            data, weights, *_ = plain.one_toy(model, toy)
            expected = plain.published(plain.functions(basis, data), pool, weights, len(x), 1e-5)
            assert null[toy] == pytest.approx(expected, abs=tolerance)


def test_published_takes_one_pass_where_no_event_has_much_leverage(rng):
    x = rng.uniform(-1, 1, (40_000, 12))
    method = hepgof.KernelNPLM.published(sigma=2, centers=300, penalty=1e-6)
    calibration = hepgof.calibrate(hepgof.Reference(x, expected=8000), method, toys=4, rng=1)
    (statistic,) = calibration.statistics
    assert statistic.tolerance > 0.3
    pool = plain.functions(statistic.basis, calibration.model.pool.x)
    for toy, t in enumerate(calibration.null_distribution):
        data, weights, *_ = plain.one_toy(calibration.model, toy)
        expected = plain.published(plain.functions(statistic.basis, data), pool, weights, len(x), 1e-6)
        assert t == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kind", ["split", "few", "shape", "summed", "permuted", "injected"])
def test_sparse_sums_give_the_dense_ones(rng, kind):
    x = events(rng, 3001, 3)
    settings = {"few": {"expected": 20}, "shape": {"size": 400}, "permuted": {"expected": 2000}, "summed": {}}
    reference = hepgof.Reference(
        hepgof.Sample(x, np.full(len(x), 0.1)), **settings.get(kind, {"expected": 400})
    )
    method = hepgof.KernelNPLM.published(sigma=1.5, centers=100, penalty=1e-4, device="cpu")
    model = hepgof.calibrate(reference, method, toys=1, rng=1).model
    model = model if model.blind else model.rehearsal()
    batch = model.draw(range(7), np.empty(0))
    if kind == "injected":
        batch = model.with_events(batch, Ragged(events(rng, 70, 3), np.arange(0, 71, 10)), instead=False)
    sparse, dense = method.freeze(model), method.freeze(model)
    dense.whole = None
    assert sparse.whole is not None and bool(model.data_digest) == (kind == "permuted")
    np.testing.assert_allclose(sparse(batch).statistic, dense(batch).statistic, atol=0.03)


def test_truncating_the_default_basis_moves_t_little(rng, monkeypatch):
    reference = references(rng, 3)["plain"]
    cut = hepgof.calibrate(reference, hepgof.KernelNPLM(), toys=60, rng=1).null_distribution
    monkeypatch.setattr("hepgof.search.kernels.kernel._DROPPED", 0)
    whole = hepgof.calibrate(reference, hepgof.KernelNPLM(), toys=60, rng=1).null_distribution
    assert (np.abs(whole - cut).mean(axis=0) < whole.std(axis=0) / 10).all()


@pytest.mark.parametrize("d", [1, 3])
def test_the_data_go_through_the_same_fit(rng, d):
    """A strong signal, far from the quadratic regime, and data from outside the pool."""
    reference = references(rng, d)["nuisances"]
    data = np.vstack([events(rng, 1000, d), 0.1 * rng.normal(size=(60, d)) + 3])
    for method in (hepgof.KernelNPLM(sigma=0.8), hepgof.KernelNPLM.published(sigma=1, centers=200)):
        if isinstance(method, hepgof.PublishedNPLM):
            reference = hepgof.Reference(reference.source, expected=1000)
        calibration = hepgof.calibrate(reference, method, toys=1, rng=1)
        model, (statistic,) = calibration.model, calibration.statistics
        batch = model.against(Ragged.single(data), model.auxiliary.observed())
        weights = batch.reference()[0].astype(float)
        if isinstance(method, hepgof.PublishedNPLM):
            phi = [plain.functions(statistic.basis, x) for x in (data, model.pool.x)]
            expected = plain.published(*phi, weights, len(data) + np.count_nonzero(weights), 1e-6)
        else:
            (kernel,) = statistic.kernels
            phi = [plain.functions(kernel.basis, kernel.points.scaled(x)) for x in (data, model.pool.x)]
            expected = plain.converged(*phi, kernel.penalty, model, data, weights, weights, batch)
        values = statistic(batch)
        assert (values.statistic + values.delta).item() == pytest.approx(expected, rel=1e-3, abs=0.05)


def test_a_basis_that_is_recomputed_gives_the_same(rng, monkeypatch):
    reference = references(rng, 2)["nuisances"]
    kept = hepgof.calibrate(reference, hepgof.KernelNPLM(sigma=2), toys=5, rng=1).null_distribution
    monkeypatch.setattr(points, "basis_memory", lambda device: 300_000)
    small = hepgof.calibrate(reference, hepgof.KernelNPLM(sigma=2), toys=5, rng=1)
    assert 0 < len(small.statistics[0].fits[0].columns.kept) < 12_000
    np.testing.assert_allclose(small.null_distribution, kept, atol=0.01)


@pytest.mark.parametrize("kind", ["plain", "nuisances", "negative", "heavy"])
def test_tensor_draws_are_the_compiled_ones(rng, kind):
    """The code that draws toys on a GPU, run on the CPU."""
    weights = np.where(np.arange(12_000) % 4000, 0.1, 0.9)
    choices = references(rng, 2) | {"heavy": hepgof.Reference(hepgof.Sample(events(rng, 12_000, 2), weights))}
    model = hepgof.calibrate(choices[kind], hepgof.TailScan(), toys=1, rng=3).model
    batch = model.draw(range(5, 25), model.auxiliary.values)
    data, weights, yields = Drawer(torch.device("cpu"))(batch, batch.chosen)
    assert (batch.data().max() > 1) == (kind == "heavy")
    np.testing.assert_array_equal(data.numpy(), batch.data())
    np.testing.assert_allclose(weights.numpy(), batch.reference(), rtol=1e-5)
    np.testing.assert_allclose(yields.numpy(), batch.reference(of="yields"), rtol=1e-5)


def test_published_null_matches_the_authors_toys(public_data):
    """benchmarks/published.py does this in full."""
    theirs = np.load(public_data / "published_toys" / "expo1d_null.npy")[:, 3]
    x = np.random.default_rng(0).exponential(size=202_000)
    method = hepgof.KernelNPLM.published(sigma=0.7, centers=1000, penalty=1e-6)
    ours = hepgof.calibrate(hepgof.Reference(x, expected=2000), method, toys=2000, rng=0).null_distribution
    assert ours.mean() == pytest.approx(theirs.mean(), rel=0.06)
    assert ours.std() == pytest.approx(theirs.std(), rel=0.1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_an_absent_gpu_is_named(rng):
    with pytest.raises(hepgof.HepgofError, match="finds 0 GPUs"):
        hepgof.goodness_of_fit(rng.normal(size=50), rng.normal(size=500), hepgof.KernelNPLM(device="cuda"))


@pytest.mark.parametrize(
    "settings", [{"sigma": -1}, {"sigma": []}, {"sigma": "wide"}, {"penalty": 0}, {"device": "gpu"}]
)
def test_bad_settings(settings):
    with pytest.raises(hepgof.HepgofError, match=next(iter(settings))):
        hepgof.KernelNPLM(**settings)
