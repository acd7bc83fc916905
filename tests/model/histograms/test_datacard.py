"""A datacard's likelihood, fits and toys."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, stats

import hepgof
from hepgof.model.bins.counts import Problem
from hepgof.model.histograms.model import HistogramModel
from tests.cards import DATA, NOMINAL, deviance, write_card

START = {"r": 1, "mu": 1, "eff": 1, "side": 3, "lumi": 0, "btag": 0, "loose": 0, "jes": 0, "res": 0}


def minuit_of(logarithmic, threshold):
    local = [f"x{j}{name}" for j in range(5) for name in ("", *NOMINAL)] * (threshold is not None)
    names = [*START, *local]
    minuit = Minuit(
        lambda x: deviance(dict(zip(names, x, strict=True)), logarithmic, threshold) + 1e-6 * x[9:] @ x[9:],
        [*START.values(), *[0.0] * len(local)],
        name=names,
    )
    minuit.limits["loose"], minuit.errors, minuit.tol = (-1, 1), 0.1, 1e-3
    return minuit.migrad()


@pytest.mark.parametrize(
    ("shape", "threshold"), [("shape", None), ("shapeN", None), ("shape", 0), ("shapeN", 10)]
)
def test_fit_and_interval_are_those_of_the_likelihood_written_out(tmp_path, shape, threshold):
    lines = [] if threshold is None else [f"sr autoMCStats {threshold}"]
    result = hepgof.goodness_of_fit(
        hepgof.read_datacard(write_card(tmp_path, *lines, shape=shape), mass=125), toys=20, rng=1
    )
    minuit = minuit_of(shape == "shapeN", threshold)
    assert result.statistic == pytest.approx(minuit.fval, abs=2e-3)
    for name in START:
        assert result.nuisances[name]["value"] == pytest.approx(minuit.values[name], abs=0.01), name
    found = minuit.minos("r").merrors["r"]
    assert result.nuisances["r"]["interval"] == pytest.approx([found.lower, found.upper], abs=3e-3)
    assert f"+{result.nuisances['r']['interval'][1]:.3f}" in str(result)


@pytest.fixture(scope="module")
def card(tmp_path_factory):
    return hepgof.read_datacard(write_card(tmp_path_factory.mktemp("card"), "sr autoMCStats 10"), mass=125)


@pytest.mark.parametrize("shape", ["shape", "shapeN"])
@pytest.mark.parametrize("line", ["", "sr autoMCStats 10", "sr autoMCStats 0 1 2"])
def test_slopes_are_the_derivatives(tmp_path, rng, shape, line):
    card = hepgof.read_datacard(write_card(tmp_path, line, shape=shape), mass=125)
    prediction, auxiliary = card.predict(hepgof.Reference(card))
    nu, steps = (
        auxiliary.values + rng.uniform(-0.4, 0.7, len(auxiliary.names)),
        1e-6 * np.eye(len(auxiliary.names)),
    )
    differences = (prediction.effect.log_ratio(nu + steps) - prediction.effect.log_ratio(nu - steps)) / 2e-6
    assert prediction.effect.slopes(nu[None])[0] == pytest.approx(differences.T, abs=1e-6)


def test_no_search_over_all_parameters_improves_a_toy(card):
    model = HistogramModel(hepgof.Reference(card), 3)
    batch = model.draw(range(40), model.observe(card).at)
    assert batch.fit.converged.all() and (batch.counts.data[:, 8:] == 0).any()  # some γ are on their limit
    for k, nu in enumerate(batch.fit.nu):
        problem = Problem(batch.counts, batch.effect, batch.constraint)[[k]]
        found = optimize.minimize(
            lambda x, problem=problem: problem.value(x[None])[0],
            nu,
            bounds=optimize.Bounds(*batch.effect.bounds),
            options={"maxiter": 4},
        )
        assert problem.value(nu[None])[0] < found.fun + 2e-3
    assert model.draw(range(7, 9), batch.at).fit.nu == pytest.approx(batch.fit.nu[7:9], abs=1e-4)


def test_pseudo_data_get_uniform_pvalues(tmp_path, rng):
    """The sideband is frozen, and the other measured values are drawn by moving the truth."""
    card = hepgof.read_datacard(write_card(tmp_path), mass=125, freeze=["side"], signal=1)
    calibration, pvalues = hepgof.calibrate(hepgof.Reference(card), toys=99, rng=1), []
    for seed in range(100):
        truth = dict(zip(("lumi", "btag", "jes", "res"), rng.normal(size=4), strict=True))
        yields = card.yields(truth | {"eff": rng.normal(1, 0.1)})
        data = {name: rng.poisson(sum(parts.values())) for name, parts in yields.items()}
        pvalues.append(replace(calibration, seed=seed).evaluate(data).pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_yields_by_process_add_up_to_the_fit_in_each_region(card):
    result = hepgof.goodness_of_fit(card, toys=10, rng=1)
    yields, regions = card.yields(result.nuisances), result.details["regions"]
    assert list(regions) == list(DATA) and list(yields["sr"]) == list(NOMINAL)
    assert list(regions["sr"]["edges"][0]) == [0, 10, 20, 40, 70, 100]
    for name, parts in yields.items():
        assert sum(parts.values()) == pytest.approx(regions[name]["expected"])
    assert card.yields({"r": 2})["sr"]["sig"] == pytest.approx(2 * np.array(NOMINAL["sig"][0]))
    with pytest.raises(hepgof.HepgofError, match="did you mean 'lumi'"):
        card.yields({"lumy": 1})


def test_it_is_stored_and_pickled(card, tmp_path):
    calibration = hepgof.calibrate(hepgof.Reference(card), toys=30, rng=1, data=card)
    calibration.save(tmp_path / "toys.npz")
    loaded, result = hepgof.Calibration.load(tmp_path / "toys.npz"), calibration.evaluate(card)
    assert loaded.fingerprint == calibration.fingerprint
    for other in (loaded, pickle.loads(pickle.dumps(calibration))):
        again = other.evaluate(other.reference.source)
        assert (again.statistic, again.pvalue, again.notes) == (result.statistic, result.pvalue, result.notes)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("template-analysis_shapeInterp", (0.619, -0.601, 0.608)),
        ("template-analysis_shapeNInterp", (0.603, -0.606, 0.607)),
        ("templ_datacard_largeYields", (0.975, -0.083, 0.091)),
    ],
)
def test_combines_stored_fits(public_data, name, expected):
    card = hepgof.read_datacard(public_data / "datacards" / f"{name}.txt", mass=200, signal=(-5, 5))
    result = hepgof.goodness_of_fit(card, toys=200, rng=1)
    r = result.nuisances["r"]
    assert (r["value"], *r["interval"]) == pytest.approx(expected, abs=0.01)
    assert not result.failed_toys and not result.health["unconverged_toys"]
