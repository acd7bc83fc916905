"""Regions, classes and backgrounds from data in a config, against sums over the files by hand."""

import json

import numpy as np
import pytest
from ntuples import write

from hepgof import HepgofError
from hepgof.analysis import Analysis
from hepgof.inputs.sample import weights_of

CONFIG = {
    "data": "data.root",
    "simulation": {"z": {"files": "z.root", "weight": "w"}},
    "cuts": ["tight == 1", "same == 0"],
    "regions": {
        "ee": {"cuts": ["flavour == 11"], "features": ["x", "electron"]},
        "mumu": {"cuts": ["flavour == 13"], "features": ["x"], "split_by": "jets"},
        "tau": {
            "cuts": ["flavour == 15"],
            "histogram": {"expression": "x", "edges": [0, 1, 9]},
            "role": "validation",
        },
    },
    "backgrounds": {"fakes": {"cuts": ["tight == 0", "same == 0"], "factor": "0.2 + 0 * x"}},
    "nuisances": [
        {"name": "lumi", "norm": 0.03},
        {"name": "id", "up": {"factor": "1 + 0.02 * x"}, "regions": ["ee"]},
        {"name": "fake rate", "norm": 0.2, "processes": ["fakes"]},
    ],
    "methods": ["KolmogorovSmirnov"],
    "toys": 30,
    "max_significance": None,
}


def branches(rng, count, tight, same=0.0):
    flavour = rng.choice([11, 13, 15], count)
    return {
        "x": rng.exponential(size=count),
        "electron": np.where(flavour == 11, rng.normal(size=count), np.nan),
        "flavour": flavour,
        "jets": rng.geometric(0.7, count),
        "tight": 1 * (rng.random(count) < tight),
        "same": 1 * (rng.random(count) < same),
        "w": np.full(count, 0.1),
    }


@pytest.fixture
def files(tmp_path, rng):
    """A sixth of the fakes are tight, whatever their sign, so the factor is 0.2."""
    real, fake = branches(rng, 600, 0.9), branches(rng, 1800, 1 / 6, 0.5)
    data = write(tmp_path / "data.root", {key: np.append(real[key], fake[key]) for key in real})
    return data, write(tmp_path / "z.root", branches(rng, 6000, 0.9))


@pytest.fixture
def analysis(tmp_path, files):
    def make(**changes):
        (tmp_path / "analysis.yaml").write_text(json.dumps(CONFIG | changes))
        return Analysis(tmp_path / "analysis.yaml")

    return make


def count(events, **values):
    return np.logical_and.reduce([events[key] == value for key, value in values.items()]).sum()


def test_every_region_has_its_own_events_and_background(analysis, files):
    (data, z), study = files, analysis()
    study.calibrate()
    assert "observed" not in vars(study.inputs), "the regions' data stay unread"
    result = study.run()
    for name, flavour in [("ee", 11), ("tau", 15)]:
        fakes = 0.2 * (
            count(data, flavour=flavour, tight=0, same=0) - 0.1 * count(z, flavour=flavour, tight=0)
        )
        assert result.by_region[name].observed == count(data, flavour=flavour, tight=1, same=0)
        assert result.by_region[name].expected == pytest.approx(
            0.1 * count(z, flavour=flavour, tight=1) + fakes
        )
    assert result.by_region["mumu: jets=2"].observed == count(data, flavour=13, tight=1, same=0, jets=2)
    assert (result.by_region["tau"].role, list(result.nuisances)) == (
        "validation",
        ["lumi", "id", "fake rate"],
    )
    assert result.pvalue > 0.05
    regions = study.inputs.reference.source
    assert [name for name, own in regions.items() if any(n.name == "id" for n in own.nuisances)] == ["ee"]
    # One chunk each of the simulation, the sidebands' data and the regions' data.
    assert len(list((study.output / "chunks").iterdir())) == 3


def test_abcd_in_one_region(analysis, files):
    data, z = files
    ratio = {"numerator": ["tight == 1", "same == 1"], "denominator": ["tight == 0", "same == 1"]}
    qcd = {"cuts": ["tight == 0", "same == 0"], "abcd": ratio}
    reference = analysis(regions={}, features=["x"], backgrounds={"qcd": qcd}, nuisances=[]).inputs.reference
    c, d = (count(data, tight=tight, same=1) for tight in (1, 0))
    b = count(data, tight=0, same=0) - 0.1 * count(z, tight=0)
    assert weights_of(reference.source[1].events).sum() == pytest.approx(b * c / d)
    assert reference.nuisances[0].norm == pytest.approx(np.sqrt(1 / c + 1 / d))


def test_classes_of_counts_alone_and_their_sensitivity(analysis):
    alone = {"regions": {}, "backgrounds": {}, "nuisances": [], "methods": []}
    signals = {"s": {"files": "z.root", "weight": "w", "cuts": ["jets == 4"]}}
    study = analysis(**alone, split_by=["flavour", "jets"], signals=signals)
    assert study.sensitivity(yields=[60], trials=5)["s"].outcomes[0].is_bound
    result = study.run()
    assert (list(result.by_method), result.is_bound) == (["CountScan"], True)  # the fakes are not predicted
    assert result.region.endswith("jets=1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"regions": {"a": {"cuts": "x > 1"}, "b": {"cuts": "x < 2"}}, "nuisances": []},
            "both the region 'a' and the region 'b'",
        ),
        (
            {"backgrounds": {"fakes": {"cuts": "x > 1", "factor": 1}}},
            "both the search region and the sideband of 'fakes'",
        ),
        ({"backgrounds": {"fakes": {"cuts": "tight == 2", "factor": 1}}}, "no data event is in the sideband"),
        ({"backgrounds": {"fakes": {"cuts": "tight == 0"}}}, "give either factor or abcd"),
        ({"nuisances": [{"name": "n", "norm": 0.1, "regions": ["eee"]}]}, "unknown region 'eee'"),
        ({"expected": 100}, "has its own yield and error"),
    ],
)
def test_mistakes_are_named(analysis, changes, message):
    with pytest.raises(HepgofError, match=message):
        analysis(**changes).calibrate()
