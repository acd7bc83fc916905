import json

import numpy as np
import pytest
from scipy import stats

import hepgof


def test_closure_moves_tau_and_not_t(rng):
    x = rng.exponential(size=40_000)
    nuisances = [
        hepgof.Nuisance("scale", up=x * np.exp(0.05), down=x * np.exp(-0.05)),
        hepgof.Nuisance("n", norm=0.1),
    ]
    reference = hepgof.Reference(x, expected=2000, nuisances=nuisances)
    closure = hepgof.closure(reference, hepgof.KernelNPLM(sigma=1), toys=500, rng=1)
    assert [(case.nuisance, case.shift) for case in closure.cases] == [
        ("scale", 1),
        ("scale", -1),
        ("n", 1),
        ("n", -1),
    ]
    for case in closure.cases:
        assert case.tau_shift[0] > 1
        assert abs(case.t_shift[0]) < 0.25
    assert "scale  +1σ" in str(closure)
    assert json.loads(json.dumps(closure.to_dict(), allow_nan=False))["channels"] == list(closure.channels)


def test_sensitivity_of_a_binned_test_is_the_noncentral_chi_square(rng):
    reference = hepgof.Reference(rng.random(200_000), expected=1000)
    method = hepgof.Pearson(bins=np.linspace(0, 1, 6))
    study = hepgof.sensitivity(
        reference, method, signal=rng.uniform(0, 0.2, 5000), yields=[0, 40], trials=500, toys=4000, rng=1
    )
    none, some = study.outcomes
    assert none.median == pytest.approx(0, abs=0.2)
    assert none.band == pytest.approx((-1, 1), abs=0.25)
    assert some.median == pytest.approx(stats.norm.isf(stats.chi2.sf(stats.ncx2.median(5, 8), 5)), abs=0.2)
    assert some.power(1.645) == pytest.approx(stats.ncx2.sf(stats.chi2.isf(0.05, 5), 5, 8), abs=0.07)


def test_ideal_significance_and_sizes():
    reference = hepgof.Reference(stats.expon(), expected=2000)
    study = hepgof.sensitivity(
        reference,
        hepgof.Deviance(bins=5),
        signal=stats.norm(1.6, 0.16),
        yields=90,
        sizes=[500, 2000],
        trials=50,
        rng=1,
    )
    small, full = study.outcomes
    x = np.linspace(0, 4, 4001)
    b, s = 2000 * np.exp(-x), 90 * stats.norm.pdf(x, 1.6, 0.16)
    assert full.ideal == pytest.approx(np.sqrt(2 * np.trapezoid((s + b) * np.log1p(s / b) - s, x)), rel=0.04)
    assert small.ideal == pytest.approx(full.ideal / 2, rel=0.05)
    assert (small.events, full.events) == (22.5, 90)
    assert small.median < full.median


def test_an_alternative_replaces_the_data(rng):
    calibration = hepgof.calibrate(
        hepgof.Reference(rng.normal(size=(6000, 2)), size=300), hepgof.KernelNPLM(), toys=200, rng=1
    )
    (same,) = hepgof.sensitivity(calibration, alternative=rng.normal(size=(30_000, 2)), trials=60).outcomes
    (other,) = hepgof.sensitivity(
        calibration, alternative=rng.normal(0.4, 1, (30_000, 2)), trials=20
    ).outcomes
    assert abs(same.median) < 0.7
    assert other.is_bound


def test_sensitivity_of_histograms_is_the_noncentral_chi_square():
    reference = hepgof.Reference(np.full(5, 2000.0), exact=True)
    study = hepgof.sensitivity(reference, signal=[0, 3, 0, 0, 0], yields=120, trials=1000, toys=4000, rng=1)
    (outcome,) = study.outcomes
    assert outcome.power(1.645) == pytest.approx(stats.ncx2.sf(stats.chi2.isf(0.05, 5), 5, 7.06), abs=0.05)
    assert outcome.ideal == pytest.approx(np.sqrt(2 * (2120 * np.log(1.06) - 120)))


def test_sensitivity_of_a_fitted_family_is_that_of_scipy_s_test(rng):
    law = stats.t(5, loc=50, scale=3)
    study = hepgof.sensitivity(
        stats.norm, hepgof.AndersonDarling(), alternative=law, sizes=100, trials=600, rng=1
    )
    null, other = (
        stats.goodness_of_fit(stats.norm, rng.normal(size=100), n_mc_samples=2000, rng=1).null_distribution,
        [stats.goodness_of_fit(stats.norm, x, n_mc_samples=1).statistic for x in law.rvs((600, 100), rng)],
    )
    assert study.outcomes[0].power(1.645) == pytest.approx(np.mean(other > np.quantile(null, 0.95)), abs=0.09)


def test_the_blind_null_of_a_fitted_normal_is_lilliefors_s():
    calibration = hepgof.calibrate(
        hepgof.Reference(stats.norm, size=400), hepgof.KolmogorovSmirnov(), toys=4000, rng=1
    )
    assert np.quantile(calibration.null_distribution, 0.95) * 20 == pytest.approx(0.895, abs=0.025)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_small_alternative_adds_no_fluctuation_of_its_own(weighted, rng):
    reference = hepgof.Reference(stats.uniform(), expected=200)
    calibration, significances = hepgof.calibrate(reference, hepgof.Pearson(bins=10), rng=1), []
    for _ in range(100):
        events = hepgof.Sample(rng.random(250), rng.uniform(0.9, 1.1, 250) if weighted else None)
        significances += list(
            hepgof.sensitivity(calibration, alternative=events, trials=8).outcomes[0].significances
        )
    assert np.mean(significances) == pytest.approx(0, abs=0.4)


@pytest.mark.parametrize(
    "signal",
    [
        stats.Normal(mu=1.6, sigma=0.16),
        hepgof.Parametric(lambda x: np.exp(-(((x - 1.6) / 0.16) ** 2) / 2), box=(0, 4)),
    ],
)
def test_any_distribution_can_be_the_signal(signal):
    reference = hepgof.Reference(stats.expon(), expected=2000)
    ideal = [
        hepgof.sensitivity(reference, hepgof.Deviance(), signal=source, yields=90, trials=5, toys=9, rng=1)
        .outcomes[0]
        .ideal
        for source in (signal, stats.norm(1.6, 0.16))
    ]
    assert ideal[0] == pytest.approx(ideal[1], rel=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alternative": np.linspace(0, 1, 50)}, "worth 50 events and each trial takes 100"),
        ({"alternative": stats.uniform(), "yields": 5}, "vary sizes="),
        ({"signal": stats.norm, "yields": 5}, "free parameters"),
        ({"signal": stats.norm(), "yields": "many"}, "yields must be"),
        ({"signal": stats.norm(), "yields": 5, "trials": 0}, "trials must be"),
    ],
)
def test_bad_studies(settings, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.sensitivity(hepgof.Reference(stats.uniform(), size=100), hepgof.Moran(), toys=9, **settings)


def test_closure_leaves_a_model_s_own_parameters_alone():
    reference = hepgof.Reference(stats.norm, expected=100, nuisances=hepgof.Nuisance("lumi", norm=0.1))
    closure = hepgof.closure(reference, hepgof.KolmogorovSmirnov(), toys=20.0, rng=1)
    assert [case.nuisance for case in closure.cases] == ["lumi", "lumi"]
