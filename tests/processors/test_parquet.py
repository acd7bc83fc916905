"""Parquet files with every type of column, in a config and in `hepgof test`."""

import datetime
from decimal import Decimal

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from hepgof.analysis import Analysis
from hepgof.analysis.starter import write_starter
from hepgof.cli.pairing import Choice, pair
from hepgof.io.tables import opened

ROWS = np.arange(60)
ODD = ROWS % 2 == 1
KINDS = ["mumu" if odd else "ee" for odd in ODD]
COLUMNS = {
    "ht": ROWS + 0.5,
    "channel": [None, *KINDS[1:]],
    "category": pa.array(KINDS).dictionary_encode(),
    "raw": [kind.encode() for kind in KINDS],
    "blob": [b"\xff"] * 60,
    "day": [datetime.date(2020, 1, 1 + k % 2) for k in range(60)],
    "time": pa.array(ROWS).cast(pa.timestamp("ms", "UTC")),
    "exact": [Decimal(k) / 4 for k in range(60)],
    "hits": [k if k % 2 else None for k in range(60)],
    "nothing": pa.nulls(60),
    "met": [{"pt": 2.0 * k, "tag": "a"} for k in range(60)],
    "Muon": [[{"pt": 3.0 * k}] * (k % 2) for k in range(60)],
    "cells": [[[1.0]]] * 60,
    "words": [["a"]] * 60,
    "lookup": pa.array([[("a", 1)]] * 60, pa.map_(pa.string(), pa.int8())),
}


@pytest.fixture(params=["pyarrow", "awkward"])
def files(request, tmp_path):
    for name, shift in (("data", 0), ("mc", 0.1)):
        table, path = pa.table(COLUMNS | {"ht": COLUMNS["ht"] + shift}), tmp_path / f"{name}.parquet"
        if request.param == "pyarrow":
            parquet.write_table(table, path, row_group_size=25)
        else:
            plain = table.drop_columns(["category", "day", "time", "exact", "lookup", "nothing"])
            ak.to_parquet(ak.Array(plain.to_pylist()), path)
    return tmp_path / "data.parquet", tmp_path / "mc.parquet", request.param


def test_cuts_and_features_of_any_type(files):
    data, simulation, writer = files
    cuts = ['channel == "mumu"', 'raw == "mumu"', "hits > 0", "count(Muon.pt) > 0"]
    cuts += ['category == "mumu"', 'day == "2020-01-02"'] * (writer == "pyarrow")
    factors = {"met.pt": 2, "Muon.pt[0]": 3, "hits": 1} | ({"exact": 0.25} if writer == "pyarrow" else {})
    expected = np.outer(ROWS[ODD], list(factors.values()))
    config = data.with_name("analysis.yaml")
    for cut in cuts:
        config.write_text(
            "data: data.parquet\nsimulation: mc.parquet\nshape_only: true\nchunk_size: 20\n"
            f"cuts: ['{cut}']\nfeatures: {list(factors)}\n"
        )
        np.testing.assert_array_equal(Analysis(config).inputs.reference.source[0].events.values, expected)
        with opened(data) as ours, opened(simulation) as theirs:
            both = pair(ours, theirs, Choice(list(factors), data_cuts=[cut], reference_cuts=[cut]))
        np.testing.assert_array_equal(both.data.values, expected)


def test_init_takes_the_real_numbers(files):
    data, simulation, _ = files
    write_starter([str(data), str(simulation)], config := data.with_name("first.yaml"))
    analysis = Analysis(config)
    assert set(analysis.inputs.reference.features) - {"exact"} == {"ht", "met.pt", "Muon.pt"}
    assert analysis.inputs.reference.size == 30 and analysis.check()


def test_a_file_of_records_alone(tmp_path):
    for name, shift in (("data", 0), ("mc", 0.5)):
        ak.to_parquet(ak.Array({"met": ak.zip({"pt": ROWS + 0.25 + shift})}), tmp_path / f"{name}.parquet")
    write_starter([str(tmp_path / "*.parquet")], tmp_path / "a.yaml")
    assert Analysis(tmp_path / "a.yaml").inputs.reference.source[0].events.values[:, 0].tolist() == list(
        ROWS + 0.75
    )
