"""A scan for small excesses and deficits."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from hepgof.lazy import DropsCaches
from hepgof.method import Description, Method, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.model.scaling import squared_distances, typical_distances
from hepgof.nplm.design import Coordinates, Design
from hepgof.nplm.device import block_elements, check_device, tensor
from hepgof.nplm.points import Toys
from hepgof.types import Array

_CENTERS = 600
_LARGEST = 1 / 32  # the share of the events in the largest ball; on a grid, which is cheap, 8 times that


@dataclass(frozen=True)
class LocalScan(Method):
    """The largest likelihood ratio for an excess or a deficit in any of a few thousand balls.

    The balls lie around centres that cover the reference and its tails, and double in content from a few
    events up. Each compares its count with the reference's, at the fitted nuisances and with the reference's
    own error: t is twice the log of that likelihood ratio. The toys supply the trials factor.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    device: str = "auto"

    unbounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_device(self.device)

    def freeze(self, model: Model) -> "Balls":
        return Balls(Design.of(model.as_events(), self.device))


class Balls(Statistic, DropsCaches):
    """Nested balls: ball (c, k) holds what is within `radii[c, k]` of centre c."""

    channels = ("LocalScan",)
    matched = True

    def __init__(self, design: Design) -> None:
        near, line = float(typical_distances(design.x, [0.25])[0]), len(design.features) == 1
        self.points = design.points(near / 32)
        self.batch_size, self.on_gpu = self.points.batch_size, self.points.on_gpu
        self.centers = design.centers(near / 4 if line else near, min(_CENTERS, len(design.x) // 2 + 1), 0, 99)
        # Radii come from the set-aside events alone, so that they treat pseudo-data and data alike.
        most = min(len(design.x) - 1, max(8, int(len(design.x) * _LARGEST * (8 if line else 1))))
        ranks = most >> np.arange(max(most, 1).bit_length())[::-1]
        squares = squared_distances(self.centers, design.x)
        nearest = np.sort(np.partition(squares, most, axis=1)[:, : most + 1], axis=1)
        self.radii = np.sqrt(nearest[:, ranks]) + 1e-3 * near  # the margin keeps equal events together

    def __call__(self, batch: Batch) -> Values:
        toys = self.points.toys(batch)
        observed, expected = self._counts(toys)
        # The reference counts as k Poisson events of the ball's typical weight, and both share one mean.
        k = expected / self._weight
        mean = (observed + k) / (1 + 1 / self._weight)
        ratios = 2 * (torch.xlogy(observed, observed / mean) + torch.xlogy(k, expected / mean))
        t, ball = ratios.nan_to_num(0).max(1)
        fitted = ball, observed.gather(1, ball[:, None]), expected.gather(1, ball[:, None])
        return Values(t.cpu().numpy()[:, None] + 0 * toys.delta, delta=toys.delta, fitted=fitted)

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        ball, observed, expected = (part.item() for part in values.fitted)
        center, radius = self.centers[ball // self.radii.shape[1]], float(self.radii.flat[ball])
        points, model = self.points, self.points.model
        design = model.pool.x[model.design]
        event = design[squared_distances(points.scaled(design), center[None]).argmin()]
        details = {
            "center": {model.labels[j]: float(event[j]) for j in points.features},
            "radius": radius,
            "observed": observed,
            "expected": expected,
        }
        height = float(np.log((observed + 0.5) / (expected + 0.5)))
        assert isinstance(points.scale, Coordinates)
        return [Description(details=details, alternative=Step(points.features, points.scale, center, radius, height))]

    def _counts(self, toys: Toys) -> tuple[Tensor, Tensor]:
        """The data and the prediction in every ball, each (B, balls)."""
        reference = toys.weights.reference
        if self.points.model.response.size:
            reference = (toys.powers(toys.nuisances.x) @ self.points.response.T).exp_().mul_(reference)
        observed = self._sums(toys.weights.data)
        for b, (x, _) in enumerate(toys.extra):
            shells = self._members(x)[1]
            observed[b] += self._nested(torch.bincount(shells, minlength=self.radii.size)[None])[0]
        return observed, self._sums(reference).clamp(min=0)

    def _sums(self, weights: Tensor) -> Tensor:
        rows, starts = self._shells
        step = len(weights) if self.on_gpu or self.points.nodes is not None else 32  # a table that stays in cache
        parts = [embedding_bag(rows, part.T.contiguous(), starts, mode="sum") for part in weights.split(step)]
        return self._nested(torch.cat(parts, 1).T)

    def _nested(self, shells: Tensor) -> Tensor:
        return shells.reshape(len(shells), *self.radii.shape).cumsum(2, dtype=torch.float64).flatten(1)

    @cached_property
    def _shells(self) -> tuple[Tensor, Tensor]:
        """The points between each ball and the next smaller one, and where each such shell starts."""
        rows, shells = self._members(self.points.x)
        sizes = torch.bincount(shells, minlength=self.radii.size)
        return rows[shells.argsort(stable=True)], (sizes.cumsum(0) - sizes).int()

    @cached_property
    def _weight(self) -> Tensor:
        """Σw² / Σw in each ball."""
        points, model = self.points, self.points.model
        squares = model.pool.weights**2 * model.mass / np.where(model.pool.mass > 0, model.pool.mass, 1)
        typical = squares.sum() / model.mass.sum()
        squares = squares if points.cells is None else points.cells.sums(squares)
        sums = self._sums(torch.stack([tensor(squares, points.device, torch.float32), points.mass]))
        return torch.where(sums[1] > 0, sums[0] / sums[1], typical)

    def _members(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The row and the shell of every pair of a point and a centre whose largest ball holds it."""
        centers, limits = tensor(self.centers, x.device), tensor(self.radii**2, x.device)
        # |x - c|² less the largest radius², as one product
        factors = torch.cat([-2 * centers, torch.ones_like(centers[:, :1]), (centers**2).sum(1, True)], 1)
        factors[:, -1] -= limits[:, -1]
        limits = limits - limits[:, -1:]
        rows, shells, step = [], [], 4 * block_elements(x.device) // len(centers)
        for k, part in enumerate(x.split(step)):
            squares = torch.cat([part, (part**2).sum(1, True), torch.ones_like(part[:, :1])], 1) @ factors.T
            row, center = (squares <= 0).nonzero().T
            shells.append((center * limits.shape[1] + (squares[row, center, None] > limits[center]).sum(1)).int())
            rows.append((row + k * step).int())
        return torch.cat(rows), torch.cat(shells)


@dataclass(frozen=True, eq=False)
class Step:
    """An f that is constant in one ball and 0 elsewhere."""

    features: list[int]
    coordinates: Coordinates
    center: Array
    radius: float
    height: float

    def __call__(self, x: Array) -> Array:
        squares = ((self.coordinates(x[:, self.features]) - self.center) ** 2).sum(axis=1)
        return self.height * (squares <= self.radius**2)
