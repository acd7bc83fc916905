"""From a config to events: formats, filesets, processors, the chunk store and damaged input."""

import json
import shutil
import time

import awkward as ak
import numpy as np
import pytest
import uproot
from ntuples import columns, damage, nominal, same_events, write

from hepgof import HepgofError
from hepgof.inputs.simulation import read_simulation
from hepgof.io.tables import read

PROCESSOR = """
import numpy as np
from coffea.analysis_tools import Weights
from hepgof.processors import collect
from .settings import THRESHOLD

class Own:
    def __init__(self, power=1):
        self.power = power

    def process(self, events):
        weights = None
        if events.metadata["dataset"] != "data":
            weights = Weights(len(events))
            weights.add("sf", events.sf, weightUp=events.y)  # this overwrites events.y
            weights.add("lumi", np.full(len(events), events.metadata.get("factor", 1.0)))
        columns = {"u": events.x ** self.power, "sf": events.sf}
        return {"other": 1, "mine": collect(events, columns, selection=events.x > THRESHOLD, weights=weights)}
"""


def simulated(analysis):
    return analysis.extraction.dataset(analysis.inputs.simulated[0])


def with_processor(study, code=PROCESSOR, threshold=0.5):
    (study.folder / "own.py").write_text(code)
    (study.folder / "settings.py").write_text(f"THRESHOLD = {threshold}")
    return {"processor": "own.py:Own", "features": None, "cuts": None}


@pytest.mark.parametrize("kind", ["TTree", "RNTuple", "parquet"])
def test_every_format_gives_the_same_events(study, kind):
    name = "one.parquet" if kind == "parquet" else "one.root"
    events = ak.Array(write(study.folder / name, study.files[0], kind))
    keys = {"simulation": name, "cuts": "nMuon - 1 >= 0 & x > 0.5", "features": ["Muon_pt[0]", "x^2"]}
    kept = events[(events.nMuon >= 1) & (events.x > 0.5)]
    expected = np.column_stack([kept.Muon_pt[:, 0].to_numpy(), kept.x.to_numpy().astype(float) ** 2])
    np.testing.assert_array_equal(nominal(simulated(study.analysis(**keys))).values, expected)
    with pytest.raises(HepgofError, match="no branch 'sff'; did you mean 'sf'"):
        simulated(study.analysis(**keys | {"features": ["x", "sff"]}))


def test_public_nanoaod_as_tree_parquet_and_schema(study, public_data):
    path = public_data / "formats" / "nano_dy.root"
    events = uproot.open(path)["Events"].arrays(["nMuon", "Muon_pt", "genWeight"])
    keys = {"cuts": "nMuon > 0", "features": ["Muon_pt[0]"], "luminosity": 1, "expected": None}
    sample = {"files": str(path), "weight": "genWeight", "cross_section": 1}
    scales = []
    for schema, sums, file in [
        ("NanoAOD", {"tree": "Runs", "branch": "genEventSumw_"}, path),
        ("flat", {"events": "genWeight"}, path.with_suffix(".parquet")),
    ]:
        simulation = sample | {"files": str(file), "sum_of_weights": sums}
        prediction = study.analysis(simulation=simulation, schema=schema, **keys).inputs.prediction
        assert (
            prediction.nominal()["simulation"].values[:, 0].tolist()
            == events.Muon_pt[events.nMuon > 0, 0].tolist()
        )
        scales.append(1 / prediction.scales["simulation"])
    np.testing.assert_allclose(scales, [1.5e10, 5.8e5], rtol=0.05)  # the two meanings of the sum of weights


@pytest.mark.parametrize(("schema", "name"), [("flat", "AnalysisMuonsAuxDyn.pt"), ("PHYSLITE", "Muons.pt")])
def test_dotted_branches_and_physlite(study, schema, name):
    values = ak.Array([[5.0], [7.0, 1.0]])
    write(study.folder / "other.root", {f"AnalysisMuonsAuxDyn.{key}": values for key in ("pt", "eta", "phi")})
    analysis = study.analysis(simulation="other.root", schema=schema, cuts=None, features=[f"{name}[0]"])
    assert nominal(simulated(analysis)).values[:, 0].tolist() == [5, 7]


def test_trees_globs_urls_and_filesets(study):
    expected = nominal(simulated(study.analysis()))
    fileset = {
        "part_a": {"files": {"mc_0.root": {"object_path": "Events", "steps": None}}, "metadata": {"xsec": 1}},
        "part_b": {"files": ["mc_1.root"], "treename": "Events"},
        "data": ["data.root"],
    }
    (study.folder / "fileset.json").write_text(json.dumps(fileset))
    for k, simulation in enumerate(
        [
            ["mc_1.root:Events", "mc_0.root"],
            f"file://{study.folder}/mc_*.root",
            {"fileset": "fileset.json", "dataset": "part_*"},
        ]
    ):
        analysis = study.analysis(simulation=simulation, output=study.folder / str(k), chunk_size=900 + k)
        assert same_events(nominal(simulated(analysis)), expected)


