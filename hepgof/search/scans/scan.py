"""A scan for small excesses and deficits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hepgof.lazy import DropsCaches
from hepgof.method import Description, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.model.views.points import Points
from hepgof.numerics.device import block_elements, tensor
from hepgof.numerics.scaling import typical_distances
from hepgof.numerics.threads import serial_numpy
from hepgof.search.bags import Bags
from hepgof.search.points import Scale, ScaledPoints
from hepgof.search.scans.balls import local_balls, tail_balls
from hepgof.search.scans.family import Family
from hepgof.search.scans.gaps import Gaps
from hepgof.search.scans.line import best_spans
from hepgof.search.scans.windows import BinWindows
from hepgof.search.set_aside import Search, SetAside
from hepgof.search.words import counted, interval
from hepgof.types import Array

_TOYS_IN_CACHE = 32  # whose weights at one point fill two cache lines
_NODES_PER_DISTANCE = 32  # of a 1D grid, in the distance that a quarter of the pairs of events are within
_MOST_SIMULATED = 1e12  # events that an exact prediction counts as; with more, rounding would show in t
_MOST_SCALED = 2  # the most that a toy's scale and nuisances are expected to raise a window's prediction
_NEARLY = 1 - 1e-4  # allows for the rounding of t
_TINY = 1e-300  # makes 0 log 0 vanish
_MOST_RATIOS = 2**23  # held at once
_DEFICIT = 6.0  # 2 log 20: among bins, deficits get about a twentieth of the false alarms that excesses do


@dataclass(frozen=True)
class LocalScan(Search):
    """The largest likelihood ratio for an excess or a deficit in any of many small windows.

    One channel has balls in all features, around centres that cover the reference and its tails; they double
    in content from a few events up. One has intervals in a single feature. With up to 8 features, one has
    thousands of small balls. One has the patches of two or three features where the simulation is empty, if
    there are any. A window compares its count with the reference's, at the fitted nuisances and with the
    reference's own error: t is twice the log of that likelihood ratio. The toys supply the trials factor.

    On a histogram, the windows are all those of whole bins, up to half of each axis. There it is a bump hunt:
    a deficit's t counts 6 less, so that looking for both costs an excess almost nothing.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    @serial_numpy()
    def freeze(self, model: Model) -> "Scan":
        view = model.points()
        if view.lattice:
            return Scan(_bins(view, self.device), {"LocalScan": BinWindows.local(view.lattice)})
        set_aside = SetAside.of(view, self.device)
        families: dict[str, Family] = {
            f"LocalScan{name}": balls for name, balls in local_balls(set_aside).items()
        }
        if gaps := Gaps.of(set_aside):
            families["LocalScan where the simulation is empty"] = gaps
        return Scan(scan_points(set_aside), families)


