"""Write the Pythia stand-ins as float32 arrays of features, for the sensitivity benchmarks.

    python -m example_analyses.standins FOLDER [NAME ...]

Momenta are in GeV. The dimuon columns are pt1, pt2, eta1, eta2, dphi and mass; the others follow the UCI
files. Files that exist are kept.
"""

import argparse
from pathlib import Path

import awkward as ak
import numpy as np

from example_analyses.common.pythia import generate, pair_mass
from hepgof.io.atomic import atomic

SIZES = {
    "dimuon_zprime200": 5000,
    "dimuon_zprime300": 5000,
    "dimuon_zprime600": 5000,
    "susy_signal": 20_000,
    "higgs_signal": 20_000,
    "dimuon_sm": 150_000,
    "susy_background": 600_000,
    "higgs_background": 600_000,
}


def features(events: ak.Array) -> np.ndarray:
    """The papers' features."""
    if "Muon" in events.fields:
        a, b = events["Muon"][:, 0], events["Muon"][:, 1]
        dphi = (ak.values_astype(a.phi, float) - b.phi + np.pi) % (2 * np.pi) - np.pi
        columns = [a.pt, b.pt, a.eta, b.eta, dphi, pair_mass(a, b)]
    else:
        leptons = range(1 if "Jet" in events.fields else 2)
        columns = [events["Lepton"][:, i][key] for i in leptons for key in ("pt", "eta", "phi")]
        columns += [events["MET_pt"], events["MET_phi"]]
        if "Jet" in events.fields:
            columns += [events["Jet"][:, i][key] for i in range(4) for key in ("pt", "eta", "phi", "btag")]
    return np.column_stack([ak.to_numpy(column) for column in columns]).astype(np.float32)


def main() -> None:
    """Write each missing array."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(SIZES)}; all by default")
    arguments = parser.parse_args()
    for name in arguments.names or SIZES:
        if name not in SIZES:
            parser.error(f"there is no stand-in {name!r}; the choices are {', '.join(SIZES)}")
        if not (path := arguments.folder / f"{name}.npy").exists():
            values = features(generate(name, SIZES[name]))
            with atomic(path) as temporary:
                np.save(temporary, values)
        print(path, flush=True)


if __name__ == "__main__":
    main()
