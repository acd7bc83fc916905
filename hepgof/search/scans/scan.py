"""A scan for small excesses and deficits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from hepgof.lazy import DropsCaches
from hepgof.method import Description, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.numerics.device import block_elements, serial_numpy, tensor
from hepgof.numerics.scaling import Coordinates, typical_distances
from hepgof.search.scans.balls import Balls, local_balls, tail_balls
from hepgof.search.scans.boxes import PairBoxes
from hepgof.search.set_aside import Search, SetAside
from hepgof.types import Array

Family = Balls | PairBoxes
_TOYS_IN_CACHE = 32
_TINY = 1e-300  # makes 0 log 0 vanish
_MOST_RATIOS = 2**23  # held at once


@dataclass(frozen=True)
class LocalScan(Search):
    """The largest likelihood ratio for an excess or a deficit in any of many small regions.

    One channel has balls in all features, around centres that cover the reference and its tails; they double
    in content from a few events up. One has intervals in a single feature. With up to 8 features, one has
    thousands of small balls, and one has boxes in each pair. A region compares its count with the
    reference's, at the fitted nuisances and with the reference's own error: t is twice the log of that
    likelihood ratio. The toys supply the trials factor.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    @serial_numpy()
    def freeze(self, model: Model) -> "Scan":
        set_aside = SetAside.of(model.as_events(), self.device)
        families: dict[str, Family] = {
            f"LocalScan{name}": balls for name, balls in local_balls(set_aside).items()
        }
        if boxes := PairBoxes.of(set_aside):
            families["LocalScan in two features"] = boxes
        return Scan(set_aside, families)


@dataclass(frozen=True)
class TailScan(Search):
    """The largest likelihood ratio for an excess beyond a threshold in the reference's long tails.

    That is where heavier or harder processes show. It asks few questions, so its trials factor is small.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    @serial_numpy()
    def freeze(self, model: Model) -> "Scan":
        set_aside = SetAside.of(model.as_events(), self.device)
        return Scan(set_aside, {"TailScan": tail_balls(set_aside)}, deficits=False)


class Scan(Statistic, DropsCaches):
    """The best region of each family."""

    matched = True

    def __init__(self, set_aside: SetAside, families: dict[str, Family], deficits: bool = True) -> None:
        self.coordinates, self.deficits = set_aside.coordinates, deficits
        self.points = set_aside.points(float(typical_distances(set_aside.x, [0.25])[0]) / 32)
        regions = max(family.count for family in families.values())
        self.batch_size, self.on_gpu = (
            min(self.points.batch_size, _MOST_RATIOS // regions),
            self.points.on_gpu,
        )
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
        for family, observed, expected, weight in sums:
            for b, (x, _) in enumerate(toys.extra):
                observed[b] += family.regions(
                    torch.bincount(family.members(x)[1], minlength=family.cells)[None]
                )[0]
            step = max(1, block_elements(weight.device) // len(weight))
            parts = zip(observed.split(step), expected.clamp_(min=0).split(step), strict=True)
            maxima = [self._ratios(*counts, weight).max(1, keepdim=True) for counts in parts]
            t, region = (torch.cat(column) for column in zip(*maxima, strict=True))
            best.append(t)
            fitted.append((region, observed.gather(1, region), expected.gather(1, region)))
        return Values(torch.cat(best, 1).cpu().numpy() + 0 * toys.delta, delta=toys.delta, fitted=fitted)

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        points, model, descriptions = self.points, self.points.model, []
        set_aside = model.pool.x[model.set_aside]
        for family, found in zip(self.families, values.fitted, strict=True):
            region, observed, expected = (part.item() for part in found)
            height = float(np.log((observed + 0.5) / (expected + 0.5)))
            inside = set_aside[family.holds(region, points.scaled(set_aside))]
            used = [points.features[j] for j in self.coordinates.features[family.used(region)]]
            ranges = {model.labels[j]: (inside[:, j].min(), inside[:, j].max()) for j in used if len(inside)}
            details = {"ranges": ranges, "observed": observed, "expected": expected}
            step = Step(points.features, self.coordinates, family, region, height)
            descriptions.append(Description(details=details, alternative=step))
        return descriptions

    def _ratios(self, observed: Tensor, expected: Tensor, weight: Tensor) -> Tensor:
        """Each region's t. The reference counts as k Poisson events of one weight; both share a mean."""
        k = expected / weight
        mean = (observed + k).div_(1 + 1 / weight)
        ratios = (observed / mean).clamp_(min=_TINY).log_().mul_(observed)
        ratios.addcmul_((expected / mean).clamp_(min=_TINY).log_(), k).mul_(2).nan_to_num_(0)
        return ratios if self.deficits else ratios.mul_(torch.sign(observed - expected))

    def _sums(self, weights: Tensor) -> list[Tensor]:
        """(B, points) weights summed in each family's regions."""
        step = len(weights) if self.on_gpu or self.points.nodes is not None else _TOYS_IN_CACHE
        tables = (part.T.contiguous() for part in weights.split(step))
        parts = [
            [embedding_bag(rows, table, starts, mode="sum") for rows, starts in self._cells]
            for table in tables
        ]
        return [
            family.regions(torch.cat(sums, 1).T) for family, *sums in zip(self.families, *parts, strict=True)
        ]

    @cached_property
    def _cells(self) -> list[tuple[Tensor, Tensor]]:
        """For each family, the points cell by cell, and where each cell starts."""
        layouts = []
        for family in self.families:
            rows, cells = family.members(self.points.x)
            sizes = torch.bincount(cells, minlength=family.cells)
            layouts.append((rows[cells.argsort(stable=True)], (sizes.cumsum(0) - sizes).int()))
        return layouts

    @cached_property
    def _weights(self) -> list[Tensor]:
        """Σw² / Σw in each region."""
        points, model = self.points, self.points.model
        squares = model.pool.weights**2 * model.yields / np.where(model.pool.yields > 0, model.pool.yields, 1)
        typical = squares.sum() / model.yields.sum()
        squares = squares if points.cells is None else points.cells.sums(squares)
        sums = self._sums(torch.stack([tensor(squares, points.device, torch.float32), points.yields]))
        return [torch.where(total > 0, square / total, typical) for square, total in sums]


@dataclass(frozen=True, eq=False)
class Step:
    """An f that is constant in one region and 0 elsewhere."""

    features: list[int]
    coordinates: Coordinates
    family: Family
    region: int
    height: float

    def __call__(self, x: Array) -> Array:
        return self.height * self.family.holds(self.region, self.coordinates(x[:, self.features]))
