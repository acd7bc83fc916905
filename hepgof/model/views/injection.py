"""Events of a signal or an alternative, put into any model's toys."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.model.batch import Batch
from hepgof.types import Array

Ratio = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Injection(ABC):
    """A Poisson number of events, added to each toy's data or `instead` of them."""

    events: float
    instead: bool

    @abstractmethod
    def __call__(self, model: Any, batch: Any) -> Batch:
        """The toys with these events."""

    @abstractmethod
    def divergence(self, model: Any, ratio: Ratio | None) -> float | None:
        """The mean over the data of Σ log(their intensity / the reference's), if it is known."""

    def kept(self, model: Any) -> float:
        """The expected number of the reference's own events that stay in the data."""
        if self.instead:
            return 0.0
        return max(model.expected - self.events, 0) if model.reference.size else model.expected

    @np.errstate(all="ignore")
    def ideal_significance(self, model: Any, ratio: Ratio | None) -> float | None:
        """The Asimov Z of the likelihood ratio to this alternative, without nuisances, if it is known.

        Z² = 2 ∫ [λ₁ log(λ₁ / λ₀) - λ₁ + λ₀] for the intensities λ₁ and λ₀. It is the median significance
        for many events. Cowan, Cranmer, Gross and Vitells, arXiv:1007.1727.
        """
        if (divergence := self.divergence(model, ratio)) is None or np.isnan(divergence):
            return None
        return float(np.sqrt(max(2 * (divergence - (self.kept(model) + self.events - model.expected)), 0)))
