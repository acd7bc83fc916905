import gzip
import json
import runpy
import sys
from dataclasses import replace

import awkward as ak
import h5py
import numpy as np
import pytest
import uproot
from coffea.nanoevents import BaseSchema
from coffea.processor import IterativeExecutor, Runner

import hepgof
from example_analyses.common import pythia, uci
from example_analyses.common.script import write_ntuple
from example_analyses.common.search import Size
from example_analyses.dimuon_zprime import __main__ as zprime
from example_analyses.drift_tubes.chamber import Chamber
from example_analyses.generators.models import Flow, Mixture, decorrelated
from example_analyses.standins import features
from example_analyses.susy_8d.__main__ import SEARCH as SUSY
from processors.dimuon import Dimuon
from processors.drift_tubes import DriftTubes
from processors.heavy_higgs import HeavyHiggs
from processors.susy import Susy

PLAIN = ("--max-significance", "none")


def processed(events, processor, folder):
    write_ntuple(folder / "events.root", events, "a test")
    runner = Runner(IterativeExecutor(status=False), schema=BaseSchema, metadata_cache={})
    fileset = {"events": [str(folder / "events.root")]}
    return runner(fileset, processor, treename="Events").require(fileset).data()


def write_uci(path, rng, rows, columns):
    table = rng.exponential(size=(rows, columns)).astype(np.float32)
    table[:, 0] = rng.random(rows) < 0.3
    table[:, 7] += 3 * table[:, 0]
    with gzip.open(path, "wt", compresslevel=1) as file:
        np.savetxt(file, table, delimiter=",")
    return table


def finish(main):
    with pytest.raises(SystemExit) as stop:
        main()
    assert not stop.value.code


def result_in(folder):
    (path,) = folder.glob("*/output/result.json")
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("kind", "processor", "columns", "used"), [("susy", Susy, 19, 8), ("higgs", HeavyHiggs, 29, 21)]
)
def test_uci_rows_come_back_from_the_processor(kind, processor, columns, used, rng, tmp_path, monkeypatch):
    monkeypatch.setattr(uci, "_LINES", 70)
    table = write_uci(path := tmp_path / "data.csv.gz", rng, 300, columns)
    found = processed(uci.read_uci(path, kind, True, 50), processor(preselected=True), tmp_path)
    assert np.array_equal(found.values, table[table[:, 0] == 1][:50, 1 : used + 1])
    with pytest.raises(hepgof.HepgofError, match="this size needs 300"):
        uci.read_uci(path, kind, False, 300)
    with pytest.raises(hepgof.HepgofError, match="is not the UCI"):
        uci.read_uci(path, "higgs" if kind == "susy" else "susy", False, 10)


def test_real_higgs_rows(public_data):
    path = public_data / "formats" / "higgs_7000.tsv"
    table = np.loadtxt(path, dtype=np.float32)
    assert np.array_equal(
        features(uci.read_uci(path, "higgs", False, 3000)), table[table[:, 0] == 0][:3000, 1:22]
    )


@pytest.mark.parametrize(
    ("name", "processor"), [("dimuon_zprime300", Dimuon), ("susy_signal", Susy), ("higgs_signal", HeavyHiggs)]
)
def test_stand_in_arrays_are_what_the_processors_select(name, processor, tmp_path, monkeypatch):
    pytest.importorskip("pythia8mc")
    monkeypatch.setattr(pythia, "_BATCH", 400)
    events = pythia.generate(name, 300)
    values = processed(events, processor(), tmp_path).values
    assert values == pytest.approx(features(events), rel=1e-4, abs=1e-5)
    if name.startswith("dimuon"):
        assert np.median(values[:, 5]) == pytest.approx(300, rel=0.02)


def test_the_drift_tube_processor_recovers_the_tracks(tmp_path):
    tracks = Chamber().tracks(500, np.random.default_rng(1))
    found = processed(ak.Array(Chamber().hits(500, np.random.default_rng(1))), DriftTubes(), tmp_path)
    assert found.labels == tuple(tracks)
    assert found.values == pytest.approx(np.column_stack(list(tracks.values())))


def test_expo_with_nuisances_runs_in_one_command_and_keeps_an_edited_config(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", "--nuisances", "--toys", "99", *PLAIN, "--output", str(tmp_path)])
    finish(lambda: runpy.run_module("example_analyses.expo_1d", run_name="__main__"))
    result = result_in(tmp_path)
    assert result["pvalue"] == 0.01 and set(result["nuisances"]) == {"normalisation", "scale"}
    (config,) = tmp_path.glob("*/analysis.yaml")
    config.write_text(edited := config.read_text() + "# mine\n")
    with pytest.raises(SystemExit, match="differs from this example's"):
        runpy.run_module("example_analyses.expo_1d", run_name="__main__")
    assert config.read_text() == edited


def test_susy_runs_on_a_uci_file(rng, tmp_path):
    write_uci(path := tmp_path / "SUSY.csv.gz", rng, 3500, 19)
    search = replace(SUSY, quick=Size(300, 2000, 49))
    given = search.options("", "UCI").parse_args(["--public", str(path), *PLAIN, "--output", str(tmp_path)])
    finish(lambda: uci.run_uci(search, given, "susy"))
    assert result_in(tmp_path)["pvalue"] == 0.02
    with uproot.open(next(tmp_path.glob("*/ntuples/data.root"))) as file:
        assert "UCI SUSY" in file["Events"].title


def test_zprime_runs_on_the_zenodo_layout(rng, tmp_path, monkeypatch):
    for sample, pt in {"SM": 35, "Zprime300": 150}.items():
        (folder := tmp_path / f"DiLepton_{sample}").mkdir()
        (folder / f"._{folder.name}1.h5").write_bytes(b"\0")
        h5py.File(folder / f"{folder.name}0.h5", "w").close()
        with h5py.File(folder / f"{folder.name}1.h5", "w") as file:
            file["pt1"], file["pt2"] = pt + rng.exponential(10, (2, 4000))
            file["eta1"], file["eta2"], file["mll"] = rng.normal(0, 1.2, (3, 4000))
            file["delta_phi"] = rng.uniform(2, np.pi, 4000)
    monkeypatch.setattr(zprime, "SEARCH", replace(zprime.SEARCH, quick=Size(300, 2000, 49)))
    monkeypatch.setattr(sys, "argv", ["", "--public", str(tmp_path), *PLAIN, "--output", str(tmp_path)])
    finish(zprime.main)
    result = result_in(tmp_path)
    assert result["pvalue"] == 0.02 and result["health"]["reference_events"] == 2000


def test_the_generators_example_learns_and_keeps_marginals(rng):
    import torch

    torch.manual_seed(1)
    x = Mixture(4, rng).sample(5000, rng)
    assert np.corrcoef(Flow(4).fit(x, 100).sample(5000).T) == pytest.approx(np.corrcoef(x.T), abs=0.15)
    shuffled = decorrelated(x, 0.5, rng)
    assert np.array_equal(np.sort(shuffled, axis=0), np.sort(x, axis=0))
    assert np.cov(shuffled.T)[0, 1:] == pytest.approx(np.cov(x.T)[0, 1:] / 2, abs=0.15)
