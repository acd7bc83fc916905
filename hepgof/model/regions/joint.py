"""One fit of several regions, made from what each can work out alone.

Near ν₀, a region's log-likelihood is g · (ν - ν₀) - (ν - ν₀)ᵀ H (ν - ν₀) / 2, with its score g and expected
information H. Their sum and the auxiliary measurements give the joint fit in one step of Fisher scoring. That
is all that a toy takes, as it is thrown at ν₀; the fit to the data repeats the step until it has settled, and
is then exact whatever the H. A region's own methods fit its exact likelihood, times the Gaussian of the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepgof.errors import HepgofError
from hepgof.model.batch import Batch
from hepgof.model.views.regions import HELD, Sharing
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

# Of each parameter's information: they hold at ν₀ whatever nothing determines. That of a free parameter must
# outweigh the single precision in which events are summed.
_RIDGE, _FREE_RIDGE = 1e-9, 1e-6
_MOST_ROUNDS = 100
_SETTLED = 1e-5  # the χ² of a step, which is then 0.003 of an error
_ROUGH = 0.25  # that of a last step which is still good enough to throw toys at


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
        for name, information in self.information.items():
            at = self.at[self.places[name]]
            score = views[name].score(batches[name], self.constraint(name), at, information)
            scores[name] = np.where(np.isfinite(score).all(axis=1)[:, None], score, 0)
        return replace(self, scores=scores)

    @cached_property
    def step(self) -> Array:
        """(B, K): from `at` to the joint maximum."""
        return _solve(self.precision + np.diag(self._ridge), self._score)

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
        return np.where(measured, _RIDGE * scale, np.where(scale > 0, _FREE_RIDGE * scale, 1))


def settled(
    start: Joint, views: Mapping[str, Sharing], batches: Mapping[str, Batch], names: tuple[str, ...]
) -> Joint:
    """The joint fit of one set of data, with the regions that have `views`.

    No step moves a parameter by more than 1 or by its own size, and one that turns back is shortened.
    """
    joint, at, length, last = start, start.at, 1.0, np.zeros(len(names))
    for _ in range(_MOST_ROUNDS):
        information = {name: view.information(at[start.places[name]]) for name, view in views.items()}
        moved = at - joint.at
        carried = {n: g - moved[start.places[n]] @ information[n] for n, g in joint.scores.items()}
        joint = replace(start, at=at, information=information, scores=carried).scored(views, batches)
        step = joint.step[0]
        if (size := step @ joint.precision[0] @ step) < _SETTLED:
            return joint
        length = length / 2 if step @ joint.precision[0] @ last < 0 else min(1.5 * length, 1)
        at, last = at + length * step / max(1, np.abs(step / np.maximum(np.abs(at), 1)).max()), step
    if not size < _ROUGH:
        raise HepgofError(
            f"the joint fit of the regions did not converge; fix or constrain "
            f"{names[int(np.abs(np.nan_to_num(step)).argmax())]!r}, which moves most"
        )
    return joint


def _solve(matrices: Array, vectors: Array) -> Array:
    if len(matrices) == 1:
        return np.linalg.solve(matrices[0], vectors.T).T
    return np.linalg.solve(matrices, vectors[:, :, None])[:, :, 0]
