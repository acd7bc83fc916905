"""The NPLM papers' dimuon search with nuisances, from the authors' simulation to a report.

python -m example_analyses.dimuon_5d FOLDER [--signal-events 150]
"""

import argparse
import os
from pathlib import Path

import awkward as ak
import numpy as np

from example_analyses.common.dimuon import ORIGIN, as_events, find, passes, read, take
from example_analyses.common.script import launch
from example_analyses.common.search import config_text, run_in
from hepgof import HepgofError

EXPECTED = 20_000
SIGNAL_MASS = 200.0


def main() -> None:
    """Run the example."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    where = "with sm_*.root and eft.root, or with Zenodo's DiLepton_SM;\nby default $HEPGOF_TEST_DATA"
    parser.add_argument(
        "folder", nargs="?", type=Path, default=os.environ.get("HEPGOF_TEST_DATA"), help=where
    )
    parser.add_argument("--signal-events", type=int, default=0, metavar="N", help="EFT events above 200 GeV")
    parser.add_argument("--simulated", type=int, default=120_000, metavar="N", help="selected events")
    parser.add_argument("--seed", type=int, default=1, help="picks the data set and the toys")
    parser.add_argument("--max-significance", metavar="Z|none", help="as for hepgof run")
    parser.add_argument("--toys", type=int, metavar="N", help="in place of the config's number")
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="each run gets a folder in this one"
    )
    given = parser.parse_args()
    if given.folder is None:
        raise HepgofError("give the folder of the simulation, or set HEPGOF_TEST_DATA")
    if min(given.signal_events, given.seed, given.simulated - 1) < 0:
        raise HepgofError("--signal-events and --seed go from 0 up, and --simulated from 1")

    def ntuples() -> tuple[ak.Array, ak.Array]:
        rng = np.random.default_rng(given.seed)
        background = map(read, find(given.folder, "sm_*.root", "DiLepton_SM"))
        simulation, data = take(background, [given.simulated, rng.poisson(EXPECTED)], rng)
        if given.signal_events:
            excess = map(read, find(given.folder, "eft.root", "DiLepton_EFT06"))
            heavy = (pairs[passes(pairs, SIGNAL_MASS)] for pairs in excess)
            data = rng.permutation(np.concatenate([data, *take(heavy, [given.signal_events], rng)]))
        return as_events(data), as_events(simulation)

    label = f"{ORIGIN}; {given.signal_events} EFT events added"
    config = config_text(Path(__file__).with_name("analysis.yaml"), label, {"seed": given.seed})
    name = f"dimuon_5d_{given.simulated}_eft-{given.signal_events}_seed-{given.seed}"
    run_in(given.output / name, config, ntuples, ORIGIN, given)


if __name__ == "__main__":
    launch(main)
