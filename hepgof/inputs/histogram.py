"""Histograms from any library, as plain arrays."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.axes import Axis
from hepgof.inputs.uhi import SINGLE_LIMIT, full_bins, read_uhi, stores_variances
from hepgof.types import Array

MAX_BINS = 10_000_000
_PER_AXIS = ("edges", "names", "flow", "labels", "bin_labels")
_OPTIONAL = ("labels", "bin_labels", "name", "title", "masked")  # stored only where they are given


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts or sums of weights in bins of any dimension. It marks an array as bins rather than events.

    Args:
        values: The masked bins of a masked array are left out of the test, on both sides.
        variances: The sums of squared weights. Without them, whole numbers are taken as counts.
        edges: For each axis its bin edges, its categories as text, or None. One axis may be given bare.
        names: For each axis its name, or "".
        flow: For each axis, whether `values` has an (underflow, overflow) bin beyond the edges.
        growing: Its category axes hold only what was filled, so a category that they lack is empty.
        labels: For each axis the text for plots, or "" for its name.
        bin_labels: For each axis with edges, a text for each bin, or None. They may repeat or be "".
        name, title: For results and plots.
        masked: True in bins to leave out, besides those that `values` masks.
    """

    source_kind: ClassVar[str] = "histogram"

    values: Any
    variances: Any = None
    _: KW_ONLY
    edges: Any = None
    names: Any = None
    flow: Any = None
    growing: bool = False
    labels: Any = None
    bin_labels: Any = None
    name: str = ""
    title: str = ""
    masked: Any = None

    def __post_init__(self) -> None:
        values = _floats(self.values, "values")
        variances = None if self.variances is None else _floats(self.variances, "variances")
        if not 1 <= values.size <= MAX_BINS:
            raise HepgofError(f"a histogram needs from 1 to {MAX_BINS:,} bins, not {values.size:,}")
        for key, other in (("variances", variances), ("mask", self.masked)):
            if other is not None and np.shape(other) != values.shape:
                raise HepgofError(
                    f"a histogram's values have shape {values.shape} and its {key} {np.shape(other)}"
                )
        masked = np.ma.getmaskarray(values) | (variances is not None and variances.mask)
        masked |= self.masked is not None and np.asarray(self.masked, bool)
        single = getattr(self.values, "dtype", None) == np.float32
        vars(self).update(
            self._per_axis(values.ndim),
            values=np.where(masked, 0, values.data),
            variances=None if variances is None else _without(variances.data, masked),
            masked=masked if masked.any() else None,
        )
        for k, (axis, labels, bins) in enumerate(zip(self.edges, self.bin_labels, self.shape, strict=True)):
            if axis is not None and len(axis) != bins + isinstance(axis, np.ndarray):
                raise HepgofError(f"{self.axis_name(k)} has {bins} bins but {len(axis)} edges or categories")
            if labels is not None and len(labels) != bins:
                raise HepgofError(f"{self.axis_name(k)} has {bins} bins but {len(labels)} bin_labels")
        if single:
            self._refuse_full(self.values == SINGLE_LIMIT)

    def _per_axis(self, count: int) -> dict[str, tuple[Any, ...]]:
        """The fields with an entry for each axis. Those of one axis may have been given bare."""
        given = {key: getattr(self, key) for key in _PER_AXIS}
        for key in ("edges", "bin_labels"):
            if given[key] is not None and count == 1 and len(given[key]) and np.isscalar(given[key][0]):
                given[key] = (given[key],)
        axes: dict[str, tuple[Any, ...]] = {
            "edges": (None,) * count if given["edges"] is None else tuple(map(_axis, given["edges"])),
            "flow": tuple((bool(a), bool(b)) for a, b in self.flow or [(False, False)] * count),
            "bin_labels": tuple(
                None if own is None else tuple(map(str, own)) for own in given["bin_labels"] or [None] * count
            ),
        }
        for key in ("names", "labels"):
            texts = (given[key],) if isinstance(given[key], str) else given[key]
            axes[key] = tuple(texts or ("",) * count)
        for key, value in axes.items():
            if len(value) != count:
                raise HepgofError(f"a histogram of {count} axes has {key} for {len(value)}")
        return axes

    def _refuse_full(self, full: Array) -> None:
        if full.any():
            which = f"the histogram {self.name!r}" if self.name else "a histogram"
            raise HepgofError(
                f"{self.bin_name(int(full.argmax()))} of {which} is saturated at "
                f"{self.values[full][0]:,.10g}, where its type stops counting; fill it again in double "
                "precision, as a TH1D"
            )

    @classmethod
    def of(cls, source: Any) -> "Histogram":
        """A hist, uproot or other UHI histogram with its flow bins, numpy's, or an array of bin contents."""
        if isinstance(source, cls):
            return source
        if is_numpy_histogram(source):
            return cls(source[0], edges=_numpy_edges(source))
        if not is_uhi(source):
            return cls(source)
        found = read_uhi(source)
        values, variances = np.asarray(found["values"]), found["variances"]
        if variances is None and _is_multiple(values):
            found["variances"] = np.full(values.shape, np.nan)  # scaled counts, whose errors are lost
        elif not stores_variances(source) and variances is not None and np.array_equal(values, variances):
            found["variances"] = None
        histogram = cls(**found)
        histogram._refuse_full(full_bins(source, values, variances))
        return histogram

    def to_stored(self) -> dict[str, Any]:
        """The fields that say anything."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            key: value
            for key, value in state.items()
            if key not in _OPTIONAL or isinstance(value, np.ndarray) or any(value or ())
        }

    @property
    def description(self) -> dict[str, Any]:
        """What a result says of the bins, besides their contents."""
        labels = tuple(label or name for label, name in zip(self.labels, self.names, strict=True))
        return {
            "edges": self.edges,
            "axes": self.names,
            "labels": labels,
            "bin_labels": tuple(map(self._labels_of, range(self.values.ndim))),
            "name": self.name,
            "title": self.title,
            "masked": None if self.masked is None else self.masked[self.inner],
        }

    @property
    def inner(self) -> tuple[slice, ...]:
        """The index that leaves the flow bins out."""
        return tuple(slice(int(under), -1 if over else None) for under, over in self.flow)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of bins on each axis, without flow bins."""
        return self.values[self.inner].shape

    def axis_name(self, k: int) -> str:
        """An axis, for messages."""
        return f"axis {self.names[k] or self.labels[k] or k!r}"

    def bin_name(self, flat: int) -> str:
        """A bin, for messages: its index without flow bins, and where it lies."""
        indices, places = [], []
        for k, position in enumerate(np.unravel_index(flat, self.values.shape)):
            i, axis, labels = int(position) - self.flow[k][0], self.edges[k], self._labels_of(k)
            name = self.names[k] or self.labels[k] or f"x{k}"
            indices.append("underflow" if i < 0 else "overflow" if i >= self.shape[k] else str(i))
            if not 0 <= i < self.shape[k]:
                places.append(f"outside {self.axis_name(k)}")
            elif labels and labels[i]:
                places.append(f"{name} = {labels[i]}")
            elif isinstance(axis, np.ndarray):
                places.append(f"{axis[i]:.6g} ≤ {name} < {axis[i + 1]:.6g}")
        index = indices[0] if len(indices) == 1 else f"[{', '.join(indices)}]"
        return f"bin {index}" + (f" ({', '.join(places)})" if places else "")

    def aligned(self, reference: "Histogram", what: str) -> tuple["Histogram", Array]:
        """This histogram in the reference's bins, and which of them it covers.

        Flow bins that it lacks are 0 and not covered, and others are left out. It keeps its mask, and its
        edges and texts where the reference has none.
        """
        other = self._ordered(reference, what)
        rows = [other._rows(reference, k, what) for k in range(other.values.ndim)]

        def take(contents: Array | None) -> Any:
            return None if contents is None else np.pad(contents, (0, 1))[np.ix_(*rows)]

        covered = np.ones(reference.values.shape, bool)
        for k, (ours, theirs) in enumerate(zip(other.flow, reference.flow, strict=True)):
            for end, has, wanted in zip((0, -1), ours, theirs, strict=True):
                np.moveaxis(covered, k, 0)[end] &= has or not wanted
        texts: dict[str, Any] = {
            "name": reference.name or other.name,
            "title": reference.title or other.title,
        }
        for key in ("edges", "names", "labels"):
            pairs = zip(getattr(other, key), getattr(reference, key), strict=True)
            texts[key] = [theirs if theirs is not None and len(theirs) else ours for ours, theirs in pairs]
        texts["bin_labels"] = [
            theirs if reference._labels_of(k) else other.bin_labels[k]
            for k, theirs in enumerate(reference.bin_labels)
        ]
        contents = {key: take(getattr(other, key)) for key in ("values", "variances", "masked")}
        return replace(reference, **contents, **texts), covered

    def _labels_of(self, k: int) -> tuple[str, ...] | None:
        return self.edges[k] if isinstance(self.edges[k], tuple) else self.bin_labels[k]

    def _ordered(self, reference: "Histogram", what: str) -> "Histogram":
        """With its axes in the reference's order, where both name them."""
        if self.values.ndim != reference.values.ndim:
            raise HepgofError(
                f"the axes differ: {what} has shape {self.shape} and the reference has {reference.shape}"
            )
        if not (all(self.names) and all(reference.names)) or self.names == reference.names:
            return self
        if sorted(self.names) != sorted(reference.names):
            raise HepgofError(
                f"the axis names differ: {what} has {self.names}, the reference {reference.names}"
            )
        order = [self.names.index(name) for name in reference.names]
        moved = {key: [getattr(self, key)[k] for k in order] for key in _PER_AXIS}
        for key in ("values", "variances", "masked"):
            if getattr(self, key) is not None:
                moved[key] = getattr(self, key).transpose(order)
        return replace(self, **moved)  # type: ignore[arg-type]

    def _axis(self, k: int) -> Axis:
        filled = np.moveaxis(self.values, k, 0)[self.inner[k]].reshape(self.shape[k], -1).any(axis=1)
        edges = self.edges[k] if isinstance(self.edges[k], np.ndarray) else None
        return Axis(edges, self._labels_of(k), filled, self.growing)

    def _rows(self, reference: "Histogram", k: int, what: str) -> Array:
        """For each of the reference's bins on axis k, the position of the same bin here, or -1."""
        try:
            rows, bins = self._axis(k).rows_for(reference._axis(k), what), self.shape[k]
        except HepgofError as error:
            raise HepgofError(f"{reference.axis_name(k)} differs: {error}") from None
        (under, over), (wants_under, wants_over) = self.flow[k], reference.flow[k]
        below, above = [0 if under else -1] * wants_under, [bins + under if over else -1] * wants_over
        return np.concatenate([below, np.where(rows < 0, -1, rows + under), above]).astype(np.intp)


