"""A test of the correlations between features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hepgof.lazy import DropsCaches
from hepgof.method import Description, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.numerics.device import block_elements, tensor
from hepgof.numerics.threads import serial_numpy
from hepgof.search.points import ScaledPoints
from hepgof.search.scores import NormalScores, correlations, some_pairs
from hepgof.search.set_aside import Search
from hepgof.types import Array

_MOST_PAIRS = 2016  # all of those among 64 features
_LEAST_VARIANCE = 0.05  # of a direction when whitening, so that nearly equal features do not amplify noise
_MEAN_SIZE = (2 / np.pi) ** 0.5  # of |z|
_SPREAD_COST = 2 * np.log(3)  # a changed correlation is taken to be three times as likely as one of spreads


@dataclass(frozen=True)
class Correlations(Search):
    """Score tests for a change in the correlation of two features: of the worst pair, and of all together.

    With z the features' whitened normal scores, a pair has t = R² / V, where R = Σ z₁ z₂ (data - prediction)
    at the fitted nuisances and V is its variance with the reference's own error. That is a term of Neyman's
    smooth test (Kallenberg and Ledwina, JASA 94 (1999) 285). The first channel is the largest t. It also
    tries (|z₁| - 0.8)(|z₂| - 0.8), which sees two features spread out together. The second is Σ t over the
    pairs. Beyond 64 features, it takes 2016 of the pairs.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    @serial_numpy()
    def freeze(self, model: Model) -> "Moments":
        view = model.points()
        view.require_events("Correlations")
        whitening = Whitening.of(view.set_aside[:, view.features])
        return Moments(ScaledPoints(view, view.features, whitening, self.device), whitening)


@dataclass(frozen=True, eq=False)
class Whitening:
    """Uncorrelated coordinates that are each as near to one varying feature's normal score as can be."""

    scores: NormalScores
    center: Array
    matrix: Array

    @classmethod
    def of(cls, x: Array) -> "Whitening":
        """The coordinates for these events."""
        scores = NormalScores.of(x)
        z = scores(x)[:, scores.varying].astype(np.float64)
        values, vectors = np.linalg.eigh(correlations(z))
        matrix = vectors / np.sqrt(np.maximum(values, _LEAST_VARIANCE)) @ vectors.T
        return cls(scores, z.mean(axis=0), matrix / z.std(axis=0)[:, None])

    def __call__(self, x: Array) -> Array:
        # The bound keeps the few events of a rare level from making up a whole moment.
        z = (self.scores(x)[:, self.scores.varying] - self.center) @ self.matrix
        return z.clip(-4, 4).astype(np.float32)


class Moments(Statistic, DropsCaches):
    """Both channels; they are 0 with fewer than two features that vary."""

    channels = ("Correlations of one pair", "Correlations of all pairs")
    matched = True

    def __init__(self, points: ScaledPoints, whitening: Whitening) -> None:
        self.points, self.whitening = points, whitening
        self.batch_size, self.device = points.batch_size, points.device_name
        self.pairs = some_pairs(len(whitening.center), _MOST_PAIRS)

    def __call__(self, batch: Batch) -> Values:
        toys, count = self.points.toys(batch), len(self.pairs)
        if not count:
            return Values(np.tile(0 * toys.delta, 2), delta=toys.delta)
        data, expected = toys.counts()
        sums = self._variance.new_zeros(len(toys), 2 * count)
        for rows, products in self._products(self._z):
            sums += (data[:, rows] - expected[:, rows]).float() @ products.T
        if toys.extra_rows is not None:
            owners, z = toys.extra_rows
            numbers = torch.arange(len(toys), device=z.device)[:, None]
            for rows, products in self._products(z):
                sums += (owners[rows] == numbers).float() @ products.T
        t = sums**2 / self._variance
        t[:, count:] -= _SPREAD_COST
        statistic = torch.stack([t.amax(1), t[:, :count].sum(1)], 1).cpu().numpy()
        return Values(statistic + 0 * toys.delta, delta=toys.delta, fitted=(t, sums / self._variance))

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        if values.fitted is None:
            return super().describe(batch, values)
        view, count = self.points.view, len(self.pairs)
        t, slopes = (part[0].cpu().numpy() for part in values.fitted)
        names = np.array([view.labels[view.features[j]] for j in self.whitening.scores.varying])[self.pairs]

        def words(k: int) -> str:
            pair, higher = " and ".join(names[k % count]), "higher" if slopes[k] > 0 else "lower"
            if k >= count:
                return f"a {higher} correlation between the spreads of {pair}"
            return f"a correlation of {pair} that is {higher} by {abs(slopes[k]):.2g}"

        worst, linear = int(t.argmax()), int(t[:count].argmax())
        texts = words(worst), f"changes in many correlations; the clearest is {words(linear)}"
        masks = np.arange(len(t)) == worst, np.arange(len(t)) < count
        return [
            Description(
                details={"found": text, "features": names[k % count].tolist()},
                alternative=Quadratic(view.features, self.whitening, self.pairs, slopes * mask),
            )
            for text, k, mask in zip(texts, (worst, linear), masks, strict=True)
        ]

    @cached_property
    def _z(self) -> Tensor:
        return tensor(self.points.coordinates, self.points.device, torch.float32)

    @cached_property
    def _variance(self) -> Tensor:
        """V = Σ (w + w²) f² for each product f."""
        terms = tensor(np.add(*self.points.view.weight_sums()), self.points.device, torch.float32)
        parts = [(products.square_() @ terms[rows]).double() for rows, products in self._products(self._z)]
        return torch.stack(parts).sum(0) + 1e-9

    @cached_property
    def _pairs(self) -> Tensor:
        pairs = np.vstack([self.pairs, self.pairs + len(self.whitening.center)])
        return tensor(pairs.T.copy(), self.points.device, torch.int64)

    def _products(self, z: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Blocks of rows, each as (products, rows): z₁ z₂ of each pair, then the same of |z| - 0.8."""
        step = max(256, block_elements(z.device) // max(len(self.pairs), 32))
        for start in range(0, len(z), step):
            part = z[start : start + step].T
            both = torch.cat([part, part.abs() - _MEAN_SIZE]).contiguous()
            first, second = (both.index_select(0, own) for own in self._pairs)
            yield slice(start, start + step), first.mul_(second)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """An f that is a sum of the products, with these slopes."""

    features: list[int]
    whitening: Whitening
    pairs: Array
    slopes: Array

    def __call__(self, x: Array) -> Array:
        z = self.whitening(x[:, self.features]).astype(np.float64)
        forms = np.zeros((2, z.shape[1], z.shape[1]))
        forms[:, self.pairs[:, 0], self.pairs[:, 1]] = self.slopes.reshape(2, -1)
        both = np.stack([z, np.abs(z) - _MEAN_SIZE])
        return ((both @ forms) * both).sum(axis=(0, 2))
