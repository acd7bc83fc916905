"""The UCI SUSY and HIGGS data sets, as the branches of an ntuple."""

import argparse
import gzip
import io
from itertools import islice
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from example_analyses.common.pythia import STAND_IN, generate
from example_analyses.common.search import BACKGROUND, Search
from hepgof import HepgofError
from hepgof.io.delimited import read_delimited
from hepgof.types import Array

_UCI_COLUMNS = {"susy": (9, 19), "higgs": (22, 29)}  # with the label; without and with the derived ones
_LINES = 100_000  # read at a time


def run_uci(search: Search, given: argparse.Namespace, kind: str) -> None:
    """Run the "susy" or "higgs" example on the UCI file that was given, or else on the stand-in."""
    if given.public is None:
        search.run(given, lambda sample, count: generate(f"{kind}_{sample}", count), STAND_IN)
        return
    search.run(
        given,
        lambda sample, count: read_uci(given.public, kind, sample != BACKGROUND, count),
        f"UCI {kind.upper()} simulation from {given.public.name}",
        processor_options={"preselected": True},
    )


def read_uci(path: Path, kind: str, signal: bool, count: int) -> ak.Array:
    """The first `count` signal or background events of SUSY.csv.gz or HIGGS.csv.gz. The rest is not read."""
    parts: list[Array] = []
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while sum(map(len, parts)) < count and (lines := b"".join(islice(file, _LINES))).strip():
                table = read_delimited(io.BytesIO(lines), str(path))
                rows = np.column_stack([table.numbers(name) for name in table.kinds]).astype(np.float32)
                if rows.shape[1] not in _UCI_COLUMNS[kind] or not np.isin(rows[:, 0], (0, 1)).all():
                    raise HepgofError(
                        f"{path} is not the UCI {kind.upper()} file, whose {_UCI_COLUMNS[kind][1]} "
                        "columns start with a label of 0 or 1"
                    )
                parts.append(rows[rows[:, 0] == signal, 1:])
    except (OSError, EOFError) as error:
        raise HepgofError(f"cannot read {path}: {error}") from error
    if (found := sum(map(len, parts))) < count:
        sample = "signal" if signal else "background"
        raise HepgofError(f"{path} has {found:,} {sample} events, and this size needs {count:,}")
    x = np.concatenate(parts)[:count]
    leptons = 6 if kind == "susy" else 3
    branches = {"Lepton": _objects(x[:, :leptons], "pt", "eta", "phi")}
    branches |= {"MET_pt": x[:, leptons], "MET_phi": x[:, leptons + 1]}
    if kind == "higgs":
        branches["Jet"] = _objects(x[:, 5:21], "pt", "eta", "phi", "btag")
    return ak.Array(branches)


def _objects(columns: Array, *fields: str) -> Any:
    """Columns that give each object's fields in turn, as a list of objects for each event."""
    step = len(fields)
    return ak.zip({field: ak.from_regular(columns[:, k::step].copy()) for k, field in enumerate(fields)})