def is_whole(values: Array) -> Array:
    """Which values are whole numbers, within what files and sums leave of them."""
    return np.abs(values - np.round(values)) <= 1e-6


def is_histogram(source: Any) -> bool:
    """Whether it follows the UHI protocol, or is numpy's or hepgof's own histogram."""
    own = getattr(type(source), "source_kind", None) == "histogram"
    return own or is_numpy_histogram(source) or is_uhi(source)


def are_histograms(source: Any) -> bool:
    """Whether it is a histogram, or a mapping from regions to histograms."""
    if isinstance(source, Mapping):
        return bool(source) and all(map(is_histogram, source.values()))
    return is_histogram(source)


def is_uhi(source: Any) -> bool:
    """Whether it follows the UHI protocol. A data frame's columns are attributes too, but not methods."""
    return hasattr(source, "axes") and callable(getattr(source, "variances", None))


def is_numpy_histogram(source: Any) -> bool:
    """Whether it is the counts and edges that numpy's histogram, histogram2d or histogramdd returns."""
    if not (isinstance(source, tuple) and len(source) > 1 and isinstance(source[0], np.ndarray)):
        return False
    shapes = [getattr(edges, "shape", None) for edges in _numpy_edges(source)]
    return shapes == [(bins + 1,) for bins in source[0].shape]


