"""Events: a table of features, with optional weights and identities."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.types import Array

MAX_COLUMNS = 1000
_PROBES = 4000  # reference events that show whether a column repeats values


class Sample:
    """Events as an (n, d) float64 table.

    Args:
        events: An (n,) or (n, d) array, a mapping of columns, an awkward record array or a data frame.
        weights: One per event, of either sign.
        ids: One integer per event. Events with equal ids in two samples are the same event: that pairs a
            varied sample with its nominal, and finds events that two regions share.
        names: Column names for a bare array.
    """

    values: Array
    names: tuple[str, ...] | None
    weights: Array | None
    ids: Array | None

    def __init__(
        self, events: Any, weights: Any = None, *, ids: Any = None, names: Sequence[str] | None = None
    ) -> None:
        if isinstance(events, Sample):
            self.values, self.names = events.values, events.names
            weights = events.weights if weights is None else weights
            ids = events.ids if ids is None else ids
        else:
            self.values, self.names = _table(events)
        if names is not None:
            self.names = (names,) if isinstance(names, str) else tuple(names)
        if self.names is not None and len(set(self.names)) != self.values.shape[1]:
            raise HepgofError(f"{self.values.shape[1]} columns need as many distinct names, not {self.names}")
        if not isinstance(events, Sample) and not np.isfinite(self.values).all():
            for label, column in zip(self.labels, self.values.T, strict=True):
                _require_finite(column, f"column {label!r}")
        self.weights = None if weights is None else self._per_event(_numbers(weights, "weights"), "weights")
        if self.weights is not None:
            _require_finite(self.weights, "the column of weights")
        self.ids = None if ids is None else self._per_event(_integers(ids), "ids")

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        kind = "events" if self.weights is None else "weighted events"
        return f"Sample({len(self):,} {kind}; {', '.join(self.labels)})"

    def __getitem__(self, rows: Any) -> "Sample":
        """The events that a slice, mask or index array picks."""
        part = copy.copy(self)
        part.values = self.values[rows]
        part.weights = None if self.weights is None else self.weights[rows]
        part.ids = None if self.ids is None else self.ids[rows]
        return part

    @property
    def labels(self) -> tuple[str, ...]:
        """The columns' names; x0, x1, ... where they have none."""
        return self.names or tuple(f"x{i}" for i in range(self.values.shape[1]))

    def index(self, column: str) -> int:
        """The position of a column."""
        if column not in self.labels:
            raise HepgofError(f"there is no column {column!r}; {suggest(column, self.labels)}")
        return self.labels.index(column)

    def select(self, columns: Sequence[str]) -> "Sample":
        """The same events with only these columns, in this order."""
        part = copy.copy(self)
        if tuple(columns) != self.labels:
            part.values = np.ascontiguousarray(self.values[:, [self.index(name) for name in columns]])
        part.names = tuple(columns)
        return part

    def aligned(self, reference: "Sample", what: str) -> "Sample":
        """These events with the reference's columns: by name where both have names, else by position.

        Where only one side has single precision, a value that the reference repeats is made equal on both.
        """
        if self.names is not None and reference.names is not None:
            if set(self.names) != set(reference.names):
                only_here = sorted(set(self.names) - set(reference.names))
                only_there = sorted(set(reference.names) - set(self.names))
                raise HepgofError(
                    f"the columns of {what} and of the reference differ: "
                    f"only {what} has {only_here}, only the reference has {only_there}"
                )
            return _snapped(self.select(reference.names), reference)
        if self.values.shape[1] != reference.values.shape[1]:
            raise HepgofError(
                f"{what} has {self.values.shape[1]} columns and the reference has {reference.values.shape[1]}"
            )
        return _snapped(self, reference)

    def _per_event(self, values: Array, what: str) -> Array:
        if values.shape != (len(self),):
            raise HepgofError(f"{what} have shape {values.shape}, but there are {len(self)} events")
        return values


