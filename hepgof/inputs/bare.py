"""Bare arrays, which can be events or the contents of bins. Taking one for the other is a false discovery."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram, is_whole
from hepgof.types import Array

_SHORT = 200  # entries; fewer are no exact sample of events, and more whole numbers on both sides are events


def numbers_of(source: Any) -> Array | None:
    """A list, array or series of numbers; None for a table, a Sample or anything else."""
    named = hasattr(source, "columns") or hasattr(source, "column_names") or getattr(source, "fields", None)
    if named or getattr(getattr(source, "dtype", None), "names", None):
        return None
    if not (isinstance(source, list | tuple | np.ndarray) or hasattr(source, "to_list")):
        return None
    try:
        values = np.asarray(source.filled(0) if np.ma.isMaskedArray(source) else source, float)
    except (TypeError, ValueError):
        return None
    return values if values.ndim and values.size else None


def as_exact(source: Any, total: float | None) -> Any:
    """An exact prediction, with arrays that cannot be events made histograms.

    Without a stated `total`, events would predict no yield. With one, bins are few, or sum to it or to 1.
    """
    if isinstance(source, Mapping):
        arrays = total is None and source and all(numbers_of(part) is not None for part in source.values())
        return {name: Histogram(part) for name, part in source.items()} if arrays else source
    if (values := numbers_of(source)) is None:
        return source
    if total is None:
        return Histogram(source)
    if not _are_contents(values):
        return source
    normalised = not is_whole(values).all() and np.isclose(values.sum(), [1, total], rtol=1e-6).any()
    return Histogram(source) if len(values) <= _SHORT or normalised else source


def refuse_counts(data: Any, reference: Any, total: float | None = None) -> None:
    """Refuse two arrays that look like counts and their prediction.

    A stated `total` settles it unless the data's sum is nearer to it than their length is.
    """
    counts = _counts_of(data)
    predicted = None if counts is None else numbers_of(reference)
    if counts is None or predicted is None or (len(counts), counts.size) != (len(predicted), predicted.size):
        return
    if total is None:
        suspect = np.isfinite(predicted).all() and (len(counts) <= _SHORT or not is_whole(predicted).all())
    else:
        as_events, as_bins = np.abs(np.log(np.array([len(counts), counts.sum() + 0.5]) / total))
        suspect = as_bins < as_events and as_events > min(3 / np.sqrt(total), 1)
    if suspect:
        raise HepgofError(
            "these two arrays could be bin contents or events: wrap the reference in hepgof.Histogram if "
            "they are bins, or both in hepgof.Sample if they are events"
        )


def refuse_counts_in(data: Any, settings: Iterable[Any]) -> None:
    """Refuse one whole number for each bin of a `bins` setting, as the events of a continuous law."""
    edges = [bins for bins in settings if isinstance(bins, tuple) and len(bins) > 2]
    counts = _counts_of(data) if edges else None
    if counts is not None and any(counts.shape == (len(bins) - 1,) for bins in edges):
        raise HepgofError(
            "the data look like one count for each bin: give hepgof.Histogram(counts, edges=...) and leave "
            "out bins=, or wrap them in hepgof.Sample if they are events"
        )


def _counts_of(data: Any) -> Array | None:
    values = numbers_of(data)
    return values if values is not None and _are_contents(values) and is_whole(values).all() else None


def _are_contents(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() < np.inf)
