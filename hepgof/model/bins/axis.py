"""The contents of a histogram when its events are displaced along one axis."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hepgof.model.bins.bin_layout import BinLayout
from hepgof.types import Array

_FEWEST_BINS = 6  # four inner bins determine a displacement that is linear in x, with two to spare
_WIDEST_END = 10  # times its own width, over which an end bin's pile of overflowing events is spread
_STEP_ERROR = 1 / 16  # of F midway through a bin, for each unit of the fourth difference around a step


@dataclass(frozen=True, eq=False)
class Axis:
    """L lines of n bins, whose cumulative contents F(x) are cubics between the edges.

    Events that move by D(x) leave F(x - D) below the edge at x. The density at each edge is that of the
    piecewise parabolic method (Colella and Woodward, J. Comput. Phys. 54 (1984) 174), limited so that F rises
    (Fritsch and Carlson, SIAM J. Numer. Anal. 17 (1980) 238). Beyond the ends F is a straight line.
    """

    cells: Array  # (L, n): each bin's place in the vector of all bins
    edges: Array  # (n + 1,)
    density: Array  # (L, n + 1): at each edge, for each event in the two bins beside it
    unresolved: Array  # (L, n + 1): the error of F in the middle of each bin, if it hides a step

    @classmethod
    def of(cls, cells: Array, edges: Array, values: Array) -> "Axis":
        """The axis with the shape of these contents, given its inner edges."""
        contents, widths = values[cells], np.pad(np.diff(edges), 1, "edge")
        for end, inner in ((0, 1), (-1, -2)):
            piled = contents[:, end].sum() / max(contents[:, inner].sum(), 1e-100)
            widths[end] *= np.clip(piled, 1, _WIDEST_END)
        means = np.pad(contents / widths, ((0, 0), (2, 2)), "edge")
        below, above, beside = means[:, 1:-2], means[:, 2:-1], np.pad(widths, 1, "edge")
        density = (below * beside[1:] + above * beside[:-1]) / (beside[1:] + beside[:-1])
        density[:, 2:-2] -= (means[:, :-3] - below - above + means[:, 3:])[:, 2:-2] / 12
        density = np.clip(density, 0, 3 * np.minimum(below, above))
        edges = np.concatenate([edges[:1] - widths[0], edges, edges[-1:] + widths[-1]])
        unresolved = _padded(_STEP_ERROR * np.abs(np.diff(means, 4)) * widths, 1)
        return cls(cells, edges, density / np.maximum(_pairs(contents), 1e-100), unresolved)

    def displaced(self, displacement: Array) -> "Displaced":
        """For B displacements of each edge, (B, n + 1)."""
        x = self.edges - displacement
        cell = np.clip(np.searchsorted(self.edges, x, "right") - 1, 0, len(self.edges) - 2)
        width = np.diff(self.edges)[cell]
        t = (x - self.edges[cell]) / width
        lines, size = self.cells.shape[0], len(self.edges)
        rows = np.arange(len(x) * lines).reshape(len(x), lines, 1) * size
        return Displaced(self, rows + cell[:, None], t[:, None], width[:, None])


@dataclass(frozen=True, eq=False)
class Displaced:
    """A linear map of (B, L, n) contents. Each edge lies a fraction t through the bin at a flat `index`."""

    axis: Axis
    index: Array
    t: Array
    width: Array

    def __call__(self, contents: Array) -> Array:
        below = _padded(np.cumsum(contents, axis=-1), 0).take(self.index)
        parts = zip(self._basis(), self._knots(contents), strict=True)
        return np.diff(below + sum(factor * knot for factor, knot in parts))

    def pull_back(self, contents: Array, weights: Array) -> tuple[Array, Array]:
        """The derivatives of Σ weights × self(contents) by the contents, and by each edge's displacement."""
        by_edge, t = _padded(weights, 0) - _padded(weights, 1), np.clip(self.t, 0, 1)
        own, left, right = self._knots(contents)
        density = 6 * t * (1 - t) / self.width * own + (1 - t) * (1 - 3 * t) * left + t * (3 * t - 2) * right

        def scattered(factor: Array | float, step: int = 0) -> Array:
            sums = np.bincount((self.index + step).ravel(), (factor * by_edge).ravel(), by_edge.size)
            return sums.reshape(by_edge.shape)

        inside, first, second = self._basis()
        at_edges = (scattered(first) + scattered(second, 1)) * self.axis.density
        above = np.cumsum(scattered(1.0)[..., :0:-1], axis=-1)[..., ::-1]
        by_content = above + scattered(inside)[..., :-1] + at_edges[..., 1:] + at_edges[..., :-1]
        return by_content, -(by_edge * density).sum(axis=1)

    def doubt(self) -> Array:
        """The variance that structure within the bins can give each content, (B, L, n)."""
        t = np.clip(self.t, 0, 1)
        squares = (4 * t * (1 - t) * self.axis.unresolved.take(self.index, mode="wrap")) ** 2
        return squares[..., 1:] + squares[..., :-1]

    def _basis(self) -> tuple[Array, Array, Array]:
        """Hermite's factors on the three `_knots`."""
        t = np.clip(self.t, 0, 1)
        first = t * (1 - t) ** 2 + np.minimum(self.t, 0)
        second = t**2 * (t - 1) + np.maximum(self.t - 1, 0)
        return t**2 * (3 - 2 * t), self.width * first, self.width * second

    def _knots(self, contents: Array) -> tuple[Array, Array, Array]:
        """The content of each edge's bin, and the density at both ends of that bin."""
        density = self.axis.density * _pairs(contents)
        return _padded(contents, 1).take(self.index), density.take(self.index), density.take(self.index + 1)


def axes_of(regions: BinLayout, values: Array) -> Iterator[Axis]:
    """Every axis along which events can move. One without edges has equal bins."""
    for _, part, rows in regions:
        cells = np.arange(rows.start, rows.stop).reshape(part.values.shape)
        for k, (edges, (under, over)) in enumerate(zip(part.edges, part.flow, strict=True)):
            if cells.shape[k] >= _FEWEST_BINS and not isinstance(edges, tuple):
                edges = np.arange(part.shape[k] + 1.0) if edges is None else edges
                inner = edges[1 - under : len(edges) - 1 + over]
                if np.isfinite(inner).all():
                    yield Axis.of(np.moveaxis(cells, k, -1).reshape(-1, cells.shape[k]), inner, values)


def _padded(values: Array, end: int) -> Array:
    """With a zero before (0) or after (1) the last axis."""
    zero = np.zeros((*values.shape[:-1], 1))
    return np.concatenate([values, zero] if end else [zero, values], axis=-1)


def _pairs(contents: Array) -> Array:
    return _padded(contents, 0) + _padded(contents, 1)
