"""Small real files, and a config for them."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from hepgof.analysis import Analysis
from hepgof.processors.pieces import NOMINAL, SEARCH


def columns(count, seed):
    """Flat and jagged branches, with weights of both signs."""
    rng = np.random.default_rng(seed)
    muons = rng.poisson(1.5, count)
    return {
        "x": rng.exponential(size=count).astype(np.float32),
        "y": rng.normal(size=count),
        "event": np.arange(count, dtype=np.uint64) + np.uint64(2**60 + 10**6 * seed),
        "genWeight": rng.choice([2.0, -2.0], count, p=[0.9, 0.1]),
        "sf": rng.uniform(0.9, 1.1, count),
        "nMuon": muons.astype(np.uint32),
        "Muon_pt": ak.unflatten(rng.exponential(30, muons.sum()).astype(np.float32), muons),
    }


def write(path, branches, kind="TTree", tree="Events", **others):
    """Write branches as a TTree, an RNTuple or parquet, and return them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "parquet":
        ak.to_parquet(ak.Array(branches), path)
        return branches
    with uproot.recreate(path) as file:
        for name, content in ({tree: branches} | others).items():
            if not isinstance(content, dict):
                file[name] = content
            else:
                (file.mktree if kind == "TTree" else file.mkrntuple)(name, content)
    return branches


BASE = {
    "data": "data.root",
    "simulation": "mc_*.root",
    "expected": 280,
    "cuts": {"x cut": "x > 0.05"},
    "features": ["x"],
    "methods": ["KolmogorovSmirnov"],
    "toys": 40,
    "chunk_size": 700,
}


class Study:
    """A folder with data.root, mc_0.root and mc_1.root."""

    def __init__(self, folder: Path):
        self.folder, self.output = folder, folder / "output"
        self.data = write(folder / "data.root", columns(300, 9))
        self.files = [write(folder / f"mc_{k}.root", columns(2000, k)) for k in range(2)]
        self.mc = ak.concatenate([ak.Array(branches) for branches in self.files])
        self.x, self.y, self.weight, self.sf = (
            self.mc[key].to_numpy().astype(float) for key in ("x", "y", "genWeight", "sf")
        )
        self.passing = self.x > 0.05

    def config(self, **changes):
        path = self.folder / "analysis.yaml"
        path.write_text(json.dumps(BASE | changes))
        return path

    def analysis(self, executor=None, output=None, **changes):
        return Analysis(self.config(**changes), executor=executor, output=output)


def nominal(dataset):
    return dataset.samples[SEARCH, NOMINAL]


def same_events(a, b):
    return all(np.array_equal(getattr(a, key), getattr(b, key)) for key in ("values", "weights", "ids"))


def damage(path, branch="x"):
    """Overwrite the middle of a branch's first basket, and leave the file's header and length as they are."""
    with uproot.open(path) as file:
        middle = int(file["Events"][branch].member("fBasketSeek")[0]) + 300
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(b"\xff" * 200)
