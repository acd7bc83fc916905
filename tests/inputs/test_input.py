"""What Sample and Reference take, and what they refuse."""

import awkward as ak
import hist
import numpy as np
import pandas as pd
import pytest
from scipy import stats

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


@pytest.mark.parametrize("single", ["data", "reference"])
def test_single_and_double_precision_hold_the_same_discrete_values(single, rng):
    data, simulation = rng.integers(10, size=300), rng.integers(10, size=3000)
    tenths = {"data": data / 10, "reference": simulation / 10}
    tenths[single] = tenths[single].astype(np.float32)
    result = hepgof.goodness_of_fit(*tenths.values(), hepgof.KolmogorovSmirnov(), toys=19, rng=1)
    assert result.statistic == pytest.approx(stats.ks_2samp(data, simulation).statistic)


def test_a_constant_column_in_single_precision_is_not_outside_the_simulation(rng):
    data, simulation = (np.column_stack([rng.normal(size=n), np.full(n, 0.1)]) for n in (200, 2000))
    mixed, double = (hepgof.goodness_of_fit(x, simulation, toys=39, rng=1) for x in (np.float32(data), data))
    assert mixed.statistic == pytest.approx(double.statistic, rel=1e-3)
    assert "events_outside" not in mixed.health


def test_double_precision_keeps_values_that_single_would_merge(rng):
    data, simulation = (1_700_000_000 + rng.integers(50, size=n) for n in (300, 3000))
    result = hepgof.goodness_of_fit(data, simulation, hepgof.KolmogorovSmirnov(), toys=19, rng=1)
    assert result.statistic == pytest.approx(stats.ks_2samp(data, simulation).statistic)


def test_columns_may_be_named_like_attributes():
    frame = pd.DataFrame({"fields": [1.0, 2.0], "variances": [3.0, 4.0]})
    np.testing.assert_array_equal(hepgof.Reference(frame, size=1).source.values, [[1, 3], [2, 4]])


def test_a_tensor_with_a_gradient():
    import torch

    sample = hepgof.Sample(2 * torch.ones(3, requires_grad=True), names="mass")
    assert (sample.names, sample.values.tolist()) == (("mass",), [[2], [2], [2]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hepgof.Sample([1, 2], ids=["a", "b"]), "ids must be"),
        (lambda: hepgof.Sample(hist.Hist(hist.axis.Regular(2, 0, 1))), "not a Hist"),
        (lambda: hepgof.Reference(np.exp, size=1), "hepgof.Parametric"),
        (lambda: hepgof.calibrate([1.0, 2.0]), "hepgof.Reference"),
        (lambda: hepgof.calibrate(hepgof.Histogram([3, 4]), rng=[-1]), "rng must be"),
        (lambda: hepgof.calibrate(hepgof.Histogram([3, 4]), rng=1, shard=2), "two whole numbers"),
    ],
)
def test_other_mistakes(call, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        call()
