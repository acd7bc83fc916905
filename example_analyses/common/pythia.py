"""Stand-ins for the public data sets: Pythia's hard process and initial-state radiation, then smearing.

There is no hadronisation and no detector simulation, and each final parton is a jet. The samples resemble
the papers' and are not theirs.
"""

import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from hepgof import HepgofError

STAND_IN = "a Pythia stand-in, not the public data set"
_BATCH = 4000
_MIN_PT, _LEPTON_ETA, _JET_ETA = 20.0, 2.4, 2.5
_MIN_MASS = 60.0  # of a muon pair
_INVISIBLE = (12, 14, 16, 1000022)
_TAGGED = {5: 0.7, 4: 0.15, 0: 0.01}  # the chance of a b-tag for b, c and other jets
# GeV. With these masses a classifier finds the signal about as easily as in the UCI sample.
CHARGINO, NEUTRALINO = 325.0, 100.0


@dataclass(frozen=True)
class StandIn:
    """A process, and the final state that an event needs in order to be kept."""

    settings: str
    final_state: str  # "dimuon", "dilepton" or "lepton+jets"
    spectrum: str = ""  # in SLHA format


def _zprime(mass: int) -> StandIn:
    return StandIn(
        f"""Beams:eCM = 13000; NewGaugeBoson:ffbar2gmZZprime = on; Zprime:gmZmode = 3; 32:m0 = {mass};
        32:onMode = off; 32:onIfAny = 13; PhaseSpace:mHatMin = {0.7 * mass}""",
        "dimuon",
    )


def charginos(chargino: float, neutralino: float) -> StandIn:
    """Pairs of wino-like charginos, each of which decays to a W and a stable neutralino."""
    heavy = [*range(1000001, 1000007), *range(2000001, 2000007), *range(1000011, 1000017), 2000011, 2000013]
    heavy += [2000015, 1000021, 1000023, 1000025, 1000035, 1000037]
    masses = dict.fromkeys(heavy, 5000.0) | {1000022: neutralino, 1000024: chargino}
    lines = ["BLOCK MODSEL", " 1 0", "BLOCK MINPAR", " 3 10.0", "BLOCK MASS"]
    lines += [f" {particle} {mass}" for particle, mass in masses.items()]
    for block, size in {"NMIX": 4, "UMIX": 2, "VMIX": 2, "STOPMIX": 2, "SBOTMIX": 2, "STAUMIX": 2}.items():
        lines += [f"BLOCK {block}", *(f" {i + 1} {j + 1} {float(i == j)}" for i, j in np.ndindex(size, size))]
    lines += ["DECAY 1000022 0.0", "DECAY 1000024 0.01", " 1.0 2 1000022 24", ""]
    settings = (
        f"Beams:eCM = 8000; SUSY:qqbar2chi+chi- = on; SUSY:idA = 1000024; SUSY:idB = 1000024; {_LEPTONIC}"
    )
    return StandIn(settings, "dilepton", "\n".join(lines))


_LEPTONIC = "24:onMode = off; 24:onIfAny = 11 13"
_SEMILEPTONIC = "24:onMode = off; 24:onPosIfAny = 11 13; 24:onNegIfAny = 1 2 3 4 5"
STAND_INS = {
    "dimuon_sm": StandIn(
        """Beams:eCM = 13000; WeakSingleBoson:ffbar2gmZ = on; 23:onMode = off; 23:onIfAny = 13;
        PhaseSpace:mHatMin = 55""",
        "dimuon",
    ),
    **{f"dimuon_zprime{mass}": _zprime(mass) for mass in (200, 300, 600)},
    "susy_background": StandIn(
        f"Beams:eCM = 8000; WeakDoubleBoson:ffbar2WW = on; {_LEPTONIC}",
        "dilepton",
    ),
    "susy_signal": charginos(CHARGINO, NEUTRALINO),
    "higgs_background": StandIn(
        f"Beams:eCM = 8000; Top:gg2ttbar = on; Top:qqbar2ttbar = on; {_SEMILEPTONIC}",
        "lepton+jets",
    ),
    "higgs_signal": StandIn(
        f"""Beams:eCM = 8000; Higgs:useBSM = on; HiggsBSM:gg2H2 = on; 35:m0 = 425; 37:m0 = 325; 25:m0 = 125;
        HiggsH2:coup2HchgW = 1; 35:onMode = off; 35:onIfAll = 24 37; 37:onMode = off; 37:onIfAll = 24 25;
        25:onMode = off; 25:onIfAll = 5 5; {_SEMILEPTONIC}""",
        "lepton+jets",
    ),
}
_FAST = """Print:quiet = on; PartonLevel:MPI = off; PartonLevel:FSR = off; PartonLevel:Remnants = off;
    HadronLevel:all = off; Check:event = off; SLHA:verbose = 0; Random:setSeed = on;
    SpaceShower:pTdampMatch = 1"""


