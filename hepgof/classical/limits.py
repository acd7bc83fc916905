"""The limiting laws of the Cramér-von Mises and Anderson-Darling statistics.

Each is a sum of χ² variables over the zeros λ of a function D, and Smirnov's formula gives its tail as an
alternating sum of integrals between pairs of zeros. It keeps its relative precision however far out.
Anderson and Darling, Ann. Math. Statist. 23 (1952) 193, give both D.
"""

from collections.abc import Callable

import numpy as np

from hepgof.types import Array

_PAIRS = 60  # where the sum is used, the next term is below exp(-100)
_NODES = 100  # of Gauss and Chebyshev's rule, whose weight absorbs the poles at both zeros


def cramer_von_mises_tail(statistic: float) -> float:
    """P(W² ≥ statistic) for endless events."""
    zeros = (np.pi * np.arange(1, 2 * _PAIRS + 1)) ** 2
    return _tail(statistic, zeros, lambda z: np.sin(np.sqrt(z)) / np.sqrt(z))


def anderson_darling_tail(statistic: float) -> float:
    """P(A² ≥ statistic) for endless events."""
    k = np.arange(1, 2 * _PAIRS + 1)
    return _tail(statistic, k * (k + 1.0), lambda z: -np.cos(np.pi / 2 * np.sqrt(1 + 4 * z)) / (np.pi * z))


def _tail(statistic: float, zeros: Array, determinant: Callable[[Array], Array]) -> float:
    if statistic * zeros[0] < 0.03:
        return 1.0
    low, high = zeros[::2, None], zeros[1::2, None]
    z = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(_NODES) + 0.5) / _NODES)
    terms = (np.exp(-statistic * z / 2) / z * np.sqrt((z - low) * (high - z) / -determinant(z))).mean(axis=1)
    return float(np.clip(terms @ (-1.0) ** np.arange(_PAIRS), 0, 1))
