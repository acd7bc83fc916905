"""The expression language, against answers worked out by hand, by awkward and by vector."""

import time

import awkward as ak
import numpy as np
import pytest
import vector

from hepgof import HepgofError
from hepgof.processors.expressions.scope import Branches, Scope

NAN = np.nan
EVENTS = ak.Array(
    {
        "a": np.array([1, 2, 3], np.uint32),
        "b": np.array([3.0, NAN, 0.5], np.float32),
        "flag": [True, False, True],
        "maybe": [1.0, None, 3.0],
        "event": np.array([2**60 + 1, 2**60 + 2, 2**60 + 3], np.uint64),
        "kind": ["GT", "TT", "GT"],
        "Muon_pt": [[10.0, 40.0], [], [25.0]],
        "Muon_jet": [[1, -1], [], [0]],
        "Jet": [[{"pt": 5.0}, {"pt": 6.0}], [{"pt": 7.0}], [{"pt": 8.0}]],
        "nested": [[[1]], [], []],
    }
)


def scope(**definitions):
    return Scope(Branches(EVENTS, first_entry=10), definitions)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a^2", [1, 4, 9]),  # not XOR
        ("a - 2", [-1, 0, 1]),  # unsigned branches do not wrap
        ("a / 2", [0.5, 1, 1.5]),
        ("-a**2 + 2^-1 + 2^3^2", [511.5, 508.5, 503.5]),
        ("10 - a - 1 - 2*a % 4", [6, 7, 4]),
        ("event % 2", [1, 0, 1]),  # exact beyond 2**53
        ("a % 0", [NAN] * 3),
        ("a & 2", [0, 2, 2]),
        ("(a >> 1) | 0x10", [16, 17, 17]),
        ("flag + flag", [2, 0, 2]),
        ("a > 1 ? a : flag ? 1.5f : 0", [1.5, 2, 3]),
        ("TMath::Abs(-a) + fabs(0) + std::max(a, 2, 0) + TMath::Pi() - pi", [3, 4, 6]),
        ("Entry$", [10, 11, 12]),
        ("maybe", [1, NAN, 3]),
        ("Muon_pt[0]", [10, NAN, 25]),
        ("Muon.pt[-1]", [40, NAN, 25]),
        ("Alt$(Muon_pt[1], -1)", [40, -1, -1]),
        ("Muon_pt[Muon_pt > 20][0]", [40, NAN, 25]),
        ("Muon_pt[argsort(-Muon_pt)][0] - Muon_pt[argmax(Muon_pt)]", [0, NAN, 0]),
        ("Jet_pt[Muon_jet][0]", [6, NAN, 8]),
        ("Jet.pt[Muon_jet[1]]", [NAN] * 3),  # -1 in a branch means none, not the last
        ("Sum$(Muon_pt * a)", [50, 0, 75]),
        ("sum(Muon_pt > 20) + Length$(Jet_pt) + Muon_pt.size() + nJet", [7, 2, 4]),
        ("max(Muon_pt)", [40, NAN, 25]),
        ("Max$(Muon_pt)", [40, 0, 25]),
        ("mean(Muon_pt)", [25, NAN, 25]),
        ("prod(Muon_pt)", [400, 1, 25]),
        ("delta_phi(3, -3)", [6 - 2 * np.pi] * 3),
    ],
)
def test_values(text, expected):
    np.testing.assert_allclose(scope().numbers(text), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a > 1 & a < 3", [0, 1, 0]),  # & binds less tightly than a comparison
        ("a == 1 || a > 1 && !flag", [1, 1, 0]),
        ("not a > 1 or (a == 3 and flag)", [1, 0, 1]),
        ("~(a > 1) | (a == 3)", [1, 0, 1]),
        ("1 < a < 3", [0, 1, 0]),
        ("kind == 'GT'", [1, 0, 1]),
        ("Muon_pt[0] > 20", [0, 0, 1]),
        ("!(Muon_pt[0] > 20)", [1, 0, 0]),  # a missing muon fails both ways
        ("b != 3", [0, 0, 1]),
        ("count(Muon_pt) == 0 || Muon_pt[0] > 20", [0, 1, 1]),
        ("!(a == 1 && b > 1)", [0, 1, 1]),
        ("any(Muon_pt > 30)", [1, 0, 0]),
        ("all(Muon_pt > 20)", [0, 1, 1]),
        ("isfinite(b)", [1, 0, 1]),
        ("true", [1, 1, 1]),
    ],
)
def test_cuts(text, expected):
    assert scope().mask(text).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Muon_Pt[0]", "no branch 'Muon_Pt'; did you mean 'Muon_pt'"),
        ("sqr(a)", "did you mean 'sqrt'"),
        ("abs(a, b)", "takes 1 arguments, not 2"),
        ("a = 1", "written =="),
        ("a > 0,5", "with a point"),
        ("(a > 1", r"expected '\)' but found the end"),
        ("Muon_pt", "a list for each event"),
        ("sum(Muon_pt + Jet_pt)", "different lengths"),
        ("a[0]", "not a list"),
        ("a & 2 == 2", "bracket the bit test"),
        ("kind + 1", "text is not a number"),
        ("Jet", "name one field"),
        ("sum(nested)", "lists of lists"),
        ("__import__('os')", "no function"),
        ("a.__class__", "no branch"),
        ("lambda: 1", "expected an operator"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(HepgofError, match=message):
        scope().numbers(text)


@pytest.mark.parametrize(
    "text",
    ["(" * 5000 + "a" + ")" * 5000, "-" * 5000 + "a", "a" + "^a" * 5000, "a?1:" * 5000 + "1", "a+" * 10**6],
)
def test_limits_refuse_quickly(text):
    start = time.process_time()
    with pytest.raises(HepgofError, match=r"deep|limit"):
        scope().numbers(text)
    assert time.process_time() - start < 1


def test_below_the_limits():
    assert scope().numbers("+".join("a" * 3000))[0] == 3000
    assert scope().numbers("abs(" * 95 + "a" + ")" * 95)[1] == 2
    doubling = {f"d{k}": f"d{k - 1} + d{k - 1}" for k in range(1, 51)}
    assert scope(d0="a", **doubling).numbers("d50")[0] == 2**50


def test_definitions():
    assert scope(a="a * 10", c="a + 1").numbers("c").tolist() == [11, 21, 31]
    with pytest.raises(HepgofError, match="circle: p uses q uses p"):
        scope(p="q", q="p").numbers("p")
    with pytest.raises(HepgofError, match="deep"):
        scope(d0="a", **{f"d{k}": f"d{k - 1}" for k in range(1, 2000)}).numbers("d1999")


def test_a_feature_never_hides_its_branch():
    assert Scope(Branches(EVENTS), results={"a": "10 * a", "c": "a + 1"}).numbers("a + c").tolist() == [
        3,
        5,
        7,
    ]


def test_a_shift_reaches_definitions():
    nominal = scope(lead="Muon.pt[0]", twice="2 * lead")
    assert nominal.numbers("twice")[0] == 20
    assert nominal.varied({"Muon_pt": nominal.value("Muon_pt + 1")}).numbers("twice")[0] == 22
    assert nominal.numbers("twice")[0] == 20


def test_kinematics_agree_with_vector(rng):
    counts = rng.integers(2, 5, 200)
    parts = {
        key: ak.unflatten(rng.uniform(0.1, 3, counts.sum()), counts) for key in ("pt", "eta", "phi", "mass")
    }
    ours, four = Scope(Branches(ak.Array(parts))), vector.zip(parts)
    np.testing.assert_allclose(ours.numbers("InvariantMass(pt, eta, phi, mass)"), ak.sum(four, axis=1).mass)
    np.testing.assert_allclose(
        ours.numbers("DeltaR(eta[0], eta[1], phi[0], phi[1])"), four[:, 0].deltaR(four[:, 1])
    )
    light = vector.zip(parts | {"mass": 0 * parts["mass"]})
    pair = ours.numbers("pair_mass(pt[0], eta[0], phi[0], pt[1], eta[1], phi[1])")
    np.testing.assert_allclose(pair, (light[:, 0] + light[:, 1]).mass)
