"""What every model's toys have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hepgof.numerics.gaussian import GaussianTerm


@dataclass(frozen=True, eq=False)
class Batch:
    """Several toys, or the observed data as a batch of one."""

    constraint: GaussianTerm
    toys: Sequence[int] | None  # their numbers; None for the observed data

    def __len__(self) -> int:
        return len(self.constraint.center)

    @cached_property
    def shared(self) -> dict[Any, Any]:
        """Work on this batch that one method leaves for the next."""
        return {}
