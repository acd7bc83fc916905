"""iminuit's fits of observed counts, for their errors and health."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepgof.model.bins.counts import Problem
from hepgof.model.bins.solvable import Solvable
from hepgof.numerics.minuit import fit_loss, minuit_for, summary_of, with_errors
from hepgof.types import Array


def fit_problem(
    problem: Problem, start: Array, names: Sequence[str], information: Array, minos: Sequence[str]
) -> dict[str, Any]:
    """MIGRAD, HESSE, and MINOS for some names. Parameters without `information` stay where they are."""
    minuit = minuit_for(problem.value, start, names)
    diagonal = np.diag(information)
    minuit.fixed = list(diagonal <= 0)
    minuit.errors = list(np.where(diagonal > 0, diagonal, 1) ** -0.5)
    minuit.migrad()
    return summary_of(with_errors(minuit) if minuit.nfit else minuit, minos)


def fit_counts(batch: Any, names: Sequence[str]) -> tuple[Array, dict[str, Any]]:
    """The parameters fitted to an observed `BinnedBatch` from its start, and the fit's health."""
    if isinstance(batch.effect, Solvable) and (terms := batch.effect.terms(batch.counts, batch.constraint)):
        return batch.effect.survey(*terms, batch.at)
    more = int(batch.effect.floating)
    start = np.pad(batch.at, (0, more))
    problem = Problem(batch.counts, batch.effect, batch.constraint.widened(more))
    if more:
        with np.errstate(all="ignore"):
            expected = batch.counts.pooled(np.exp(batch.effect.log_ratio(start[None]))).sum()
        start[-1] = np.log(batch.counts.data.sum() / expected)
    # The batched fit often gets nearer from a poor start than MIGRAD does.
    start = batch.fit.nu[0] if batch.fit.converged[0] else start
    found = fit_loss(problem.value, start, [*names, "(normalisation)"][: len(start)], batch.effect.bounds)
    return found["values"][: len(names)], found["health"]