@dataclass(frozen=True)
class TailScan(Search):
    """The largest likelihood ratio for an excess beyond a threshold in the reference's long tails.

    That is where heavier or harder processes show. It asks few questions, so its trials factor is small.
    On a histogram, every bin edge in the longer tail of each axis is a threshold.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    @serial_numpy()
    def freeze(self, model: Model) -> "Scan":
        view = model.points()
        if view.lattice:
            tails = BinWindows.tails(view.lattice, view.yields)
            return Scan(_bins(view, self.device), {"TailScan": tails}, deficits=False)
        set_aside = SetAside.of(view, self.device)
        return Scan(scan_points(set_aside), {"TailScan": tail_balls(set_aside)}, deficits=False)


def scan_points(set_aside: SetAside) -> ScaledPoints:
    """The points for windows in the coordinates of these events."""
    return set_aside.points(float(typical_distances(set_aside.x, [0.25])[0]) / _NODES_PER_DISTANCE)


def _bins(view: Points, device: str) -> ScaledPoints:
    return ScaledPoints(view, view.features, np.asarray, device)


class Scan(Statistic, DropsCaches):
    """The best window of each family, by t = 2 [y log(y / μ) + k log(k s / μ)], with μ = (y + k) s / (1 + s).

    The window has y data events, and a prediction that is worth k simulated ones of weight s. That is the
    likelihood ratio of Li and Ma, ApJ 272 (1983) 317. One window's t is near a χ² of one degree of freedom
    where both counts are large; the largest of many has no such form, and is ranked among toys.
    """

    matched = True

    def __init__(
        self, points: ScaledPoints, families: dict[str, Family], deficits: bool = True, least: float = 0
    ) -> None:
        self.least = least  # windows that are too small for this t count only if they do reach it
        self.points, self.deficits, self.device = points, deficits, points.device_name
        self.batch_size = min(points.batch_size, _MOST_RATIOS // max(f.count for f in families.values()))
        self.channels, self.families = tuple(families), list(families.values())

    def __call__(self, batch: Batch) -> Values:
        toys = self.points.toys(batch)
        best, fitted, line = [], [], self.families[0]
        if isinstance(line, BinWindows) and len(line.spans) == 1 and self.deficits and not self.points.on_gpu:
            bins = (part.double().contiguous().numpy() for part in toys.counts())
            top, *found = best_spans(*bins, line.spans[0], self._weights[0].numpy(), _DEFICIT)[..., None]
            return Values(top + 0 * toys.delta, delta=toys.delta, fitted=[(found[0].astype(int), *found[1:])])
        sums = zip(self.families, *map(self._sums, toys.counts()), self._weights, self._closed, strict=True)
        for family, observed, expected, weight, closed in sums:
            for b, (x, _) in enumerate(toys.extra):
                observed[b] += family.sums(
                    torch.bincount(family.members(x)[1], minlength=family.cells)[None]
                )[0]
            step = max(1, block_elements(weight.device) // len(weight))
            parts = zip(observed.split(step), expected.clamp_(min=0).split(step), strict=True)
            ratios = (self._without(self._ratios(*counts, weight), closed) for counts in parts)
            maxima = [part.max(1, keepdim=True) for part in ratios]
            t, window = (torch.cat(column) for column in zip(*maxima, strict=True))
            best.append(t)
            fitted.append((window, observed.gather(1, window), expected.gather(1, window)))
        return Values(torch.cat(best, 1).cpu().numpy() + 0 * toys.delta, delta=toys.delta, fitted=fitted)

    def only(self, channel: int, value: float) -> tuple["Scan", int]:
        return Scan(self.points, {self.channels[channel]: self.families[channel]}, self.deficits, value), 0

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        points, descriptions = self.points, []
        for family, found in zip(self.families, values.fitted, strict=True):
            window, observed, expected = (part.item() for part in found)
            step = Step(points.features, points.scale, family, window, 0.0)
            if points.nodes is not None:  # the grid shares an event between two nodes; count whole ones
                observed, expected = (float(part[0]) for part in points.view.sums(batch, step.holds))
            details = self._place(batch, step, observed, expected)
            details |= {"observed": round(observed), "expected": expected}
            height = float(np.log((observed + 0.5) / (max(expected, 0) + 0.5)))
            descriptions.append(Description(details=details, alternative=replace(step, height=height)))
        return descriptions

    def _place(self, batch: Batch, step: "Step", observed: float, expected: float) -> dict[str, Any]:
        """Where a window lies, in numbers and in words."""
        view, used = self.points.view, [step.features[j] for j in step.family.used(step.window)]
        ranges = view.ranges(step.holds, used)
        if view.lattice:
            return {"ranges": ranges}
        if not ranges and observed:  # only the data have events there
            events = view.read(batch).events.values
            inside = events[step.holds(events)]
            ranges = {view.labels[j]: (inside[:, j].min(), inside[:, j].max()) for j in used if len(inside)}
        places = [interval(name, *ends) for name, ends in ranges.items()]
        return {"ranges": ranges, "found": counted(places, observed, expected)}

    def _ratios(self, observed: Tensor, expected: Tensor, weight: Tensor) -> Tensor:
        """Each window's t. The reference counts as k Poisson events of one weight; both share a mean."""
        k = expected / weight
        mean = (observed + k).div_(1 + 1 / weight)
        ratios = (observed / mean).clamp_(min=_TINY).log_().mul_(observed)
        ratios.addcmul_((expected / mean).clamp_(min=_TINY).log_(), k).mul_(2).nan_to_num_(0)
        if self.deficits and self.points.view.lattice:
            ratios.sub_((observed < expected).to(ratios.dtype), alpha=_DEFICIT)
        return ratios if self.deficits else ratios.mul_(torch.sign(observed - expected))

    def _without(self, ratios: Tensor, closed: Tensor) -> Tensor:
        """The `closed` windows are left out below `least`, which keeps the chance of reaching it."""
        if len(closed):
            ratios.masked_fill_((ratios < self.least * _NEARLY).logical_and_(closed), -np.inf)
        return ratios

    def _sums(self, weights: Tensor) -> list[Tensor]:
        """(B, points) weights summed in each family's windows."""
        step = len(weights) if self.points.on_gpu or self.points.nodes is not None else _TOYS_IN_CACHE
        tables = (part.T.contiguous() for part in weights.split(step))
        parts = [[bags(table) for bags in self._cells] for table in tables]
        return [
            family.sums(torch.cat(sums, 1).T) for family, *sums in zip(self.families, *parts, strict=True)
        ]

    @cached_property
    def _cells(self) -> list[Bags]:
        """For each family, the points cell by cell."""
        return [Bags(*family.members(self.points.x), family.cells) for family in self.families]

    @cached_property
    def _weights(self) -> list[Tensor]:
        """s = Σw² / Σw in each window."""
        points, terms = self.points, self.points.view.weight_sums()
        typical = terms[0].sum() / terms[1].sum()
        precise = torch.float64 if points.view.lattice else torch.float32
        sums = self._sums(tensor(np.stack([*map(points.summed, terms)]), points.device, precise))
        return [
            torch.where(total > 0, square / total, typical).clamp(min=total.clamp(min=1) / _MOST_SIMULATED)
            for square, total in sums
        ]

    @cached_property
    def _closed(self) -> list[Tensor]:
        """Which windows stay below `least` even if all their events are data, or none is; empty for none.

        A chain that climbs the tail would end in one of them.
        """
        points, most = self.points, self.points.view.most_events()
        if most is None or self.least <= 0:
            return [torch.empty(0, dtype=torch.bool, device=points.device)] * len(self.families)
        terms = tensor(np.stack([points.summed(most), points.summed(points.view.yields)]), points.device)
        closed = []
        for (events, yields), weight in zip(self._sums(terms), self._weights, strict=True):
            excess = self._ratios(events, 0 * events, weight)
            deficit = self._ratios(0 * events, _MOST_SCALED * (1 + weight) * yields, weight)
            closed.append(excess.maximum(deficit) < self.least * _NEARLY)
        return closed


@dataclass(frozen=True, eq=False)
class Step:
    """An f that is constant in one window and 0 elsewhere."""

    features: list[int]
    scale: Scale
    family: Family
    window: int
    height: float

    def __call__(self, x: Array) -> Array:
        return self.height * self.holds(x)

    def holds(self, x: Array) -> Array:
        """Which of these events are in the window."""
        return self.family.holds(self.window, self.scale(x[:, self.features]))
