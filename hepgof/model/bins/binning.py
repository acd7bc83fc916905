"""Bins for events: a grid of stated or equal-probability edges, or boxes of equal probability."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.types import Array

MAX_CELLS = 1_000_000  # a limit on memory: 8 MB for each toy's counts
_MOST_BOXES = 10_000  # a limit on cost
_MOST_EVENTS = 1_000_000  # that choose the edges


@dataclass(frozen=True, eq=False)
class Grid:
    """Each axis has a cell below, between and above its cuts, so that every event has a place."""

    cuts: dict[int, Array]  # by column
    histogram: Histogram  # its outermost cells are flow bins where the edges were stated

    def __call__(self, x: Array) -> Array:
        cell = np.zeros(len(x), np.intp)
        for column, cuts in self.cuts.items():
            cell = cell * (len(cuts) + 1) + np.searchsorted(cuts, x[:, column], "right")
        return cell


@dataclass(frozen=True, eq=False)
class EqualBoxes:
    """A tree of cuts. A child is another node or, if negative, the box ~child."""

    column: Array
    cut: Array
    children: Array
    limits: dict[str, Array]  # by feature: each box's (low, high)
    histogram: Histogram

    def __call__(self, x: Array) -> Array:
        node = np.full(len(x), 0 if len(self.cut) else ~0)
        while len(rows := np.flatnonzero(node >= 0)):
            at = node[rows]
            node[rows] = self.children[at, (x[rows, self.column[at]] >= self.cut[at]).astype(np.intp)]
        return ~node


def checked(bins: Any) -> Any:
    """A `bins` setting as integers, tuples and dicts, which can be stored and compared."""
    if bins is None:
        return None
    if isinstance(bins, Mapping) and bins:
        return {str(name): checked(axis) for name, axis in bins.items()}
    if isinstance(bins, int | np.integer) and not isinstance(bins, bool) and bins >= 1:
        return int(bins)
    bins = getattr(bins, "edges", bins)  # a hist axis
    if isinstance(bins, np.ndarray):
        bins = bins.tolist()
    if not isinstance(bins, Sequence) or isinstance(bins, str) or not bins:
        raise HepgofError(
            f"bins must be a positive count, edges, one of those for each feature, or a mapping from "
            f"column names to them, not {bins!r}"
        )
    return tuple(item if isinstance(item, float | int) else _item(item) for item in bins)


def _item(item: Any) -> Any:
    return item.item() if isinstance(item, np.number) else checked(item)


def default_count(expected: float, effective: float = np.inf) -> int:
    """2 n^0.4 bins (Moore's rule), of 10 expected and 20 effective simulated events or more each."""
    return int(np.clip(min(2 * min(expected, effective) ** 0.4, expected / 10, effective / 20), 2, 1000))


def choose_bins(
    bins: Any,
    x: Array,
    yields: Array,
    labels: Sequence[str],
    features: Sequence[int],
    count: int,
    boxes: bool,
) -> Grid | EqualBoxes:
    """The bins that a checked setting asks for, on the prediction's events `x` with their `yields`.

    Args:
        count: The number of bins where none is stated.
        boxes: Whether several features may be cut into boxes. A grid has equal probabilities only where
            they are independent.
    """
    stride = -(-len(x) // _MOST_EVENTS)
    x, yields = x[::stride], yields[::stride]
    if isinstance(bins, Mapping):
        for name in bins:
            if name not in labels:
                raise HepgofError(f"bins names the unknown column {name!r}; {suggest(name, labels)}")
        axes = {labels.index(name): axis for name, axis in bins.items()}
    elif isinstance(bins, tuple):
        bare = len(features) == 1 and len(bins) > 1 and not any(isinstance(axis, tuple) for axis in bins)
        if not bare and (len(bins) != len(features) or any(isinstance(axis, float) for axis in bins)):
            raise HepgofError(
                f"bins must have a count or edges for each of the features {[labels[j] for j in features]}, "
                "or map the names of some columns to those"
            )
        axes = dict(zip(features, (bins,) if bare else bins, strict=True))
    elif boxes and len(features) > 1:
        return _boxes(
            x, yields, labels, features, _limited(bins or count, min(len(x) // 2, _MOST_BOXES), bins)
        )
    else:
        axes = dict(zip(features, _shared(bins or count, len(features)), strict=True))
    each = max(2, round(count ** (1 / len(axes))))
    cuts, edges, flow = {}, [], []
    for column, axis in axes.items():
        if stated := isinstance(axis, tuple):
            edges.append(Histogram(np.zeros(max(len(axis) - 1, 1)), edges=[axis]).edges[0])
            cuts[column] = edges[-1]
        else:
            values, parts = x[:, column], _limited(each if axis is None else axis, len(x) // 2, bins and axis)
            cuts[column] = _cuts(values, yields, np.arange(1, parts) / parts)
            edges.append([values.min(), *cuts[column], np.nextafter(values.max(), np.inf)])
        flow.append((stated, stated))
    shape = [len(axis) + 1 for axis in cuts.values()]
    if math.prod(shape) > MAX_CELLS:
        raise HepgofError(f"bins makes {math.prod(shape):,} cells, and the limit is {MAX_CELLS:,}; use fewer")
    return Grid(cuts, Histogram(np.zeros(shape), edges=edges, names=[labels[j] for j in axes], flow=flow))


def _limited(count: Any, most: int, stated: Any) -> int:
    if not isinstance(count, int) or count < 1:
        raise HepgofError(f"each axis of bins must be a positive count or edges, not {count!r}")
    if stated and count > max(most, 2):
        raise HepgofError(
            f"{count:,} bins of equal probability are too many here; use {max(most, 2):,} at most"
        )
    return count


def _shared(count: int, axes: int) -> list[int]:
    """Bins for each axis, whose product is near `count`."""
    parts: list[int] = []
    for left in range(axes, 0, -1):
        remaining = count / math.prod(parts)
        parts.append(max(round(remaining ** (1 / left)), 2 if remaining >= 2 else 1))
    return parts


def _cuts(values: Array, yields: Array, shares: Array) -> Array:
    """The gaps between distinct values that come nearest to these quantiles."""
    order = np.argsort(values)
    values, below = values[order], np.cumsum(yields[order]) / max(yields.sum(), 1e-300)
    gaps = np.flatnonzero((values[1:] > values[:-1]) & (below[:-1] > 0) & (below[:-1] < 1 - 1e-12))
    if not len(gaps):
        return np.empty(0)
    gaps = gaps[np.unique(np.searchsorted((below[gaps][1:] + below[gaps][:-1]) / 2, shares))]
    return np.maximum((values[gaps] + values[gaps + 1]) / 2, np.nextafter(values[gaps], np.inf))


def _boxes(x: Array, yields: Array, labels: Sequence[str], features: Sequence[int], count: int) -> EqualBoxes:
    """Halve the probability again and again. The nodes take the features in turn, so that all get cut."""
    nodes: list[tuple[int, float]] = []
    children: list[list[int]] = []
    boxes: list[Array] = []
    uses = np.zeros(len(features))
    pending = [
        (np.arange(len(x)), count, np.zeros(len(features)), np.tile([-np.inf, np.inf], (len(features), 1)))
    ]
    links = [([0], 0)]
    for (rows, parts, path, box), (parent, side) in zip(pending, links, strict=True):
        cut: Any = ()
        for k in np.lexsort((uses, path)) if parts > 1 else ():
            values = x[rows, features[k]]
            if len(cut := _cuts(values, yields[rows], np.array([parts // 2 / parts]))):
                share = yields[rows][values < cut[0]].sum() / yields[rows].sum()
                if 0.5 <= share * parts <= parts - 0.5:
                    break
                cut = ()
        if not len(cut):
            parent[side] = ~len(boxes)
            boxes.append(box)
            continue
        parent[side], lower = len(nodes), int(np.clip(round(share * parts), 1, parts - 1))
        nodes.append((features[k], cut[0]))
        children.append([0, 0])
        uses[k] += 1
        for above, size in enumerate((lower, parts - lower)):
            smaller = box.copy()
            smaller[k, 1 - above] = cut[0]
            pending.append(
                (rows[(values >= cut[0]) == above], size, path + (np.arange(len(path)) == k), smaller)
            )
            links.append((children[-1], above))
    limits = {labels[j]: np.array(boxes)[:, k] for k, j in enumerate(features)}
    column, cuts = np.array([node[0] for node in nodes]), np.array([node[1] for node in nodes])
    return EqualBoxes(column, cuts, np.array(children), limits, Histogram(np.zeros(len(boxes))))
