"""The command line that the examples on the authors' dimuon files share."""

import argparse
import os
from pathlib import Path

from hepgof import HepgofError


def dimuon_parser(
    description: str | None, files: str, signal: str, simulated: int
) -> argparse.ArgumentParser:
    """The shared options. `files` and `signal` are for the help, and `simulated` is a default."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    where = f"with {files}, or with Zenodo's DiLepton_SM;\nby default $HEPGOF_TEST_DATA"
    parser.add_argument(
        "folder", nargs="?", type=Path, default=os.environ.get("HEPGOF_TEST_DATA"), help=where
    )
    parser.add_argument("--signal-events", type=int, default=0, metavar="N", help=signal)
    parser.add_argument("--simulated", type=int, default=simulated, metavar="N", help="selected events")
    parser.add_argument("--seed", type=int, default=1, help="picks the data set and the toys")
    parser.add_argument("--max-significance", metavar="Z|none", help="as for hepgof run")
    parser.add_argument("--toys", type=int, metavar="N", help="in place of the config's number")
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="each run gets a folder in this one"
    )
    return parser


def parsed(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """The command line, with the shared options checked."""
    given = parser.parse_args()
    if given.folder is None:
        raise HepgofError("give the folder of the simulation, or set HEPGOF_TEST_DATA")
    if min(given.signal_events, given.seed, given.simulated - 1) < 0:
        raise HepgofError("--signal-events and --seed go from 0 up, and --simulated from 1")
    return given
