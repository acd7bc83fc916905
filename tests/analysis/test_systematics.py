"""Processes, nuisances, constraints, control regions and histograms, against sums done by hand."""

import json

import hist
import numpy as np
import pytest
from ntuples import columns, write
from scipy import stats

import hepgof
from hepgof.analysis import load_reference
from hepgof.inputs.simulation import read_simulation

TWO = {
    "expected": None,
    "luminosity": 10,
    "simulation": {
        "a": {
            "files": "mc_0.root",
            "weight": "genWeight * sf",
            "cross_section": 20,
            "sum_of_weights": {"events": "genWeight"},
        },
        "b": {"files": "mc_1.root", "cross_section": 20, "sum_of_weights": 4000},
    },
}


def yields(study):
    """Each event's weight under TWO, before the cut."""
    first = study.weight[:2000] * study.sf[:2000] * 200 / study.weight[:2000].sum()
    return np.concatenate([first, np.full(2000, 200 / 4000)])


def as_given(simulation):
    """The simulation's rows in the order of the files."""
    ids = simulation.sample.ids
    return np.lexsort((ids, simulation.process))


def total(side):
    return side.weights.sum() + (0 if side.added is None else side.added.weights.sum())


def test_processes_scale_by_cross_section_luminosity_and_sum_of_weights(study):
    analysis = study.analysis(**TWO)
    weights = yields(study)
    simulation = read_simulation(analysis.inputs.reference)
    np.testing.assert_allclose(simulation.weights[as_given(simulation)], weights[study.passing])
    assert analysis.inputs.prediction.cutflow["b"]["all events"] == (2000, pytest.approx(100))
    assert len(np.unique(read_simulation(load_reference(analysis.path)).sample.ids)) == study.passing.sum()


@pytest.mark.parametrize("sums", [{"tree": "Runs", "branch": "sumw"}, {"histogram": "counts", "bin": 2}])
def test_sums_that_the_files_record(study, sums):
    for k in range(2):
        others = {"Runs": {"sumw": np.array([1e3, 3e3])}, "counts": (np.array([9.0, 4e3]), np.arange(3.0))}
        write(study.folder / f"mc_{k}.root", study.files[k], **others)
    sample = {"files": "mc_*.root", "weight": "genWeight", "cross_section": 2, "sum_of_weights": sums}
    prediction = study.analysis(simulation=sample, luminosity=100, expected=None).inputs.prediction
    assert prediction.scales == {"simulation": pytest.approx(200 / 8e3)}


def test_every_kind_of_variation(study):
    other = write(study.folder / "alternative.root", columns(1000, 7))
    nuisances = [
        {"name": "rate", "norm": 0.1, "processes": "b", "free": True},
        {"name": "sf", "processes": "a", "up": {"weight": "genWeight * sf^2"}, "down": {"shift": {"sf": 1}}},
        {"name": "scale", "at": 2, "up": {"shift": {"x": "x * 1.2"}}, "down": {"shift": {"x": "x / 1.2"}}},
        {"name": "model", "processes": "b", "up": {"files": "alternative.root", "sum_of_weights": 2000}},
        {"name": "both", "processes": "a", "up": {"factor": "1 + 0.1 * x"}, "measured": 0.5},
        {"name": "both", "processes": "b", "down": {"factor": 0.9}},
    ]
    reference = study.analysis(**TWO, nuisances=nuisances).inputs.reference
    rate, sf, scale, model, both_a, both_b = (simulation := read_simulation(reference)).variations
    rows = as_given(simulation)
    w, x, kept, in_a = yields(study), study.x, study.passing, np.arange(4000) < 2000
    np.testing.assert_allclose(rate.exponent, 0.1 * ~in_a[kept])
    for sign in (1, -1):
        assert sf.sides[sign].added is None  # the same events, so the ratios are known
        np.testing.assert_allclose(
            sf.sides[sign].weights[rows], (w * np.where(in_a, study.sf, 1) ** sign)[kept]
        )
        moved, side = x * 1.2**sign > 0.05, scale.sides[sign]
        assert total(side) == pytest.approx(w[moved].sum())  # events cross the cut
        paired = side.partner >= 0
        assert (paired.sum(), len(paired)) == ((kept & moved).sum(), moved.sum())
        np.testing.assert_array_equal(simulation.sample.ids[side.partner[paired]], side.added.ids[paired])
    assert total(model.sides[1]) == pytest.approx(w[kept & in_a].sum() + 0.1 * (other["x"] > 0.05).sum())
    assert (scale.at, both_a.name, both_b.name, list(both_b.sides)) == (2, "both", "both", [-1])
    assert total(both_a.sides[1]) == pytest.approx((w * (1 + 0.1 * x * in_a))[kept].sum())
    assert [(n.free, n.measured) for n in reference.nuisances] == [(1, 0), *[(0, 0)] * 3, *[(0, 0.5)] * 2]


def test_a_shift_that_changes_only_some_chunks(study):
    nuisances = [{"name": "late", "up": {"shift": {"x": "Entry$ > 700 && Entry$ < 900 ? 2 * x : x"}}}]
    (nuisance,) = study.analysis(nuisances=nuisances).inputs.reference.nuisances
    entry = np.arange(4000) % 2000
    x = study.x * np.where((entry > 700) & (entry < 900), 2, 1)
    np.testing.assert_array_equal(nuisance.up["simulation"].values[:, 0], x[x > 0.05])


