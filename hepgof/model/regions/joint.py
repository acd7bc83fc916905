"""One fit of several regions, made from what each can work out alone.

Near ν₀, a region's log-likelihood is g · (ν - ν₀) - (ν - ν₀)ᵀ H (ν - ν₀) / 2, with its score g and expected
information H. A region's methods fit its own exact likelihood, times this Gaussian of all other regions and
of the auxiliary measurements. That holds where ν₀ is near the joint fit, and toys are thrown at ν₀, which is
taken to the data's fit where they move it. The fit to the data itself uses every region's exact likelihood.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hepgof.errors import HepgofError
from hepgof.model.batch import Batch
from hepgof.model.views.regions import HELD, Sharing
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.minimise import minimise
from hepgof.types import Array

# Of each parameter's information: they hold at ν₀ whatever nothing determines. That of a free parameter must
# outweigh the single precision in which events are summed.
_RIDGE, _FREE_RIDGE = 1e-9, 1e-6
_LEAST = 1e-4  # the information on a free parameter below which it is unknown, as a rate that has vanished is
_ANCHORS = 0.3, 0.0, 0.0  # precisions that hold the free parameters in each round, so that none overshoots
_TOLERANCE = 1e-6  # in the loss, which leaves each parameter within 0.002 of its error


@dataclass(frozen=True, eq=False)
class Joint:
    """B fits around `at`. Regions whose data are not fitted have no `information`."""

    auxiliary: GaussianTerm
    at: Array
    places: Mapping[str, Array]  # each region's parameters among all
    information: Mapping[str, Array]
    scores: Mapping[str, Array]  # a region that has none yet is taken to prefer `at`

    def constraint(self, name: str) -> GaussianTerm:
        """What the auxiliary data and all other regions say of one region's parameters."""
        own = self.places[name]
        rest = np.setdiff1d(np.arange(len(self.at)), own)
        whole, score = self.precision, self._score
        precision = whole[:, own[:, None], own] - self.information.get(name, 0)
        own_score, cross = score[:, own] - self.scores.get(name, 0), whole[:, rest[:, None], own]
        if cross.any():
            solved = np.linalg.solve(whole[:, rest[:, None], rest] + np.diag(self._ridge[rest]), cross)
            precision = precision - cross.mT @ solved
            own_score = own_score - (score[:, None, rest] @ solved)[:, 0]
        known = np.einsum("bkk->bk", precision) > 10 * self._ridge[own]
        precision = precision * known[:, :, None] * known[:, None, :]
        shift = _solve(precision + np.diag(self._ridge[own]), own_score * known)
        return GaussianTerm(self.at[own] + shift, precision)

    def held(self, name: str) -> GaussianTerm:
        """The same, but so tight that the region's own data do not move what the others have measured."""
        constraint = self.constraint(name)
        return replace(constraint, precision=constraint.precision * HELD)

    def scored(self, views: Mapping[str, Sharing], batches: Mapping[str, Batch]) -> "Joint":
        """With each fitted region's score. A toy in which one fails keeps the other regions'."""
        scores = {}
        for name in self.information:
            slopes = views[name].loss(batches[name], self.at[self.places[name]])[1]
            scores[name] = np.where(np.isfinite(slopes).all(axis=1)[:, None], -slopes, 0)
        return replace(self, scores=scores)

    @cached_property
    def precision(self) -> Array:
        """(B or 1, K, K): the information of the auxiliary data and of all fitted regions."""
        total = self.auxiliary.precision.copy()
        for name, information in self.information.items():
            total[:, self.places[name][:, None], self.places[name]] += information
        return total

    @cached_property
    def _score(self) -> Array:
        total = -self.auxiliary.pull(self.at)
        for name, score in self.scores.items():
            total[:, self.places[name]] += score
        return total

    @cached_property
    def _ridge(self) -> Array:
        scale = np.zeros(len(self.at))  # not the toys' own precisions, or a toy would depend on its batch
        for name, information in self.information.items():
            scale[self.places[name]] += np.diag(information)
        measured = np.diag(self.auxiliary.precision[0]) > 0
        return np.where(measured, _RIDGE * scale, _FREE_RIDGE * scale + _LEAST)


def settled(start: Joint, views: Mapping[str, Sharing], batches: Mapping[str, Batch]) -> Joint:
    """The joint fit of one set of data, with the regions that have `views`."""
    auxiliary, places = start.auxiliary, start.places
    free = np.diag(auxiliary.precision[0]) == 0

    def informed(at: Array) -> Joint:
        information = {name: view.information(at[places[name]]) for name, view in views.items()}
        return replace(start, at=at, information=information, scores={})

    def loss(anchor: Array, nu: Array, _: object) -> tuple[Array, Array]:
        value = (auxiliary.chi2(nu) + (nu - start.at) ** 2 @ anchor) / 2
        gradient = auxiliary.pull(nu) + (nu - start.at) * anchor
        for name, view in views.items():
            own, slopes = view.loss(batches[name], nu[0, places[name]])
            value = value + own
            gradient[:, places[name]] += slopes
        return value, gradient

    joint = informed(start.at)
    for anchor in (size * free for size in _ANCHORS) if len(free) else ():
        inverse = np.linalg.inv(joint.precision[0] + np.diag(joint._ridge + anchor))
        found = minimise(np, partial(loss, anchor), joint.at[None], inverse, _TOLERANCE)
        if not np.isfinite(found.value[0]):
            raise HepgofError("the regions cannot be fitted to the data together; check each of them alone")
        joint = informed(found.x[0])
        if found.converged[0] and not anchor.any():
            break
    return joint.scored(views, batches)


def _solve(matrices: Array, vectors: Array) -> Array:
    if len(matrices) == 1:
        return np.linalg.solve(matrices[0], vectors.T).T
    return np.linalg.solve(matrices, vectors[:, :, None])[:, :, 0]
