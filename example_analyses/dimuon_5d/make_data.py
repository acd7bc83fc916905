"""Write the reference and two sets of pseudo-data from the NPLM authors' dimuon simulation."""

import argparse
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import uproot

from hepgof.io.atomic import atomic

EXPECTED = 20_000
SIGNAL_MASS = 200.0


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
    """The cuts of analysis.yaml."""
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
    raise SystemExit(
        f"error: {sum(counts):,} selected events are needed, and there are {passes(pairs).sum():,}"
    )


def write(path: Path, pairs: np.ndarray) -> None:
    """Write the tree Events, with nMuon, Muon_pt, Muon_eta and Muon_phi."""
    muons = ak.zip({key: ak.from_regular(pairs[..., j]) for j, key in enumerate(("pt", "eta", "phi"))})
    with atomic(path) as temporary, uproot.recreate(temporary) as file:
        file.mktree("Events", {"Muon": muons})
    print(f"{path}: {len(pairs):,} events, of which {passes(pairs).sum():,} pass")


def find(folder: Path, pattern: str, zenodo: str) -> list[Path]:
    """The ROOT files that match, or else the HDF5 files of a Zenodo sample."""
    files = sorted(folder.glob(pattern)) or sorted(folder.glob(f"dimuon/{pattern}"))
    files = files or sorted(folder.glob(f"{zenodo}/{zenodo}*.h5"))
    if not files:
        raise SystemExit(f"error: {folder} has neither {pattern} nor {zenodo}/{zenodo}*.h5")
    return files


def heavy(files: list[Path]) -> Iterator[np.ndarray]:
    """Each file's selected events above the signal's threshold."""
    return (pairs[passes(pairs, SIGNAL_MASS)] for pairs in map(read, files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    where = "with sm_*.root and eft.root, or with Zenodo's DiLepton_SM; by default $HEPGOF_TEST_DATA"
    parser.add_argument(
        "folder", nargs="?", type=Path, default=os.environ.get("HEPGOF_TEST_DATA"), help=where
    )
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "ntuples")
    parser.add_argument("--reference", type=int, default=120_000, help="selected reference events")
    parser.add_argument("--signal", type=int, default=150, help="added events above 200 GeV")
    parser.add_argument("--signal-sample", default="DiLepton_EFT06", help="Zenodo's folder for them")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.folder is None:
        parser.error("give the folder, or set HEPGOF_TEST_DATA")
    background = find(options.folder, "sm_*.root", "DiLepton_SM")
    excess = find(options.folder, "eft.root", options.signal_sample)
    rng = np.random.default_rng(options.seed)
    reference, data = take(map(read, background), [options.reference, rng.poisson(EXPECTED)], rng)
    (signal,) = take(heavy(excess), [options.signal], rng)
    write(options.output / "reference.root", reference)
    write(options.output / "data_sm.root", data)
    write(options.output / "data_eft.root", rng.permutation(np.concatenate([data, signal])))


if __name__ == "__main__":
    main()
