"""An edit to anything that events were made from is noticed, and nothing else reads the ntuples again."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uproot

from hepgof.analysis import Analysis

OWN = """
import importlib, os, pathlib
import pyarrow
from hepgof.processors import collect

HERE = pathlib.Path(__file__).parent
{setup}

def process(events):
    return collect(events, {{"x": events.x + {shift}}})
"""
CACHED = """
import functools
@functools.cache
def shift():
    return float(open(__file__[:-2] + "txt").read())
"""
LATE = "def late():\n    from tools.muons import N\n    return N"
NATIVE = "float(pyarrow.OSFile(str({})).read())"  # opened in C++, out of Python's sight
FIXED = {"tools/__init__.py": "", "tools/muons.py": "from tools.numbers import N", "lib/cached.py": CACHED}
CASES = {
    "a package's absolute import": ("from tools.muons import N", "N", "tools/numbers.py", "N = {}"),
    "an import within a function": (LATE, "late()", "tools/numbers.py", "N = {}"),
    "a module's name in pieces": ("", "importlib.import_module('y' + str(18)).N", "y18.py", "N = {}"),
    "a module on the path": ("import outside", "outside.N", "lib/outside.py", "N = {}"),
    "a path in pieces": ("", "float((HERE / ('sf%d.txt' % 18)).read_text())", "sf18.txt", "{}"),
    "the same, read on loading": ("N = float((HERE / ('sf' + '.txt')).read_text())", "N", "sf.txt", "{}"),
    "a table that is read once": ("import cached", "cached.shift()", "lib/cached.txt", "{}"),
    "an f-string": ("", NATIVE.format("HERE / f'sf{18}.txt'"), "sf18.txt", "{}"),
    "folders one by one": ("", NATIVE.format("HERE / 'a' / 'b' / 'sf.txt'"), "a/b/sf.txt", "{}"),
}


def shift_of(study, analysis):
    values = analysis.inputs.prediction.nominal()["simulation"].values[:, 0]
    (shift,) = set((values - study.x).round(3))
    return shift


def written(study):
    return {path: path.stat().st_mtime_ns for path in (study.output / "chunks").iterdir()}


def put(study, name, text):
    (study.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (study.folder / name).write_text(text)


def with_processor(study, setup, shift, **more):
    put(study, "own.py", OWN.format(setup=setup, shift=shift))
    return study.analysis(processor="own.py:process", cuts=None, chunk_size=2000, **more)


@pytest.mark.parametrize("case", CASES)
def test_an_edit_is_noticed_and_only_an_edit(study, monkeypatch, case):
    setup, shift, name, text = CASES[case]
    for path, fixed in FIXED.items():
        put(study, path, fixed)
    monkeypatch.syspath_prepend(study.folder / "lib")
    for value in (1, 5):
        put(study, name, text.format(value))
        assert shift_of(study, with_processor(study, setup, shift)) == value
    before = written(study)
    assert shift_of(study, with_processor(study, setup, shift)) == 5
    assert written(study) == before
    assert not {"tools", "y18"} & set(sys.modules)
    for module in ("outside", "cached"):
        sys.modules.pop(module, None)


def test_a_new_file_in_a_listed_folder_and_a_variable(study, monkeypatch):
    shift = "len(list((HERE / 'tables').iterdir())) + int(os.environ['SHIFT'])"
    for table, variable, total in [("a", "10", 11), ("b", "10", 12), ("b", "20", 22)]:
        put(study, f"tables/{table}", "")
        monkeypatch.setenv("SHIFT", variable)
        assert shift_of(study, with_processor(study, "", shift)) == total


def test_a_large_named_file_that_keeps_its_size(study):
    for value in (1, 5):
        with (study.folder / "model.bin").open("wb") as file:
            file.write(bytes([value]))
            file.truncate(300_000_000)
        shift = "pyarrow.OSFile(str(HERE / 'model.bin')).read(1)[0]"
        assert shift_of(study, with_processor(study, "", shift)) == value


def test_a_copied_folder_keeps_its_chunks_and_follows_its_own_files(study, tmp_path_factory):
    setup, shift, name, _ = CASES["a path in pieces"]
    put(study, name, "1")
    assert shift_of(study, with_processor(study, setup, shift)) == 1
    study.folder = shutil.copytree(
        study.folder, tmp_path_factory.mktemp("to") / "c", copy_function=shutil.copy
    )
    study.output = study.folder / "output"
    before = written(study)
    assert shift_of(study, Analysis(study.folder / "analysis.yaml")) == 1
    assert written(study) == before
    put(study, name, "5")
    assert shift_of(study, Analysis(study.folder / "analysis.yaml")) == 5


@pytest.mark.parametrize("count", [1000, 600_000], ids=["by content", "by time"])
def test_a_ntuple_that_is_edited_in_place(study, count):
    path = study.folder / "edited.root"
    with uproot.recreate(path, compression=None) as file:
        file.mktree("Events", {"x": np.full(count, 1.5)})
    for value in (1.5, 2.5):
        path.write_bytes(path.read_bytes().replace(*(np.array(v, ">f8").tobytes() for v in (1.5, value))))
        analysis = study.analysis(simulation=path.name, chunk_size=count)
        assert set(analysis.inputs.prediction.nominal()["simulation"].values[:, 0]) == {value}


def test_two_analyses_with_helpers_of_one_name_run_side_by_side(study):
    analyses = []
    for k in range(2):
        put(study, f"{k}/own.py", OWN.format(setup="", shift="__import__('helpers').N"))
        put(study, f"{k}/helpers.py", f"N = {k}")
        analyses.append(
            study.analysis(output=study.folder / str(k), processor=f"{k}/own.py:process", cuts=None)
        )
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda analysis: shift_of(study, analysis), analyses)) == [0, 1]
