"""The monitor's statistic, and its toys on a grid of batch sizes.

With n events in a batch and N in the reference, m = 1 / (1/n + 1/N) is the effective size, and

    u = √m × (the batch's mean of the functions - the reference's)

has the variance λ + m s, where λ is that of one event and s that between good runs. A channel's statistic is
Σ u² / (λ + m s + 1/m). For s = 0 and a kernel's eigenfunctions, that is NPLM's t to second order in f, at a
penalty of 1 (Grosso et al., arXiv:2303.05413). It assumes that events are independent within a run.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from hepgof.method import Statistic, Values
from hepgof.monitoring.good_batches import GoodBatch
from hepgof.monitoring.summaries import Encoded, Summary
from hepgof.numerics.randomness import per_toy
from hepgof.types import Array

_STRETCHED = 10  # over the number of runs, the share of toys whose shift may be enlarged


@dataclass(frozen=True, eq=False)
class Scorer:
    """Turns deviations u into each channel's statistic."""

    summary: Summary
    between: Array  # s
    largest: int  # the most events that a toy draws; larger batches get no finer a statistic

    def terms(self, u: Array, size: Any) -> tuple[Array, Array]:
        """Each function's term at the effective `size`, and its mean for good batches."""
        variance = self.summary.variances + size * self.between
        weight = 1 / (variance + 1 / np.minimum(size, self.largest))
        return u**2 * weight, variance * weight

    def __call__(self, u: Array, size: Any) -> tuple[Array, Array, Array]:
        """The statistics, with an offset and a scale that leave them nearly free of the size."""
        (terms, means), starts = self.terms(u, size), self.summary.starts
        statistic, offset, squares = (np.add.reduceat(x, starts, axis=-1) for x in (terms, means, means**2))
        scale = np.sqrt(2 * squares + 0.01)
        if len(self.summary.edges) > 1:  # of the pairs, the most deviant one counts
            statistic[..., -1], offset[..., -1], scale[..., -1] = terms[..., starts[-1] :].max(axis=-1), 0, 1
        return statistic, offset, scale


def run_spread(summary: Summary, means: Array, counts: Array) -> Array:
    """(runs, functions): how far each run's mean lies from that of the others.

    The part of the runs' scatter that their own finite `counts` explain is taken out, channel by channel.
    """
    runs = len(counts)
    residuals, centring = means - means.mean(axis=0), np.eye(runs) - 1 / runs
    noise, floor = centring / counts @ centring, summary.variances + 1 / counts.mean()
    for start, stop in pairwise([*summary.starts, len(floor)]):
        part = slice(start, stop)
        vectors, values, _ = np.linalg.svd(residuals[:, part] / np.sqrt(floor[part]), full_matrices=False)
        explained = (vectors * (noise @ vectors)).sum(axis=0) * (summary.variances / floor)[part].sum()
        kept = np.sqrt(np.clip(1 - explained / (values**2 + 1e-300), 0, 1))
        residuals[:, part] = vectors * kept @ (vectors.T @ residuals[:, part])
    return residuals * np.sqrt((1 + counts @ counts / counts.sum() ** 2) * runs / (runs - 1))


class GridToys(Statistic):
    """Every channel at every size of the grid. A toy's smaller batches are the start of its largest."""

    batch_size = 64

    def __init__(self, scorer: Scorer, pool: Encoded, mean: Array, count: int, sizes: Array, spread: Array):
        """`mean` is over the `count` events of the pool that toys can pick."""
        self.scorer, self.pool, self.mean, self.count = scorer, pool, mean, count
        self.sizes, self.spread = sizes, spread
        self.channels = tuple(f"{k} at {size}" for size in sizes for k in range(len(scorer.summary.starts)))

    def __call__(self, batch: GoodBatch) -> Values:
        assert batch.toys is not None
        summary, toys, sizes = self.scorer.summary, len(batch), self.sizes[:, None]
        # Beyond the largest draw u is Gaussian enough that the same noise serves.
        drawn, which = np.unique(np.minimum(self.sizes, self.scorer.largest), return_inverse=True)
        raw = [[summary.add(self.pool[part]) for part in np.split(toy, drawn)[:-1]] for toy in batch.rows]
        n = drawn[:, None]
        means = summary.functions(np.cumsum(raw, axis=1)) / n
        u = ((means - self.mean) * np.sqrt(n / (1 - n / self.count)))[:, which]
        scorer = self.scorer
        if runs := len(self.spread):
            # A toy takes one run's shift, and is scored as if the others alone had been seen.
            own = self.spread[np.array(batch.toys) % runs][:, None]
            others = ((runs - 1) * scorer.between - own**2) / (runs - 2)
            scorer = replace(scorer, between=np.maximum(others, 0))
            stretch = per_toy(batch.seed, "run spread", batch.toys, self._stretch)
            u += np.sqrt(sizes) * stretch[:, None, None] * own
        parts = np.broadcast_arrays(*scorer(u, sizes))
        return Values(*(part.reshape(toys, -1) for part in parts))

    def _stretch(self, rng: np.random.Generator, toys: int) -> Array:
        """A new run can lie beyond all the good ones, the more so the fewer they are."""
        runs = len(self.spread)
        return np.maximum(np.abs(rng.standard_t(runs - 1, toys)) * (rng.random(toys) < _STRETCHED / runs), 1)
