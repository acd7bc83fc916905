"""Which points lie in which balls, on a CPU."""

import numpy as np
import torch

from hepgof.numerics.compiled import compiled
from hepgof.numerics.threads import map_threads
from hepgof.types import Array

_MARGIN = 1e-3  # on a radius; float32 misplaces a scaled coordinate by a thousandth of that
_PAIRS = 2**21  # of a point and a centre, in one call


def pairs_within(x: Array, centers: Array, masks: Array, radii: Array) -> tuple[Array, Array]:
    """The row and shell of every pair of a point and a centre whose largest ball holds it, in int32."""
    rough = [
        np.ascontiguousarray(part.T, np.float32) for part in (centers, masks, (radii[:, -1] + _MARGIN) ** 2)
    ]
    exact = [np.ascontiguousarray(part, np.float64) for part in (centers, masks, radii**2)]
    step = max(1, _PAIRS // len(centers))

    def part(start: int) -> Array:
        return _pairs(np.ascontiguousarray(x[start : start + step], np.float64), start, *rough, *exact)

    rows, shells = np.hstack(list(map_threads(part, range(0, len(x) or 1, step), torch.get_num_threads())))
    return rows, shells


@compiled(fastmath={"contract"})
def _pairs(
    x: Array,
    first: int,
    places: Array,
    used: Array,
    reach: Array,
    centers: Array,
    masks: Array,
    limits: Array,
) -> Array:
    """Each point is compared with all centres at once in float32, and then with the near ones exactly."""
    found, count = np.empty((2, len(x) * len(reach)), np.int32), 0
    room, near = np.empty_like(reach), np.empty(len(reach) + 1, np.int32)
    for i in range(len(x)):
        for c in range(len(reach)):
            room[c] = reach[c]
        for j in range(len(places)):
            value = np.float32(x[i, j])
            for c in range(len(reach)):
                room[c] -= used[j, c] * (value - places[j, c]) * (value - places[j, c])
        candidates = 0
        for c in range(len(reach)):
            if room[c] >= 0:
                near[candidates] = c
                candidates += 1
        for c in near[:candidates]:
            square, beyond = 0.0, 0
            for j in range(len(places)):
                square += masks[c, j] * (x[i, j] - centers[c, j]) ** 2
            for k in range(limits.shape[1]):
                beyond += square > limits[c, k]
            if beyond < limits.shape[1]:
                found[0, count], found[1, count] = first + i, c * limits.shape[1] + beyond
                count += 1
    return found[:, :count].copy()
