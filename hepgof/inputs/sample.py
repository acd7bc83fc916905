"""Events: a table of features, with optional weights and identities."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.arrays import integers, real_numbers, require_finite, table_of
from hepgof.inputs.histogram import are_histograms
from hepgof.inputs.roles import likely_weights, numbers_events, role_of, weight_among
from hepgof.types import Array

_ARRAYS = frozenset({"values", "weights", "ids"})
_PROBES = 4000  # reference events that show whether a column repeats values


class Sample:
    """Events as an (n, d) float64 table.

    Args:
        events: An (n,) or (n, d) array, a mapping of columns, an awkward record array or a data frame.
        weights: One per event, of either sign. Without them, a test takes a table's column `weight`, or its
            only column that looks like weights. No such column is tested, nor are run and event numbers,
            unless `features` names them.
        ids: One integer per event. Events with equal ids in two samples are the same event: that pairs a
            varied sample with its nominal, and finds events that two regions share.
        names: Column names, as for a bare array. None of these columns is taken for weights.
    """

    values: Array
    names: tuple[str, ...] | None
    weights: Array | None
    ids: Array | None
    lent: frozenset[str] = frozenset()  # the arrays that may be the caller's, which a Reference copies
    final = False  # nobody changes its other arrays
    unsorted = False  # it is a table whose columns may still include weights
    implied = False  # its weights were not stated, but found by their name
    undecided: tuple[str, ...] = ()  # its file's columns, of which any could be its weights

    def __init__(
        self, events: Any, weights: Any = None, *, ids: Any = None, names: Sequence[str] | None = None
    ) -> None:
        if isinstance(events, Sample):
            vars(self).update(vars(events), lent=events.lent if events.final else _ARRAYS)
        else:
            self.values, self.names = table_of(events)
            self.weights = self.ids = None
            self.unsorted = self.names is not None
            if self.names is None and _may_share(self.values, events):
                self.lent = frozenset({"values"})
        if names is not None:
            self.unsorted = False
            self.names = (names,) if isinstance(names, str) else tuple(names)
        if self.names is not None and len(set(self.names)) != self.values.shape[1]:
            raise HepgofError(f"{self.values.shape[1]} columns need as many distinct names, not {self.names}")
        if not isinstance(events, Sample) and not np.isfinite(self.values).all():
            for label, column in zip(self.labels, self.values.T, strict=True):
                require_finite(column, f"column {label!r}")
        if weights is not None:
            self.weights, self.implied = self._per_event(real_numbers(weights, "weights"), "weights"), False
            require_finite(self.weights, "the column of weights")
            self.undecided = ()
            self.lent = (
                self.lent | {"weights"} if _may_share(self.weights, weights) else self.lent - {"weights"}
            )
        if ids is not None:
            self.ids, self.lent = self._per_event(integers(ids), "ids"), self.lent - {"ids"}

    @classmethod
    def from_stored(cls, **fields: Any) -> "Sample":
        """The sample of arrays that were just read."""
        return cls(**fields).released()

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        kind = "events" if self.weights is None else "weighted events"
        return f"Sample({len(self):,} {kind}; {', '.join(self.labels)})"

    def __getitem__(self, rows: Any) -> "Sample":
        """The events that a slice, mask or index array picks."""
        part = copy.copy(self)
        numbered = isinstance(rows, np.ndarray) and rows.dtype.kind == "i"  # `take` is several times faster
        part.values = self.values.take(rows, axis=0) if numbered else self.values[rows]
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
            part.lent -= {"values"}
        part.names = tuple(columns)
        return part

    def released(self) -> "Sample":
        """The same events, whose arrays nobody will change, so that a `Reference` need not copy them."""
        part = copy.copy(self)
        part.lent, part.final = frozenset(), True
        return part

    def weighted(self, features: Collection[str] = (), numbered: bool = False) -> "Sample":
        """As a prediction: a table's columns of weights leave it, and one weights it if nothing does.

        Its run and event numbers leave too, unless it stays `numbered`.
        """
        weight_among(self.undecided, "the prediction's file", 'choose with read(weight=), where "1" is none')
        part = copy.copy(self._sorted(features, observed=False, numbered=numbered))
        part.implied = False
        return part

    def observed(self, features: Collection[str] = ()) -> "Sample":
        """The same as data, where a column of weights that is the same in every event means nothing."""
        part = self._sorted(features, observed=True)
        if part.implied and not (len(part) and np.ptp(weights_of(part))):
            part = copy.copy(part)
            part.weights, part.implied, part.lent = None, False, part.lent - {"weights"}
        return part

    def _sorted(self, features: Collection[str], observed: bool, numbered: bool = False) -> "Sample":
        if not self.unsorted:
            return self
        columns = dict(zip(self.labels, self.values.T, strict=True))
        spare = [name for name in columns if role_of(name) == "weight" and name not in features]
        if len(spare) == len(columns):  # nothing else could be tested
            spare = []
        kept = [name for name in columns if name not in spare]
        numbers = [name for name in kept if name not in features and numbers_events(name, columns[name])]
        part = self.select([name for name in kept if numbered or name not in numbers] or kept)
        part.unsorted = False
        if self.weights is None:
            varying = [name for name in spare if len(self) and np.ptp(columns[name])]
            choices = likely_weights(varying if observed else spare)
            if len(choices) > 1 and (observed or not varying):  # no choice could change the test
                choices = []
            if weight := weight_among(choices, "the table", "choose with hepgof.Sample(table, weights)"):
                part.weights, part.implied = columns[weight].copy(), True
        return part

    def aligned(self, reference: "Sample", what: str) -> "Sample":
        """These events with the reference's columns: by name where both have names, else by position.

        Where only one side has single precision, a value that the reference repeats is made equal on both.
        """
        if self.unsorted or self.implied:
            return self.observed(reference.labels).weighted().aligned(reference, what)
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

    In place of events it may hold a histogram, or a mapping from regions to histograms. `from_data` is set
    by a `DataBackground`.
    """

    name: str
    events: Any
    _: KW_ONLY
    cross_section: float | None = None
    luminosity: float | None = None
    sum_of_weights: float | None = None
    from_data: Any = False

    def __post_init__(self) -> None:
        if not self.binned:
            object.__setattr__(self, "events", Sample(self.events))
        factors = {key: getattr(self, key) for key in ("cross_section", "luminosity", "sum_of_weights")}
        if all(value is None for value in factors.values()):
            if not self.binned and self.events.weights is None and not _may_hold_weights(self.events):
                raise HepgofError(f"process {self.name!r} has no yield: give it weights or a cross_section")
            return
        for key, value in factors.items():
            if value is None or not 0 < value < np.inf:
                raise HepgofError(f"process {self.name!r} needs a positive {key} for its yield, not {value}")
        if not self.binned and _may_be_a_count(self.sum_of_weights or 0, self.events):
            raise HepgofError(
                f"the file of process {self.name!r} has weights, but its sum_of_weights could be a number "
                'of events; name the column with read(weight=), or give weight="1" if it is'
            )

    @property
    def binned(self) -> bool:
        """Whether it holds histograms."""
        return are_histograms(self.events)

    @property
    def scale(self) -> float:
        """The factor on each event's weight."""
        if self.cross_section is None or self.luminosity is None or self.sum_of_weights is None:
            return 1.0
        return self.cross_section * self.luminosity / self.sum_of_weights


def _may_hold_weights(sample: Sample) -> bool:
    return sample.unsorted and "weight" in map(role_of, sample.labels)


def _may_be_a_count(total: float, sample: Sample) -> bool:
    """Whether `total` could count events, so that weights which nobody named would give a wrong yield."""
    return sample.implied and total % 1 == 0 and total >= len(sample) and (weights_of(sample) != 1).any()


def _may_share(array: Array, given: Any) -> bool:
    """Whether an array that was made from `given` may be its memory, and no copy."""
    if isinstance(given, np.ndarray):
        return np.may_share_memory(array, given)
    return not isinstance(given, list | tuple)


def weights_of(sample: Sample) -> Array:
    """The weights, which are 1 for unweighted events."""
    return np.ones(len(sample)) if sample.weights is None else sample.weights


def join(samples: Sequence[Sample]) -> Sample:
    """Samples with the same columns, end to end."""
    whole = copy.copy(samples[0])
    whole.lent = frozenset()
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
