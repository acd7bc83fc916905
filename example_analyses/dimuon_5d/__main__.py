"""The NPLM papers' dimuon search with nuisances, from the authors' simulation to a report.

python -m example_analyses.dimuon_5d FOLDER [--signal-events 150]
"""

from pathlib import Path

import awkward as ak
import numpy as np

from example_analyses.common.dimuon import ORIGIN, as_events, find, passes, read, take
from example_analyses.common.dimuon_options import dimuon_parser, parsed
from example_analyses.common.script import launch
from example_analyses.common.search import config_text, run_in

EXPECTED = 20_000
SIGNAL_MASS = 200.0


def main() -> None:
    """Run the example."""
    given = parsed(dimuon_parser(__doc__, "sm_*.root and eft.root", "EFT events above 200 GeV", 120_000))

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
