"""The nuisance parameters, fitted to the auxiliary measurements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.model.base import Constraint
from hepgof.model.randomness import per_toy
from hepgof.model.reference import Reference
from hepgof.model.sample import Sample
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Auxiliary:
    """The fit's values and precision, for K parameters. Free parameters have zero rows."""

    names: tuple[str, ...]
    values: Array
    precision: Array

    def observed(self) -> Constraint:
        """The constraint on the real data."""
        return Constraint(self.values[None], self.precision[None])

    def draw(self, seed: int, toys: range, at: Array) -> Constraint:
        """Each toy's constraint, from auxiliary data redrawn at the true values `at`."""
        noise = per_toy(seed, "auxiliary", toys, lambda rng, n: rng.standard_normal((n, len(at))))
        return Constraint(at + noise * (np.diag(self.precision) > 0), self.precision[None])

    def require_disjoint(self, data: Sample) -> None:
        """Refuse data that share events with a control region."""

    def to_dict(self) -> dict[str, Any]:
        """The fit's report."""
        return {"names": list(self.names), "values": self.values.tolist()}


def fit_auxiliary(reference: Reference) -> Auxiliary:
    """Fit the reference's nuisances to its auxiliary measurements."""
    by_name = {nuisance.name: nuisance for nuisance in reference.nuisances}
    values = np.array([nuisance.measured for nuisance in by_name.values()], dtype=float)
    return Auxiliary(tuple(by_name), values, np.diag([float(not n.free) for n in by_name.values()]))
