"""Small synthetic dimuon ntuples, and a config that finds the resonance in their data."""

from importlib import resources
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from hepgof.errors import HepgofError
from hepgof.io.atomic import atomic
from hepgof.types import Array

# Events in the demo's luminosity before any cut, as its cross sections give them.
_YIELDS = {"drell_yan": 2400, "top": 200, "resonance": 70}
_SIMULATED = {"drell_yan_0": 10_000, "drell_yan_1": 10_000, "top": 2000}


def write_demo(folder: Path) -> Path:
    """Write the ntuples and the config, and return the config's path. Files that are there stay."""
    config, text = folder / "analysis.yaml", resources.files(__package__).joinpath("demo.yaml").read_bytes()
    if config.is_file() and config.read_bytes() != text:
        raise HepgofError(f"{config} is not the demo's own; use hepgof run on it, or another --output")
    rng = np.random.default_rng(1)
    for name, count in _SIMULATED.items():
        pairs = _pairs(name.rstrip("_01"), count, rng)
        _write(folder / "ntuples" / f"{name}.root", pairs, genWeight=rng.normal(1, 0.1, count))
    data = rng.permutation(np.concatenate([_pairs(name, rng.poisson(n), rng) for name, n in _YIELDS.items()]))
    event = np.arange(len(data))
    numbers = {"run": 1 + event // 1000, "luminosityBlock": 1 + event % 1000 // 50, "event": 1 + event}
    _write(folder / "ntuples" / "data.root", data, **numbers)
    with atomic(config) as temporary:
        temporary.write_bytes(text)
    return config


def _pairs(process: str, count: int, rng: np.random.Generator) -> Array:
    """(events, 2 muons, pt eta phi), the harder muon first."""
    if process == "drell_yan":
        mass = 70 * (1 + rng.pareto(4.0, count))
    else:
        mass = 50 + rng.gamma(3, 22, count) if process == "top" else rng.normal(250, 6, count)
    half_gap, centre = rng.normal(0, 0.55, count), rng.normal(0, 0.9, count)
    pt = (mass / (2 * np.cosh(half_gap)))[:, None] * rng.lognormal(
        0, 0.2 if process == "top" else 0.07, (count, 2)
    )
    eta = centre[:, None] + half_gap[:, None] * [1, -1]
    phi = rng.uniform(0, 2 * np.pi, (count, 1)) + rng.normal([0, np.pi], 0.1, (count, 2))
    return np.stack([-np.sort(-pt), eta, phi % (2 * np.pi) - np.pi], axis=-1)


def _write(path: Path, pairs: Array, **flat: Array) -> None:
    if path.exists():
        return
    columns = {key: pairs[..., j].astype(np.float32) for j, key in enumerate(("pt", "eta", "phi"))}
    muons = ak.zip({key: ak.from_regular(column) for key, column in columns.items()})
    with atomic(path) as temporary, uproot.recreate(temporary) as file:
        file.mktree("Events", {"Muon": muons, **flat})
