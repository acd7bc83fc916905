"""Fixed functions of an event, whose means summarise a batch for the monitor.

Sums of them add over events, so a batch is judged without a pass over the reference.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from hepgof.lazy import DropsCaches
from hepgof.numerics.scaling import squared_distances, typical_distances
from hepgof.types import Array

# Quantiles that double from 1/1024 to 1/64, at each end of 32 equal cells.
_TAILS = 2.0 ** -np.arange(10, 5, -1)
_LEVELS = np.concatenate([[0], _TAILS, np.arange(1, 32) / 32, 1 - _TAILS[::-1], [1]])
_SPIKE = 0.005  # a value that this share of events have gets a cell of its own
_SAME = 1e-5  # relative; values this close are equal, so that a file's precision does not matter
_SMOOTH = 1.5, 8  # the width of a single feature's kernel, and the eigenfunctions kept
_JOINT = (0.5, 128), (1.5, 64)  # each joint kernel's width, in median distances, and its centres
_BLOCK = 2048  # events


@dataclass(frozen=True, eq=False)
class Encoded:
    """Events, ready to be summed."""

    cells: Array  # (n, d), numbered through all features
    scores: Array  # (n, d)
    kernels: Array  # (n, centres)

    def __getitem__(self, rows: Array) -> "Encoded":
        return Encoded(*(part.take(rows, axis=0) for part in (self.cells, self.scores, self.kernels)))


@dataclass(frozen=True, eq=False)
class Summary(DropsCaches):
    """The functions, in channels: for each feature its cells, then for each a smooth kernel, and with
    several features two joint kernels and the products of pairs.

    Features enter through their quantiles, so units and heavy tails do not matter. Values beyond the
    reference's range, and unseen values of a discrete feature, have cells of their own.
    """

    edges: tuple[Array, ...]  # of each feature's cells
    scores: Array  # each cell's place on a standard normal scale
    centers: Array  # of the joint kernels, in scores
    widths: Array  # one for each centre
    projection: Array  # takes the cells and the centres' kernels to eigenfunctions
    variances: Array  # of each function, for one event of the reference
    starts: Array  # the first function of each channel

    @classmethod
    def of(cls, set_aside: Array, rng: np.random.Generator) -> "Summary":
        """The functions for a reference, from events that are set aside for this."""
        edges = tuple(_edges(column) for column in set_aside.T)
        cells = [np.searchsorted(e, column) for e, column in zip(edges, set_aside.T, strict=True)]
        shares = [np.bincount(c, minlength=len(e) + 1) / len(c) for e, c in zip(edges, cells, strict=True)]
        scores = [_normal_scores(share) for share in shares]
        blocks = [_smooth(share, score) for share, score in zip(shares, scores, strict=True)]
        z = np.column_stack([score[cell] for score, cell in zip(scores, cells, strict=True)])
        centers, widths, pairs = np.empty((0, len(edges))), np.empty(0), []
        if len(edges) > 1:
            for factor, most in _JOINT:
                width = factor * float(typical_distances(z, [0.5])[0])
                chosen, block = _joint(z, width, most, rng)
                centers, widths = np.vstack([centers, chosen]), np.append(widths, [width] * len(chosen))
                blocks.append(block)
            pairs = [_upper((z**2).T @ z**2 / len(z) - (z.T @ z / len(z)) ** 2)]
        variances = [share * (1 - share) for share in shares] + [block[1] for block in blocks] + pairs
        projection = linalg.block_diag(*(block[0] for block in blocks))
        starts = np.cumsum([0, *map(len, variances[:-1])])
        return cls(
            edges, np.concatenate(scores), centers, widths, projection, np.concatenate(variances), starts
        )

    def encode(self, x: Array) -> Encoded:
        """Each event's cells, scores and kernels."""
        local = [np.searchsorted(edges, column) for edges, column in zip(self.edges, x.T, strict=True)]
        cells = (np.column_stack(local) + self.starts[: len(self.edges)]).astype(np.int32)
        z = self.scores[cells]
        # The exponent is one product: [z, |z|², 1] @ [c, -1/2, -|c|²/2] / σ².
        terms = np.column_stack([z, (z**2).sum(axis=1), np.ones(len(z))]).astype(np.float32)
        kernels = terms @ self._factors
        return Encoded(cells, z, np.exp(np.maximum(kernels, -30, out=kernels), out=kernels))

    def add(self, events: Encoded) -> Array:
        """The raw sums over encoded events, which `functions` takes."""
        counts = np.bincount(events.cells.ravel(), minlength=len(self.scores))
        kernels = np.ones(len(events.cells), np.float32) @ events.kernels
        return np.concatenate([counts, kernels, (events.scores.T @ events.scores)[self._pairs]])

    def sums(self, x: Array) -> Array:
        """The sum of each function over some events."""
        blocks = [self.add(self.encode(x[k : k + _BLOCK])) for k in range(0, len(x), _BLOCK)]
        return self.functions(np.sum(blocks, axis=0))

    def functions(self, raw: Array) -> Array:
        """Raw sums as sums of the functions."""
        cells, projected = len(self.scores), len(self.projection)
        parts = raw[..., :cells], raw[..., :projected] @ self.projection, raw[..., projected:]
        return np.concatenate(parts, axis=-1)

    def pair(self, function: int) -> tuple[int, int]:
        """The features of a product, counted from the start of that channel."""
        return int(self._pairs[0][function]), int(self._pairs[1][function])

    @cached_property
    def _pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(len(self.edges), 1)

    @cached_property
    def _factors(self) -> Array:
        squares = (self.centers**2).sum(axis=1)
        factors = np.column_stack([self.centers, np.full(len(squares), -0.5), -squares / 2])
        return (factors.T / self.widths**2).astype(np.float32)