def test_a_separate_tree_and_a_separate_sum(study):
    write(study.folder / "mc_1.root", study.files[1], jesUp=columns(1500, 4))
    nuisances = [{"name": "jes", "processes": "b", "up": {"tree": "jesUp"}}]
    (jes,) = read_simulation(
        study.analysis(**TWO, nuisances=nuisances, cuts=None).inputs.reference
    ).variations
    assert jes.sides[1].added.weights.sum() == pytest.approx(1500 * 200 / 4000)
    with pytest.raises(hepgof.HepgofError, match="needs its own sum_of_weights"):
        study.analysis(**TWO, nuisances=[{"name": "m", "processes": "b", "up": {"files": "x.root"}}])


def test_a_control_region_measures_a_free_rate(study):
    keys = {
        "cuts": "y > 0",
        "expected": 100,
        "nuisances": [{"name": "rate", "norm": 1, "free": True}],
        "control_regions": {"low": {"cuts": "y <= 0"}},
    }
    analysis = study.analysis(**keys)
    auxiliary = analysis.calibrate().model.auxiliary
    counted, predicted = (study.data["y"] <= 0).sum(), 100 * (study.y <= 0).sum() / (study.y > 0).sum()
    assert auxiliary.values[0] == pytest.approx(np.log(counted / predicted), abs=0.01)
    assert auxiliary.precision[0, 0] ** -0.5 == pytest.approx(counted**-0.5, rel=0.1)
    assert "observed" not in vars(analysis.inputs)  # still blind
    assert analysis.evaluate().observed == (study.data["y"] > 0).sum()
    with pytest.raises(hepgof.HepgofError, match="both the search region and the control region 'low'"):
        study.analysis(**keys | {"cuts": "y > -0.1"}).extract()


def test_stated_constraints(study):
    nuisances = [{"name": name, "norm": 0.1} for name in "abcd"]
    constraints = [
        {
            "GaussianConstraint": {
                "nuisances": ["a", "b"],
                "covariance": [[1, 0.5], [0.5, 1]],
                "measured": [1, 0],
            }
        },
        {"LogNormalConstraint": {"nuisance": "c", "kappa": 1.2, "measured": 1.1}},
        {"PoissonConstraint": {"nuisance": "d", "observed": 120, "expected": 100}},
    ]
    auxiliary = study.analysis(nuisances=nuisances, constraints=constraints).calibrate().model.auxiliary
    np.testing.assert_allclose(auxiliary.values, [1, 0, 10 * np.log(1.1), 10 * np.log(1.2)], atol=0.02)
    assert np.linalg.inv(auxiliary.precision)[0, 1] == pytest.approx(0.5, abs=0.01)


def test_one_histogram_is_the_reference_of_binned_methods(study):
    edges = [0.05, 0.5, 1, 2, 30]
    keys = TWO | {"features": None, "histograms": {"x": edges}, "methods": "Pearson", "exact": True}
    analysis = study.analysis(**keys)
    result = analysis.run()
    predicted, observed = (
        np.histogram(study.x, edges, weights=yields(study))[0],
        np.histogram(study.data["x"], edges)[0],
    )
    assert analysis.inputs.reference.kind == "histogram"
    assert result.statistic == pytest.approx(((observed - predicted) ** 2 / predicted).sum())
    nuisances = [{"name": "scale", "up": {"shift": {"x": "1.1 * x"}}}]
    analysis = study.analysis(**keys | {"methods": None, "nuisances": nuisances})
    assert list(analysis.run().by_method) == ["Deviance"]
    varied = analysis.inputs.histograms()["x"]["scaleUp"]
    assert isinstance(varied, hist.Hist)
    np.testing.assert_allclose(
        varied.variances(), np.histogram(1.1 * study.x, edges, weights=yields(study) ** 2)[0]
    )


def test_integers_fall_in_the_bin_that_they_open(study):
    histograms = {"k": {"expression": "Entry$ % 49", "bins": 49, "range": [0, 49]}}
    data = study.analysis(histograms=histograms, cuts=None).inputs.histograms()["k"]["data"]
    np.testing.assert_array_equal(data.values(), np.bincount(np.arange(300) % 49))


def test_binned_and_unbinned_methods_share_toys(study):
    histograms = {"y2": {"expression": "y^2", "edges": [0, 0.5, 1, 30]}, "x": [0, 1, 30]}
    analysis = study.analysis(histograms=histograms, methods=["KolmogorovSmirnov", "Deviance"])
    assert analysis.calibrate().null_distribution.shape == (40, 3)
    assert analysis.inputs.reference.features == ("x",)
    assert analysis.inputs.data.labels == ("x", "y2")


def test_closure(study, cli):
    nuisances = [{"name": "rate", "norm": 0.3}]
    config = study.config(nuisances=nuisances, methods={"KernelNPLM": {"sigma": 1}})
    assert "rate" in cli("closure", config, "--toys", 60)
    for case in json.loads((study.output / "closure.json").read_text())["cases"]:
        assert abs(case["t_shift"][0]) < 1
    cli("calibrate", config)
    cli("report", config)
    assert "Closure" in (study.output / "report.html").read_text()


def test_events_beyond_the_edges_count_with_either_kind_of_reference(study):
    keys = {
        "histograms": {"x": [0.5, 1, 2]},
        "features": None,
        "expected": None,
        "shape_only": True,
        "exact": True,
    }
    edges = [0.05, 0.5, 1, 2, np.inf]
    observed, simulated = (np.histogram(x, edges)[0] for x in (study.data["x"], study.x))
    expected = stats.chisquare(observed, simulated * observed.sum() / simulated.sum()).statistic
    for methods, kind in [("Pearson", "histogram"), ({"Pearson": {"bins": {"x": [0.5, 1, 2]}}}, "events")]:
        analysis = study.analysis(**keys, methods=methods)
        assert analysis.calibrate(at_fit=True).reference.kind == kind
        assert analysis.evaluate().statistic == pytest.approx(expected)
