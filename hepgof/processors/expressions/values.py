"""What an expression works on: one value for each event, or a list for each.

Numbers are int64 or float64, whatever the file holds, so that nothing wraps or loses digits. NaN is a missing
value. A truth is a bool, or a float32 of 0, 1 and NaN where some are unknown.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import awkward as ak
import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Lists:
    """A list for each event, end to end."""

    counts: Array
    flat: Array

    @cached_property
    def starts(self) -> Array:
        """Where each event's list begins."""
        return np.cumsum(self.counts) - self.counts

    def reduce(self, ufunc: np.ufunc, empty: float) -> Array:
        """One value for each list."""
        filled = self.counts > 0
        if filled.all() and len(filled):
            return ufunc.reduceat(self.flat, self.starts)
        out = np.full(len(filled), empty, np.result_type(self.flat, empty))
        if len(self.flat):
            out[filled] = ufunc.reduceat(self.flat, self.starts[filled])
        return out


def from_awkward(array: Any, what: str) -> Array | Lists:
    """A branch or column as a value."""
    array = array if isinstance(array, ak.Array) else ak.Array(array)
    if array.fields or array.ndim > 2:
        parts = f"records; name one field, such as {what}.{array.fields[0]}" if array.fields else ""
        raise HepgofError(f"{what!r} holds {parts or 'lists of lists, which need a processor'}")
    if array.ndim == 1:
        return _widened(ak.to_numpy(array))
    layout = array.layout
    if isinstance(layout, ak.contents.ListOffsetArray) and layout.content.is_numpy:  # the usual case
        offsets = np.asarray(layout.offsets.data, np.int64)
        lists = Lists(np.diff(offsets), _widened(np.asarray(layout.content.data)[offsets[0] : offsets[-1]]))
        vars(lists)["starts"] = offsets[:-1] - offsets[0]
        return lists
    counts = np.ma.filled(ak.to_numpy(ak.num(array)), 0)
    return Lists(counts, _widened(ak.to_numpy(ak.flatten(array))))


def to_awkward(value: Array | Lists) -> ak.Array:
    """A value as an awkward array."""
    return ak.unflatten(value.flat, value.counts) if isinstance(value, Lists) else ak.Array(value)


def _widened(array: Array) -> Array:
    kind = array.dtype.kind
    plain = np.ma.getdata(array).astype(
        {"i": np.int64, "u": np.int64, "f": float}.get(kind, array.dtype), copy=False
    )
    return without(plain, np.ma.getmaskarray(array)) if np.ma.is_masked(array) else plain


def without(values: Array, missing: Array) -> Array:
    """The values, with some of them missing."""
    if not missing.any():
        return values
    if values.dtype.kind in "US":
        return np.where(missing, "", values)
    blank = np.array([0, np.nan], np.float32 if is_truth(values) else float)
    return np.asarray(values + blank.take(np.asarray(missing).view(np.uint8)))  # faster than np.where


def is_truth(values: Array) -> bool:
    """Whether it came from a comparison or a flag."""
    return values.dtype in (bool, np.float32)


def number(values: Array) -> Array:
    """The values for arithmetic, with a truth as 0 or 1."""
    if values.dtype.kind not in "bif":
        raise HepgofError("text is not a number; it can only be compared with == and !=")
    return values.astype(np.int64 if values.dtype == bool else float) if is_truth(values) else values


def passes(values: Array) -> Array:
    """True where it is known to hold."""
    if is_truth(values):
        return values if values.dtype == bool else values > 0
    return np.abs(number(values)) > 0


def unknown(*operands: Array) -> Array:
    """True where any of them is missing."""
    masks = [np.isnan(values) for values in operands if values.dtype.kind == "f"]
    return reduce(np.logical_or, masks) if masks else np.zeros((), bool)


def elementwise(function: Callable[..., Array], *operands: Any) -> Array | Lists:
    """A function of single values, with an event's value repeated along its lists."""
    counts = next((operand.counts for operand in operands if isinstance(operand, Lists)), None)
    if counts is None:
        return np.asarray(function(*operands))
    flat = []
    for operand in operands:
        if isinstance(operand, Lists):
            require_alike(counts, operand.counts)
            flat.append(operand.flat)
        else:
            flat.append(np.repeat(operand, counts) if operand.ndim else operand)
    return Lists(counts, function(*flat))


def require_alike(counts: Array, others: Array) -> None:
    """Refuse to pair lists that differ in length."""
    if counts is not others and not np.array_equal(counts, others):
        raise HepgofError("it combines lists of different lengths; index or reduce one of them first")


def as_lists(value: Any) -> Lists:
    """The value, which must have a list for each event."""
    if not isinstance(value, Lists):
        raise HepgofError("it indexes or reduces something that has one value for each event, not a list")
    return value


def index(value: Any, position: Any, from_end: bool = False) -> Array | Lists:
    """Items by mask or position. A position outside its list gives a missing value."""
    lists = as_lists(value)
    counts, starts = lists.counts, lists.starts
    if isinstance(position, Lists):
        if is_truth(position.flat):
            require_alike(counts, position.counts)
            kept = passes(position.flat)
            return Lists(Lists(counts, number(kept)).reduce(np.add, 0), lists.flat[kept])
        counts, starts = np.repeat(counts, position.counts), np.repeat(starts, position.counts)
        return Lists(position.counts, _pick(lists.flat, starts, counts, number(position.flat)))
    position = number(position)
    return _pick(lists.flat, starts, counts, counts + position if from_end and position < 0 else position)


def _pick(flat: Array, starts: Array, counts: Array, position: Array) -> Array:
    if position.dtype.kind == "f":
        position = np.nan_to_num(position, nan=-1).clip(-1, len(flat)).astype(np.int64)
    picked = flat.take(starts + position, mode="clip") if len(flat) else np.zeros(len(starts), flat.dtype)
    missing = counts <= position
    return without(picked, missing | (position < 0) if np.any(position < 0) else missing)