def _edges(column: Array) -> Array:
    """Edges just above the quantiles, and just below the least value and each spike."""
    distinct, counts = np.unique(column, return_counts=True)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    margin = np.minimum(_SAME * np.abs(distinct), np.minimum(gaps[:-1], gaps[1:]) / 4)
    spikes = np.flatnonzero((counts > 2) & (counts > _SPIKE * len(column)))
    above = np.union1d(np.searchsorted(np.cumsum(counts), _LEVELS * len(column)), spikes)
    below = np.union1d([0], spikes)
    return np.union1d((distinct + margin)[above], np.nextafter((distinct - margin)[below], -np.inf))


def _normal_scores(shares: Array) -> Array:
    scores = special.ndtri(np.clip(np.cumsum(shares) - shares / 2, 2e-4, 1 - 2e-4))
    return scores - shares @ scores


def _smooth(shares: Array, scores: Array) -> tuple[Array, Array]:
    width, kept = _SMOOTH
    values, vectors = np.linalg.eigh(_gaussian(scores[:, None], scores[:, None], width))
    basis = (vectors * np.sqrt(np.maximum(values, 0)))[:, -kept:]
    centred = basis - shares @ basis
    return _diagonal(basis, centred.T @ (centred * shares[:, None]))


def _joint(z: Array, width: float, most: int, rng: np.random.Generator) -> tuple[Array, tuple[Array, Array]]:
    """A joint kernel's centres, and its eigenfunctions with their variances."""
    from hepgof.search.basis import (
        KernelBasis,
        pivoted_centers,
    )  # these load torch, which judging does not need

    basis = KernelBasis.spanning(pivoted_centers(z[:4000], width, most, 1e-5, rng), width)
    functions = _gaussian(z, basis.centers, width) @ basis.transform
    return basis.centers, _diagonal(basis.transform, np.atleast_2d(np.cov(functions.T)))


def _diagonal(basis: Array, covariance: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(covariance)
    return basis @ vectors, np.maximum(values, 0)


def _gaussian(x: Array, centers: Array, width: float) -> Array:
    return np.exp(squared_distances(x, centers) * (-0.5 / width**2))


def _upper(matrix: Array) -> Array:
    return np.maximum(matrix[np.triu_indices(len(matrix), 1)], 0)
