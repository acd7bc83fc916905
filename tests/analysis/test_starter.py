"""What `hepgof init` makes of the files' names and branches."""

import re

import numpy as np
import pytest
from ntuples import write

from hepgof.analysis import Analysis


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
