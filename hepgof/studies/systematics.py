"""What fixing or freeing each nuisance does to the statistic that fired."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hepgof.errors import HepgofError
from hepgof.inference.result import Result
from hepgof.method import Statistic
from hepgof.model.base import Observation
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

MOST_RANKED = 12  # nuisances; each costs two fits of the data
_FIXED = 1000  # times its fitted precision, which holds a parameter to a thousandth of its pull
_FEWEST_TOYS = 20  # that give a mean and a width
_SKEWS = 0.05, 2.83  # from nearly Gaussian to a χ² of one degree of freedom
_EXPLAINED = 2.0  # the local Z below which a discrepancy counts as gone


@dataclass(frozen=True)
class Impact:
    """One nuisance. Each pair is the statistic and its approximate local Z.

    Attributes:
        fixed: With the nuisance held at its auxiliary estimate, or at its starting value if it is free.
        freed: Without its auxiliary measurement; None if it has no Gaussian one.
    """

    name: str
    fixed: tuple[float, float] | None
    freed: tuple[float, float] | None

    def change(self, significance: float) -> float:
        """How far either takes Z from this one."""
        return max((abs(part[1] - significance) for part in (self.fixed, self.freed) if part), default=0)


@dataclass(frozen=True)
class Ranking:
    """The nuisances that matter most to a result, by the change in Z from fixing or freeing them.

    Attributes:
        method: The channel that fired.
        tested: Its statistic and approximate local Z, as it was tested.
        count: How many nuisances there are, besides the errors of single bins. Of more than 12, those that
            the data pull most are tried.
    """

    method: str
    tested: tuple[float, float]
    impacts: tuple[Impact, ...]
    count: int

    @property
    def headline(self) -> str:
        """Whether a single nuisance could explain the result."""
        if self.tested[1] < _EXPLAINED:
            return "There is little to explain."
        names = [item.name for item in self.impacts if item.freed and item.freed[1] < _EXPLAINED]
        if not any(item.freed for item in self.impacts):
            return "No sign of it. The discrepancy stays, and no nuisance has a constraint to drop."
        if names:
            return f"It may be. The discrepancy goes without the constraint on {' or '.join(names[:3])}."
        return "No sign of it. The discrepancy stays, whichever of these nuisances is freed."

    @property
    def matters(self) -> bool:
        """Whether any nuisance moves Z by half a sigma."""
        return any(item.change(self.tested[1]) > 0.5 for item in self.impacts)

    @property
    def caption(self) -> str:
        """What the table's numbers are."""
        some = f"; the {len(self.impacts)} most pulled of {self.count:,}" * (len(self.impacts) < self.count)
        return f"Approximate local Z of {self.method}, which is {self.tested[1]:.1f} as tested{some}"

    def table(self, result: Result) -> list[list[str]]:
        """A header, and each nuisance's fit and Zs."""
        fits = {name: after for name, _, after in result.nuisance_rows}
        rows = [
            [
                item.name,
                fits[item.name],
                *(f"{part[1]:.1f}" if part else "" for part in (item.fixed, item.freed)),
            ]
            for item in self.impacts
        ]
        return [["Nuisance", "Fitted", "Z if fixed", "Z if free"], *rows]

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain values."""

        def named(pair: tuple[float, float] | None) -> Any:
            return pair and dict(zip(("statistic", "significance"), pair, strict=True))

        ranking = [{"name": i.name, "fixed": named(i.fixed), "freed": named(i.freed)} for i in self.impacts]
        return {"method": self.method, "tested": named(self.tested), "ranking": ranking, "count": self.count}


def rank_nuisances(
    local: Result, statistic: Statistic, channel: int, observation: Observation
) -> Ranking | None:
    """Compute one channel's statistic again on the data, with each nuisance's constraint changed.

    No toy is thrown: every Z is read off the channel's own. That holds as far as the null is the same with
    any nuisances, as that of τ - Δ is (d'Agnolo et al., arXiv:2111.13633). A freed nuisance also takes one
    degree of freedom from G², which leaves its Z a little low.

    Args:
        local: The channel's result, with its toys.
    """
    model, auxiliary = observation.model, observation.model.auxiliary
    batch, measured = observation.matched if statistic.matched else observation.batch, auxiliary.observed()
    toys = local.null_distribution[np.isfinite(local.null_distribution)]
    ranked = [k for k in _most_pulled(observation) if auxiliary.names[k] not in auxiliary.unranked]
    if not ranked or len(toys) < _FEWEST_TOYS or not np.ptp(toys):
        return None

    statistic, channel = statistic.only(channel, 0.0)  # no threshold, so it keeps the channel's values

    def measure(precision: Array) -> list[float]:
        values = statistic(model.remeasured(batch, GaussianTerm(measured.center, precision[None])))
        parts = values.statistic, values.offset, values.scale
        return [float(np.broadcast_to(part, values.statistic.shape)[0, channel]) for part in parts]

    precision = measured.precision[0]
    value, offset, scale = measure(precision)
    z = _significance((toys - offset) / scale)

    def outcome(changed: Array) -> tuple[float, float] | None:
        try:
            value, offset, scale = measure(changed)
        except HepgofError:  # these data are impossible under that model
            return None
        return (value, z((value - offset) / scale)) if np.isfinite(value) else None

    impacts, tested = [], (value, z((value - offset) / scale))
    for k in ranked[:MOST_RANKED]:
        row, fixed, variance = precision[k], precision.copy(), abs(observation.covariance[k, k])
        fixed[k, k] += _FIXED * max(1 / (variance or 1), row[k])
        freed = outcome(precision - np.outer(row, row) / row[k]) if row[k] > 0 else None
        impacts.append(Impact(auxiliary.names[k], outcome(fixed), freed))
    impacts.sort(key=lambda item: -item.change(tested[1]))
    return Ranking(local.method, tested, tuple(impacts), len(ranked))


def _most_pulled(observation: Observation) -> list[int]:
    """By the larger change in -2 log L: d² / σ² from fixing, d² / (σ₀² - σ²) from freeing, for a pull d."""
    center, precision = observation.model.auxiliary.values, np.diag(observation.model.auxiliary.precision)
    variances = np.maximum(np.abs(np.diag(observation.covariance)), 1e-300)
    before = 1 / np.maximum(precision, 1e-300)
    narrowest = np.minimum(variances, np.maximum(before - variances, 1e-3 * before))
    pulls = np.abs(observation.fitted - center) / np.sqrt(narrowest)
    return np.argsort(-pulls, kind="stable").tolist()


def _significance(toys: Array) -> Callable[[float], float]:
    """Z under the χ² with the toys' first three moments, and 0 below its median.

    Where the tail's probability underflows, Z is the root of that law's deviance, which it tends to.
    """
    mean, width = toys.mean(), toys.std()
    skew = float(np.clip((((toys - mean) / width) ** 3).mean(), *_SKEWS))
    shape = 4 / skew**2

    def z(value: float) -> float:
        x = max(shape + (value - mean) / width * np.sqrt(shape), 0)
        if (tail := special.gammaincc(shape, x)) > 0:
            return max(float(-special.ndtri(tail)), 0.0) + 0.0
        return float(np.sqrt(2 * (x - shape - shape * np.log(x / shape))))

    return z
