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
from hepgof.model.scaling import Coordinates, squared_distances, typical_distances
from hepgof.nplm.balls import Balls, local_balls, tail_balls
from hepgof.nplm.design import Design
from hepgof.nplm.device import check_device, tensor
from hepgof.types import Array

_TOYS_IN_CACHE = 32


@dataclass(frozen=True)
class LocalScan(Method):
    """The largest likelihood ratio for an excess or a deficit in any of a few thousand balls.

    The balls lie around centres that cover the reference and its tails, and double in content from a few
    events up. There is a channel for balls in all features, and one for intervals in one. Each ball compares its count
    with the reference's, at the fitted nuisances and with the reference's own error: t is twice the log of
    that likelihood ratio. The toys supply the trials factor.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    device: str = "auto"

    unbounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_device(self.device)

    def freeze(self, model: Model) -> "Scan":
        design = Design.of(model.as_events(), self.device)
        return Scan(design, {f"LocalScan{name}": balls for name, balls in local_balls(design).items()})


@dataclass(frozen=True)
class TailScan(LocalScan):
    """The largest likelihood ratio for an excess beyond a threshold in the reference's long tails.

    That is where heavier or harder processes show. It asks few questions, so its trials factor is small.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    def freeze(self, model: Model) -> "Scan":
        design = Design.of(model.as_events(), self.device)
        return Scan(design, {"TailScan": tail_balls(design)}, deficits=False)


class Scan(Statistic, DropsCaches):
    """The best ball of each family."""

    matched = True

    def __init__(self, design: Design, families: dict[str, Balls], deficits: bool = True) -> None:
        self.coordinates, self.deficits = design.coordinates, deficits
        self.points = design.points(float(typical_distances(design.x, [0.25])[0]) / 32)
        self.batch_size, self.on_gpu = self.points.batch_size, self.points.on_gpu
        self.channels, self.families = tuple(families), list(families.values())

    def __call__(self, batch: Batch) -> Values:
        toys = self.points.toys(batch)
        reference = toys.weights.reference
        if self.points.model.response.size:
            reference = (toys.powers(toys.nuisances.x) @ self.points.response.T).exp_().mul_(reference)
        best, fitted = [], []
        sums = zip(
            self.families, self._sums(toys.weights.data), self._sums(reference), self._weights, strict=True
        )
        for balls, observed, expected, weight in sums:
            for b, (x, _) in enumerate(toys.extra):
                observed[b] += balls.nested(
                    torch.bincount(balls.members(x)[1], minlength=balls.radii.size)[None]
                )[0]
            # The reference counts as k Poisson events of the ball's typical weight, and both share one mean.
            k = expected.clamp_(min=0) / weight
            mean = (observed + k) / (1 + 1 / weight)
            ratios = 2 * (torch.xlogy(observed, observed / mean) + torch.xlogy(k, expected / mean))
            if not self.deficits:
                ratios *= torch.sign(observed - expected)
            t, ball = ratios.nan_to_num_(0).max(1, keepdim=True)
            best.append(t)
            fitted.append((ball, observed.gather(1, ball), expected.gather(1, ball)))
        return Values(torch.cat(best, 1).cpu().numpy() + 0 * toys.delta, delta=toys.delta, fitted=fitted)

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        points, model, descriptions = self.points, self.points.model, []
        design = model.pool.x[model.design]
        for balls, found in zip(self.families, values.fitted, strict=True):
            ball, observed, expected = (part.item() for part in found)
            c, radius = ball // balls.radii.shape[1], float(balls.radii.flat[ball])
            event = design[squared_distances(points.scaled(design), balls.centers[c, None]).argmin()]
            used = [points.features[j] for j in self.coordinates.features[balls.used[c]]]
            center = {model.labels[j]: float(event[j]) for j in used}
            height = float(np.log((observed + 0.5) / (expected + 0.5)))
            descriptions.append(
                Description(
                    details={"center": center, "radius": radius, "observed": observed, "expected": expected},
                    alternative=Step(
                        points.features, self.coordinates, balls.centers[c], balls.used[c], radius, height
                    ),
                )
            )
        return descriptions

    def _sums(self, weights: Tensor) -> list[Tensor]:
        """(B, points) weights summed in each family's balls."""
        step = len(weights) if self.on_gpu or self.points.nodes is not None else _TOYS_IN_CACHE
        tables = (part.T.contiguous() for part in weights.split(step))
        parts = [
            [embedding_bag(rows, table, starts, mode="sum") for rows, starts in self._shells]
            for table in tables
        ]
        return [
            balls.nested(torch.cat(sums, 1).T) for balls, *sums in zip(self.families, *parts, strict=True)
        ]

    @cached_property
    def _shells(self) -> list[tuple[Tensor, Tensor]]:
        """For each family, the points shell by shell, and where each shell starts."""
        layouts = []
        for balls in self.families:
            rows, shells = balls.members(self.points.x)
            sizes = torch.bincount(shells, minlength=balls.radii.size)
            layouts.append((rows[shells.argsort(stable=True)], (sizes.cumsum(0) - sizes).int()))
        return layouts

    @cached_property
    def _weights(self) -> list[Tensor]:
        """Σw² / Σw in each ball."""
        points, model = self.points, self.points.model
        squares = model.pool.weights**2 * model.mass / np.where(model.pool.mass > 0, model.pool.mass, 1)
        typical = squares.sum() / model.mass.sum()
        squares = squares if points.cells is None else points.cells.sums(squares)
        sums = self._sums(torch.stack([tensor(squares, points.device, torch.float32), points.mass]))
        return [torch.where(total > 0, square / total, typical) for square, total in sums]


@dataclass(frozen=True, eq=False)
class Step:
    """An f that is constant in one ball and 0 elsewhere."""

    features: list[int]
    coordinates: Coordinates
    center: Array
    used: Array
    radius: float
    height: float

    def __call__(self, x: Array) -> Array:
        squares = (self.coordinates(x[:, self.features]) - self.center) ** 2 @ self.used
        return self.height * (squares <= self.radius**2)