def generate(name: str, count: int) -> ak.Array:
    """`count` events that have the final state, as an ntuple's branches. The name sets the seed."""
    stand_in, parts = STAND_INS[name], []
    seed = zlib.crc32(name.encode()) % 900_000_000
    pythia, rng = _start(stand_in, seed), np.random.default_rng(seed)
    while count > 0:
        events = _reconstruct(pythia.nextBatch(_BATCH).prt, stand_in.final_state, rng)[:count]
        count -= len(events)
        parts.append(ak.to_packed(events))
    return ak.concatenate(parts)


def _start(stand_in: StandIn, seed: int) -> Any:
    try:
        import pythia8mc
    except ImportError:
        raise HepgofError(
            "the stand-in needs Pythia: pip install --only-binary :all: pythia8mc, or give the public data "
            "set with --public"
        ) from None
    pythia = pythia8mc.Pythia("", False)
    with tempfile.TemporaryDirectory() as folder:
        settings = f"{_FAST}; Random:seed = {seed}; {stand_in.settings}".split(";")
        if stand_in.spectrum:
            (Path(folder) / "spectrum.slha").write_text(stand_in.spectrum)
            settings.append(f"SLHA:file = {folder}/spectrum.slha")
        if not (all(pythia.readString(setting.strip()) for setting in settings) and pythia.init()):
            raise HepgofError(f"this version of Pythia refuses the settings {stand_in.settings}")
    return pythia


def _reconstruct(particles: ak.Array, final_state: str, rng: np.random.Generator) -> ak.Array:
    """Smeared leptons, jets and missing momentum within the acceptance, for the events that have enough."""
    final = ak.to_numpy(ak.flatten(particles.status)) > 0
    size = len(particles)
    event = np.repeat(np.arange(size), ak.to_numpy(ak.num(particles.status)))[final]
    code = ak.to_numpy(ak.flatten(particles.id))[final]
    px, py, pz = (ak.to_numpy(ak.flatten(particles.p[axis]))[final] for axis in ("px", "py", "pz"))
    kind, true = np.abs(code), np.maximum(np.hypot(px, py), 1e-6)
    eta, phi = np.arcsinh(pz / true), np.arctan2(py, px)
    lepton, jet = np.isin(kind, (11, 13)), (kind <= 5) | (kind == 21)
    resolution = np.where(lepton, np.hypot(0.015, 1e-4 * true), np.hypot(0.05, 0.8 / np.sqrt(true + 5)))
    pt = true * np.exp(resolution * rng.standard_normal(len(true)))
    tag = rng.random(len(pt)) < np.select([kind == 5, kind == 4], [_TAGGED[5], _TAGGED[4]], _TAGGED[0])

    def collection(chosen: np.ndarray, **more: np.ndarray) -> ak.Array:
        rows = np.flatnonzero(chosen & (pt > _MIN_PT))
        rows = rows[np.lexsort((-pt[rows], event[rows]))]
        columns = {"pt": pt, "eta": eta, "phi": phi} | more
        flat = ak.zip({key: column[rows].astype(np.float32) for key, column in columns.items()})
        return ak.unflatten(flat, np.bincount(event[rows], minlength=size))

    leptons = collection(lepton & (np.abs(eta) < _LEPTON_ETA), charge=-np.sign(code))
    if final_state == "dimuon":
        leptons = leptons[ak.num(leptons) == 2]
        return ak.Array({"Muon": leptons[pair_mass(leptons[:, 0], leptons[:, 1]) > _MIN_MASS]})
    missing = np.where(np.isin(kind, _INVISIBLE), true, true - pt)
    x, y = (np.bincount(event, missing * f(phi), size) + rng.normal(0, 5, size) for f in (np.cos, np.sin))
    events = {
        "Lepton": leptons,
        "MET_pt": np.hypot(x, y).astype(np.float32),
        "MET_phi": np.arctan2(y, x).astype(np.float32),
    }
    if final_state == "dilepton":
        return ak.Array(events)[ak.num(leptons) == 2]
    jets = collection(jet & (np.abs(eta) < _JET_ETA), btag=tag)
    enough = (ak.num(leptons) == 1) & (ak.num(jets) >= 4) & ak.any(jets.btag[:, :4] > 0, axis=1)
    return ak.Array(events | {"Jet": jets})[enough]


def pair_mass(first: ak.Array, second: ak.Array) -> ak.Array:
    """The mass of two massless particles."""
    angles = np.cosh(first.eta - second.eta) - np.cos(first.phi - second.phi)
    return np.sqrt(2 * first.pt * second.pt * angles)
