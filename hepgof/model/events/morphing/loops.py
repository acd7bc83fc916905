"""The loops over events that each varied sample repeats."""

import numpy as np

from hepgof.numerics.compiled import compiled
from hepgof.types import Array

_SQUARINGS = 4  # exp z is (exp (z / 16))¹⁶, whose series is as good as float32 down to z = -8


@compiled(fastmath={"contract", "nnan", "nsz"}, error_model="numpy")
def fill_cosines(out: Array, u: Array, knots: Array) -> None:
    """Row k × features + j gets cos((k + 1) π rank) of feature j, by Chebyshev's recursion.

    `u` is (features, events). The rank is linear between the `knots`, of which there are 2ⁿ + 1.
    """
    features, events = u.shape
    last, first = knots.shape[1] - 1, np.empty(events)
    before, now, low = np.empty(events), np.empty(events), np.empty(events, np.uint32)
    for j in range(features):
        own, values, half = knots[j], u[j], np.uint32(last // 2)
        low[:] = 0
        while half:  # all events take each step of the bisection together, so that none waits for its load
            for i in range(events):
                low[i] += half * np.uint32(own[low[i] + half] <= values[i])
            half = np.uint32(half // 2)
        for i in range(events):
            before[i], now[i] = own[low[i]], own[low[i] + np.uint32(1)]
        for i in range(events):
            within = max(values[i] - before[i], 0.0) / max(now[i] - before[i], 1e-30)
            first[i] = np.pi * ((low[i] + (1.0 if values[i] >= now[i] else within)) / last - 0.5)
        for i in range(events):  # cos(π rank) is -sin of that, and its series is good to 1e-11
            square, term = first[i] * first[i], 1.0
            for n in range(14, 0, -2):
                term = 1 - square * term * (1 / (n * (n + 1)))
            first[i] *= -term
            before[i], now[i] = 1.0, first[i]
        for k in range(len(out) // features):
            row = out[k * features + j]
            for i in range(events):
                row[i] = now[i]
                before[i], now[i] = now[i], 2 * first[i] * now[i] - before[i]


@compiled(fastmath={"contract", "nnan", "nsz"})
def decay(exponents: Array, floor: float) -> None:
    """Replace a flat float32 array of exponents, at most 0, by exp max(exponent, floor).

    Unlike a call of exp, the series is vectorised.
    """
    lowest, one = np.float32(floor), np.float32(1)
    for i in range(len(exponents)):
        z, value = max(exponents[i], lowest) * np.float32(0.5**_SQUARINGS), one
        for n in range(7, 0, -1):
            value = one + value * (z * np.float32(1 / n))
        for _ in range(_SQUARINGS):
            value *= value
        exponents[i] = value


@compiled
def move(x: Array, row: Array, columns: Array, shift: Array, a: float) -> None:
    """Add `a` times its nominal row's shift to each event."""
    for k in range(len(columns)):
        j = np.uint64(columns[k])
        for i in range(len(x)):
            x[i, j] += a * shift[np.uint64(row[i]), k]


@compiled
def cut_moved(x: Array, weights: Array, row: Array, shift: Array, j: int, low: float, high: float) -> None:
    """Take the weight from each event that has a shift, and whose column j is between `low` and `high`."""
    for i in range(len(x)):
        if low < x[i, j] < high:
            for k in range(shift.shape[1]):
                if shift[row[i], k]:
                    weights[i] = 0


@compiled
def cells_of(edges: Array, values: Array) -> Array:
    """`np.searchsorted(edges, values)` for a few dozen edges, where counting beats a search's branches."""
    cells = np.empty(len(values), np.intp)
    for i in range(len(values)):
        below, value = 0, values[i]
        for k in range(len(edges)):
            below += edges[k] < value
        cells[i] = below
    return cells


@compiled
def differing(first: Array, first_rows: Array, second: Array, second_rows: Array) -> Array:
    """Which columns differ in any of these pairs of rows."""
    differs = np.zeros(first.shape[1], np.bool_)
    for i in range(len(first_rows)):
        one, other = first[first_rows[i]], second[second_rows[i]]
        for j in range(len(differs)):
            differs[j] |= one[j] != other[j]
    return differs
