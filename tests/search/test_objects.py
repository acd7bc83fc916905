"""Physics objects: their quantities, the scan of those, and nuisances that move a peak in one."""

import numpy as np
import pytest

import hepgof
from hepgof.model.invariants import Invariants

PAIR = {"a": {"pt": "pt1", "eta": "eta1", "phi": "dphi"}, "b": {"pt": "pt2", "eta": "eta2", "phi": 0}}
PLAIN = {"toys": 99, "rng": 1, "max_significance": None}


def pairs(rng, mass, scale=1.0):
    """Massless pairs of these masses, whose columns each say little about the mass."""
    eta1, eta2, dphi = rng.normal(size=len(mass)), rng.normal(size=len(mass)), rng.uniform(1, 3, len(mass))
    pt, uneven = (
        scale * mass / np.sqrt(2 * (np.cosh(eta1 - eta2) - np.cos(dphi))),
        rng.lognormal(0, 0.3, len(mass)),
    )
    return {"pt1": pt * uneven, "pt2": pt / uneven, "eta1": eta1, "eta2": eta2, "dphi": dphi}


def spectrum(rng, count, peak):
    return np.append(50 + rng.exponential(40, count - peak), rng.normal(75, 0.3, peak))


def test_quantities_have_their_closed_forms(rng):
    pt, eta, phi = rng.uniform(20, 80, (4, 50)), rng.normal(size=(4, 50)), rng.uniform(-3, 3, (4, 50))
    px, py, pz = pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)
    energy = np.sqrt(pt**2 + pz**2 + np.array([[0], [10], [5], [0]]) ** 2)
    columns = {"pt0": pt[0], "eta0": eta[0], "phi0": phi[0], "pt1": pt[1], "eta1": eta[1], "phi1": phi[1]}
    columns |= {"x": px[2], "y": py[2], "z": pz[2], "E": energy[2], "met": pt[3], "angle": phi[3]}
    objects = {
        "l": {"pt": "pt0", "eta": "eta0", "phi": "phi0"},
        "j": {"PT": "pt1", "eta": "eta1", "phi": "phi1", "M": 10},
        "k": {"px": "x", "py": "y", "pz": "z", "E": "E"},
        "met": {"pt": "met", "phi": "angle"},
    }
    invariants = Invariants.of(hepgof.Reference(columns, size=5, objects=objects).objects, list(columns))
    x = np.column_stack(list(columns.values()))
    x[0, 3:6] = -999
    found = dict(zip((quantity.name for quantity in invariants.quantities), invariants(x).T, strict=True))
    turn = np.arccos(np.cos(phi[0] - phi))
    expected = {
        "mass(l, j, k)": np.sqrt(energy[:3].sum(0) ** 2 - sum(p[:3].sum(0) ** 2 for p in (px, py, pz))),
        "mT(l, met)": np.sqrt(2 * pt[0] * pt[3] * (1 - np.cos(turn[3]))),
        "ΔR(l, j)": np.hypot(eta[0] - eta[1], turn[1]),
        "Δη(l, k)": np.abs(eta[0] - eta[2]),
        "Δφ(l, met)": turn[3],
        "pT(l, k)": np.hypot(px[0] + px[2], py[0] + py[2]),
        "ΣpT(l, j, k, met)": pt.sum(0),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name][1:], values[1:], rtol=1e-8, err_msg=name)
        assert np.isnan(found[name][0]) == ("j" in name)


def test_the_default_finds_a_peak_in_a_mass_that_is_no_column(rng, tmp_path):
    simulation, data = pairs(rng, spectrum(rng, 12_000, 0)), pairs(rng, spectrum(rng, 2000, 60))
    simulation["pt2"][:500], data["pt2"][:83] = 0, 0  # absent in some events
    hepgof.calibrate(hepgof.Reference(simulation, size=2000, objects=PAIR), toys=49, rng=1).save(
        tmp_path / "c.npz"
    )
    result = hepgof.Calibration.load(tmp_path / "c.npz").evaluate(data, max_significance=None)
    assert result.is_bound and result.method == "ObjectScan in masses"
    low, high = result.details["between"]
    assert 74 < low < 75 < high < 76
    assert "an excess with mass(a, b) from 74." in str(result)


