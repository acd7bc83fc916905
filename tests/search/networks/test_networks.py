"""The batched networks against a plain float64 one, with torch's own derivatives and optimiser."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import optimize, stats

import hepgof
from hepgof.inference.calibration import prepare
from hepgof.search.networks.loss import NetworkLoss
from hepgof.search.networks.network import Network

KINDS = ["plain", "nuisances", "shape only", "negative"]


def events(rng, n, d):
    return np.column_stack([rng.exponential(size=n), rng.normal(size=(n, d - 1))])


def reference(rng, d, kind="plain"):
    x = events(rng, 4000, d)
    if kind == "negative":
        signs = np.where(rng.random(len(x)) < 0.2, -1.0, 1.0)
        return hepgof.Reference(hepgof.Sample(x, signs * rng.uniform(0.1, 0.2, len(x))))
    stretch = np.where(np.arange(d) == 0, 1.05, 1)
    varied = [
        hepgof.Nuisance("scale", up=x * stretch, down=x / stretch, measured=0.5),
        hepgof.Nuisance("rate", norm=0.05),
    ]
    count = {"size" if kind == "shape only" else "expected": 400}
    return hepgof.Reference(x, nuisances=() if kind == "plain" else varied, **count)


def frozen(reference, method):
    job = prepare(reference, method, 1, 1).blind_job
    return job.model, job.statistics[0]


def plain_loss(fits, batch):
    """The loss of the batch's one toy, event by event."""
    model, size = batch.model, fits.network.size
    weights, yields = (torch.tensor(batch.reference(of=of)[0]).double() for of in ("weights", "yields"))
    center, precision = torch.tensor(batch.constraint.center[0]), torch.tensor(batch.constraint.precision[0])
    pool, data = (
        (torch.tensor(fits.points.scaled(x)), torch.tensor(model.response.columns(x)).double())
        for x in (model.pool.x, batch.events.values)
    )

    def h(parameters, a, columns):
        rest, nu = parameters[:size], parameters[size:]
        for k, (n, m) in enumerate(pairwise(fits.network.widths)):
            a = (a.sigmoid() if k else a) @ rest[: n * m].view(m, n).T + rest[n * m : n * m + m]
            rest = rest[n * m + m :]
        return a[:, 0] + columns @ torch.cat([nu, nu[model.response.curved] ** 2 / 2])

    def loss(parameters):
        on_pool, shift = h(parameters, *pool), parameters[size:] - center
        integral = weights @ on_pool + yields @ (on_pool.expm1() - on_pool)
        auxiliary = shift @ precision @ shift - center @ precision @ center
        return integral - h(parameters, *data).sum() + auxiliary / 2

    return loss


def with_gradient(loss):
    def both(x):
        x = torch.tensor(np.asarray(x), requires_grad=True)
        value = loss(x)
        return value.item(), torch.autograd.grad(value, x)[0].numpy()

    return both


def test_the_published_architectures_have_their_parameter_counts():
    assert Network.of(1, [4]).size == 13
    assert Network.of(5, [5, 5, 5]).size == 96


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("source", ["toy", "data"])
def test_gradient_and_curvature_match_autograd(rng, kind, source):
    model, fits = frozen(reference(rng, 3, kind), hepgof.NeuralNPLM((4, 3), 2))
    batch = model.draw(range(1), model.auxiliary.values)
    if source == "data":
        batch = model.against(type(batch.events).single(events(rng, 400, 3)), batch.constraint)
    loss = NetworkLoss.of(fits.network, fits.points.toys(batch), fits.x, fits.sample)
    exact, x = (
        plain_loss(fits, batch),
        torch.tensor(rng.uniform(-0.7, 0.7, (2, fits.network.size + len(batch.at)))),
    )
    values, gradients = loss.take(torch.tensor([0, 0]))(x)
    expected = [with_gradient(exact)(row) for row in x]
    np.testing.assert_allclose(values, [value for value, _ in expected], atol=2e-3)
    np.testing.assert_allclose(gradients, [gradient for _, gradient in expected], atol=2e-3)
    # f is linear in the output layer, so there the Gauss-Newton matrix is the Hessian, up to its sample.
    last = slice(fits.network.size - 4, fits.network.size)
    hessian = torch.autograd.functional.hessian(exact, x[0])
    np.testing.assert_allclose(loss.linearised(x[:1]).matrix()[0, last, last], hessian[last, last], rtol=0.05)


@pytest.mark.parametrize(("d", "kind"), [(1, "plain"), (1, "nuisances"), *((2, kind) for kind in KINDS)])
def test_a_converged_fit_is_a_minimum_that_scipy_cannot_lower(rng, d, kind):
    model, fits = frozen(reference(rng, d, kind), hepgof.NeuralNPLM((3,), 2))
    batch = model.draw(range(1), model.auxiliary.values)
    values, loss = fits(batch), with_gradient(plain_loss(fits, batch))
    x, tau = values.fitted.parameters[0].numpy(), (values.statistic + values.delta).item()
    limits = np.concatenate([fits.network.limits(2), np.full(len(batch.at), np.inf)])
    assert values.converged.all()
    assert np.abs(x[: 3 * d]).max() <= 2
    assert tau == pytest.approx(-2 * loss(x)[0], abs=0.1 if d == 1 else 0.01)
    bounds = np.column_stack([-limits, limits])
    polished = optimize.minimize(loss, x, jac=True, bounds=bounds, options={"maxfun": 100})
    assert -2 * polished.fun < tau + 0.2


