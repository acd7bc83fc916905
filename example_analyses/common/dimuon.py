"""The NPLM authors' dimuon simulation, from ROOT files or from Zenodo's HDF5 files."""

from collections.abc import Iterable
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import uproot

from hepgof import HepgofError

ORIGIN = "the NPLM authors' dimuon simulation"


def read(path: Path) -> np.ndarray:
    """A ROOT or Zenodo HDF5 file as (events, 2 muons, pt eta phi)."""
    if path.suffix == ".root":
        with uproot.open(path) as file:
            arrays = file["Events"].arrays(["Muon_pt", "Muon_eta", "Muon_phi"])
        arrays = arrays[ak.num(arrays.Muon_pt) == 2]
        return np.stack([ak.to_numpy(arrays[key]).reshape(-1, 2) for key in arrays.fields], axis=-1)
    with h5py.File(path) as file:
        if "pt1" not in file:  # one of the published files is empty
            return np.empty((0, 2, 3))
        pt1, pt2, eta1, eta2, gap = (file[key][:] for key in ("pt1", "pt2", "eta1", "eta2", "delta_phi"))
    return np.stack([np.column_stack([pt1, eta1, gap]), np.column_stack([pt2, eta2, 0 * gap])], axis=1)


def passes(pairs: np.ndarray, min_mass: float = 60.0) -> np.ndarray:
    """The default cuts of processors/dimuon.py."""
    pt, eta, phi = pairs.astype(float).T
    mass = np.sqrt(2 * pt[0] * pt[1] * (np.cosh(eta[0] - eta[1]) - np.cos(phi[0] - phi[1])))
    return (pt.min(axis=0) > 20) & (np.abs(eta).max(axis=0) < 2.4) & (mass > min_mass)


def take(batches: Iterable[np.ndarray], counts: list[int], rng: np.random.Generator) -> list[np.ndarray]:
    """Samples that share no event, in which `counts` events pass the cuts.

    Those that fail stay in, since a shifted muon scale moves some of them across the cuts.
    """
    pairs = np.empty((0, 2, 3), np.float32)
    for batch in batches:
        pairs = np.concatenate([pairs, batch], dtype=np.float32)
        if passes(pairs).sum() >= sum(counts):
            pairs = rng.permutation(pairs)
            return np.split(pairs, np.flatnonzero(passes(pairs))[np.cumsum(counts) - 1] + 1)[:-1]
    raise HepgofError(f"{sum(counts):,} selected events are needed, and there are {passes(pairs).sum():,}")


def find(folder: Path, pattern: str, zenodo: str) -> list[Path]:
    """The ROOT files that match, or else the HDF5 files of a Zenodo sample."""
    files = sorted(folder.glob(pattern)) or sorted(folder.glob(f"dimuon/{pattern}"))
    files = files or sorted(folder.glob(f"{zenodo}/{zenodo}*.h5"))
    if not files:
        raise HepgofError(f"{folder} has neither {pattern} nor {zenodo}/{zenodo}*.h5")
    return files


def as_events(pairs: np.ndarray) -> ak.Array:
    """The pairs as the collection Muon."""
    pt, eta, phi = map(ak.from_regular, np.moveaxis(pairs, 2, 0))
    return ak.Array({"Muon": ak.zip({"pt": pt, "eta": eta, "phi": phi})})
