"""A table's column of weights means in Python what it means to `hepgof test`."""

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import hepgof
from hepgof import Nuisance, Process, Reference, Sample
from hepgof.inputs.sample import weights_of
from hepgof.io.tables import read


def statistic(data, reference):
    return hepgof.goodness_of_fit(
        data, reference, hepgof.KolmogorovSmirnov(), toys=5, rng=1, max_significance=None
    ).statistic


@pytest.mark.parametrize("form", [dict, pd.DataFrame, ak.Array, pa.table])
@pytest.mark.parametrize(("name", "in_data"), [("weight", 1), ("mcWeight", 0), ("w", None)])
def test_the_column_gives_the_weights(rng, form, name, in_data):
    x, seen = rng.uniform(size=2000), np.sqrt(rng.uniform(size=100))
    data = {"x": seen} | ({} if in_data is None else {name: np.full(100, in_data)})
    assert statistic(form(data), form({"x": x, name: x})) == statistic(seen, Sample(x, x))


def test_processes_variations_and_stated_weights(rng):
    x, weights = rng.uniform(1, 2, (2, 50))
    table = {"x": x, "weight": weights, "weight_up": 2 * weights}
    reference = Reference(
        [Process("p", table)], nuisances=[Nuisance("n", up={"x": x, "weight": 3 * weights})]
    )
    for sample, factor in (
        (reference.source[0].events, 1),
        (reference.nuisances[0].up["p"], 3),
        (Reference(Sample(table, table["weight_up"])).source, 2),
    ):
        assert sample.names == ("x",) and np.array_equal(sample.weights, factor * weights)


def test_what_is_ambiguous_is_refused_and_a_feature_can_be_named(rng):
    data, simulation = (dict(zip(("x", "w"), rng.uniform(size=(2, n)), strict=True)) for n in (50, 1000))
    with pytest.raises(hepgof.HepgofError, match=r"only the reference can be weighted.*features="):
        statistic(data, simulation)
    with pytest.raises(hepgof.HepgofError, match=r"look like weights \(w, puWeight\)"):
        Reference(simulation | {"puWeight": simulation["x"]}, size=50)
    assert statistic(data, Reference(simulation, size=50, features=["w"])) > 0


def test_against_a_distribution(rng):
    x = rng.normal(size=50)
    assert statistic({"x": x, "weight": np.ones(50)}, stats.norm()) == pytest.approx(
        stats.kstest(x, "norm")[0]
    )
    with pytest.raises(hepgof.HepgofError, match="only the reference can be weighted"):
        statistic({"x": x, "weight": x}, stats.norm())


def test_files_that_are_read(rng, tmp_path):
    x, seen = rng.uniform(size=2000), np.sqrt(rng.uniform(size=100))
    np.savez(simulation := tmp_path / "mc.npz", x=x, genWeight=x)
    np.savez(data := tmp_path / "data.npz", x=seen, genWeight=0 * seen)
    assert statistic(read(data), read(simulation)) == statistic(seen, Sample(x, x))
    assert read(simulation, weight="1").weights is None
    assert read(simulation, ["genWeight"]).weights is None


def test_several_weights_need_a_choice_only_in_a_prediction(rng, tmp_path):
    table = dict(zip(("x", "genWeight", "puWeight"), rng.uniform(size=(3, 500)), strict=True))
    np.savez(path := tmp_path / "both.npz", **table)
    events, other = read(path, ["x"]), rng.uniform(size=2000)
    assert events.weights is None
    assert statistic(events, other) == statistic(table, other) == statistic(table["x"], other)
    assert statistic(other[:50], Sample(events, table["x"])) == statistic(
        other[:50], Sample(*[table["x"]] * 2)
    )
    with pytest.raises(hepgof.HepgofError, match=r"like weights \(genWeight, puWeight\); choose with read"):
        Reference(events[:100], expected=10)
    constant = table | {"genWeight": np.full(500, 3.0), "puWeight": np.ones(500)}
    np.savez(path, **constant)
    for source in (constant, read(path)):
        assert Reference(source, expected=10).source.weights is None


def test_weights_that_nobody_named_do_not_meet_a_count_of_events(tmp_path):
    np.savez(path := tmp_path / "mc.npz", x=np.arange(50.0), genWeight=np.full(50, 72.7))
    scaling = {"cross_section": 2.0, "luminosity": 10.0}
    with pytest.raises(hepgof.HepgofError, match="could be a number of events"):
        Process("p", read(path), sum_of_weights=100, **scaling)
    for weight, total in (("1", 100), ("genWeight", 7270), (None, 7270.001)):
        process = Process("p", read(path, weight=weight), sum_of_weights=total, **scaling)
        assert process.scale * weights_of(process.events).sum() == pytest.approx(10)


@pytest.mark.parametrize("form", [ak.Array, pa.Table.from_pylist])
def test_the_fields_of_records_are_columns(form):
    sample = Sample(form([{"ht": 1.0, "met": {"pt": 2.0, "phi": 3.0}}]))
    assert (sample.names, sample.values.tolist()) == (("ht", "met.pt", "met.phi"), [[1, 2, 3]])


def test_event_numbers_are_not_tested_unless_they_are_named(rng):
    def table(size, run):
        numbers = {"run": np.full(size, run), "event": 10_000 * run + np.arange(size)}
        return {"x": rng.normal(size=size), "id": rng.choice([11, 13], size), **numbers}

    data, simulation = table(100, 7), table(1000, 1)
    plain = [{key: part[key] for key in ("x", "id")} for part in (data, simulation)]
    assert statistic(data, simulation) == statistic(data, plain[1]) == statistic(*plain) < 0.2
    varied = Reference(simulation, size=100, nuisances=[Nuisance("n", up=simulation)])
    assert varied.source.names == varied.nuisances[0].up.names == ("x", "id")
    processes = [Process(f"p{size}", Sample(table(size, 1), np.ones(size))) for size in (0, 2, 50)]
    assert {process.events.names for process in Reference(processes).source} == {("x", "id")}
    assert "event" in Reference(simulation, size=100, features=["x"]).source.names
    assert statistic(data, Reference(simulation, size=100, features=["event"])) == pytest.approx(1)


def test_the_length_of_a_list_of_weights_is_no_weight(tmp_path):
    np.savez(path := tmp_path / "mc.npz", x=[1.0, 2], genWeight=[3.0, -1], nPSWeight=[4, 4])
    assert read(path).weights.tolist() == [3, -1]
