"""Tables and columns of any library, as plain arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array

MAX_COLUMNS = 1000


def table_of(events: Any) -> tuple[Array, tuple[str, ...] | None]:
    """The (n, d) values, and the columns' names if they have any."""
    if isinstance(events, Mapping):
        keys = list(events)
    elif isinstance(events, np.ndarray):
        keys = list(events.dtype.names or ())
    else:  # awkward records, pyarrow tables, data frames
        holder = next(
            (key for key in ("column_names", "columns", "fields") if hasattr(type(events), key)), None
        )
        keys = list(getattr(events, holder)) if holder else []
    if not keys:
        values = real_numbers(events, "events")
        if values.ndim not in (1, 2) or values.shape[1:] == (0,):
            raise HepgofError(f"events must have shape (n,) or (n, d), not {values.shape}")
        values = np.ascontiguousarray(values[:, None] if values.ndim == 1 else values)
        _limit_columns(values.shape[1])
        return values, None
    _limit_columns(len(keys))
    given = [leaf for key in keys for leaf in _leaves(str(key), events[key])]
    _limit_columns(len(given))
    keys, columns = (
        [key for key, _ in given],
        [real_numbers(column, f"column {key!r}") for key, column in given],
    )
    for key, column in zip(keys, columns, strict=True):
        if column.ndim != 1:
            raise HepgofError(f"column {key!r} has shape {column.shape}; give one number per event")
        if len(column) != len(columns[0]):
            raise HepgofError(
                f"column {key!r} has {len(column)} events and column {keys[0]!r} has {len(columns[0])}"
            )
    return np.column_stack(columns), tuple(keys)


def _leaves(name: str, column: Any) -> list[tuple[str, Any]]:
    """A column, or each field of a column of records, as `met.pt`."""
    if hasattr(getattr(column, "type", None), "get_field_index"):
        fields = dict(zip([field.name for field in column.type], column.flatten(), strict=True))  # pyarrow's
    else:
        keys = getattr(column, "fields", None) or getattr(getattr(column, "dtype", None), "names", None)
        fields = {key: column[key] for key in keys or ()}
    return [leaf for key, part in fields.items() for leaf in _leaves(f"{name}.{key}", part)] or [
        (name, column)
    ]


def _limit_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise HepgofError(
            f"events have {count} columns; the limit is {MAX_COLUMNS}. Is the array transposed?"
        )


def real_numbers(values: Any, what: str) -> Array:
    """A float64 array, with NaN for None and for masked entries."""
    if hasattr(type(values), "variances") or hasattr(type(values), "source_kind"):
        raise HepgofError(f"{what} must hold one number for each event, not a {type(values).__name__}")
    try:
        values = values.detach().cpu() if hasattr(type(values), "detach") else values  # a torch tensor
        array = values.to_numpy() if hasattr(values, "to_numpy") else np.asanyarray(values)
        if array.dtype.kind in "USMmc" or (array.size and isinstance(array.flat[0], str | bytes)):
            raise TypeError
        return np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))
    except (TypeError, ValueError):
        raise HepgofError(
            f"{what} must hold plain real numbers, not text or lists of uneven length"
        ) from None


def integers(ids: Any) -> Array:
    """A new int64 array."""
    try:
        return np.asarray(ids).astype(np.int64)
    except (TypeError, ValueError, OverflowError):
        raise HepgofError("ids must be one integer for each event") from None


def require_finite(column: Array, what: str) -> None:
    """Refuse NaN and infinity."""
    if bad := int((~np.isfinite(column)).sum()):
        raise HepgofError(
            f"{what} has {bad} NaN, None or infinite values in {len(column)} events; "
            "cut those events or fill them, on both sides"
        )
