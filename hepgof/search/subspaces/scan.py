"""A scan of products of smooth windows in two to four features."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hepgof.lazy import DropsCaches
from hepgof.method import Description, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.numerics.device import WORKSPACE, batch_factor, tensor
from hepgof.numerics.threads import serial_numpy
from hepgof.search.points import ScaledPoints
from hepgof.search.scores import some_pairs
from hepgof.search.set_aside import Search
from hepgof.search.subspaces.beam import narrowest
from hepgof.search.subspaces.entries import Entries
from hepgof.search.subspaces.pairs import Found, Pairs
from hepgof.search.subspaces.windows import Axes, Windows
from hepgof.search.words import counted
from hepgof.types import Array

_FINE = 400  # expected events, from which the narrow windows of two features hold up to ten
_FEWEST_STARTS, _MOST_STARTS = 24, 64  # between them, two for every three pairs
_MOST_WORK = 150_000_000  # starts times points times axes: a limit on cost, of about 70 ms a toy on one core
_LAST_STARTS = 6  # which that limit leaves in any case
_BYTES = 7  # that a toy takes for each point and start, where those are at their largest
_MOST_PAIRS = 256  # a limit on cost
_MOST_ENTRIES = 2**26  # points times pairs: a limit on cost, of about 70 ms a toy on one core
_TOYS_IN_CACHE = 16  # whose two terms at one point fill two cache lines


@dataclass(frozen=True)
class SubspaceScan(Search):
    """The best product of smooth windows in two, three or four features, however many others there are.

    One channel tries every product of two windows in every pair of features. The other narrows the best few
    dozen of those in a third feature and a fourth. The whole search is repeated in each toy, so its trials
    factor is exact. It takes at most 256 pairs, and fewer beyond 260,000 simulated events.

    A window k(x) scores R² / V. R = Σ k (data - prediction) at the fitted nuisances, and V is its variance
    with the reference's own error. In two features, 2 log n is taken off, where n counts the windows of that
    kind, so that a broad one does not pay for the many narrow ones (Dümbgen and Spokoiny, Ann. Statist. 29
    (2001) 124).

    Args:
        device: "auto", "cpu" or "cuda".
    """

    @serial_numpy()
    def freeze(self, model: Model) -> "Subspaces":
        view = model.points()
        view.require_events("SubspaceScan")
        windows = Windows.of(fine=view.expected >= _FINE)
        axes = Axes.of(view.set_aside[:, view.features], windows.bins)
        points = ScaledPoints(view, view.features, axes, self.device)
        return Subspaces(points, axes, windows, deep=len(axes.scores.varying) > 2)


class Subspaces(Statistic, DropsCaches):
    """The best window's score in each channel; 0 with fewer than two features that vary.

    A point with y data events and the weight w in the reference adds k² [a y + (1 - a) |w| + w²] to V. Any a
    gives the right mean. With a = (1 + 2 s) / 3 for simulated events of weight s, R² / V also follows the
    Poisson likelihood ratio to third order in R, as in Bernstein's inequality.
    """

    matched = True

    def __init__(self, points: ScaledPoints, axes: Axes, windows: Windows, deep: bool) -> None:
        self.points, self.axes, self.windows = points, axes, windows
        self.batch_size, self.device = points.batch_size, points.device_name
        self.channels = ("SubspaceScan in two features", "SubspaceScan in more features")[: 1 + deep]
        self.pairs = some_pairs(len(axes), min(_MOST_PAIRS, max(_MOST_ENTRIES // len(points), len(axes), 1)))
        wanted = min(max(2 * len(self.pairs) // 3, _FEWEST_STARTS), _MOST_STARTS)
        self.starts = deep * min(wanted, max(_MOST_WORK // (len(points) * max(len(axes), 1)), _LAST_STARTS))
        squares, yields = points.view.weight_sums()
        self.data_share = (1 + 2 * min(squares.sum() / yields.sum(), 1)) / 3

    def __call__(self, batch: Batch) -> Values:
        toys = self.points.toys(batch)
        if not len(self.pairs):
            return Values(0 * toys.delta, delta=toys.delta)
        (data, expected), step, found = toys.counts(), self._step, []
        offsets = toys.batch.extra.offsets if toys.batch.extra is not None else None
        for start in range(0, len(toys), step):
            y, w = data[start : start + step].float(), expected[start : start + step].float()
            variance = torch.lerp(w.abs(), y, self._data_shares).addcmul_(w, w).clamp_(min=0)
            extra = None
            if offsets is not None and toys.extra_rows is not None:
                owners, bins = (part[offsets[start] : offsets[start + len(y)]] for part in toys.extra_rows)
                extra = self._entries(owners - start, bins)
            found.append(self._search(torch.complex(y - w, variance), extra))
        scores = torch.cat([torch.cat([channel.score for channel in part], 1) for part in found])
        return Values(scores.double().cpu().numpy() + 0 * toys.delta, delta=toys.delta, fitted=found[0])

    def only(self, channel: int, value: float) -> tuple["Subspaces", int]:
        return (self if channel else Subspaces(self.points, self.axes, self.windows, deep=False)), channel

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        return [self._described(batch, found) for found in values.fitted or ()] or [Description()]

    def _search(self, terms: Tensor, extra: Entries | None) -> list[Found]:
        best, starts = self._pairs.search(terms, extra, self.starts)
        return [best, narrowest(self._pairs, starts, terms, extra)] if self.starts else [best]

    def _entries(self, owners: Tensor, bins: Tensor) -> Entries:
        """Data events from outside the points."""
        rows, ones = torch.arange(len(bins), device=bins.device), bins.new_ones(len(bins))
        return Entries(
            bins.T.to(torch.uint8).contiguous(), rows, owners, torch.complex(ones, ones * self.data_share)
        )

    def _described(self, batch: Batch, found: Found) -> Description:
        view, names = self.points.view, [self.points.view.labels[j] for j in self.points.features]
        factors = sorted(zip(found.axes[0, 0].tolist(), found.factors[0, 0].tolist(), strict=True))
        product = Product(view.features, self.axes, self.windows, factors, 0.0)

        def holds(x: Array) -> Array:  # the points' bins are known, and slow to find again
            return product.holds_bins(self.points.coordinates) if x is view.x else product.holds(x)

        observed, expected = (float(part[0]) for part in view.sums(batch, holds))
        confining = [(axis, self.windows.core(k)) for axis, k in factors if k != self._pairs.whole]
        used = sorted({view.features[j] for axis, _ in confining for j in self.axes.features(axis)})
        ranges = view.ranges(product.holds, used)
        for axis, ends in confining:  # few set-aside events lie inside, so a plain feature takes its edges
            if len(own := self.axes.features(axis)) == 1:
                scores = self.axes.scores
                low, high = np.interp(ends, scores.scores[own[0]], scores.knots[own[0]])
                ranges[names[own[0]]] = low, high
        details = {
            "found": counted([self.axes.words(*factor, names) for factor in confining], observed, expected),
            "ranges": ranges,
            "observed": round(observed),
            "expected": expected,
        }
        height = float(np.log((observed + 0.5) / (max(expected, 0) + 0.5)))
        return Description(details=details, alternative=replace(product, height=height))

    @property
    def _step(self) -> int:
        """How many toys are searched at once."""
        points, cells = self.points, len(self.pairs) * self.windows.bins**2
        room = max(
            1,
            WORKSPACE
            * batch_factor(points.device)
            // (_BYTES * max(self.starts, 8) * len(points) + 24 * cells),
        )
        return room if points.on_gpu else min(room, max(_TOYS_IN_CACHE, 2**21 // (len(points) + cells)))

    @cached_property
    def _pairs(self) -> Pairs:
        points, features = self.points, len(self.axes.scores.varying)
        with serial_numpy():
            return Pairs(
                points.coordinates, points.view.aside, self.pairs, features, self.windows, points.device
            )

    @cached_property
    def _data_shares(self) -> Tensor:
        """Each point's a. Only permutations have points of weight above 1, and their data are points too."""
        squares, yields = self.points.view.weight_sums()
        own = (1 + 2 * squares / np.maximum(yields, 0.5)) / 3
        return tensor(np.where(yields > 0.5, own, self.data_share), self.points.device, torch.float32)


@dataclass(frozen=True, eq=False)
class Product:
    """An f that is constant in the core of a product of windows, given as (axis, window), and else 0."""

    features: list[int]
    axes: Axes
    windows: Windows
    factors: list[tuple[int, int]]
    height: float

    def __call__(self, x: Array) -> Array:
        return self.height * self.holds(x)

    def holds(self, x: Array) -> Array:
        """Which of these events are where every factor is above half its height."""
        return self.holds_bins(self.axes(x[:, self.features]))

    def holds_bins(self, bins: Array) -> Array:
        """The same, from the events' bins along the axes."""
        table = self.windows.table / self.windows.table.max(axis=0)
        return np.all([table[bins[:, axis], k] >= 0.5 for axis, k in self.factors], axis=0)
