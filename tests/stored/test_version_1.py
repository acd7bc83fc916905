"""Files that release 0.1.0 wrote open whole, and can be used."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import uproot

import hepgof
from hepgof.analysis import Analysis
from hepgof.analysis.keeping import Stamp
from hepgof.inference.toys import Table
from hepgof.io import storage
from hepgof.processors.pieces import NOMINAL, SEARCH, Piece

FOLDER = Path(__file__).with_name("version_1")
KEPT = FOLDER / "analysis" / "kept"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
CALIBRATIONS = ["events", "published", "histograms", "workspace", "distribution", "neural"]


def contents(path):
    """A file's values, read without hepgof."""

    def plain(node):
        if isinstance(node, list):
            return list(map(plain, node))
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return archive[node["array"]]
        if "items" in node:
            return {json.dumps(key): plain(item) for key, item in node["items"]}
        return {"class": node["class"]} | {key: plain(item) for key, item in node["fields"].items()}

    with np.load(path) as archive:
        return plain(json.loads(archive["header"].tobytes())["content"])


def assert_within(old, new, where=""):
    """Everything old is in the new, which may have more keys."""
    if isinstance(old, list) and isinstance(new, dict) and new.get("class") == "Histogram":
        new = new["values"]  # bare counts may be held as a histogram of them
    if isinstance(old, dict):
        for key, item in old.items():
            assert key in new, f"{where}/{key}"
            assert_within(item, new[key], f"{where}/{key}")
    elif isinstance(old, list):
        for k, (a, b) in enumerate(zip(old, new, strict=True)):
            assert_within(a, b, f"{where}/{k}")
    else:
        np.testing.assert_equal(new, old, where)


@pytest.mark.parametrize(
    "name", [*CALIBRATIONS, "shard_0", "shard_1", "analysis/kept/calibration", "monitor"]
)
def test_nothing_is_lost_in_loading(name, tmp_path):
    kind = hepgof.Monitor if name == "monitor" else hepgof.Calibration
    kind.load(FOLDER / f"{name}.npz").save(tmp_path / "again.npz")
    assert_within(contents(FOLDER / f"{name}.npz"), contents(tmp_path / "again.npz"))


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_a_calibration_evaluates_as_a_new_one_does(name):
    path, answer = FOLDER / f"{name}.npz", ANSWERS[name]
    before, old = path.read_bytes(), hepgof.Calibration.load(path)
    stored = None if old.thrown is None else old.thrown.table.statistic.copy()
    result = old.evaluate(answer["data"], max_significance=None)
    new = hepgof.calibrate(old.reference, old.methods, toys=8, rng=3).evaluate(
        answer["data"], max_significance=None
    )
    assert (result.observed, result.expected) == pytest.approx((answer["observed"], answer["expected"]))
    assert (result.statistic, result.pvalue) == pytest.approx((new.statistic, new.pvalue))
    if name in ("histograms", "workspace", "distribution"):
        assert result.statistic == pytest.approx(answer["statistic"], rel=1e-3)
    assert path.read_bytes() == before
    if stored is not None:
        np.testing.assert_array_equal(old.thrown.table.statistic, stored)


def test_shards_merge_and_toys_that_differ_are_thrown_again_with_a_note():
    shards = [hepgof.Calibration.load(FOLDER / f"shard_{k}.npz") for k in (1, 0)]
    merged, data = hepgof.Calibration.merge(shards), ANSWERS["neural"]["data"]
    stored = np.concatenate([shard.null_distribution for shard in shards[::-1]])
    np.testing.assert_array_equal(merged.null_distribution, stored)
    new = hepgof.calibrate(merged.reference, merged.methods, toys=8, rng=3)
    result = merged.evaluate(data, max_significance=None)
    np.testing.assert_allclose(
        result.null_distribution, new.evaluate(data, max_significance=None).null_distribution, rtol=0.02
    )
    if new.thrown is not None and new.thrown.serves(
        new.job_for(data).at, new.job_for(data).model.data_digest
    ):
        changed = not np.allclose(stored, new.null_distribution, rtol=0.02)
        assert any("thrown again" in note for note in result.notes) == changed


def test_a_monitor_gives_its_verdicts():
    monitor = hepgof.Monitor.load(FOLDER / "monitor.npz")
    verdicts = [monitor.check(np.array(answer["batch"])) for answer in ANSWERS["monitor"]]
    assert len({verdict.status for verdict in verdicts}) == 2
    for verdict, answer in zip(verdicts, ANSWERS["monitor"], strict=True):
        assert (verdict.status, list(verdict.suspects)) == (answer["status"], answer["suspects"])
        assert verdict.pvalue == pytest.approx(answer["pvalue"])


def test_a_selection_resumes_without_a_toy(tmp_path):
    thrown, checkpoint = [], shutil.copy(FOLDER / "selection.npz", tmp_path)
    selection = hepgof.select_network(
        hepgof.Calibration.load(FOLDER / "neural.npz").reference,
        hepgof.NeuralNPLM((2,), None, steps=15, starts=1),
        toys=10,
        checkpoint=checkpoint,
        progress=lambda done, _: thrown.append(done),
    )
    assert not thrown
    for old, new in zip(ANSWERS["selection"]["trials"], selection.to_dict()["trials"], strict=True):
        assert old.pop("pvalue") == pytest.approx(new["pvalue"])
        assert_within(old, new)


def test_chunks_hold_the_ntuples_events():
    for name, count in [("data", 40), ("mc", 400)]:
        (path,) = (KEPT / "chunks").glob(f"*-0-{count}.npz")
        rows = Piece.from_stored(storage.load(path, "chunk")).rows[SEARCH, NOMINAL]
        with uproot.open(FOLDER / "analysis" / f"{name}.root") as file:
            np.testing.assert_array_equal(rows.values[:, 0], file["Events"]["x"].array(library="np"))
        assert rows.weights is None if name == "data" else (rows.weights == 0.1).all()


def test_stamps_and_blocks_of_toys():
    stamps = [KEPT / "calibration.json", KEPT / "evaluated.json", *(KEPT / "shards").glob("*.json")]
    assert len(stamps) == 5
    for path in stamps:
        assert_within(json.loads(path.read_text()), vars(Stamp.read(path)))
    blocks = [
        Table.from_stored(storage.load(path, "block of toys")) for path in sorted(KEPT.glob("toys/*/*"))
    ]
    whole = hepgof.Calibration.load(KEPT / "calibration.npz")
    np.testing.assert_array_equal(Table.join(blocks).statistic[:, 0], whole.null_distribution)


def test_an_analysis_carries_on_in_its_folder_and_keeps_the_old_toys(tmp_path):
    folder = shutil.copytree(FOLDER / "analysis", tmp_path / "analysis")
    analysis, old = Analysis(folder / "analysis.yaml"), json.loads((KEPT / "result.json").read_text())
    stored = hepgof.Calibration.load(KEPT / "calibration.npz").null_distribution
    np.testing.assert_array_equal(analysis.calibration.null_distribution, stored)
    analysis.evaluate()
    new = json.loads((analysis.output / "result.json").read_text())
    assert {key: type(new[key]) for key in old if old[key]} == {
        key: type(old[key]) for key in old if old[key]
    }
    assert (new["observed"], new["expected"], new["toys"]) == (old["observed"], pytest.approx(40), 4)
    assert "closure" in analysis.report().read_text().lower()
    assert analysis.calibrate(toys=6).toys == 6
    kept = [analysis.output / "calibration.npz", *analysis.output.glob("earlier/*.npz")]
    assert any(np.allclose(hepgof.Calibration.load(path).null_distribution[:4], stored) for path in kept)
