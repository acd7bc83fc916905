"""The set-aside reference events from which kernel methods make their choices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from hepgof.method import Method
from hepgof.model.views.points import Points
from hepgof.numerics.device import check_device
from hepgof.numerics.randomness import fixed_stream
from hepgof.numerics.scaling import Coordinates
from hepgof.search.basis import pivoted_centers
from hepgof.search.points import ScaledPoints
from hepgof.types import Array

_CANDIDATES = 4000  # events among which centres are chosen
_MOST_NODES = 20_000  # a limit on cost; a wider range gets a coarser grid


@dataclass(frozen=True)
class Search(Method):
    """A method whose only setting is its device, since it chooses all else from the reference."""

    device: str = "auto"

    unbounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_device(self.device)


@dataclass(frozen=True, eq=False)
class SetAside:
    """Some features of the set-aside events, as coordinates."""

    view: Points
    features: list[int]
    device: str
    coordinates: Coordinates
    x: Array

    @classmethod
    def of(cls, view: Points, device: str, features: Sequence[int] | None = None) -> "SetAside":
        """The set-aside events in these columns; by default the reference's features."""
        features = list(features or view.features)
        if (key := (cls, device, *features)) not in view.shared:
            events = view.x[view.aside[:, None], features]
            coordinates = Coordinates.of(events)
            view.shared[key] = cls(view, features, device, coordinates, coordinates(events))
        return view.shared[key]

    def points(self, step: float) -> ScaledPoints:
        """The view's points or, for one feature of events, a grid of this step."""
        if len(self.features) > 1 or self.view.lattice is not None:
            return self._own_points
        low, high = float(self.x.min()) - 1, float(self.x.max()) + 1
        grid = low, high, max(step, (high - low) / _MOST_NODES)
        return ScaledPoints(self.view, self.features, self.coordinates, self.device, grid)

    @cached_property
    def _own_points(self) -> ScaledPoints:
        return ScaledPoints(self.view, self.features, self.coordinates, self.device)

    def centers(self, sigma: float, most: int, enough: float, index: int) -> Array:
        """Centres that cover these events, for a kernel of this width."""
        rng = fixed_stream("centres", index)
        candidates = self.x
        if len(candidates) > _CANDIDATES:  # half as they come, and half the outermost of the rest
            half = _CANDIDATES // 2
            outermost = np.argsort((candidates[half:] ** 2).sum(axis=1), kind="stable")[-half:]
            candidates = np.concatenate([candidates[:half], candidates[half:][outermost]])
        return pivoted_centers(candidates, sigma, most, enough, rng)
