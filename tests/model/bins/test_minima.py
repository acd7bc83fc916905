"""Fits where up and down lie on one side of the nominal, against scans of the likelihood."""

import numpy as np
import pytest
from scipy import special

import hepgof
from hepgof.model.bins.counts import Counts, fit
from hepgof.model.bins.effects import Templates
from hepgof.numerics.gaussian import GaussianTerm

GRID = np.linspace(-5, 5, 4001)[:, None]


def deviance(counts, means):
    return 2 * special.kl_div(counts, means).sum(axis=-1)


@pytest.mark.parametrize("odd", [0, 0.01, 0.04])
def test_every_toy_reaches_its_lowest_minimum(odd, rng):
    base, first, second = np.full(5, 500.0), odd * rng.normal(size=(1, 5)), 0.2 * rng.normal(size=(1, 5))
    effect, truth = Templates(first, second), rng.normal(size=(300, 1))
    data, centers = 1.0 * rng.poisson(base * np.exp(effect.log_ratio(truth))), rng.normal(truth)
    counts, constraint = Counts(data, base[None], np.zeros((1, 5))), GaussianTerm(centers, np.ones((1, 1, 1)))
    found = fit(counts, effect, constraint, np.zeros(1))
    means = base * np.exp(GRID * first + GRID**2 * second / 2)
    scans = [(deviance(y, means) + (GRID[:, 0] - c) ** 2).min() for y, c in zip(data, centers, strict=True)]
    assert counts.deviance(found.ratio).sum(axis=1) + constraint.chi2(found.nu) == pytest.approx(
        scans, abs=0.02
    )


def test_data_at_equal_up_and_down_are_fitted():
    varied, counts = np.array([230.0, 200, 160]), [228, 204, 163]
    nuisance = hepgof.Nuisance("model", up=varied, down=varied)
    result = hepgof.goodness_of_fit(
        counts, hepgof.Reference([200.0] * 3, exact=True, nuisances=nuisance), toys=5
    )
    scan = deviance(counts, 200 * (varied / 200) ** GRID**2) + GRID[:, 0] ** 2
    assert result.statistic == pytest.approx(scan.min(), abs=1e-3)


def test_a_workspace_leaves_the_saddle_between_equal_sides():
    modifier = {"name": "n", "type": "normsys", "data": {"hi": 0.8, "lo": 0.8}}
    counts = [236, 245]
    workspace = {
        "channels": [{"name": "c", "samples": [{"name": "s", "data": [300.0] * 2, "modifiers": [modifier]}]}],
        "observations": [{"name": "c", "data": counts}],
        "measurements": [{"name": "m", "config": {"poi": "", "parameters": []}}],
        "version": "1.0.0",
    }
    result = hepgof.goodness_of_fit(workspace, workspace, toys=300, rng=1)
    assert result.statistic <= deviance(counts, 240.0) + 1
    assert result.null_distribution.mean() < 2.5


@pytest.mark.parametrize("method", [hepgof.Deviance(), hepgof.KolmogorovSmirnov(), hepgof.LocalScan()])
def test_a_fit_that_finds_no_minimum_is_refused(method):
    """The data ask for a slope of 2, and the function jumps from 0.5 to 50."""
    model = hepgof.BinnedFunction(
        lambda x, a: 30 * np.exp(-x * np.where(a < 0.5, a, 50)), np.linspace(0, 1, 7), {"a": 0.2}
    )
    with pytest.raises(hepgof.HepgofError, match="did not converge; try other starting values"):
        hepgof.goodness_of_fit([30, 22, 18, 11, 9, 5], model, method, toys=5, rng=1)
