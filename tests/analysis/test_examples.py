"""The demo, the examples and the generated pages."""

import json
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pytest
import uproot
import vector

from example_analyses.dimuon_5d import __main__ as example
from hepgof.analysis import Analysis
from hepgof.analysis.demo import write_demo

ROOT = Path(__file__).parents[2]


def script(path):
    return runpy.run_path(str(ROOT / path))


def test_the_generated_pages_are_current():
    for path, text in script("docs/generate.py")["pages"]().items():
        assert path.read_text("utf-8") == text, "run python docs/generate.py"


def test_the_demo_finds_its_signal(tmp_path, cli):
    assert "disagree" in cli("demo", "--output", tmp_path)
    assert json.loads((tmp_path / "result.json").read_text())["significance"] >= 5
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(word in page for word in ("mass", "luminosityBlock", "two muons", "local p"))
    (tmp_path / "analysis.yaml").write_text("mine")
    assert "not the demo's own" in cli("demo", "--output", tmp_path, fails=True)


def test_the_ways_in(tmp_path, study):
    ntuples = write_demo(tmp_path / "demo").parent / "ntuples"
    found = script("examples/own_processor.py")["main"](ntuples, 50, max_significance=3.2)
    assert found.significance > 3
    assert all(result.pvalue > 0.02 for result in script("examples/plain_arrays.py")["main"](100))
    with ThreadPoolExecutor(1) as pool:
        assert script("examples/dask_job.py")["main"](study.config(), pool).toys == 40


def dimuon(monkeypatch, output, *arguments):
    """The inputs of the example's run, which a binned method keeps short."""
    write = example.config_text
    monkeypatch.setattr(example, "config_text", lambda *a: write(*a) + "methods: Pearson\n")
    monkeypatch.setattr(
        sys,
        "argv",
        ["", *map(str, arguments), "--output", str(output), "--toys", "5", "--max-significance", "none"],
    )
    with pytest.raises(SystemExit, match="0"):
        example.main()
    monkeypatch.undo()
    (config,) = output.glob("*/analysis.yaml")
    assert json.loads((config.parent / "output" / "result.json").read_text())["toys"] == 5
    return Analysis(config).inputs


def test_dimuon_from_a_zenodo_folder(tmp_path, monkeypatch, rng):
    for name, pt in {"DiLepton_SM": 45, "DiLepton_EFT06": 150}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / f"._{name}1.h5").write_bytes(b"from a Mac")
        h5py.File(tmp_path / name / f"{name}1.h5", "w").close()
        with h5py.File(tmp_path / name / f"{name}2.h5", "w") as file:
            file["pt2"], file["pt1"] = np.sort(rng.normal(pt, 8, (2, 30_000)), axis=0)
            file["eta1"], file["eta2"] = rng.uniform(-2.5, 2.5, (2, 30_000))
            file["delta_phi"] = rng.uniform(2.5, 3, 30_000)
    inputs = dimuon(monkeypatch, tmp_path / "sm", tmp_path, "--simulated", 5000)
    events = inputs.reference.source[0].events
    assert len(events) == 5000
    assert (np.abs(events.values[:, 4] - 2.75) < 0.2501).all()
    assert not set(map(tuple, events.values)) & set(map(tuple, inputs.data.values))
    signal = dimuon(monkeypatch, tmp_path / "eft", tmp_path, "--simulated", 5000, "--signal-events", 150)
    assert len(signal.data) == len(inputs.data) + 150


def test_dimuon_selection_against_vector(tmp_path, monkeypatch, public_data):
    reference = dimuon(monkeypatch, tmp_path, public_data, "--simulated", 20_000).reference
    arrays = uproot.open(next(tmp_path.glob("*/ntuples/simulation.root")))["Events"].arrays()
    pt, eta, phi = (ak.values_astype(arrays[f"Muon_{key}"], float) for key in ("pt", "eta", "phi"))
    shifted = pt * np.exp(ak.where(abs(eta) < 1.2, 0.003, 0.009))
    for events, momenta in [
        (reference.source[0].events, pt),
        (reference.nuisances[1].up["simulation"], shifted),
    ]:
        muons = vector.zip({"pt": momenta, "eta": eta, "phi": phi, "mass": 0 * pt})
        mass = (muons[:, 0] + muons[:, 1]).mass
        kept = ak.all((muons.pt > 20) & (abs(eta) < 2.4), axis=1) & (mass > 60)
        assert events.values[:, 5] == pytest.approx(mass[kept].to_numpy())
        assert events.values[:, 0] == pytest.approx(ak.max(momenta[kept], axis=1).to_numpy())
