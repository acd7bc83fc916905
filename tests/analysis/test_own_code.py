"""An analyst's processor: its schemas, the modules that it imports and the files that it opens."""

import pickle
import sys

import awkward as ak
import cloudpickle
import numpy as np
import pytest
import uproot
from ntuples import nominal

from hepgof import HepgofError
from hepgof.processors.loading import load_processor

LEADING = """
import awkward as ak
from hepgof.processors import collect

def process(events):
    pt = ak.firsts(events.{collection}.pt)
    return collect(events, {{"pt": pt}}, selection=pt > 20)
"""
CUT = """
import json, pathlib
from hepgof.processors import collect
{imports}

class Own:
    def __init__(self, path=None):
        self.path = path

    def process(self, events):
        return collect(events, {{"x": events.x}}, selection=events.x > {threshold})
"""


def simulated(analysis):
    return analysis.extraction.dataset(analysis.inputs.simulated[0])


@pytest.mark.parametrize(
    ("schema", "collection", "prefix", "fields"),
    [
        ("NanoAOD", "Muon", "Muon_", ("pt", "eta", "phi", "mass", "charge")),  # and no event numbers
        ("PHYSLITE", "Muons", "AnalysisMuonsAuxDyn.", ("pt", "eta", "phi")),
        ("Delphes", "Muon", "Muon/Muon.", ("PT", "Eta", "Phi", "Charge")),
    ],
)
def test_schemas_with_a_shift(study, schema, collection, prefix, fields):
    values = ak.Array([[25.0], [], [15.0, 1.0], [5.0]])
    counter = {"NanoAOD": "nMuon", "Delphes": "Muon_size"}.get(schema, "count")
    with uproot.recreate(study.folder / "other.root") as file:
        file.mktree(
            "Events",
            {"muons": ak.zip(dict.fromkeys(fields, values))},
            counter_name=lambda _: counter,
            field_name=lambda _, field: prefix + field,
        )
    (study.folder / "own.py").write_text(LEADING.format(collection=collection))
    branch = f"{collection}.{fields[0]}"
    dataset = simulated(
        study.analysis(
            simulation="other.root",
            schema=schema,
            processor="own.py:process",
            cuts=None,
            features=None,
            nuisances=[{"name": "scale", "up": {"shift": {branch: f"2 * {branch}"}}}],
        )
    )
    assert nominal(dataset).values[:, 0].tolist() == [25]
    assert dataset.variations()["scaleUp"].values[:, 0].tolist() == [50, 30]


@pytest.mark.parametrize(
    ("imports", "threshold", "name", "text"),
    [
        ("import limits", "limits.LOW", "limits.py", "LOW = {}"),
        ("def low():\n    from .limits import LOW\n    return LOW", "low()", "limits.py", "LOW = {}"),
        ("", "json.loads(pathlib.Path(__file__).with_name('low.json').read_text())", "low.json", "{}"),
        ("", "float(open(self.path).read())", "option.txt", "{}"),
        ("", "float(open(events.metadata['path']).read())", "metadata.txt", "{}"),
    ],
)
def test_a_change_in_what_it_imports_or_opens_is_extracted_again(study, imports, threshold, name, text):
    (study.folder / "own.py").write_text(CUT.format(imports=imports, threshold=threshold))
    for low in (0.5, 1.5):
        (study.folder / name).write_text(text.format(low))
        analysis = study.analysis(
            processor="own.py:Own",
            processor_options={"path": str(study.folder / "option.txt")},
            simulation={"files": "mc_*.root", "metadata": {"path": str(study.folder / "metadata.txt")}},
        )
        assert len(nominal(simulated(analysis))) == (study.x > low).sum()


def test_a_shift_that_the_processor_never_sees_is_refused(study):
    (study.folder / "own.py").write_text(CUT.format(imports="", threshold=0.5))
    analysis = study.analysis(
        processor="own.py:Own", nuisances=[{"name": "scale", "up": {"shift": {"y": "2 * y"}}}]
    )
    with pytest.raises(HepgofError, match="scaleUp shifts y and no selected event changes"):
        _ = analysis.inputs.reference


def test_a_module_beside_it_travels_by_value(tmp_path):
    (tmp_path / "limits.py").write_text("def low():\n    return 3")
    (tmp_path / "own.py").write_text("import limits\ndef process(events):\n    return limits.low()")
    payload = cloudpickle.dumps(load_processor("own.py:process", {}, tmp_path))
    assert "limits" not in sys.modules and str(tmp_path) not in sys.path
    assert pickle.loads(payload)(None) == 3


def test_a_change_in_the_middle_of_a_large_parquet_file_is_extracted_again(study, rng):
    branches = {"before": rng.random(200_000), "x": np.arange(200_000) % 2 == 0, "after": rng.random(200_000)}
    for first in (True, False):
        branches["x"][:2] = first, not first  # the file keeps its size, its ranges and both ends
        ak.to_parquet(ak.Array(branches), study.folder / "wide.parquet", compression=None)
        analysis = study.analysis(simulation="wide.parquet", cuts=None, chunk_size=200_000)
        assert nominal(simulated(analysis)).values[0, 0] == first
