"""The set-aside reference events from which kernel methods make their choices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hepgof.method import Method
from hepgof.model.events.model import EventModel
from hepgof.numerics.device import check_device
from hepgof.numerics.randomness import fixed_stream
from hepgof.numerics.scaling import Coordinates
from hepgof.search.kernels.basis import pivoted_centers
from hepgof.search.points import Points
from hepgof.types import Array

_CANDIDATES = 4000  # events among which centres are chosen
_MOST_NODES = 20_000


@dataclass(frozen=True)
class Search(Method):
    """A method whose only setting is its device, since it chooses all else from the design."""

    device: str = "auto"

    unbounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_device(self.device)


@dataclass(frozen=True, eq=False)
class SetAside:
    """Some features of the set-aside events, as coordinates."""

    model: EventModel
    features: list[int]
    device: str
    coordinates: Coordinates
    x: Array

    @classmethod
    def of(cls, model: EventModel, device: str, features: Sequence[int] | None = None) -> "SetAside":
        """The design for these columns; by default the reference's features."""
        features = list(features or model.features)
        events = model.pool.x[model.set_aside][:, features]
        coordinates = Coordinates.of(events)
        return cls(model, features, device, coordinates, coordinates(events))

    def points(self, step: float) -> Points:
        """The pool's events or, for one feature, a grid of this step."""
        grid = None
        if len(self.features) == 1:
            low, high = float(self.x.min()) - 1, float(self.x.max()) + 1
            grid = low, high, max(step, (high - low) / _MOST_NODES)
        return Points(self.model, self.features, self.coordinates, self.device, grid)

    def centers(self, sigma: float, most: int, enough: float, index: int) -> Array:
        """Centres that cover these events, for a kernel of this width."""
        rng = fixed_stream("centres", index)
        candidates = self.x
        if len(candidates) > _CANDIDATES:  # half as they come, and half the outermost of the rest
            half = _CANDIDATES // 2
            outermost = np.argsort((candidates[half:] ** 2).sum(axis=1), kind="stable")[-half:]
            candidates = np.concatenate([candidates[:half], candidates[half:][outermost]])
        return pivoted_centers(candidates, sigma, most, enough, rng)
