"""What `hepgof init` makes of the files' names and branches."""

import re

import awkward as ak
import numpy as np
import pytest
from ntuples import write

import hepgof
from hepgof.analysis import Analysis
from hepgof.inputs.sample import weights_of


def started(folder, cli, names, *branches):
    rng = np.random.default_rng(0)
    for name in ("data", *names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write(folder / f"{name}.root", {key: rng.uniform(1, 2, 40) for key in ("x", "weight", *branches)})
    cli("init", *(folder / f"{name}.root" for name in ("data", *names)), "-o", folder / "a.yaml")
    return Analysis(folder / "a.yaml")


@pytest.mark.parametrize(
    ("names", "processes"),
    [
        (["ttbar_1", "ttbar_2", "wjets"], {"ttbar": 2, "wjets": 1}),
        (
            ["mc_361106", "mc_361107", "DY10", "DY50"],
            dict.fromkeys(["mc_361106", "mc_361107", "DY10", "DY50"], 1),
        ),
        (["tt/part0", "tt/part17", "dy/tree_5"], {"tt": 2, "dy": 1}),
        (["a/tt", "b/tt", "tree"], {"a_tt": 1, "b_tt": 1}),
        (["mc1", "mc2"], {"simulation": 2}),
    ],
)
def test_each_sample_is_a_process(tmp_path, cli, names, processes):
    simulation = started(tmp_path, cli, names).config.simulation
    assert {name: len(own.files) for name, own in simulation.items()}.items() >= processes.items()
    assert sum(len(own.files) for own in simulation.values()) == len(names)
    assert {own.weight for own in simulation.values()} == {"weight"}


def test_the_suggested_keys_give_each_process_its_yield(tmp_path, cli):
    started(tmp_path, cli, ["tt", "dy"])
    config = tmp_path / "a.yaml"
    config.write_text(re.sub("# (cross_section|sum_of_weights|luminosity):", r"\1:", config.read_text()))
    for process in Analysis(config).inputs.reference.source:
        assert process.scale * process.events.weights.sum() == pytest.approx(1000)


def test_generator_level_branches_are_left_out(tmp_path, cli):
    generated = [
        "GenJet_pt",
        "Muon_genPt",
        "lep_truthPt",
        "pt_gen",
        "LHE_HT",
        "Pileup_nTrueInt",
        "jet_true_eta",
    ]
    analysis = started(tmp_path, cli, ["mc"], *generated, "mct", "generalTrack_pt")
    assert set(analysis.config.features) == {"x", "mct", "generalTrack_pt"}


@pytest.mark.parametrize("weight", ["genWeight", "mcWeight", "EventWeight", "puWeight", "y"])
def test_samples_are_never_mixed_by_weights_that_give_no_yield(tmp_path, cli, weight):
    rng, paths = np.random.default_rng(0), [tmp_path / f"{name}.root" for name in ("data", "tt", "dy")]
    for path, size in zip(paths, (1, 70, 30_000), strict=True):
        write(path, {"x": rng.normal(size=40), weight: size * rng.uniform(1, 2, 40)})
    config = tmp_path / "a.yaml"
    assert "cross sections of tt, dy" in cli("init", *paths, "-o", config)
    assert "cross_section" in cli("run", config, fails=True)
    text = config.read_text().replace("cross_section: unknown", "cross_section: 0.02")
    config.write_text(re.sub("# (sum_of_weights|luminosity):", r"\1:", text))
    for process in Analysis(config).inputs.reference.source:
        assert process.scale * weights_of(process.events).sum() == pytest.approx(20)


def test_objects_come_from_the_names_of_branches(tmp_path, cli):
    flat = [
        "pt1",
        "eta1",
        "phi1",
        "leadPx",
        "leadPy",
        "leadPz",
        "leadE",
        "met_et",
        "met_phi",
        "theta",
        "pt_ll",
    ]
    assert started(tmp_path, cli, ["mc"], *flat).inputs.reference.objects == {
        "met": {"pt": "met_et", "phi": "met_phi"},
        "object1": {"pt": "pt1", "phi": "phi1", "eta": "eta1"},
        "lead": {"px": "leadPx", "py": "leadPy", "pz": "leadPz", "energy": "leadE"},
    }


@pytest.mark.parametrize("kind", ["TTree", "parquet"])
def test_lists_give_the_objects_that_most_events_have(tmp_path, cli, rng, kind):
    counts = {
        "Muon": rng.choice([1, 2, 3], 200),
        "Electron": rng.poisson(0.2, 200),
        "TrigObj": np.full(200, 2),
    }
    paths = [tmp_path / f"{name}.{'root' if kind == 'TTree' else kind}" for name in ("data", "mc")]
    for path in paths:
        lists = {
            name: ak.zip({key: ak.unflatten(rng.uniform(1, 2, n.sum()), n) for key in ("pt", "eta", "phi")})
            for name, n in counts.items()
        }
        write(path, lists, kind)
    cli("init", *paths, "-o", tmp_path / "a.yaml")
    inputs = Analysis(tmp_path / "a.yaml").inputs
    assert list(inputs.reference.objects) == ["Muon1", "Muon2"]
    second = inputs.reference.source[0].events.select([inputs.reference.objects["Muon2"]["eta"]])
    np.testing.assert_allclose(second.values[:, 0], lists["Muon"].eta[counts["Muon"] > 1, 1])
    assert hepgof.ObjectScan() in inputs.methods
