"""A Reference keeps what it was given, whatever the caller does afterwards."""

import hist
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hepgof
from hepgof import ControlRegion, Histogram, Nuisance, Process, Reference, Sample
from hepgof.io.storage import digest


def require_unchanged(reference, *arrays):
    before = digest(reference)
    for array in arrays:
        array *= 2
    assert digest(reference) == before


@pytest.mark.parametrize("form", [np.asarray, pd.Series, lambda x: x[:, None], lambda x: {"x": x}])
def test_events_weights_ids_and_variations(rng, form):
    x, shifted, weights, heavier = rng.uniform(1, 2, (4, 200))
    ids = np.arange(200)
    sample = Sample(form(x), weights, ids=ids)
    nuisance = Nuisance("n", up=Sample(form(x), heavier), down=form(shifted))
    for source in (sample, [Process("p", sample)]):
        reference = Reference(source, nuisances=[nuisance])
        require_unchanged(reference, x, shifted, weights, heavier, ids)
        if sample.values.flags.writeable:
            require_unchanged(reference, sample.values, sample.weights, sample.ids)


def test_a_saved_calibration_is_the_one_that_was_made(rng, tmp_path):
    simulation, data = rng.normal(size=2000), rng.normal(size=100)
    calibration = hepgof.calibrate(Reference(simulation, expected=100), hepgof.Pearson(), toys=20, rng=1)
    before = calibration.evaluate(data).statistic
    simulation += 5
    calibration.save(tmp_path / "c")
    assert hepgof.Calibration.load(tmp_path / "c").evaluate(data).statistic == before


def test_each_array_is_held_once(rng):
    x = rng.normal(size=(500, 2))
    nuisances = [Nuisance(f"n{k}", up=Sample(x, rng.uniform(1, 2, 500))) for k in range(3)]
    first = Reference(Sample(x, np.ones(500)), nuisances=nuisances)
    second = Reference(first.source, nuisances=first.nuisances, size=10)
    assert Sample(x).values is x
    assert all(nuisance.up.values is first.source.values for nuisance in second.nuisances)
    assert second.source.values is first.source.values and second.source.weights is first.source.weights


def test_histograms_and_control_regions():
    filled = hist.Hist.new.Reg(2, 0, 2).Double().fill([0.5, 1.5, 1.5])
    counts, edges, up, observed, norm = *np.array([[5.0, 6], [0, 1], [6, 7], [4, 8]]), np.array(0.1)
    pair, own = (counts[:1], edges), Histogram([3, 4])
    control = ControlRegion(observed, Reference(own, nuisances=[Nuisance("n", norm=norm)]))
    reference = Reference(
        {"a": filled, "b": pair, "c": own}, nuisances=[Nuisance("n", up={"c": up})], auxiliary=[control]
    )
    require_unchanged(reference, filled, counts, edges, up, observed, norm, own.values)


def test_a_workspace_a_function_and_a_cost():
    yields = [5.0, 6.0]
    spec = {"channels": [{"name": "c", "samples": [{"data": yields}]}], "measurements": []}
    require_unchanged(Reference(spec), yields)
    edges, start, measured = np.array([0.0, 1, 2]), {"n": 5.0}, np.array([0.5])
    function = hepgof.BinnedFunction(lambda x, n: n * x, edges, start)
    cost = hepgof.CostConstraint(lambda a: (a - measured[0]) ** 2)
    edges *= 2
    start["n"] = measured[0] = 9
    assert (list(function.edges), function.start) == ([0, 1, 2], {"n": 5})
    assert cost.fit["values"] == pytest.approx([0.5], abs=1e-3)


@pytest.mark.parametrize("wrap", [lambda law: law, hepgof.Parametric])
def test_a_distribution_that_holds_arrays(wrap):
    mean, edges = np.ones(2), np.array([0.0, 1, 3])
    laws = stats.multivariate_normal(mean), stats.rv_histogram(([1, 1], edges), density=False)
    normal, steps = (hepgof.Parametric.of(Reference(wrap(law)).source).model for law in laws)
    mean *= 2
    edges *= 2
    assert (normal.mean.tolist(), steps.cdf(1)) == ([1, 1], 0.5)


def test_the_settings_of_a_parametric():
    fixed, box = {"loc": 1.0}, np.array([0.0, 4])
    reference = Reference(hepgof.Parametric(stats.norm, fixed=fixed, box=box))
    before, fixed["loc"], box[1] = digest(reference), 2.0, 9
    assert digest(reference) == before
