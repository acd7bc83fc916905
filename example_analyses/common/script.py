"""What every example's script has: the same options, labelled ntuples, and one-line errors."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import awkward as ak
import uproot

from hepgof import HepgofError
from hepgof.io.atomic import atomic

_BASKET = 100_000  # events


def options(description: str | None) -> argparse.ArgumentParser:
    """A parser with --size and --output."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", choices=("quick", "paper"), default="quick", help="quick by default")
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="each run gets a folder in this one"
    )
    return parser


def launch(main: Callable[[], Any]) -> None:
    """Run a script. Bad input ends in one line and exit status 1, as on hepgof's command line."""
    try:
        main()
    except HepgofError as error:
        sys.exit(f"error: {error}")


def write_ntuple(path: Path, events: ak.Array, origin: str) -> None:
    """Write the tree Events, with a branch such as Jet_pt for each field. Its title says what they are."""
    with atomic(path) as temporary, uproot.recreate(temporary) as file:
        tree = file.mktree("Events", {field: events[field].type.content for field in events.fields}, origin)
        for start in range(0, len(events), _BASKET):
            tree.extend({field: events[field][start : start + _BASKET] for field in events.fields})
