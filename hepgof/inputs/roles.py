"""What a column of numbers is, by its name. Tables in files and in Python follow the same rules."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array

_IDENTITY = re.compile(
    r"(run|lumi|luminosityblock|lumi(block|section)|ls|event|evt|entry|row|(mc)?channelnumber|dsid)"
    r"(n|no|nr|nb|num|number|id|index)?|id|uid|index|idx|bunchcrossing|bcid|timestamp|indexlevel\d+|unnamed\d*"
)
_RUN = re.compile(r"run(n|no|nr|nb|num|number|id)?")
_LUMI = re.compile(r"(lumi|luminosityblock|lumi(block|section)|ls)(n|no|nr|nb|num|number|id)?")
_WEIGHT = re.compile(r".*(weight|wgt)(?!ed).*|w|wt")
_COUNTER = re.compile(r"n[A-Z]{2}")  # the length of a list of weights, such as NanoAOD's nPSWeight


def role_of(name: str) -> str:
    """One of "identity", "weight" and "feature"."""
    letters = _letters(name)
    if _IDENTITY.fullmatch(letters):
        return "identity"
    return "weight" if _WEIGHT.fullmatch(letters) else "feature"


def numbers_events(name: str, column: Array) -> bool:
    """Whether it holds run, lumi or event numbers, and not a particle's `id` or a pixel's `row`."""
    if role_of(name) != "identity" or (column % 1).any():
        return False
    return bool(run_among([name]) or lumi_among([name])) or 2 * len(np.unique(column)) >= len(column)


def run_among(columns: Iterable[str]) -> str | None:
    """The column of run numbers, if there is one."""
    return next((name for name in columns if _RUN.fullmatch(_letters(name))), None)


def lumi_among(columns: Iterable[str]) -> str | None:
    """The column that numbers the lumi blocks, if there is one."""
    return next((name for name in columns if _LUMI.fullmatch(_letters(name))), None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def likely_weights(columns: Iterable[str]) -> list[str]:
    """The column `weight`, or else all that look like weights."""
    names = [name for name in columns if role_of(name) == "weight" and not _COUNTER.match(name)]
    return [name for name in names if name.lower() in ("weight", "weights")] or names


def weight_among(columns: Iterable[str], table: str, remedy: str) -> str | None:
    """A prediction's weights. Overlooked, they make a good simulation disagree, so several are refused."""
    if len(names := likely_weights(columns)) > 1:
        raise HepgofError(f"{table} has several columns that look like weights ({listing(names)}); {remedy}")
    return next(iter(names), None)


def listing(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
