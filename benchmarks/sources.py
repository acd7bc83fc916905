"""The samples that the benchmarks share."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import stats

from hepgof.types import Array

EXPO_EVENTS, EXPO_REFERENCE = 2000, 200_000
DIMUON = ("pt1", "pt2", "eta1", "eta2", "dphi", "mass")


def folder(variable: str, holds: str) -> Path:
    """The folder that an environment variable names."""
    if variable not in os.environ:
        raise SystemExit(f"set {variable} to the folder of {holds}")
    return Path(os.environ[variable])


def expo_signals() -> dict[str, dict[str, object]]:
    """The five Expo-1D signals of arXiv 2305.14137, as arguments of `hepgof.sensitivity`."""
    rng = np.random.default_rng(1)
    size = 2_000_000
    mixed = np.where(
        rng.random(size) < 110 / EXPO_EVENTS, rng.gamma(3, size=size), rng.exponential(size=size)
    )
    return {
        "tail peak": {"signal": stats.norm(6.4, 0.16), "yields": 10},
        "smooth excess": {"signal": stats.gamma(3), "yields": 90},
        "smooth, same rate": {"alternative": mixed},
        "bulk peak": {"signal": stats.norm(1.6, 0.16), "yields": 90},
        "no tail": {"alternative": stats.truncexpon(5.07), "yields": EXPO_EVENTS * (1 - np.exp(-5.07))},
    }


def dimuon(sample: str = "sm", mass: float = 60.0) -> Array:
    """The NPLM authors' "sm" or "eft" events above a mass, shuffled, with the columns `DIMUON`."""
    import awkward as ak
    import uproot

    files = sorted((folder("HEPGOF_TEST_DATA", "public files") / "dimuon").glob(f"{sample}*.root"))
    muons = uproot.concatenate(dict.fromkeys(files, "Events"))
    pt, eta, phi = (ak.to_numpy(muons[f"Muon_{key}"][:, :2]).astype(float) for key in ("pt", "eta", "phi"))
    dphi = (phi[:, 0] - phi[:, 1] + np.pi) % (2 * np.pi) - np.pi
    m = np.sqrt(2 * pt.prod(axis=1) * (np.cosh(eta[:, 0] - eta[:, 1]) - np.cos(dphi)))
    return np.random.default_rng(1).permutation(np.column_stack([pt, eta, dphi, m])[m > mass])


def standin(name: str, part: str = "background") -> Array:
    """A Pythia stand-in, such as ("susy", "signal") or ("dimuon", "zprime300"). See docs/examples.md."""
    return np.load(folder("HEPGOF_STANDINS", "stand-in arrays") / f"{name}_{part}.npy").astype(float)


def published_scaling(reference: Array) -> Callable[[Array], Array]:
    """The papers' scaling: positive features over their mean, and the others standardised."""
    positive = reference.min(axis=0) >= 0
    shift = np.where(positive, 0, reference.mean(axis=0))
    scale = np.where(positive, reference.mean(axis=0), reference.std(axis=0))
    return lambda events: (events - shift) / scale


def as_published(reference: Array, *others: Array) -> list[Array]:
    """These samples in the scaling of the first."""
    return list(map(published_scaling(reference), (reference, *others)))