@dataclass(frozen=True, eq=False)
class Process:
    """One simulated process of a reference. A list of them is a source.

    With a `cross_section`, each weight is multiplied by cross_section × luminosity / sum_of_weights, where
    `sum_of_weights` is the sum of the generator weights *before any cut* (for unweighted events, the number
    generated). Without one, the weights already give the yield.
    """

    name: str
    events: Any
    _: KW_ONLY
    cross_section: float | None = None
    luminosity: float | None = None
    sum_of_weights: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "events", Sample(self.events))
        factors = {key: getattr(self, key) for key in ("cross_section", "luminosity", "sum_of_weights")}
        if all(value is None for value in factors.values()):
            if self.events.weights is None:
                raise HepgofError(f"process {self.name!r} has no yield: give it weights or a cross_section")
            return
        for key, value in factors.items():
            if value is None or not 0 < value < np.inf:
                raise HepgofError(f"process {self.name!r} needs a positive {key} for its yield, not {value}")

    @property
    def scale(self) -> float:
        """The factor on each event's weight."""
        if self.cross_section is None or self.luminosity is None or self.sum_of_weights is None:
            return 1.0
        return self.cross_section * self.luminosity / self.sum_of_weights


def weights_of(sample: Sample) -> Array:
    """The weights, which are 1 for unweighted events."""
    return np.ones(len(sample)) if sample.weights is None else sample.weights


def join(samples: Sequence[Sample]) -> Sample:
    """Samples with the same columns, end to end."""
    whole = copy.copy(samples[0])
    whole.values = np.concatenate([sample.values for sample in samples])
    if any(sample.weights is not None for sample in samples):
        whole.weights = np.concatenate([weights_of(sample) for sample in samples])
    ids = [sample.ids for sample in samples if sample.ids is not None]
    whole.ids = np.concatenate(ids) if len(ids) == len(samples) else None
    return whole


@np.errstate(over="ignore")
def _snapped(sample: Sample, reference: Sample) -> Sample:
    """0.1 in float32 is not 0.1 in float64, and every test would tell two such spikes apart."""
    values, probes = sample.values, reference.values[:: 1 + len(reference) // _PROBES]
    for j in range(values.shape[1] if len(sample) and len(reference) else 0):
        if (
            _is_single(values[:, j]) == _is_single(probes[:, j])
            or len(np.unique(probes[:, j])) > len(probes) - 4
        ):
            continue
        levels, counts = np.unique(reference.values[:, j], return_counts=True)
        levels = levels[counts > 1]
        rounded, own = levels.astype(np.float32), values[:, j].astype(np.float32)
        nearest = np.searchsorted(rounded, own).clip(max=len(levels) - 1)
        values = values.copy() if values is sample.values else values
        values[:, j] = np.where(rounded[nearest] == own, levels[nearest], values[:, j])
    if values is not sample.values:
        sample = copy.copy(sample)
        sample.values = values
    return sample


def _is_single(column: Array) -> bool:
    return all(np.array_equal(part, part.astype(np.float32)) for part in (column[:100], column))


def _table(events: Any) -> tuple[Array, tuple[str, ...] | None]:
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
        values = _numbers(events, "events")
        if values.ndim not in (1, 2) or values.shape[1:] == (0,):
            raise HepgofError(f"events must have shape (n,) or (n, d), not {values.shape}")
        values = np.ascontiguousarray(values[:, None] if values.ndim == 1 else values)
        _limit_columns(values.shape[1])
        return values, None
    _limit_columns(len(keys))
    columns = [_numbers(events[key], f"column {key!r}") for key in keys]
    for key, column in zip(keys, columns, strict=True):
        if column.ndim != 1:
            raise HepgofError(f"column {key!r} has shape {column.shape}; give one number per event")
        if len(column) != len(columns[0]):
            raise HepgofError(
                f"column {key!r} has {len(column)} events and column {keys[0]!r} has {len(columns[0])}"
            )
    return np.column_stack(columns), tuple(str(key) for key in keys)


def _limit_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise HepgofError(
            f"events have {count} columns; the limit is {MAX_COLUMNS}. Is the array transposed?"
        )


def _numbers(values: Any, what: str) -> Array:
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


def _integers(ids: Any) -> Array:
    try:
        return np.asarray(ids).astype(np.int64)
    except (TypeError, ValueError, OverflowError):
        raise HepgofError("ids must be one integer for each event") from None


def _require_finite(column: Array, what: str) -> None:
    if bad := int((~np.isfinite(column)).sum()):
        raise HepgofError(
            f"{what} has {bad} NaN, None or infinite values in {len(column)} events; "
            "cut those events or fill them, on both sides"
        )
