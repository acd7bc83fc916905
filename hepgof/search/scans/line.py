"""The best window of a histogram with one axis, in a loop that skips the logarithms of most."""

import numpy as np

from hepgof.numerics.compiled import compiled
from hepgof.types import Array


@compiled
def best_spans(data: Array, prediction: Array, spans: Array, weight: Array, deficit: float) -> Array:
    """(4, toys): the largest t of `Scan`, its window, and that window's data and prediction.

    For y events where e of weight s are expected, t is at most twice Pearson's (y - e)² / (e + s y), since
    log x ≤ x - 1. A window whose bound is no record is passed over.

    Args:
        data, prediction: (toys, bins).
        deficit: What a deficit's t loses.
    """
    found, sums = np.zeros((4, len(data))), np.zeros((2, data.shape[1] + 1))
    for b in range(len(data)):
        for i in range(data.shape[1]):
            sums[0, i + 1], sums[1, i + 1] = sums[0, i] + data[b, i], sums[1, i] + prediction[b, i]
        best = -np.inf
        for w in range(len(spans)):
            start, stop, s = spans[w, 0], spans[w, 1], weight[w]
            y, e = sums[0, stop] - sums[0, start], max(sums[1, stop] - sums[1, start], 0.0)
            loss = deficit * (y < e)
            if 2 * (y - e) ** 2 <= (best + loss) * (e + s * y) and best >= 0:
                continue
            t, mean = -loss, (e + s * y) / (1 + s)
            if y > 0:
                t += 2 * y * np.log(y / mean)
            if e > 0:
                t += 2 * e / s * np.log(e / mean)
            if t > best:
                best = t
                found[0, b], found[1, b], found[2, b], found[3, b] = t, w, y, e
    return found
