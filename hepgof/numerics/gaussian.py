"""A Gaussian term of each toy's likelihood."""

from dataclasses import dataclass

import numpy as np

from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class GaussianTerm:
    """What the auxiliary data of B toys say about K nuisances: a Gaussian each.

    Free nuisances have zero rows in `precision`, whose first axis is 1 where all toys share it.
    """

    center: Array  # (B, K)
    precision: Array  # (B or 1, K, K)

    def pull(self, nu: Array) -> Array:
        """The gradient of the negative log-likelihood at `nu`, (B, K)."""
        if len(self.precision) == 1:  # one product for all toys
            return (nu - self.center) @ self.precision[0].T
        return np.matmul(self.precision, (nu - self.center)[..., None])[..., 0]

    def chi2(self, nu: Array) -> Array:
        """Twice the negative log-likelihood at `nu`, from its minimum, (B,)."""
        return ((nu - self.center) * self.pull(nu)).sum(axis=1)

    def widened(self, more: int) -> "GaussianTerm":
        """The constraint with `more` free parameters at its end."""
        center = np.pad(self.center, ((0, 0), (0, more)))
        return GaussianTerm(center, np.pad(self.precision, ((0, 0), (0, more), (0, more))))
