"""Nested balls around reference events, in all features or in a few."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from hepgof.numerics.device import block_elements, tensor
from hepgof.numerics.scaling import typical_distances
from hepgof.search.scans.shells import pairs_within
from hepgof.search.set_aside import SetAside
from hepgof.types import Array

_CENTERS = 500  # at the largest size, their balls hold each event about eight times
_LARGEST = 1 / 64  # the share of the events in the largest ball
_FEW_BALLS = 1 / 4  # the same, where balls are few or on a grid
_SMALL = 1 / 400  # the same, for the many small balls; together they hold each event about ten times
_SMALL_CENTERS = 4000  # ten times 1 / _SMALL
_SMALL_FEATURES = range(2, 9)  # with more, events lie so far apart that the large balls do as well
_LONG = 3.3  # widths to the outermost 0.2% of events; a Gaussian has 2.9
_PAIRED = 4  # the most long tails that are also taken in pairs, of which there are then 6


@dataclass(frozen=True, eq=False)
class Balls:
    """Ball (c, k) holds what is within `radii[c, k]` of centre c, in the coordinates `masks[c]`."""

    centers: Array
    masks: Array
    radii: Array
    features: Array  # the feature behind each coordinate

    @classmethod
    def around(
        cls,
        set_aside: SetAside,
        centers: Array,
        used: Array,
        largest: float,
        first: int = 2,
        growth: float = 2.0,
    ) -> "Balls":
        """Balls that hold `first` set-aside events, then `growth` times as many, up to the share `largest`.

        Only set-aside events fix the radii, so that the balls treat pseudo-data and data alike.
        """
        most = min(len(set_aside.x) - 1, max(8, int(len(set_aside.x) * largest)))
        first = min(first, most + 1)
        steps = int(np.log((most + 1) / first) / np.log(growth)) + 1
        ranks = np.unique(np.geomspace(first, most + 1, steps).round().astype(int)) - 1
        if used.all() and most < 64:
            distances = KDTree(set_aside.x).query(centers, ranks + 1)[0]
        else:
            terms = np.column_stack([set_aside.x, set_aside.x**2, np.ones(len(set_aside.x))])
            squares = _factors(centers, used) @ terms.T
            squares.partition(most, axis=1)
            distances = np.sqrt(np.sort(np.maximum(squares[:, : most + 1], 0), axis=1)[:, ranks])
        radii = distances + 1e-3  # the margin keeps equal events together
        return cls(centers, used, radii, set_aside.coordinates.features)

    def members(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The row and the shell of every pair of a point and a centre whose largest ball holds it.

        A shell is what a ball adds to the next smaller one; they are numbered as the balls are.
        """
        if x.device.type == "cpu":
            found = pairs_within(x.numpy(), self.centers, self.masks, self.radii)
            return torch.from_numpy(found[0]), torch.from_numpy(found[1])
        factors, limits = _factors(self.centers, self.masks), self.radii**2
        factors[:, -1] -= limits[:, -1]  # so that the product is negative inside the largest ball
        inner, columns = tensor(limits[:, :-1] - limits[:, -1:], x.device), tensor(factors.T, x.device)
        rows, shells, step = [], [], block_elements(x.device) // len(factors)
        for k, part in enumerate(x.split(step)):
            squares = torch.cat([part, part**2, torch.ones_like(part[:, :1])], 1) @ columns
            row, center = (squares <= 0).nonzero().T
            shells.append(
                (center * limits.shape[1] + (squares[row, center, None] > inner[center]).sum(1)).int()
            )
            rows.append((row + k * step).int())
        return torch.cat(rows), torch.cat(shells)

    @property
    def cells(self) -> int:
        """The number of shells."""
        return self.radii.size

    count = cells  # of balls

    def holds(self, ball: int, x: Array) -> Array:
        """Which of these points are in a ball."""
        c = ball // self.radii.shape[1]
        return (x - self.centers[c]) ** 2 @ self.masks[c] <= self.radii.flat[ball] ** 2

    def used(self, ball: int) -> Array:
        """The features that confine a ball."""
        return self.features[self.masks[ball // self.radii.shape[1]]]

    def sums(self, shells: Tensor) -> Tensor:
        """Sums in shells, (B, balls), as sums in balls."""
        steps = self.radii.shape[1]
        within = torch.ones(steps, steps, dtype=torch.float64, device=shells.device).triu()
        return (shells.double().reshape(-1, steps) @ within).reshape(len(shells), -1)  # faster than cumsum


def local_balls(set_aside: SetAside) -> dict[str, Balls]:
    """Balls in all coordinates, and intervals in the one that makes each centre most unusual.

    A few hundred centres miss a tight cluster that lies between them, so small balls get thousands.
    """
    x, near = set_aside.x, float(typical_distances(set_aside.x, [0.25])[0])
    most, line = min(_CENTERS, len(x)), x.shape[1] == 1
    covering = set_aside.centers(near / 2 if line else near, (most + 1) // 2, 0, 99)
    plain = x[: (most - len(covering)) // (4 if line else 1)]  # as they come, so as dense as the events are
    centers = np.unique(np.concatenate([covering, plain]), axis=0)
    families = {
        "": Balls.around(set_aside, centers, np.ones(centers.shape, bool), _FEW_BALLS if line else _LARGEST)
    }
    if not line:
        used = np.arange(x.shape[1]) == _tail_shares(x, centers).argmin(axis=1)[:, None]
        _, first = np.unique(np.where(used, np.round(centers * 8), np.inf), axis=0, return_index=True)
        families[" in one feature"] = Balls.around(set_aside, centers[first], used[first], _LARGEST)
    if len(set_aside.features) in _SMALL_FEATURES:
        centers = np.unique(np.concatenate([covering, x[:_SMALL_CENTERS]]), axis=0)
        families[" in small balls"] = Balls.around(
            set_aside, centers, np.ones(centers.shape, bool), _SMALL, 3, 2.5
        )
    return families


def tail_balls(set_aside: SetAside) -> Balls:
    """The far end of each long tail, of each pair of them while they are few, and of all together.

    A tail is long if it reaches further than a Gaussian's. If none does, the longest two stand in.
    """
    x, d = set_aside.x, set_aside.x.shape[1]
    reach = np.abs(np.quantile(x, [0.002, 0.998], axis=0) - np.median(x, axis=0)).ravel()
    ends = np.concatenate([x.min(axis=0) - 1, x.max(axis=0) + 1])
    long = np.flatnonzero(reach > _LONG) if reach.max() > _LONG else np.argsort(reach)[-2:]
    groups = {(k,) for k in long} | {tuple(long)} | set(combinations(long, 2) if len(long) <= _PAIRED else ())
    groups = {group for group in groups if len({k % d for k in group}) == len(group)}
    centers, used = np.zeros((len(groups), d)), np.zeros((len(groups), d), bool)
    for row, group in enumerate(map(np.array, sorted(groups))):
        centers[row, group % d], used[row, group % d] = ends[group], True
    return Balls.around(set_aside, centers, used, _FEW_BALLS, first=1, growth=1.5)


def _tail_shares(x: Array, centers: Array) -> Array:
    """For each centre and coordinate, the share of events that are as far out on that side."""
    shares = np.empty(centers.shape)
    for j, column in enumerate(np.sort(x, axis=0).T):
        below, above = np.searchsorted(column, centers[:, j], "right"), np.searchsorted(column, centers[:, j])
        shares[:, j] = np.minimum(below, len(x) - above) / len(x)
    return shares


def _factors(centers: Array, used: Array) -> Array:
    """What multiplies [x, x², 1] to give each centre's squared distance."""
    return np.column_stack([-2 * centers * used, used, (centers**2 * used).sum(axis=1)])
