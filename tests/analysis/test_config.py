"""analysis.yaml as people write and save it, and each mistake as one line."""

import time

import awkward as ak
import numpy as np
import pytest
from ntuples import columns, write

import hepgof
from hepgof.analysis.reading import read_config

CLEAN = """\
title: Müller's search
data: data.root
simulation:
  files: [mc_0.root]
expected: 2.8e2
cuts:
  - x > 1e-7 && !(y > 3)
features: {x: x}
"""


def read(tmp_path, text):
    path = tmp_path / "analysis.yaml"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_config(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \r\n\r\n"),
        "# A title\n---\n" + CLEAN + "---\n",
        CLEAN.replace("simulation", "Simulation").replace("files", "FILES"),
        CLEAN.replace("2.8e2", "'280'") + "nuisances:\n",
        CLEAN.replace("{x: x}", "x").replace("\n  files: [mc_0.root]", " mc_0.root"),
    ],
)
def test_ways_of_saving_give_the_clean_config(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
        (CLEAN.replace("  files", "\tfiles"), "line 4.*not tabs"),
        (CLEAN + "expected: 3\n", "line 9.*duplicate key"),
        (CLEAN + "Expected: 3\n", "'expected' is there twice"),
        (CLEAN + "preselection: ! flag\n", "line 9.*in quotes"),  # YAML would drop the negation
        (CLEAN + "preselection: a ? b : c\n", "line 9.*in quotes"),
        (CLEAN.replace("2.8e2", "280,5"), "expected: should be a valid number.*'280,5'"),
        (CLEAN.replace("2.8e2", ".nan"), "expected: should be a finite number"),
        (
            CLEAN + "nuisances: [{name: a, nrom: 1}]",
            r"nuisances\[1\]: unknown key 'nrom'; did you mean 'norm'",
        ),
        (CLEAN.replace("files:", "weight: w\n  file:"), "did you mean 'files'"),
        (CLEAN.replace("data: data.root", ""), "data is missing"),
        (CLEAN + "histograms: {x: {bins: 3}}", "bins with range"),
        (CLEAN + "histograms: {x: [0, 2, 1]}", "edges must rise"),
        (CLEAN + "invalid_values: fill", "fill value go together"),
        (CLEAN.replace("  files", "  cross_section: 2\n  files"), "sum_of_weights go together"),
        (CLEAN + "nuisances: [{name: lumi, norm: 1.025}]", "a lnN of 1.025, as 0.025"),
        (CLEAN + "spectators: [max(x, y)]", "with commas in quotes"),
        ("", "one mapping"),
        ("a: &a [*a]", "aliases"),
        ("a: " + "[" * 10_000, "nests more than"),
        ("a0: &a0 [1]\n" + "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k},' * 9}]\n" for k in range(30)), "aliases"),
        ("#" * 3_000_000, "at most 2,000,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_text_is_refused_quickly(tmp_path, text, message):
    start = time.process_time()
    with pytest.raises(hepgof.HepgofError, match=message):
        read(tmp_path, text)
    assert time.process_time() - start < 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": "nowhere.root"}, "nowhere.root does not exist"),
        ({"simulation": "mx_*.root"}, "no file matches"),
        ({"data": "analysis.yaml"}, "as a ROOT file"),
        ({"tree": "events"}, "has no tree 'events'; did you mean 'Events'?"),
        ({"features": ["X"]}, "no branch 'X'; did you mean 'x'?"),
        ({"feautres": ["x"]}, "unknown key 'feautres'; did you mean 'features'?"),
        ({"cuts": {"loose": "x > 0", "tight": "x > 99"}}, "none of 4,000 events passes the cut 'tight'"),
        ({"data": {"files": "data.root", "cuts": "x < 0"}}, "the selection of the data is empty"),
        ({"features": {"root": "sqrt(y)"}, "cuts": None}, "in 'root'"),
        ({"data": "other.root"}, "other.root: in 'x > 0.05': there is no branch 'x'"),
        ({"data": "mc_0.root"}, "select the same events"),
        ({"expected": None}, "predicts no yield"),
        ({"simulation": {"files": "mc_0.root", "weight": "1 / (x < 3)"}}, "infinite weights"),
        ({"methods": ["KolmogorovSmirnof"]}, "did you mean 'KolmogorovSmirnov'?"),
        ({"methods": ["Sample"]}, "there is no method 'Sample'"),
        ({"methods": {"KernelNPLM": {"sigmas": 1}}}, "no setting 'sigmas'; did you mean 'sigma'?"),
        ({"methods": {"KernelNPLM": {"sigma": "wide"}}}, "the setting sigma of KernelNPLM"),
        ({"nuisances": [{"name": "a", "norm": 1, "processes": "top"}]}, "unknown process 'top'"),
        (
            {"nuisances": [{"name": "a", "up": {"shift": {"y": "2 * y"}}}]},
            "which no cut, column or weight reads",
        ),
        ({"processor": "nothing.py:Own"}, "nothing.py does not exist"),
    ],
)
def test_a_mistake_gives_one_line_and_no_result(study, cli, changes, message):
    write(study.folder / "other.root", {"z": np.ones(5)})
    assert message in cli("run", study.config(**changes), fails=True)
    assert {path.name for path in study.output.glob("*")} <= {"chunks"}
    assert not list(study.folder.rglob(".*"))


