"""What Sample and Reference take, and what they refuse."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import hepgof

COLUMNS = {"pt": [1.0, 2.0, 3.0], "n": [4, 5, 6]}


@pytest.mark.parametrize(
    "make", [dict, ak.Array, pd.DataFrame, lambda c: pd.DataFrame(c).to_records(index=False)]
)
def test_tables(make):
    sample = hepgof.Sample(make(COLUMNS))
    assert sample.names == ("pt", "n")
    np.testing.assert_array_equal(sample.values, [[1, 4], [2, 5], [3, 6]])


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ({"pt": [1, np.nan, np.inf]}, "column 'pt' has 2 NaN"),
        (ak.Array({"pt": [1.0, None]}), "column 'pt' has 1 NaN"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), "column 'x0' has 1 NaN"),
        (ak.Array({"pt": [[1.0], [2.0, 3.0]]}), "column 'pt' must hold plain real numbers"),
        (pd.DataFrame({"kind": ["1", "2"]}), "column 'kind' must hold plain real numbers"),
        ({"a": [1, 2], "b": [1]}, "column 'b' has 1 events"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.zeros((3, 5000)), "transposed"),
    ],
)
def test_bad_events(events, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.Sample(events)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "expected=N"),
        ({"expected": 1, "size": 1}, "not both"),
        ({"expected": -1}, "positive"),
        ({"size": 1.5}, "whole"),
        ({"size": 1, "features": ["Pt"]}, "did you mean 'pt'"),
        (
            {"size": 1, "nuisances": [hepgof.Nuisance("s", up={"pt": [1.0]})]},
            "only the reference has \\['n'\\]",
        ),
    ],
)
def test_bad_references(settings, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.Reference(COLUMNS, **settings)


def test_columns_match_by_name_and_spectators_are_not_tested(rng):
    simulation = {"a": rng.normal(size=3000), "b": rng.exponential(size=3000), "other": rng.random(3000)}
    data = {"other": 5 + rng.random(300), "b": rng.exponential(size=300), "a": rng.normal(size=300)}
    calibration = hepgof.calibrate(
        hepgof.Reference(simulation, size=300, features=["a", "b"]), toys=49, rng=1
    )
    assert calibration.evaluate(data).pvalue > 0.05
    for bad, message in (
        ({"a": data["a"], "c": data["b"]}, r"only the data has \['c'\]"),
        (np.zeros((300, 2)), "2 columns"),
        ({key: column[:10] for key, column in data.items()}, "size=300"),
        (hepgof.Sample(data, np.full(300, 2.0)), "weights"),
    ):
        with pytest.raises(hepgof.HepgofError, match=message):
            calibration.evaluate(bad)
