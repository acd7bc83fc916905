"""Pearson's X² and the deviance G²."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from hepgof.classical.columns import OfAllRegions
from hepgof.inputs.histogram import Histogram
from hepgof.method import Description, Method, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.model.bins.binning import checked
from hepgof.model.bins.counts import BinnedFit, Counts
from hepgof.model.views.bins import Bins
from hepgof.types import Array

_FEWEST = (
    7  # expected events in each bin, above which the χ² holds; Cochran asks for 5, Biometrics 10 (1954) 417
)
_PERFECT = 1e-6  # a statistic that the fits' tolerance of 1e-8 hardly tells from 0
_MOST_ENTRIES = 2**20  # toys times bins: 8 MB for each array
# Shifts of the null's mean, in its widths, that take a χ² p-value of 5% to about 8% and to 3.5%
_MOST_RISE, _MOST_FALL = 0.25, 0.15


@dataclass(frozen=True)
class _BinnedTest(Method):
    bins: Any = None
    binned: ClassVar[bool] = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "bins", checked(self.bins))


@dataclass(frozen=True)
class Pearson(_BinnedTest):
    """X² = Σ (y - m)² / variance, plus the auxiliary χ², at the maximum-likelihood parameters.

    The variance is m for an exact prediction. Otherwise it comes from the pooled expectation, so that data
    against data give the χ² of their contingency table. It follows a χ² only if every bin expects more than
    7 events; toys need no such condition. Pearson, Phil. Mag. 50 (1900) 157.

    Args:
        bins: For events: None or a count, for bins of equal probability; edges; a count or edges for each
            feature; or a mapping from column names to those. Histograms keep their own bins.
    """

    def freeze(self, model: Model) -> Statistic:
        return _Frozen("Pearson", Counts.pearson, model.bins(self.bins))


@dataclass(frozen=True)
class Deviance(_BinnedTest):
    """G² = 2 Σ [y log(y / m) - y + m], plus the auxiliary χ²: the likelihood ratio to the saturated model.

    Where the prediction has a statistical error, its own counts join the likelihood. G² follows a χ² only
    if every bin expects more than 7 events; toys need no such condition. Baker and Cousins, NIM 221 (1984)
    437; Barlow and Beeston, Comput. Phys. Commun. 77 (1993) 219.

    Args:
        bins: As in `Pearson`.
    """

    def freeze(self, model: Model) -> Statistic:
        return _Frozen("Deviance", Counts.deviance, model.bins(self.bins))


class _Frozen(OfAllRegions):
    """With several regions it sums those that are tested, and the auxiliary terms if that is all of them."""

    def __init__(self, name: str, terms: Callable[[Counts, Array], Array], bins: Bins) -> None:
        self.channels, self.terms, self.bins = (name,), terms, bins
        self.batch_size = max(1, _MOST_ENTRIES // len(bins.regions))
        self.names, self.places = list(bins.roles), {name: k for k, name in enumerate(bins.regions.parts)}
        self.starts = [rows.start for _, _, rows in bins.regions]
        self.tested = np.array([role.tested for role in bins.roles.values()], bool)

    @np.errstate(invalid="ignore", over="ignore")
    def __call__(self, batch: Any) -> Values:
        found = self.bins.fit(batch)
        terms, own = self.terms(found.counts, found.ratio), None
        statistic = terms.sum(axis=1) + found.constraint.chi2(found.nu)
        if self.names:
            sums = np.add.reduceat(terms[:, : len(self.bins.regions)], self.starts, axis=1)
            own = sums[:, [self.places[name] for name in self.names]]
            own[own < _PERFECT] = 0
            statistic = statistic if self.tested.all() else own[:, self.tested].sum(axis=1)
        statistic[statistic < _PERFECT] = 0  # so that perfect fits tie
        return Values(statistic[:, None], converged=found.converged[:, None], fitted=found, by_region=own)

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        found: BinnedFit = values.fitted
        found.require_converged()
        counts, ndof, statistic = found.counts, found.ndof(), float(values.statistic[0, 0])
        terms = self.terms(counts, found.ratio)[0]
        regions = {name: self._in_region(name, found) for name in self.names or self.places}
        used = int(found.used.sum())
        details = regions.get("", {"regions": regions}) | self.bins.details
        details |= {
            "auxiliary_share": max(statistic - float(terms[: len(self.bins.regions)].sum()), 0.0),
            "degrees_of_freedom": {"bins": used, "free_parameters": used - ndof},
        }
        if reason := self._withheld(found, ndof):
            details["asymptotic_withheld"] = reason
        pvalue = None if reason else float(special.chdtrc(ndof, statistic))
        estimate = self.bins.estimate(found)
        return [
            Description(
                ndof if ndof > 0 else None, pvalue, details, notes=self.bins.notes(), estimate=estimate
            )
        ]

    def describe_region(self, column: int, values: Values) -> Description:
        return Description(details=self._in_region(self.names[column], values.fitted))

    def _in_region(self, name: str, found: BinnedFit) -> dict[str, Any]:
        rows, whole = self.bins.regions.rows(name, ""), found.counts
        counts = Counts(whole.data[:, rows], whole.base[:, rows], whole.weight[:, rows])
        ratio = found.ratio[:, rows]
        expected = (counts.base * ratio)[0]
        columns = {
            "observed": counts.data[0],
            "expected": expected,
            "expected_error": np.sqrt(counts.base * counts.weight)[0] * ratio[0],
            "residuals": np.sign(counts.data[0] - expected) * np.sqrt(self.terms(counts, ratio)[0]),
        }
        return _region(self.bins.regions.parts[name], columns)

    def _withheld(self, found: BinnedFit, ndof: int) -> str | None:
        """Why the χ² does not describe the null, if it does not."""
        if not all(role.fitted and role.tested for role in self.bins.roles.values()):
            return "not every region is both fitted and tested"
        if ndof <= 0:
            return "no degrees of freedom are left"
        odds = (found.counts.weight * found.ratio)[0, found.used]
        pooled = found.counts.pooled(found.ratio)[0, found.used]
        bounds, width = found.effect.bounds, np.sqrt(2 * ndof)
        if (pooled <= _FEWEST * np.maximum(odds, 1)).any():
            return f"a bin expects {_FEWEST} or fewer events, in the data or in the simulation"
        if self.channels == ("Deviance",) and (1 / (6 * pooled)).sum() > _MOST_RISE * width:  # Williams, 1976
            return "with so many bins, the counts are too small for G² to follow a χ²"
        if bounds is not None and (found.nu == bounds).any():
            return "a parameter is at its limit"
        if self.bins.normalised and np.average(odds / (1 + odds), weights=pooled) > _MOST_FALL * width:
            return "the stated yield takes away much of a small simulation's error"
        return None


def _region(histogram: Histogram, columns: dict[str, Array]) -> dict[str, Any]:
    """One histogram's bins in its own shape, and its flow bins summed."""
    shaped = {key: column.reshape(histogram.values.shape) for key, column in columns.items()}
    flow = np.ones(histogram.values.shape, bool)
    flow[histogram.inner] = False
    return {key: column[histogram.inner] for key, column in shaped.items()} | {
        **histogram.description,
        "share": float((columns["residuals"] ** 2).sum()),
        "flow": {
            "handling": "tested as bins" if flow.any() else "the prediction has no flow bins",
            "observed": float(shaped["observed"][flow].sum()),
            "expected": float(shaped["expected"][flow].sum()),
            "share": float((shaped["residuals"][flow] ** 2).sum()),
        },
    }
