"""The regions of a workspace or a datacard: their own p-values, masks, partial fits and scans."""

import json

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import Deviance, Histogram, LocalScan, Reference
from hepgof.analysis import Analysis
from hepgof.cli import main

PLAIN = {"rng": 1, "max_significance": None}
SLOPE = 100 * np.exp(-np.arange(20) / 10)
CARD = """\
imax 3
bin search control other
observation 90 300 20
bin search control other
process top top z
process 1 1 2
rate 20 200 20
lumi lnN 1.01 1.01 1.01
scale rateParam * top 1
"""


def workspace(search, control):
    rate = [{"name": "top", "type": "normfactor", "data": None}]
    contents = {"search": (SLOPE, search), "control": (np.full(2, 500.0), control)}
    return {
        "channels": [
            {"name": name, "samples": [{"name": "top", "data": own.tolist(), "modifiers": rate}]}
            for name, (own, _) in contents.items()
        ],
        "observations": [{"name": name, "data": list(data)} for name, (_, data) in contents.items()],
        "measurements": [{"name": "m", "config": {"poi": "top", "parameters": []}}],
    }


def test_without_parameters_each_region_follows_its_own_chi_square(rng):
    source = {"a": Histogram(SLOPE), "b": Histogram(SLOPE[:4])}
    data = {name: rng.poisson(part.values) for name, part in source.items()}
    result = hepgof.goodness_of_fit(data, Reference(source, exact=True), toys=4000, **PLAIN)
    assert sum(own.statistic for own in result.by_region.values()) == pytest.approx(result.statistic)
    assert result.null_distribution.shape == (4000,)
    for name, own in result.by_region.items():
        assert own.pvalue == pytest.approx(stats.chi2.sf(own.statistic, len(data[name])), abs=0.03)
        assert (own.observed, own.expected) == (data[name].sum(), pytest.approx(source[name].values.sum()))


def test_a_scan_finds_the_region_and_the_bins_of_a_bump():
    counts = np.round(1.2 * SLOPE + 35 * np.isin(np.arange(20), [13, 14]))
    both = workspace(counts.tolist(), [600, 600])
    result = hepgof.goodness_of_fit(both, methods=[Deviance(), LocalScan()], toys=300, **PLAIN)
    assert (result.is_bound, result.region) == (True, "search")
    assert result.by_region["control"].pvalue > 0.05
    found = result.by_region["search"].by_method["LocalScan"].details
    assert found["observed"] == counts[13:15].sum()
    assert found["expected"] == pytest.approx(SLOPE[13:15].sum() * result.nuisances["top"]["value"], rel=1e-3)
    assert hepgof.explain(result, both, both).region.observed == counts[13:15].sum()


def test_a_fit_in_one_region_is_tested_in_another():
    counts = np.round(1.5 * SLOPE)
    both = workspace(counts.tolist(), [600, 600])
    result = hepgof.goodness_of_fit(
        both, Reference(both, fit_in="control", test_in="search"), toys=200, **PLAIN
    )
    mean = 1.2 * SLOPE
    assert result.nuisances["top"]["value"] == pytest.approx(1.2, abs=1e-3)
    assert result.statistic == pytest.approx(
        2 * (counts * np.log(counts / mean) - counts + mean).sum(), rel=0.01
    )
    assert (result.is_bound, result.asymptotic_pvalue) == (True, None)
    # The toys carry the error of the fitted rate, which adds the ratio of the two regions' yields.
    assert result.null_distribution.mean() == pytest.approx(20 + SLOPE.sum() / 1000, abs=1.4)


def test_a_masked_region_is_not_read():
    both = workspace(np.round(1.5 * SLOPE).tolist(), [600, 600])
    for data in (both, {"control": [600, 600]}, {"control": [600, 600], "search": [-1]}):
        result = hepgof.goodness_of_fit(data, Reference(both, masked="search"), toys=20, **PLAIN)
        assert (list(result.by_region), result.observed, result.ndof) == (["control"], 1200, 1)
        assert result.nuisances["top"]["value"] == pytest.approx(1.2, abs=1e-3)


def test_a_datacard_takes_the_same_roles(tmp_path):
    (tmp_path / "card.txt").write_text(CARD)
    card = hepgof.read_datacard(tmp_path / "card.txt")
    result = hepgof.goodness_of_fit(card, Reference(card, fit_in=["control", "other"]), toys=100, **PLAIN)
    assert result.nuisances["scale"]["value"] == pytest.approx(1.5, abs=0.005)
    assert (result.region, result.by_region["search"].role) == ("search", "predicted")
    assert result.by_region["search"].statistic == pytest.approx(2 * (90 * np.log(3) - 60), rel=0.01)
    masked = hepgof.goodness_of_fit(card, Reference(card, masked="search"), toys=100, **PLAIN)
    assert masked.pvalue > 0.8
    with pytest.raises(hepgof.HepgofError, match="'scale' is free, and acts only on regions that are not"):
        hepgof.goodness_of_fit(card, Reference(card, fit_in="other"))


def test_a_command_adds_the_scan_and_takes_the_roles(tmp_path, capsys):
    both = workspace(np.round(1.5 * SLOPE).tolist(), [600, 600])
    (path := tmp_path / "workspace.json").write_text(json.dumps(both))
    with pytest.raises(SystemExit, match="0"):
        main(
            ["test", str(path), "--fit-in", "control", "--toys", "30", "--max-significance", "none", "--json"]
        )
    record = json.loads(capsys.readouterr().out)
    assert (list(record["by_method"]), record["region"]) == (["Deviance", "LocalScan"], "search")
    assert record["by_region"]["search"]["role"] == "predicted"
    assert record["explanation"]["region"]["expected"] <= 1.2001 * SLOPE.sum()
    (tmp_path / "analysis.yaml").write_text("workspace: {file: workspace.json, masked: control}\ntoys: 30")
    result = Analysis(tmp_path / "analysis.yaml").run()
    assert (list(result.by_method), list(result.by_region)) == (["Deviance", "LocalScan"], ["search"])
