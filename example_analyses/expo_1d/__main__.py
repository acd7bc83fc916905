"""Expo-1D: a falling spectrum with a small excess, from ntuples to a report.

python -m example_analyses.expo_1d [--nuisances]
"""

from pathlib import Path

import awkward as ak
from scipy import stats

from example_analyses.common.script import launch
from example_analyses.common.search import BACKGROUND, Search, Size
from hepgof.numerics.randomness import stream

SEARCH = Search(
    Path(__file__).parent,
    quick=Size(2000, 40_000),
    paper=Size(2000, 200_000, 20_000),
    signals={"bulk_peak": (130, 90), "tail_peak": (15, 10), "smooth_excess": (180, 90)},
)
SHAPES = {
    BACKGROUND: stats.expon(),
    "bulk_peak": stats.norm(1.6, 0.16),
    "tail_peak": stats.norm(6.4, 0.16),
    "smooth_excess": stats.gamma(3),
}


def main() -> None:
    """Run the example."""
    parser = SEARCH.options(__doc__)
    parser.add_argument("--nuisances", action="store_true", help="5%% on the scale and on the normalisation")
    given = parser.parse_args()

    def events(sample: str, count: int) -> ak.Array:
        return ak.Array({"x": SHAPES[sample].rvs(count, random_state=stream(given.seed, sample))})

    config = "analysis_nuisances.yaml" if given.nuisances else "analysis.yaml"
    SEARCH.run(given, events, "drawn from the benchmark's densities", config)


if __name__ == "__main__":
    launch(main)
