"""An effect that knows a quicker way to its own fits."""

from abc import abstractmethod
from typing import Any

import numpy as np

from hepgof.model.bins.effects import Effect
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array


class Solvable(Effect):
    """It fits an exact prediction with independent constraints, where all toys share both.

    Its methods take the counts, each bin's b, and the constraints' centres and diagonal precision.
    """

    batch_size: int  # the toys that it fits best at once

    @staticmethod
    def terms(counts: Any, constraint: GaussianTerm) -> tuple[Array, Array, Array, Array] | None:
        """Those four arguments, or None where the general fit is needed."""
        diagonal = np.diag(constraint.precision[0])
        shared = counts.exact and len(counts.base) == len(constraint.precision) == 1
        if not shared or np.count_nonzero(constraint.precision) > np.count_nonzero(diagonal):
            return None
        return counts.data, counts.base[0], constraint.center, diagonal

    @abstractmethod
    def solve(
        self, data: Array, base: Array, center: Array, precision: Array, start: Array
    ) -> tuple[Array, Array]:
        """Each toy's likeliest parameters, and whether its fit converged."""

    @abstractmethod
    def survey(
        self, data: Array, base: Array, center: Array, precision: Array, start: Array
    ) -> tuple[Array, dict[str, Any]]:
        """The likeliest parameters for a batch of one, sought with more care, and the fit's health.

        Its `intervals` are the profile-likelihood errors of some parameters, by name.
        """
