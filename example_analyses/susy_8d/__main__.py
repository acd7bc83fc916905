"""Chargino pairs over W W, in eight dimensions, from ntuples to a report.

python -m example_analyses.susy_8d [--public SUSY.csv.gz]
"""

from pathlib import Path

from example_analyses.common.script import launch
from example_analyses.common.search import Search, Size
from example_analyses.common.uci import run_uci

SEARCH = Search(Path(__file__).parent, Size(5000, 25_000), Size(100_000, 500_000), {"signal": (120, 500)})

if __name__ == "__main__":
    launch(lambda: run_uci(SEARCH, SEARCH.options(__doc__, "the UCI file").parse_args(), "susy"))
