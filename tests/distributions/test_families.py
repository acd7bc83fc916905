"""scipy's families against their own events."""

import numpy as np
import pytest
from scipy import stats

import hepgof
from benchmarks.families import outcome
from hepgof import HepgofError, Parametric

KS = hepgof.KolmogorovSmirnov()


def fitted(events, model):
    result = hepgof.goodness_of_fit(events, model, KS, toys=3, rng=1, max_significance=None)
    assert result.failed_toys == 0
    return {name: fit["value"] for name, fit in result.nuisances.items()}


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("frozen", "rel_breitwigner norminvgauss vonmises nbinom poisson_binom zipfian betabinom"),
        ("fitted", "crystalball arcsine dgamma johnsonsu pareto argus nbinom wrapcauchy"),
        ("new", "gamma poisson geom"),
    ],
)
def test_families_accept_their_own_events(form, names):
    found = {name: outcome(name, form) for name in names.split()}
    assert {
        name: why for name, (verdict, why) in found.items() if verdict not in ("accepted", "absent")
    } == {}


@pytest.mark.parametrize(("loc", "scale"), [(91, 2), (3097e3, 40), (-0.002, 1e-5)])
def test_a_crystal_ball_keeps_its_tail_in_any_units(loc, scale):
    truth = stats.crystalball(1.2, 4, loc, scale)
    events = truth.rvs(600, random_state=4)
    assert (
        stats.crystalball.logpdf(events, **fitted(events, stats.crystalball)).sum()
        >= truth.logpdf(events).sum()
    )


def test_a_truncated_family_is_fitted_as_truncated(rng):
    events = stats.crystalball(1, 3, 91, 2).rvs(800, random_state=rng)
    values = fitted(events[(events > 80) & (events < 93)], Parametric(stats.crystalball, box=(80, 93)))
    assert (values["loc"], values["scale"]) == pytest.approx((91, 2), abs=0.7)


def test_a_pole_does_not_capture_the_fit():
    """The likelihood is infinite with loc on the first event, and chasing that would bias the shape."""
    shapes = [fitted(stats.gamma(0.6, 5).rvs(40, random_state=k), stats.gamma)["a"] for k in range(5)]
    assert np.mean(shapes) == pytest.approx(0.6, abs=0.12)


@pytest.mark.parametrize(
    "law",
    [
        stats.rel_breitwigner(36.5, scale=2.5),
        stats.norminvgauss(1.25, 0.5, 3, 2),
        stats.exponnorm(40),
        stats.argus(2),
    ],
)
def test_tables_agree_with_scipy(law):
    source, shares = Parametric(law), np.array([1e-5, 0.01, 0.2, 0.5, 0.77, 0.99, 1 - 1e-5])
    x = source.law.ppf(shares, source.parameters.values)
    np.testing.assert_allclose(law.cdf(x), shares, atol=3e-7)
    np.testing.assert_allclose(source.law.cdf(x[None], source.parameters.values[None])[0], shares, atol=3e-7)


def test_a_slow_quantile_is_never_asked_for():
    class Ramp(stats.rv_continuous):
        def _pdf(self, x):
            assert np.size(x) > 1, "a numerical integral, as in each step of a root search"
            return 2 * x

    events = np.sqrt(np.random.default_rng(0).random(100))
    result = hepgof.goodness_of_fit(events, Ramp(a=0, b=1)(), KS, toys=4000, rng=1)
    exact = stats.kstest(events**2, "uniform")
    assert result.statistic == pytest.approx(exact.statistic, abs=1e-7)
    assert result.pvalue == pytest.approx(exact.pvalue, abs=0.025)


def test_discrete_quantiles_agree_with_scipy():
    law, shares = stats.betabinom(30, 2, 5, loc=3), np.linspace(0.001, 0.999, 40)
    source = Parametric(law)
    np.testing.assert_array_equal(source.law.ppf(shares, source.parameters.values), law.ppf(shares))


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="scipy has no discrete classes yet")
@pytest.mark.parametrize("method", [KS, hepgof.AndersonDarling(), hepgof.Deviance(bins=(0.5, 2.5, 3.5, 7.2))])
def test_new_discrete_classes_equal_the_old(method):
    pairs = [
        (stats.binom(12, 0.3), stats.Binomial(n=12, p=0.3)),
        (stats.poisson(3), stats.make_distribution(stats.poisson)(mu=3)),
    ]
    for old, new in pairs:
        events = old.rvs(500, random_state=2)
        ours, theirs = (
            hepgof.goodness_of_fit(events, law, method, toys=3, rng=1, max_significance=None)
            for law in (new, old)
        )
        assert ours.statistic == pytest.approx(theirs.statistic)


@pytest.mark.parametrize(
    ("model", "message"),
    [(stats.vonmises(2, loc=1), "circle"), (stats.wrapcauchy, "circle"), (stats.levy_stable, "too slow")],
)
def test_families_that_cannot_be_tested_say_so(model, message):
    with pytest.raises(HepgofError, match=message):
        hepgof.goodness_of_fit(np.linspace(0.1, 1, 20), model, KS, toys=3)
