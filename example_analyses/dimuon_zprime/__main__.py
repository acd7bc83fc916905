"""A Z' over Drell-Yan, in five dimensions with the mass withheld, from ntuples to a report.

python -m example_analyses.dimuon_zprime [--public FOLDER]
"""

from pathlib import Path

import awkward as ak
import numpy as np

from example_analyses.common.dimuon import ORIGIN, as_events, find, passes, read, take
from example_analyses.common.pythia import STAND_IN, generate
from example_analyses.common.script import launch
from example_analyses.common.search import BACKGROUND, Search, Size

SEARCH = Search(
    Path(__file__).parent,
    quick=Size(4000, 20_000),
    paper=Size(20_000, 100_000),
    signals={"zprime300": (25, 40), "zprime200": (50, 80), "zprime600": (12, 15)},
)


def main() -> None:
    """Run the example."""
    given = SEARCH.options(__doc__, "the folder that holds DiLepton_SM and DiLepton_Zprime300").parse_args()

    def events(sample: str, count: int) -> ak.Array:
        name = "SM" if sample == BACKGROUND else sample.capitalize()
        if given.public is None:
            return generate(f"dimuon_{name.lower()}", count)
        files = find(given.public, f"{name.lower()}_*.root", f"DiLepton_{name}")
        (pairs,) = take(map(read, files), [count], np.random.default_rng(given.seed))
        return as_events(pairs[passes(pairs)])

    SEARCH.run(given, events, ORIGIN if given.public else STAND_IN)


if __name__ == "__main__":
    launch(main)
