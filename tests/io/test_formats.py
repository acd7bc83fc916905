import gzip

import awkward as ak
import h5py
import hist
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import uproot
from pyarrow import parquet

from hepgof import HepgofError
from hepgof.io.tables import opened, read

COLUMNS = {
    "run": np.array([7, 7, 8], np.uint32),
    "pt": np.array([1.5, 2.5, 4.0], np.float32),
    "jets": np.array([0, 3, 1], np.int16),
    "weight": np.array([0.5, -0.25, 2.0]),
}
RECORDS = np.rec.fromarrays(list(COLUMNS.values()), names=list(COLUMNS))


def root(path, kind="mktree"):
    with uproot.recreate(path) as file:
        getattr(file, kind)("folder/events", COLUMNS | {"muons": ak.Array([[1.0], [], [2.0, 3.0]])})


def hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


WRITERS = {
    "tree.root": root,
    "rntuple.root": lambda path: root(path, "mkrntuple"),
    "a.parquet": lambda path: parquet.write_table(pa.table(COLUMNS | {"kind": ["a", "b", "c"]}), path),
    "columns.h5": lambda path: hdf5(path, COLUMNS | {"luminosity": 140.0}),
    "group.h5": lambda path: hdf5(path, {f"events/{name}": column for name, column in COLUMNS.items()}),
    "records.hdf5": lambda path: hdf5(path, {"events": RECORDS}),
    "records.npy": lambda path: np.save(path, RECORDS.astype(RECORDS.dtype.newbyteorder(">"))),
    "columns.npz": lambda path: np.savez_compressed(path, **COLUMNS),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_events_zipped_or_not(tmp_path, name):
    WRITERS[name](tmp_path / name)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    for path in (tmp_path / name, tmp_path / f"{name}.gz"):
        assert set(read(path).names) - {"nmuons"} == {"pt", "jets"}
        sample = read(path, ["PT", "jets"], weight="weight")
        assert sample.values.tolist() == [[1.5, 0], [2.5, 3], [4, 1]]
        assert sample.weights.tolist() == [0.5, -0.25, 2]


@pytest.mark.parametrize("name", WRITERS)
def test_a_truncated_file_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(HepgofError, match=name):
        read(path)


def test_bare_arrays_have_no_names(tmp_path):
    values = np.arange(6.0).reshape(3, 2)
    np.save(tmp_path / "a.npy", np.asfortranarray(values))
    np.savez(tmp_path / "a.npz", data=values, simulation=2 * values)
    assert read(tmp_path / "a.npy").names is None
    assert read(tmp_path / "a.npy", ["u", "v"]).select(["v"]).values.ravel().tolist() == [1, 3, 5]
    np.testing.assert_array_equal(read(f"{tmp_path}/a.npz:simulation").values, 2 * values)
    with pytest.raises(HepgofError, match=r"2 arrays \(data, simulation\); name one"):
        read(tmp_path / "a.npz")


def test_a_root_histogram_keeps_its_variances(tmp_path):
    filled = hist.Hist.new.Reg(2, 0, 2).Weight().fill([0.5, 0.5, 1.5], weight=[1, 2, 3])
    with uproot.recreate(tmp_path / "h.root") as file:
        file["SR/mass"] = file["SR/other"] = filled
    found = read(f"{tmp_path}/h.root:SR/mass")
    assert (found.values().tolist(), found.variances().tolist()) == ([3, 3], [5, 9])
    with pytest.raises(HepgofError, match="did you mean 'SR/mass'"):
        read(f"{tmp_path}/h.root:SR/mas")


def test_mistakes_are_named(tmp_path):
    root(tmp_path / "a.root")
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    np.savez(tmp_path / "uneven.npz", a=[1, 2], b=[1, 2], c=[1])
    parquet.write_table(pa.table({"x": [1.0, None, None]}), tmp_path / "holes.parquet")
    (tmp_path / "empty.root").touch()
    (tmp_path / "deep.json").write_text("[" * 100_000)
    for name, columns, cause in [
        ("a.root", ["ptt"], "did you mean 'pt'"),
        ("a.root", ["muons"], r"several values for each event.*muons\[0\]"),
        ("objects.npy", None, "pickled"),
        ("uneven.npz", None, "'c' .* has 1 rows"),
        ("holes.parquet", None, "'x' has 2 NaN, None"),
        ("empty.root", None, "it is empty"),
        ("deep.json", None, "nested too deeply"),
        ("absent.csv", None, "does not exist"),
        ("a.xlsx", None, "no known ending"),
        ("", None, "is a folder"),
    ]:
        with pytest.raises(HepgofError, match=cause):
            read(tmp_path / name, columns)


def test_nanoaod_is_the_same_in_three_formats(public_data):
    found = []
    for name in ("nano_dy.root", "nano_dy_rntuple.root", "nano_dy.parquet"):
        with opened(public_data / "formats" / name) as table:
            assert {"run", "luminosityBlock", "event"} <= set(table.having("identity"))
            assert table.kinds["Muon_pt"] == "list"
            found.append([table.numbers(column).tolist() for column in ("event", "MET_pt", "genWeight")])
    assert found[0] == found[1] == found[2]
    assert sum(weight < 0 for weight in found[0][2]) == 9


@pytest.mark.filterwarnings("ignore")  # about what pandas pickles
def test_a_pandas_frame_in_hdf5(tmp_path):
    pytest.importorskip("tables")
    frame = pd.DataFrame(COLUMNS | {"good": [True, False, True], "kind": ["a", "b", "c"]})
    frame.assign(time=pd.Timestamp(0)).to_hdf(tmp_path / "a.h5", key="events")
    sample = read(tmp_path / "a.h5", weight="weight")
    assert sample.names == ("pt", "jets", "good")
    assert sample.values.tolist() == [[1.5, 0, 1], [2.5, 3, 0], [4, 1, 1]]
    assert sample.weights.tolist() == [0.5, -0.25, 2]
    pd.DataFrame(values := np.arange(6.0).reshape(3, 2)).to_hdf(tmp_path / "bare.h5", key="events")
    bare = read(tmp_path / "bare.h5")
    assert (bare.names, bare.values.tolist()) == (None, values.tolist())
    frame[:0].to_hdf(tmp_path / "empty.h5", key="events")
    with opened(tmp_path / "empty.h5") as table:
        assert table.size == 0
    for options in ({"format": "table"}, {"complib": "blosc", "complevel": 1}):
        frame.to_hdf(tmp_path / "other.h5", key="events", mode="w", **options)
        with pytest.raises(HepgofError, match="to_hdf's defaults"):
            read(tmp_path / "other.h5")
