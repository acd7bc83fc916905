import json

import numpy as np
import pytest
from scipy import stats

import hepgof
from benchmarks.false_alarms import trial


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


def test_false_alarms_in_a_quick_subset():
    """benchmarks/false_alarms.py has the whole table."""
    cases = ("reference-1x", "reference-5x", "negative-weights", "log-normal-weights", "expo-15%")
    rows = [
        list(pvalues.values()) for case in cases for k in range(25) for _, pvalues in trial(case, k, seed=1)
    ]
    assert ((np.array(rows) <= 0.05).sum(axis=0) <= stats.binom.isf(0.001, len(rows), 0.05)).all()
    np.testing.assert_allclose(np.mean(rows, axis=0), 0.525, atol=0.09)
