"""The extended likelihood's integral for one or two functions, in a single pass over the events."""

import numpy as np

from hepgof.numerics.compiled import compiled
from hepgof.types import Array

_SMALL = 0.25  # below this, six terms of the series of exp f - 1 - f are as good as float32


@compiled(fastmath={"reassoc", "contract", "nsz"})
def tilted(functions: Array, groups: Array, count: int, yields: Array, betas: Array) -> tuple[float, Array]:
    """With f = β · φ for each row of `betas`: Σ y (exp f - 1 - f) over all, and Σ y (exp f - 1) φ by group.

    Each event's functions φ are read once. The second sum is (βs, `count` groups, functions), in float32.
    """
    value, sums = 0.0, np.zeros((len(betas), count, functions.shape[1]), np.float32)
    for i in range(len(functions)):
        for e in range(len(betas)):
            f, group = np.float32(0), groups[i]
            for p in range(functions.shape[1]):
                f += functions[i, p] * betas[e, p]
            if abs(f) < _SMALL:
                rest = f * f * (1 / 2 + f * (1 / 6 + f * (1 / 24 + f * (1 / 120 + f * (1 / 720 + f / 5040)))))
            else:
                rest = np.expm1(f) - f
            value += yields[i] * rest
            change = np.float32(yields[i] * (f + rest))
            for p in range(functions.shape[1]):
                sums[e, group, p] += change * functions[i, p]
    return value, sums