def test_a_scale_that_moves_a_small_peak_fakes_no_signal(rng):
    nominal, pull = pairs(rng, spectrum(rng, 15_000, 450)), -2.3
    up, down = (
        {k: v * factor ** k.startswith("pt") for k, v in nominal.items()} for factor in (1.005, 1 / 1.005)
    )
    reference = hepgof.Reference(
        nominal, expected=3000, nuisances=[hepgof.Nuisance("scale", up=up, down=down)], objects=PAIR
    )
    data = pairs(rng, spectrum(rng, 3000, 90), 1.005**pull)
    result = hepgof.goodness_of_fit(data, reference, hepgof.ObjectScan(), **PLAIN)
    assert result.health["sharp_nuisances"] == ["scale"]
    assert result.nuisances["scale"]["value"] == pytest.approx(pull, abs=0.5)
    assert result.pvalue > 0.02
    unaware = hepgof.Reference(nominal, expected=3000, objects=PAIR)
    assert hepgof.goodness_of_fit(data, unaware, hepgof.ObjectScan(), **PLAIN).is_bound


def test_a_slight_scale_that_moves_the_threshold_of_a_mass_fakes_no_signal(rng):
    nominal = pairs(rng, spectrum(rng, 12_000, 0))
    up, down = ({k: v * f ** k.startswith("pt") for k, v in nominal.items()} for f in (1.002, 1 / 1.002))
    scale = hepgof.Nuisance("scale", up=up, down=down)
    reference = hepgof.Reference(nominal, expected=2000, nuisances=[scale], objects=PAIR)
    data = pairs(rng, np.append(spectrum(rng, 1990, 0), np.linspace(50, 50.2, 10)), 1.002**-2)
    result = hepgof.goodness_of_fit(data, reference, hepgof.ObjectScan(), **PLAIN)
    assert result.nuisances["scale"]["value"] == pytest.approx(-2, abs=0.6)
    assert result.pvalue > 0.02


def test_only_some_regions_need_objects(rng):
    regions = {
        "pairs": hepgof.Reference(pairs(rng, spectrum(rng, 3000, 0)), expected=500, objects=PAIR),
        "other": hepgof.Reference(rng.normal(size=3000), expected=500),
    }
    data = {"pairs": pairs(rng, spectrum(rng, 550, 50)), "other": rng.normal(size=500)}
    result = hepgof.goodness_of_fit(data, hepgof.Reference(regions), **PLAIN | {"toys": 19})
    assert result.by_method["ObjectScan"].is_bound


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"pt": "pt2", "eta": "eta2", "phi": 0, "mass": "mass"}, "a spectator"),
        ({"pt": "pt_2", "eta": "eta2", "phi": 0}, "no such feature; did you mean 'pt2'"),
        ({"pt": "pt2", "eta": "eta2"}, "give pt and phi"),
        ({"pt": "pt2", "phi": 0, "mass": 1}, "give pt and phi"),
        ({"pt": "pt2", "eta": "eta2", "fi": 0}, "no component 'fi'"),
        ({"pt": "pt2", "eta": "eta2", "phi": 180}, "in radians"),
        ({"pt": [1, 2], "eta": "eta2", "phi": 0}, "a column's name or a finite number"),
        ("pt2", "map each name to its components"),
    ],
)
def test_bad_objects_are_refused(rng, second, message):
    columns = pairs(rng, mass := spectrum(rng, 50, 0))
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.Reference(
            columns | {"mass": mass}, size=9, features=list(columns), objects=PAIR | {"b": second}
        )
