"""Histograms from any library, as plain arrays."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array

MAX_BINS = 10_000_000


@dataclass(frozen=True, eq=False)
class Histogram:
    """Counts or sums of weights in bins of any dimension. It marks an array as bins rather than events.

    Args:
        variances: The sums of squared weights. Without them, whole numbers are taken as counts.
        edges: For each axis its bin edges, its categories as text, or None. One axis may be given bare.
        names: For each axis its name, or "".
        flow: For each axis, whether `values` has an (underflow, overflow) bin beyond the edges.
        growing: Its category axes hold only what was filled, so a category that they lack is empty.
    """

    source_kind: ClassVar[str] = "histogram"

    values: Any
    variances: Any = None
    _: KW_ONLY
    edges: Any = None
    names: Any = None
    flow: Any = None
    growing: bool = False

    def __post_init__(self) -> None:
        values = _floats(self.values, "values")
        variances = None if self.variances is None else _floats(self.variances, "variances")
        if not 1 <= values.size <= MAX_BINS:
            raise HepgofError(f"a histogram needs from 1 to {MAX_BINS:,} bins, not {values.size:,}")
        if variances is not None and variances.shape != values.shape:
            raise HepgofError(
                f"a histogram's values have shape {values.shape} and its variances {variances.shape}"
            )
        edges, names = self.edges, (self.names,) if isinstance(self.names, str) else self.names
        if edges is not None and values.ndim == 1 and len(edges) and np.isscalar(edges[0]):
            edges = (edges,)
        axes = {
            "edges": (None,) * values.ndim if edges is None else tuple(map(_axis, edges)),
            "names": tuple(names or ("",) * values.ndim),
            "flow": tuple((bool(a), bool(b)) for a, b in self.flow or [(False, False)] * values.ndim),
        }
        for key, value in axes.items():
            if len(value) != values.ndim:
                raise HepgofError(f"a histogram of {values.ndim} axes has {key} for {len(value)}")
        vars(self).update(axes, values=values, variances=variances)
        for k, (axis, bins) in enumerate(zip(self.edges, self.shape, strict=True)):
            if axis is not None and len(axis) != bins + isinstance(axis, np.ndarray):
                raise HepgofError(f"{self.axis_name(k)} has {bins} bins but {len(axis)} edges or categories")

    @classmethod
    def of(cls, source: Any) -> "Histogram":
        """A hist, uproot or other UHI histogram with its flow bins, numpy's, or an array of bin contents."""
        if isinstance(source, cls):
            return source
        if is_numpy_histogram(source):
            return cls(source[0], edges=_numpy_edges(source))
        if not is_uhi(source):
            return cls(source)
        if getattr(source, "kind", "COUNT") != "COUNT":
            raise HepgofError("a profile holds means, not counts; give a histogram of counts or weights")
        try:
            values, variances = source.values(flow=True), source.variances(flow=True)
        except TypeError:  # flow bins are not part of the protocol
            values, variances = source.values(), source.variances()
        weighted = getattr(getattr(source, "storage_type", None), "__name__", "") == "Weight"
        if variances is None and _is_multiple(np.asarray(values)):
            variances = np.full(np.shape(values), np.nan)  # scaled counts, whose errors are lost
        elif not weighted and variances is not None and np.array_equal(values, variances):
            variances = None  # a histogram that stores none claims its values
        flow = []
        for axis, extent in zip(source.axes, np.shape(values), strict=True):
            under = extent - len(axis) == 2 or bool(getattr(axis.traits, "underflow", False))
            flow.append((under and extent > len(axis), extent - len(axis) > under))
        names = [getattr(axis, "name", "") or "" for axis in source.axes]
        names = ["" if name in ("xaxis", "yaxis", "zaxis") else name for name in names]  # ROOT's defaults
        edges = [_uhi_axis(axis) for axis in source.axes]
        categories = [axis for axis, own in zip(source.axes, edges, strict=True) if isinstance(own, tuple)]
        growing = bool(categories) and all(getattr(axis.traits, "growth", False) for axis in categories)
        return cls(values, variances, edges=edges, names=names, flow=flow, growing=growing)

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
        return f"axis {self.names[k]!r}" if self.names[k] else f"axis {k}"

    def bin_name(self, flat: int) -> str:
        """A bin, for messages: its index without flow bins, and where it lies."""
        indices, places = [], []
        for k, position in enumerate(np.unravel_index(flat, self.values.shape)):
            i, axis, name = int(position) - self.flow[k][0], self.edges[k], self.names[k] or f"x{k}"
            indices.append("underflow" if i < 0 else "overflow" if i >= self.shape[k] else str(i))
            if not 0 <= i < self.shape[k]:
                places.append(f"outside {self.axis_name(k)}")
            elif isinstance(axis, tuple):
                places.append(f"{name} = {axis[i]}")
            elif axis is not None:
                places.append(f"{axis[i]:.6g} ≤ {name} < {axis[i + 1]:.6g}")
        index = indices[0] if len(indices) == 1 else f"[{', '.join(indices)}]"
        return f"bin {index}" + (f" ({', '.join(places)})" if places else "")

    def aligned(self, reference: "Histogram", what: str) -> tuple["Histogram", Array]:
        """This histogram in the reference's bins, and which of them it covers.

        Flow bins that it lacks are 0 and not covered, and others are left out.
        """
        other = self._ordered(reference, what)
        rows = [other._rows(reference, k, what) for k in range(other.values.ndim)]

        def take(contents: Array | None) -> Array | None:
            return None if contents is None else np.pad(contents, (0, 1))[np.ix_(*rows)]

        covered = np.ones(reference.values.shape, bool)
        for k, (ours, theirs) in enumerate(zip(other.flow, reference.flow, strict=True)):
            for end, has, wanted in zip((0, -1), ours, theirs, strict=True):
                np.moveaxis(covered, k, 0)[end] &= has or not wanted
        return replace(reference, values=take(other.values), variances=take(other.variances)), covered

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
        variances = None if self.variances is None else self.variances.transpose(order)
        edges, flow = [self.edges[k] for k in order], [self.flow[k] for k in order]
        values = self.values.transpose(order)
        return replace(
            self, values=values, variances=variances, edges=edges, names=reference.names, flow=flow
        )

    def _rows(self, reference: "Histogram", k: int, what: str) -> Array:
        """For each of the reference's bins on axis k, the position of the same bin here, or -1."""
        ours, theirs, bins = self.edges[k], reference.edges[k], self.shape[k]
        differs, rows = f"{reference.axis_name(k)} differs:", np.arange(bins)
        if isinstance(ours, tuple) and isinstance(theirs, tuple):
            if set(ours) != set(theirs) and not (self.growing and set(ours) < set(theirs)):
                raise HepgofError(
                    f"{differs} only {what} has the categories {sorted(set(ours) - set(theirs))}, "
                    f"only the reference has {sorted(set(theirs) - set(ours))}; "
                    "give both the same categories, even where they are empty"
                )
            places = {name: row for row, name in enumerate(ours)}
            rows = np.array([places.get(name, -1) for name in theirs])
        elif bins != reference.shape[k]:
            hint = "; if these are events, fill a histogram with them" * (ours is None)
            raise HepgofError(
                f"{differs} {what} has {bins} bins and the reference has {reference.shape[k]}{hint}"
            )
        elif ours is not None and theirs is not None:
            if isinstance(ours, tuple) or isinstance(theirs, tuple):
                raise HepgofError(f"{differs} only one of {what} and the reference has categories")
            narrowest = np.nan_to_num(np.diff(theirs).min(), posinf=1)
            if len(moved := np.flatnonzero(~np.isclose(ours, theirs, rtol=0, atol=1e-4 * narrowest))):
                i = moved[0]
                raise HepgofError(
                    f"{differs} edge {i} is {ours[i]:.8g} in {what}, {theirs[i]:.8g} in the reference"
                )
        (under, over), (wants_under, wants_over) = self.flow[k], reference.flow[k]
        below, above = [0 if under else -1] * wants_under, [bins + under if over else -1] * wants_over
        return np.array([*below, *np.where(rows < 0, -1, rows + under), *above])


def is_whole(values: Array) -> Array:
    """Which values are whole numbers, within what files and sums leave of them."""
    return np.abs(values - np.round(values)) <= 1e-6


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
    counts, edges, ends = source[0], _numpy_edges(source)[0].astype(float), np.zeros(len(source[0]))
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


def _floats(values: Any, what: str) -> Array:
    try:
        return np.array(values, dtype=np.float64, ndmin=1)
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
    edges = _floats(edges, "edges")
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise HepgofError(f"bin edges must be two or more rising numbers, not {edges.tolist()[:12]}")
    return edges


def _uhi_axis(axis: Any) -> Any:
    bins = [axis[i] for i in range(len(axis))]
    if not axis.traits.discrete:
        return [*(low for low, _ in bins), bins[-1][1]]
    return axis.edges if getattr(axis.traits, "ordered", False) else tuple(str(label) for label in bins)