def test_adam_is_torchs_with_clipping(rng):
    model, fits = frozen(reference(rng, 2), hepgof.NeuralNPLM.published(weight_clip=0.8, epochs=200))
    batch = model.draw(range(1), model.auxiliary.values)
    loss, limits = plain_loss(fits, batch), torch.tensor(fits.network.limits(0.8))
    x = torch.tensor(fits.initial(batch)[0]).clamp(-limits, limits).requires_grad_()
    adam = torch.optim.Adam([x], eps=1e-7)
    for _ in range(200):
        adam.zero_grad()
        loss(x).backward()
        adam.step()
        x.data.clamp_(-limits, limits)
    values = fits(batch)
    np.testing.assert_allclose(values.fitted.parameters[0], x.detach(), atol=1e-3)
    assert not values.converged.any()


def test_the_fast_optimiser_gets_further_than_adam(rng):
    methods = [hepgof.NeuralNPLM(), hepgof.NeuralNPLM(optimiser="adam", steps=3000)]
    fast, adam = hepgof.calibrate(reference(rng, 1), methods, toys=6, rng=1).null_distribution.T
    assert (fast > adam).all()
    assert adam.mean() > 0


def test_a_toy_does_not_depend_on_its_batch(rng):
    """Few steps, so that rounding has no time to grow."""
    settings = reference(rng, 2, "nuisances"), hepgof.NeuralNPLM(weight_clip=2, steps=8, starts=2)
    whole = hepgof.calibrate(*settings, toys=6, rng=1)
    shards = hepgof.Calibration.merge(
        hepgof.calibrate(*settings, toys=6, rng=1, shard=(k, 3)) for k in range(3)
    )
    np.testing.assert_allclose(shards.null_distribution, whole.null_distribution, atol=0.05)


def test_unconverged_toys_are_named_and_keep_their_statistic(rng):
    calibration = hepgof.calibrate(reference(rng, 1), hepgof.NeuralNPLM(steps=60), toys=30, rng=1)
    result = calibration.evaluate(events(rng, 400, 1))
    assert 0 < calibration.converged.sum() < 30
    assert result.health["unconverged_toy_numbers"] == np.flatnonzero(~calibration.converged).tolist()
    assert result.failed_toys == 0
    assert (result.null_distribution > 0).all()


@pytest.mark.parametrize("d", [1, 2])
def test_a_signal_is_found_where_it_is(rng, d, tmp_path):
    hepgof.calibrate(reference(rng, d, "nuisances"), hepgof.NeuralNPLM(weight_clip=3), toys=9, rng=1).save(
        tmp_path / "calibration.npz"
    )
    peak = np.array([[3.0, 1.0][:d]])
    data = np.vstack([events(rng, 400, d), rng.normal(peak, 0.15, (70, d))])
    result = hepgof.Calibration.load(tmp_path / "calibration.npz").evaluate(data, max_significance=None)
    assert result.is_bound
    assert result.statistic == pytest.approx(result.tau - result.delta)
    assert result.alternative(peak)[0] > 1 > abs(result.alternative(peak / 6)[0])


def test_no_data_give_twice_the_expected_count(rng):
    for d in (1, 2):
        result = hepgof.goodness_of_fit(
            np.empty((0, d)), reference(rng, d), hepgof.NeuralNPLM(steps=40), toys=1
        )
        assert result.statistic == pytest.approx(800, abs=0.1)


def test_fresh_data_rank_uniformly_among_the_toys(rng):
    calibration = hepgof.calibrate(reference(rng, 2), hepgof.NeuralNPLM((2,), 2, steps=15), toys=80, rng=1)
    (fits,), model = calibration.statistics, calibration.model
    fresh = [
        fits(model.observe(events(rng, rng.poisson(400), 2)).matched).statistic.item() for _ in range(50)
    ]
    assert stats.ks_2samp(fresh, calibration.null_distribution).pvalue > 0.01


def test_expo_1d_at_its_selected_clip_follows_the_chi_square():
    x = np.random.default_rng(0).exponential(size=202_000)
    null = hepgof.calibrate(
        hepgof.Reference(x, expected=2000), hepgof.NeuralNPLM((4,), 6.54), toys=150, rng=1
    )
    assert stats.kstest(null.null_distribution, stats.chi2(13).cdf).pvalue > 0.01
    assert null.converged.mean() > 0.95


@pytest.mark.parametrize("source", ["density", "few events"])
def test_other_toy_schemes(rng, source):
    source = stats.expon() if source == "density" else rng.exponential(size=300)
    data = rng.exponential(2, size=200)
    assert hepgof.goodness_of_fit(
        data, source, hepgof.NeuralNPLM(steps=30), toys=9, rng=1, max_significance=None
    ).is_bound


@pytest.mark.parametrize(
    "settings",
    [
        {"layers": ()},
        {"layers": (4, 0)},
        {"layers": "4"},
        {"layers": (2.5,)},
        {"weight_clip": -1},
        {"weight_clip": np.inf},
        {"optimiser": "sgd"},
        {"steps": 0},
        {"starts": 1000},
        {"device": "gpu"},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(hepgof.HepgofError, match=next(iter(settings))):
        hepgof.NeuralNPLM(**settings)


def test_too_large_a_network_is_refused(rng):
    with pytest.raises(hepgof.HepgofError, match="10,401 parameters"):
        hepgof.calibrate(reference(rng, 1), hepgof.NeuralNPLM((100, 100)))