def events_on_ends(source: Any) -> Array | None:
    """For numpy's histogram, 1 in each end bin whose outer edge is an event; None if there is no such bin.

    That is numpy's default range, and such a bin could never be empty. An edge that someone chose has a few
    digits, or is a simple fraction of 1 or of π.
    """
    if not is_numpy_histogram(source) or source[0].ndim > 1 or source[0].sum() < 3:
        return None
    counts, edges, ends = (
        np.ma.filled(source[0], 0),
        _numpy_edges(source)[0].astype(float),
        np.zeros(len(source[0])),
    )
    if not np.isfinite(edges).all() or not np.allclose(
        np.diff(edges), edges[1] - edges[0], rtol=1e-3, atol=0
    ):
        return None
    for k in (0, -1):
        multiples = edges[k] * np.array([1, 12, 12 / np.pi])
        chosen = np.isclose(
            multiples, [float(f"{value:.4g}") for value in multiples], rtol=1e-7, atol=0
        ).any()
        ends[k] += counts[k] > ends[k] and not (chosen or 2 * edges[k] % 1 == 0)
    return ends if ends.any() else None


def _numpy_edges(source: tuple[Any, ...]) -> Any:
    return source[1] if len(source) == 2 and isinstance(source[1], list | tuple) else source[1:]


def _is_multiple(values: Array) -> bool:
    """Whether whole numbers share a factor that counts would not share by chance."""
    if not (np.abs(values) < 2**53).all() or not is_whole(values).all():
        return False
    distinct = np.unique(np.round(values[values != 0]).astype(np.int64))
    return len(distinct) > 1 and (len(distinct) - 1) * np.log10(max(np.gcd.reduce(distinct), 1)) > 3


def _without(variances: Array, masked: Array) -> Array:
    """0 in the masked bins, unless all are unknown."""
    return np.where(masked & ~np.isnan(variances).all(), 0, variances)


def _floats(values: Any, what: str) -> np.ma.MaskedArray:
    try:
        return np.ma.array(values, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise HepgofError(
            f"a histogram's {what} must be an array of numbers, not {type(values).__name__}"
        ) from None


def _axis(edges: Any) -> Array | tuple[str, ...] | None:
    if edges is None:
        return None
    if len(edges) and isinstance(edges[0], str):
        if len(set(edges)) < len(edges):
            raise HepgofError(f"an axis has a category twice: {list(edges)}")
        return tuple(map(str, edges))
    edges = _floats(edges, "edges").filled(np.nan).copy()
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise HepgofError(f"bin edges must be two or more rising numbers, not {edges.tolist()[:12]}")
    return edges