def test_a_file_s_own_tree_wins_and_cycles_count_once(study):
    with uproot.recreate(study.folder / "cycles.root") as file:
        file.mktree("mini", columns(10, 3))
        file.mktree("mini", columns(20, 3))
    assert len(nominal(simulated(study.analysis(simulation="cycles.root", cuts=None)))) == 20
    assert (
        len(nominal(simulated(study.analysis(simulation="cycles.root:mini", tree="Events", cuts=None)))) == 20
    )


def test_repeats_copies_and_empty_trees_add_nothing(study):
    shutil.copy(study.folder / "mc_0.root", study.folder / "mc_copy.root")
    with uproot.recreate(study.folder / "mc_empty.root") as file:
        file.mktree("Events", {"x": "float32"})
    dataset = simulated(study.analysis(simulation=["mc_*.root", "mc_1.root"]))
    np.testing.assert_array_equal(nominal(dataset).values[:, 0], study.x[study.passing])
    assert "is a copy of" in dataset.notes[0]
    assert "is listed twice" in dataset.notes[1]


def test_chunks_are_reused_only_for_the_same_recipe_and_file(study):
    def stored():
        return {path: path.stat().st_mtime_ns for path in (study.output / "chunks").iterdir()}

    simulated(study.analysis())
    before = stored()
    simulated(study.analysis(toys=7, expected=3))
    assert stored() == before
    assert len(nominal(simulated(study.analysis(cuts="x > 2")))) == (study.x > 2).sum()
    next(iter(before)).write_bytes(b"PK damaged")
    assert len(nominal(simulated(study.analysis()))) == study.passing.sum()
    regrown = write(study.folder / "mc_1.root", columns(2600, 1))
    assert (
        len(nominal(simulated(study.analysis()))) == study.passing[:2000].sum() + (regrown["x"] > 0.05).sum()
    )


def test_own_processor_with_shifts_and_further_cuts(study):
    keys = with_processor(study) | {
        "processor_options": {"power": 2},
        "simulation": {"files": "mc_*.root", "weight": "genWeight", "metadata": {"factor": 3.0}},
        "cuts": "u < 9 && nMuon > 0",
        "spectators": ["sf"],
        "nuisances": [
            {"name": "scale", "up": {"shift": {"x": "2 * x"}}, "down": {"shift": {"u": "u / 2"}}},
            {"name": "y", "up": {"factor": "y"}},
            {"name": "sf", "at": 2},
        ],
    }
    reference = study.analysis(**keys).inputs.reference
    events, muon, x = reference.source[0].events, study.mc.nMuon.to_numpy() > 0, study.x
    kept, weights = muon & (x > 0.5) & (x < 3), 3 * study.weight * study.sf
    assert reference.features == ("u",)
    np.testing.assert_allclose(events.values[:, 0], x[kept] ** 2, rtol=1e-6)
    np.testing.assert_allclose(events.weights, weights[kept])
    scale, y, sf = ({"up": n.up, "down": n.down, "at": n.at} for n in reference.nuisances)
    np.testing.assert_allclose(scale["up"]["simulation"].weights, weights[muon & (x > 0.25) & (x < 1.5)])
    assert len(scale["down"]["simulation"]) == (muon & (x > 0.5) & (x**2 < 18)).sum()
    np.testing.assert_allclose(y["up"]["simulation"].weights, (weights * study.y)[kept])
    np.testing.assert_allclose(sf["up"]["simulation"].weights, (3 * study.weight * study.y)[kept])
    assert (sf["at"], sf["down"]) == (2, None)


def test_changed_code_or_metadata_is_extracted_again(study):
    for threshold, factor in [(0.5, 1.0), (0.7, 1.0), (0.7, 2.0)]:
        simulation = {"files": "mc_*.root", "metadata": {"factor": factor}}
        dataset = simulated(
            study.analysis(**with_processor(study, threshold=threshold), simulation=simulation)
        )
        np.testing.assert_allclose(nominal(dataset).weights, factor * study.sf[study.x > threshold])


def test_an_error_in_the_analyst_s_code_is_never_skipped(study):
    code = PROCESSOR.replace("weights = None", "import uproot; uproot.open('no_scale_factors.root')")
    with pytest.raises(HepgofError, match=r"FileNotFoundError.*line 12 of own.py"):
        simulated(study.analysis(**with_processor(study, code), skip_unreadable=True))


def test_a_generator_kept_on_the_processor_is_refused(study):
    code = PROCESSOR.replace("self.power = power", "self.rng = np.random.default_rng(1)")
    with pytest.raises(HepgofError, match="every chunk the same numbers"):
        simulated(study.analysis(**with_processor(study, code)))


