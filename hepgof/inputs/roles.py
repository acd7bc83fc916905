"""What a column of numbers is, by its name. Tables in files and in Python follow the same rules."""

import re
from collections.abc import Iterable, Sequence

from hepgof.errors import HepgofError

_IDENTITY = re.compile(
    r"(run|lumi|luminosityblock|lumi(block|section)|ls|event|evt|entry|row|(mc)?channelnumber|dsid)"
    r"(n|no|nr|nb|num|number|id|index)?|id|uid|index|idx|bunchcrossing|bcid|timestamp|indexlevel\d+|unnamed\d*"
)
_WEIGHT = re.compile(r".*(weight|wgt)(?!ed).*|w|wt")


def role_of(name: str) -> str:
    """One of "identity", "weight" and "feature"."""
    letters = re.sub(r"[\W_]", "", name.lower())
    if _IDENTITY.fullmatch(letters):
        return "identity"
    return "weight" if _WEIGHT.fullmatch(letters) else "feature"


def weight_among(columns: Iterable[str], table: str, remedy: str) -> str | None:
    """The column `weight`, or else the only one that looks like weights.

    To overlook it would make a good simulation disagree, so several are refused.
    """
    names = [name for name in columns if role_of(name) == "weight"]
    plain = [name for name in names if name.lower() in ("weight", "weights")]
    if len(plain or names) > 1:
        raise HepgofError(f"{table} has several columns that look like weights ({listing(names)}); {remedy}")
    return next(iter(plain or names), None)


def listing(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
