"""A heavy Higgs boson over top pairs, in 21 dimensions, from ntuples to a report.

python -m example_analyses.higgs_21d [--public HIGGS.csv.gz]
"""

from pathlib import Path

from example_analyses.common.script import launch
from example_analyses.common.search import Search, Size
from example_analyses.common.uci import run_uci

SEARCH = Search(Path(__file__).parent, Size(4000, 20_000), Size(100_000, 500_000), {"signal": (300, 2000)})

if __name__ == "__main__":
    launch(lambda: run_uci(SEARCH, SEARCH.options(__doc__, "the UCI file").parse_args(), "higgs"))
