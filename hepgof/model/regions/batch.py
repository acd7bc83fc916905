"""A batch of toys of several regions, with one draw of the auxiliary data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.model.batch import Batch
from hepgof.model.regions.joint import Joint
from hepgof.numerics.drifting import Drifting
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class CombinedBatch(Batch):
    """Each member's toys are drawn when they are first read, so a far tail pays only for those it needs."""

    model: Any
    at: Array
    given: Mapping[str, Batch]  # the members' batches that are not plain toys

    def drawn(self, member: str) -> Batch:
        """A member's toys, whose constraint does not know the other regions' data."""
        if member in self.given:
            return self.given[member]
        if (key := ("drawn", member)) not in self.shared:
            toys: Any = self.toys
            own = _Within(toys, member) if isinstance(toys, Drifting) else toys
            self.shared[key] = self.model.members[member].draw(own, self.at[self.model.places[member]])
        return self.shared[key]

    def part(self, member: str) -> Batch:
        """A member's toys, under what each toy's auxiliary data and other regions say of its parameters."""
        if not len(place := self.model.places[member]):
            return self.drawn(member)
        if (key := ("part", member)) not in self.shared:
            view, constraint = self.model.views[member], self.model.constraint(member, self._joint)
            self.shared[key] = view.under(self.drawn(member), constraint, self.at[place])
        return self.shared[key]

    @cached_property
    def _joint(self) -> Joint:
        model = self.model
        joint = Joint(self.constraint, self.at, model.places, model.information(self.at), {})
        return joint.scored(model.views, {member: self.drawn(member) for member in joint.information})


class _Within(Drifting):
    """The same toys, with one region's own random numbers."""

    def __init__(self, toys: Drifting, region: str) -> None:
        vars(self).update(vars(toys))
        self.region = region

    def normal(self, purpose: str, shape: tuple[int, ...]) -> Array:
        return super().normal(f"{self.region}: {purpose}", shape)

    def redrawn(self, purpose: str, draw: Callable[[np.random.Generator, int], Array], width: int) -> Array:
        return super().redrawn(f"{self.region}: {purpose}", draw, width)


def batch_size(sizes: Sequence[int]) -> int:
    """How many toys fit in the memory that would hold each of these numbers of one member's."""
    return max(1, int(1 / sum(1 / size for size in sizes)))
