"""The picks of drifting toys.

Each event has an exponential clock, which rings at its value over the event's intensity. A toy takes those
that ring before 1 or, for a given count, the first so many. That is the law of `PseudoDataSampler`, in a form
in which one event can be redrawn without touching the others.
"""

import numpy as np

from hepgof.numerics.drifting import Drifting
from hepgof.numerics.ragged import Ragged
from hepgof.types import Array


def permuted(toys: Drifting, odds: Array, counts: Array | None) -> Ragged:
    """Each toy's rows of a pool whose events are data with these `odds`, which have a row for all or each."""
    clocks = toys.redrawn("clocks", lambda rng, n: rng.standard_exponential(n, np.float32), odds.shape[1])
    intensities, rows = (
        np.broadcast_to(np.log1p(odds, dtype=np.float32) + np.float32(1e-30), clocks.shape),
        [],
    )
    for b, (clock, intensity) in enumerate(zip(clocks, intensities, strict=True)):
        if counts is None:
            rows.append(np.flatnonzero(clock < intensity))
        else:
            times, count = clock / intensity, min(int(counts[b]), len(clock) - 1)
            rows.append(np.flatnonzero(times <= np.partition(times, count)[count]))
            while len(rows[-1]) > count:  # the next to ring, and any that ties with it
                rows[-1] = np.delete(rows[-1], times[rows[-1]].argmax())
    return Ragged(np.concatenate(rows).astype(np.int32), np.cumsum([0, *map(len, rows)]))


def resampled(toys: Drifting, rates: Array, counts: Array) -> Ragged:
    """`counts` rows for each toy, drawn with replacement in proportion to `rates`."""
    sums = rates.cumsum()
    width = int(sums[-1] + 25 * np.sqrt(sums[-1]) + 200)  # beyond a Poisson count at 20σ
    rows = toys.redrawn(
        "rows", lambda rng, n: np.searchsorted(sums[:-1], sums[-1] * rng.random(n), "right"), width
    )
    counts = np.minimum(counts, width)
    return Ragged(rows[np.arange(width) < counts[:, None]].astype(np.int32), np.append(0, counts.cumsum()))