def test_outputs_that_are_not_sums_are_not_added(study):
    keys = {"histograms": {"x": [0, 1, 50]}, "luminosity": 5, "expected": None, "cuts": None}
    for cross_section in (2, 3):  # the second run finds the first one's chunks
        sample = {"files": "mc_*.root", "cross_section": cross_section, "sum_of_weights": {"events": 1}}
        histogram = study.analysis(simulation=sample, **keys).inputs.histograms(blind=True)["x"]["prediction"]
        assert histogram.axes[0].edges.tolist() == [0, 1, 50]
        assert histogram.sum().value == pytest.approx(5 * cross_section)


def test_expressions_that_read_no_branch(study):
    events = nominal(simulated(study.analysis(features="Entry$", cuts=None)))
    np.testing.assert_array_equal(events.values[:, 0], np.arange(4000) % 2000)


def test_data_are_never_weighted(study):
    code = PROCESSOR.replace("weights = None", "weights = 0 * events.sf")
    with pytest.raises(HepgofError, match="weights other than 1"):
        _ = study.analysis(**with_processor(study, code)).inputs.data


def truncate(path):
    path.write_bytes(path.read_bytes()[:-500])


@pytest.mark.parametrize("harm", [truncate, damage, lambda path: path.write_bytes(b"")])
def test_an_unreadable_file_fails_or_is_skipped_with_the_right_yield(study, harm):
    harm(study.folder / "mc_1.root")
    sample = {
        "files": "mc_*.root",
        "weight": "genWeight",
        "cross_section": 3,
        "sum_of_weights": {"events": "genWeight"},
    }
    keys = {"simulation": sample, "luminosity": 100, "expected": None}
    with pytest.raises(HepgofError, match=r"mc_1.root"):
        study.analysis(**keys).extract()
    analysis = study.analysis(**keys, skip_unreadable=True)
    weights = study.weight[:2000]
    expected = 300 * weights[study.passing[:2000]].sum() / weights.sum()
    assert read_simulation(analysis.inputs.reference).expected == pytest.approx(expected)
    assert any("skipped" in note and "mc_1.root" in note for note in analysis.inputs.notes)


def test_a_yield_from_the_weights_alone_cannot_follow_a_skipped_file(study):
    write(study.folder / "mc_1.root", study.files[1] | {"sf": 50 * study.files[1]["sf"]})
    damage(study.folder / "mc_1.root")
    keys = {"simulation": {"files": "mc_*.root", "weight": "sf"}, "expected": None, "skip_unreadable": True}
    with pytest.raises(HepgofError, match=r"those of a skipped file are unknown.*mc_1\.root"):
        _ = study.analysis(**keys).inputs.prediction


def test_a_stated_sum_follows_only_a_file_of_known_size(study):
    sample = {"files": "mc_*.root", "cross_section": 3, "sum_of_weights": 4000}
    keys = {"simulation": sample, "luminosity": 100, "expected": None, "skip_unreadable": True}
    damage(study.folder / "mc_1.root")
    assert study.analysis(**keys).inputs.prediction.scales == {"simulation": pytest.approx(300 / 2000)}
    truncate(study.folder / "mc_1.root")
    with pytest.raises(HepgofError, match="size is unknown"):
        _ = study.analysis(**keys).inputs.prediction
    truncate(study.folder / "data.root")
    with pytest.raises(HepgofError, match="data are never skipped"):
        study.analysis(**keys).extract()


def test_a_data_event_can_be_found_in_its_file(study):
    files = [
        write(study.folder / name, {"x": x, "runNumber": np.full(3, run), "eventNumber": np.arange(3)})
        for name, run, x in [("b.root", 1, np.array([1.0, 0, 2])), ("a.root", 2, np.array([0, 3.0, 4]))]
    ]
    inputs = study.analysis(data=["b.root", "a.root"], chunk_size=2000).inputs
    found = inputs.identities
    assert list(found) == ["row", "file", "runNumber", "eventNumber"]
    places = zip(found["file"], found["row"], strict=True)
    assert [files[k - 1]["x"][row] for k, row in places] == inputs.data.values[:, 0].tolist() == [3, 4, 1, 2]


def test_a_wide_rntuple_is_not_described_the_slow_way(study, public_data):
    path = public_data / "formats" / "nano_dy_rntuple.root"
    start = time.process_time()
    uproot.open(path)["Events"].typenames()
    slow = time.process_time() - start
    simulated(study.analysis())  # for the imports
    start = time.process_time()
    events = nominal(simulated(study.analysis(simulation=str(path), cuts=None, features="MET_pt")))
    assert time.process_time() - start < 0.6 * slow, "if uproot has become quick, remove the RNTuple model"
    assert events.values[:, 0].tolist() == read(path, ["MET_pt"], weight="1").values[:, 0].tolist()