def test_mismatched_columns(study, cli):
    (study.folder / "own.py").write_text(
        "from hepgof.processors import collect\n"
        "def own(events):\n"
        "    return collect(events, {'pt' if events.metadata['dataset'] == 'data' else 'pT': events.x})\n"
    )
    line = cli("run", study.config(processor="own.py:own", features=None), fails=True)
    assert "only the data has ['pt'], only the reference has ['pT']" in line


def test_methods_are_named_by_their_classes(study):
    methods = [
        "moran",
        {"KernelNPLM": {"sigma": [1, 2]}},
        {"KernelNPLM.published": {"sigma": 3, "centers": 50}},
    ]
    assert study.analysis(methods=methods).inputs.methods == [
        hepgof.Moran(),
        hepgof.KernelNPLM(sigma=(1, 2)),
        hepgof.KernelNPLM.published(sigma=3, centers=50),
    ]


def test_the_input_policy_applies_to_both_sides_and_is_reported(study):
    keys = {"features": {"pt": "Muon_pt[0]"}, "cuts": None}
    lacking = [int(ak.sum(events["nMuon"] == 0)) for events in (study.mc, study.data)]
    with pytest.raises(hepgof.HepgofError, match=f"{lacking[0]} in 'pt'"):
        _ = study.analysis(**keys).inputs.reference
    for policy, left, word in [
        ({"invalid_values": "drop"}, [4000 - lacking[0], 300 - lacking[1]], "dropped"),
        ({"invalid_values": "Fill", "fill_value": {"pt": -999}}, [4000, 300], "filled"),
    ]:
        analysis = study.analysis(**keys, **policy)
        analysis.calibrate()
        result = analysis.evaluate()
        assert [result.health["reference_events"], result.observed] == left
        assert len(analysis.inputs.observed.numbers["event"]) == result.observed
        for count in lacking:
            assert any(word in note and f"{count} in 'pt'" in note for note in result.notes)
    assert (analysis.inputs.data.values == -999).sum() == lacking[1]


def test_check_estimates_and_writes_nothing(study, cli):
    printed = cli("check", study.config(simulation="mc_0.root"))
    assert f"2,000 entries in 1 file, about {study.passing[:2000].sum():,} selected" in printed
    assert "the data: 300 entries in 1 file\n" in printed
    assert "GB of memory" in printed
    assert not study.output.exists()
    assert "in 'Muon_pt[0]'" in cli("check", study.config(features="Muon_pt[0]"), fails=True)


def test_a_lone_histogram_needs_no_memory_by_the_event(study):
    keys = {"features": None, "methods": None}
    one = study.analysis(histograms={"x": [0, 1, 9]}, **keys).check()
    two = study.analysis(histograms={"x": [0, 1, 9], "y": [0, 1]}, **keys).check()
    assert one.events == 0
    assert two.events == 2 * study.passing[:2000].sum()  # from a trial on the first file
    assert two.bytes > one.bytes + 100 * two.events


def test_a_run_that_cannot_fit_is_refused(study, cli, monkeypatch):
    import psutil

    monkeypatch.setattr(
        psutil, "virtual_memory", lambda real=psutil.virtual_memory: real()._replace(total=1000)
    )
    assert "use fewer files" in cli("run", study.config(), fails=True)


def test_init_writes_a_config_that_extracts(study, cli, monkeypatch):
    monkeypatch.chdir(study.folder)
    write(study.folder / "mc #2: new.root", columns(50, 5))
    cli("init", "mc*.root", "data.root", "-o", "configs/first.yaml")
    config = study.folder / "configs/first.yaml"
    assert "cross_section" in cli("check", config, fails=True)
    config.write_text(config.read_text().replace("cross_section: unknown", "# its weights give the yield"))
    analysis = hepgof.analysis.Analysis("configs/first.yaml")
    assert analysis.config.data.files == ["../data.root:Events"]
    assert {process.weight for process in analysis.config.simulation.values()} == {"genWeight"}
    assert analysis.inputs.reference.features == ("Muon_pt", "x", "y", "sf")
    assert analysis.inputs.reference.size == (study.data["nMuon"] > 0).sum()
    assert "exists already" in cli("init", "data.root", "-o", "configs/first.yaml", fails=True)


def test_init_overlooks_no_weight(study, cli):
    x = study.x
    for name, weights, chosen in [("one", ["w"], "w"), ("two", ["pu_wgt", "mc_wgt"], None)]:
        write(path := study.folder / f"{name}.root", dict.fromkeys(["x", *weights], x))
        cli("init", study.folder / "data.root", path, "-o", config := path.with_suffix(".yaml"))
        assert hepgof.analysis.Analysis(config).config.simulation["simulation"].weight == chosen
        assert all(weight in config.read_text() for weight in weights)
