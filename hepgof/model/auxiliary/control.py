"""Auxiliary measurements that are counts: Poisson constraints and control regions, in one likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.constraints import ControlRegion
from hepgof.model.bins.counts import BinnedFit, Counts, Problem, fit
from hepgof.model.bins.effects import Effect, Joined, Templates
from hepgof.model.bins.error_at_fit import error_at_fit
from hepgof.model.bins.prediction import Prediction, require_expected
from hepgof.model.bins.reading import from_events, from_histograms
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import invert
from hepgof.numerics.randomness import per_toy
from hepgof.types import Array

_VANISHED = -12  # a fitted log r that only the fit's tolerance has stopped
_MOST_MINOS = 20  # parameters
_DETERMINED = 0.5  # the most that an anchored parameter moves when it is let go, if the counts fix it


class CountMeasurements:
    """The counts and the Gaussian measurements of K nuisances. A shape-only region adds a normalisation.

    Args:
        poisson: For each Poisson constraint, its nuisance's index and norm, the count and its expectation.
    """

    def __init__(
        self,
        names: Sequence[str],
        gaussian: GaussianTerm,
        poisson: Sequence[Any],
        regions: Sequence[ControlRegion],
    ) -> None:
        self.gaussian, self.size, self.poisson, self.regions = gaussian, len(names), poisson, regions
        self.more = sum(region.reference.size is not None for region in regions)
        norms = np.zeros((self.size, len(poisson)))
        for column, (k, norm, _, _) in enumerate(poisson):
            norms[k, column] = norm
        stated = np.array([item[2:] for item in poisson], float).reshape(-1, 2).T
        read = [_read(region, names) for region in regions]
        predictions = [prediction for prediction, _ in read]
        columns = [(*stated, 0 * stated[0]), *((data, p.base, p.weight) for p, data in read)]
        self.counts = Counts(*(np.concatenate(column)[None] for column in zip(*columns, strict=True)))
        sizes = tuple(len(column[0]) for column in columns)
        shaped = [k + 1 for k, region in enumerate(regions) if region.reference.size is not None]
        floats = 1.0 * np.equal.outer(shaped, np.repeat(np.arange(len(sizes)), sizes))
        parts = Templates(norms, 0 * norms), *(prediction.effect for prediction in predictions)
        self.effect: Effect = Joined(parts, sizes, floats)
        widened = gaussian.widened(self.more)
        self.anchor = self._anchor(widened)
        self.fit = self._fit(self.counts, widened, widened.center[0])

        if any(prediction.error_varies for prediction in predictions):
            self._count_variations(predictions, len(poisson))
        lowest = self.effect.log_ratio(self.fit.nu)[0]
        if not self.fit.converged[0] or self._runs_away(widened):
            name = names[int(np.abs(np.nan_to_num(self.fit.nu[0, : self.size])).argmax())]
            raise HepgofError(
                f"the auxiliary counts do not determine {name!r}; if they are all 0, give it a constraint"
            )
        self.found = self._constraint(self.fit)
        self.contents = self.counts.pooled(self.fit.ratio)[0] / np.exp(lowest)  # the nominal, as fitted

    def draw(self, seed: int, toys: Sequence[int], at: Array, center: Array) -> GaussianTerm:
        """Redraw the counts and their simulation at `at`, and fit them with each toy's Gaussian `center`."""
        at, weight = np.append(at, self.fit.nu[0, self.size :]), self.counts.weight
        random = weight[0] * 1e12 > self.contents
        simulated = np.divide(self.contents, weight[0], out=np.zeros(len(random)), where=random)
        means = np.stack([self.contents * np.exp(self.effect.log_ratio(at[None])[0]), simulated])
        block = int(np.clip(2**13 // means.size, 1, 256))
        drawn = per_toy(seed, "control", toys, lambda rng, n: rng.poisson(means, (n, *means.shape)), block)
        counts = Counts(drawn[:, 0] * 1.0, np.where(random, drawn[:, 1] * weight, self.contents), weight)
        gaussian = GaussianTerm(center, self.gaussian.precision).widened(self.more)
        return self._constraint(self._fit(counts, gaussian, at))

    def minuit(self, names: Sequence[str]) -> tuple[Array, dict[str, Any], dict[str, Any]]:
        """iminuit's covariance, MINOS intervals by name, and health, with the counts' own G²."""
        from hepgof.model.bins.minuit import fit_problem

        labels = [*names, *(f"normalisation {k + 1}" for k in range(self.more))]
        touched: Any = self.effect.slopes(self.fit.nu)[0].any(axis=0)
        wanted = [name for name, used in zip(names, touched, strict=False) if used]
        problem = Problem(self.counts, self.effect, self.fit.constraint)
        found = fit_problem(problem, self.fit.nu[0], labels, self.fit.precision[0], wanted[:_MOST_MINOS])
        minos = dict.fromkeys(wanted) | found["minos"]
        deviance = self.counts.deviance(self.fit.ratio).sum() + self.fit.constraint.chi2(self.fit.nu)[0]
        health = found["health"] | {"deviance": float(deviance), "ndof": self.fit.ndof()}
        return found["covariance"][: self.size, : self.size], minos, health

    def _count_variations(self, predictions: Sequence[Prediction], stated: int) -> None:
        """Give the regions, which follow `stated` exact counts, the error of their varied samples."""

        def weights_at(nu: Array) -> Array:
            own = [prediction.weights_at(nu[:, : self.size]) for prediction in predictions]
            return np.hstack([np.zeros((len(nu), stated)), *own])

        held = replace(self.fit, constraint=self._anchored(self.fit.constraint))
        if varied := error_at_fit(held, weights_at, 0):
            # A new fit with that error held fixed would shrink ν, as noise in a regressor shrinks its slope.
            # The Gaussian must also hold where the error is larger, so it takes the largest within 1σ.
            held = replace(held, counts=replace(self.counts, weight=varied[0][None]), nu=varied[1][None])
            steps = np.diag(np.sqrt(np.abs(np.diag(invert(held.precision[0])))).clip(max=1))
            around = held.nu + np.vstack([steps, -steps])
            odds = (weights_at(around) * np.exp(self.effect.log_ratio(around))).max(axis=0)
            self.counts = replace(self.counts, weight=np.maximum(odds / held.ratio, varied[0]))
            self.fit = replace(self.fit, counts=self.counts, nu=held.nu)

    def _anchor(self, gaussian: GaussianTerm) -> Array:
        """A unit precision for each free parameter in which log r is curved, as in one process's rate."""
        steps = np.eye(gaussian.center.shape[1])
        up, down = (self.effect.log_ratio(gaussian.center + sign * steps) for sign in (1, -1))
        curved = np.abs(up + down - 2 * self.effect.log_ratio(gaussian.center)).max(axis=1) > 1e-9
        return 1.0 * (curved & (np.diag(gaussian.precision[0]) == 0))

    def _anchored(self, gaussian: GaussianTerm) -> GaussianTerm:
        center = np.where(self.anchor > 0, self.gaussian.widened(self.more).center, gaussian.center)
        return GaussianTerm(center, gaussian.precision + np.diag(self.anchor))

    def _fit(self, counts: Counts, gaussian: GaussianTerm, start: Array) -> BinnedFit:
        """Each toy's fit, which is also where its likelihood is expanded to a Gaussian.

        Counts may allow a minor process to vanish, or fix only a sum of rates. A Gaussian around a rate of 0
        would say nothing about the true one, so such a fit stays where a loose anchor holds it.
        """
        if not self.anchor.any():
            return fit(counts, self.effect, gaussian, start)
        held = fit(counts, self.effect, self._anchored(gaussian), start)
        free = fit(counts, self.effect, gaussian, held.nu)
        near = free.converged & (np.abs(free.nu - held.nu) * np.sqrt(self.anchor) < _DETERMINED).all(axis=1)
        return replace(free, nu=np.where(near[:, None], free.nu, held.nu), converged=near | held.converged)

    def _runs_away(self, gaussian: GaussianTerm) -> bool:
        """Whether a free parameter has all but emptied a bin."""
        free = np.where(np.diag(gaussian.precision[0]) == 0, self.fit.nu, gaussian.center)
        return bool((self.effect.log_ratio(free) - self.effect.log_ratio(gaussian.center)).min() < _VANISHED)

    def _constraint(self, found: BinnedFit) -> GaussianTerm:
        """Each fit as a Gaussian in the nuisances, with the normalisations profiled."""
        k, precision = self.size, found.precision
        own = precision[:, :k, :k]
        if self.more:
            own = own - precision[:, :k, k:] @ np.linalg.pinv(precision[:, k:, k:]) @ precision[:, k:, :k]
            own[np.abs(own) < 1e-9 * np.abs(precision[:, :k, :k])] = 0
        return GaussianTerm(found.nu[:, :k], own)


def _read(region: ControlRegion, names: Sequence[str]) -> tuple[Prediction, Array]:
    """A control region's prediction and counts."""
    try:
        if region.reference.kind == "events":
            prediction, data = from_events(region.reference, names, region.bins, region.data)
        else:
            prediction = from_histograms(region.reference, names)
            found = prediction.regions.read_counts(region.data)
            prediction, data = replace(prediction, base=prediction.base * found.covered), found.values
        require_expected(prediction.regions, prediction.against(data), np.ones(len(data)))
    except HepgofError as error:
        raise HepgofError(f"in the control region {region.name!r}: {error}") from None
    return prediction, data
