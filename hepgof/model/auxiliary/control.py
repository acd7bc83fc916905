"""Auxiliary measurements that are counts: Poisson constraints and control regions, in one likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.constraints import ControlRegion
from hepgof.model.bins.counts import BinnedFit, Counts, Problem, fit
from hepgof.model.bins.effects import Templates
from hepgof.model.bins.prediction import from_events, from_histograms, require_expected
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.randomness import per_toy
from hepgof.types import Array

_VANISHED = -12  # a fitted log r that only the fit's tolerance has stopped
_MOST_MINOS = 20  # parameters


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
        self.gaussian, self.size = gaussian, len(names)
        self.more = sum(region.reference.size is not None for region in regions)
        unit, floating = np.eye(self.size + self.more), self.size
        parts: list[Any] = [
            ([count], [expected], [0.0], norm * unit[:, [k]], 0 * unit[:, [k]])
            for k, norm, count, expected in poisson
        ]
        for region in regions:
            try:
                if region.reference.kind == "events":
                    prediction, data = from_events(region.reference, names, region.bins, region.data)
                else:
                    prediction = from_histograms(region.reference, names)
                    found = prediction.regions.read_counts(region.data)
                    data = found.values
                    prediction.base[~found.covered] = 0
                require_expected(prediction.regions, prediction.against(data), np.ones(len(data)))
            except HepgofError as error:
                raise HepgofError(f"in the control region {region.name!r}: {error}") from None
            effect = prediction.effect
            assert isinstance(effect, Templates)
            first, second = (np.pad(part, ((0, self.more), (0, 0))) for part in (effect.first, effect.second))
            if region.reference.size is not None:
                first[floating], floating = 1, floating + 1
            parts.append((data, prediction.base, prediction.weight, first, second))
        columns = [np.concatenate(part, axis=-1).astype(float) for part in zip(*parts, strict=True)]
        self.counts, self.effect = Counts(*(column[None] for column in columns[:3])), Templates(*columns[3:])
        widened = gaussian.widened(self.more)
        self.fit = fit(self.counts, self.effect, widened, widened.center[0])
        if not self.fit.converged[0] or (lowest := self.effect.log_ratio(self.fit.nu)[0]).min() < _VANISHED:
            name = names[int(np.abs(np.nan_to_num(self.fit.nu[0, : self.size])).argmax())]
            raise HepgofError(
                f"the auxiliary counts do not determine {name!r}; if they are all 0, give it a constraint"
            )
        self.found = self._constraint(self.fit)
        self.contents = self.counts.pooled(self.fit.ratio)[0] / np.exp(lowest)  # the nominal, as fitted

    def draw(self, seed: int, toys: range, at: Array, center: Array) -> GaussianTerm:
        """Redraw the counts and their simulation at `at`, and fit them with each toy's Gaussian `center`."""
        at, weight = np.append(at, self.fit.nu[0, self.size :]), self.counts.weight
        random = weight[0] * 1e12 > self.contents
        simulated = np.divide(self.contents, weight[0], out=np.zeros(len(random)), where=random)
        means = np.stack([self.contents * np.exp(self.effect.log_ratio(at[None])[0]), simulated])
        block = int(np.clip(2**13 // means.size, 1, 256))
        drawn = per_toy(seed, "control", toys, lambda rng, n: rng.poisson(means, (n, *means.shape)), block)
        counts = Counts(drawn[:, 0] * 1.0, np.where(random, drawn[:, 1] * weight, self.contents), weight)
        gaussian = GaussianTerm(center, self.gaussian.precision).widened(self.more)
        return self._constraint(fit(counts, self.effect, gaussian, at))

    def minuit(self, names: Sequence[str]) -> tuple[Array, dict[str, Any], dict[str, Any]]:
        """iminuit's covariance, MINOS intervals by name, and health, with the counts' own G²."""
        from hepgof.model.bins.minuit import fit_problem

        labels = [*names, *(f"normalisation {k + 1}" for k in range(self.more))]
        touched: Any = self.effect.first.any(axis=1) | self.effect.second.any(axis=1)
        wanted = [name for name, used in zip(names, touched, strict=False) if used]
        problem = Problem(self.counts, self.effect, self.fit.constraint)
        found = fit_problem(problem, self.fit.nu[0], labels, self.fit.precision[0], wanted[:_MOST_MINOS])
        minos = dict.fromkeys(wanted) | found["minos"]
        deviance = self.counts.deviance(self.fit.ratio).sum() + self.fit.constraint.chi2(self.fit.nu)[0]
        health = found["health"] | {"deviance": float(deviance), "ndof": self.fit.ndof()}
        return found["covariance"][: self.size, : self.size], minos, health

    def _constraint(self, found: BinnedFit) -> GaussianTerm:
        """Each fit as a Gaussian in the nuisances, with the normalisations profiled."""
        k, precision = self.size, found.precision
        own = precision[:, :k, :k]
        if self.more:
            own = own - precision[:, :k, k:] @ np.linalg.pinv(precision[:, k:, k:]) @ precision[:, k:, :k]
            own[np.abs(own) < 1e-9 * np.abs(precision[:, :k, :k])] = 0
        return GaussianTerm(found.nu[:, :k], own)
