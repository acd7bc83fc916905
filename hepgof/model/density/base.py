"""What a distribution or a function predicts, at any values of its parameters."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.distributions.distribution import Mask
from hepgof.distributions.parametric import Parametric
from hepgof.errors import HepgofError, suggest
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.lazy import DropsCaches
from hepgof.model.auxiliary.measurements import fit_auxiliary
from hepgof.model.base import Model
from hepgof.model.cells import Cells, Locate
from hepgof.model.density.likelihood import DensityLikelihood
from hepgof.model.density.morphing import Morphing
from hepgof.model.density.quadrature import Quadrature
from hepgof.numerics.fitting import conditional_errors
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array

TYPICAL_EVENTS = 2**17  # the most that stand for a toy when errors are measured; that takes under a second
_EDGE_PROBE = 30  # errors. An edge's error is one gap between events, less than a function's tables resolve.


class Density(Model, DropsCaches):
    """The half of `DensityModel` on which its batches, bins and fits are built.

    Attributes:
        center: The parameters around which integrals and samples are made: the auxiliary fit, or the fit to
            the data in a model that has seen them.
    """

    def __init__(self, reference: Reference, seed: int) -> None:
        self.reference, self.seed, self.scheme = reference, seed, "draws from the distribution"
        self.source = source = Parametric.of(reference.source)
        parameters, dimension = source.parameters, source.law.dimension
        self.continuous = not source.law.discrete
        if source.extended and (reference.expected or reference.size):
            raise HepgofError("an extended function predicts its own yield; leave out expected= and size=")
        free = tuple(name for name, free in zip(source.law.names, parameters.free, strict=True) if free)
        if both := sorted(set(free) & {nuisance.name for nuisance in reference.nuisances}):
            raise HepgofError(f"{both[0]!r} names both a free parameter and a nuisance; rename the nuisance")
        stand_ins = [Nuisance(name, norm=0.0, free=True) for name in free]
        self.auxiliary = fit_auxiliary(replace(reference, nuisances=(*stand_ins, *reference.nuisances)))
        if self.auxiliary.names[: len(free)] != free or self.auxiliary.precision[: len(free)].any():
            raise HepgofError(
                "an auxiliary measurement names a free parameter; fix it and vary it as a Nuisance"
            )
        self.morphing = Morphing.of(source, tuple(reference.nuisances), self.auxiliary.names)
        self.center = np.append(parameters.values[parameters.free], self.auxiliary.values[len(free) :])
        self.auxiliary = replace(self.auxiliary, values=self.center, unranked=frozenset(free))
        self.fit_health: dict[str, Any] = {}

        named = tuple(reference.features) if len(reference.features or ()) == dimension else None  # type: ignore[arg-type]
        self.labels = source.labels or tuple(f"x{j}" for j in range(dimension))
        self.named = source.labels is not None
        if named and not self.named and not set(named) <= set(self.labels):
            self.labels, self.named = named, True
        for name in set(reference.features or ()) - set(self.labels):
            raise HepgofError(f"the model has no feature {name!r}; {suggest(name, self.labels)}")
        self.features = [self.labels.index(name) for name in reference.features or self.labels]

        self.blind = not free and (self.tests_rate or reference.size is not None)
        self.expect(float(reference.expected or reference.size or 1))
        if not free:
            self._require_defined()
        # No one expansion about the nominal describes an edge that moves, or an effect that folds back.
        self.blind = self.blind and not (self.morphing.folds or self.moves_edge)

    @property
    def limits(self) -> tuple[Array, Array]:
        return self.morphing.limits

    @property
    def tests_rate(self) -> bool:
        return self.reference.expected is not None or self.source.extended

    def yields(self, theta: Array) -> Array:
        """(B,): the expected number of events at these (B, K) parameters."""
        if not self.tests_rate:
            return np.full(len(theta), self.expected)
        return self.morphing.rate(theta) * (self.reference.expected or 1)

    def cells(self, size: int, locate: Locate) -> Cells:
        """A partition of the events, for `DensityBatch.data`."""
        return Cells.of(self.quantile_sample()[:1], size, locate)

    def ppf(self, q: Array) -> Array:
        """The quantiles at `center`, in one dimension."""
        return self.morphing.law.ppf(np.asarray(q, float), self.morphing.shape(self.center[None])[0])

    def quantile_sample(self) -> Array:
        """(n, d): many events at `center`, from which to choose edges and scales."""
        return self._quantile_sample

    @cached_property
    def quadrature(self) -> Quadrature:
        """Points for integrals over the law, near `center`."""
        return Quadrature(self.morphing.law, self.morphing.shape(self.center[None])[0], self.expected)

    @cached_property
    @np.errstate(all="ignore")
    def moves_edge(self) -> bool:
        """Whether a parameter moves an end of the support of one continuous feature."""
        morphing, law = self.morphing, self.morphing.law
        if not morphing.shaping.any() or law.dimension > 1 or law.discrete:
            return False
        errors = self.errors(self.center)
        steps = np.diag(errors)[morphing.shaping]
        steps = np.vstack([steps, -steps, _EDGE_PROBE * steps, -_EDGE_PROBE * steps])
        own, *others = morphing.shape(
            np.vstack([self.center, np.clip(self.center + steps, *morphing.limits)])
        )
        ends, width = law.support(own), np.ptp(self.ppf(np.array([0.25, 0.75])))
        return any((np.abs(law.support(p) - ends) > 1e-9 * width).any() for p in others)

    def likelihood(self, x: Array, mask: Mask, counts: Array, constraint: GaussianTerm) -> DensityLikelihood:
        """The likelihood of (B, n, d) events with their auxiliary data."""
        nominal = (self.reference.expected or 1) if self.tests_rate else None
        return DensityLikelihood(self.morphing, nominal, x, mask, counts, constraint)

    def errors(self, at: Array) -> Array:
        """The scale on which a toy's likelihood changes with each parameter."""
        if (key := at.tobytes()) not in self._errors:
            count = self._mean_count(at)
            events = self._sample("typical", min(count, TYPICAL_EVENTS), at)
            constraint = replace(self.auxiliary.observed(), center=at[None])
            loss = self.likelihood(events[None], True, np.array([count]), constraint)
            loss = replace(loss, weight=count / len(events))
            self._errors[key] = conditional_errors(loss, at, self.morphing.limits)
        return self._errors[key]

    def health(self) -> dict[str, Any]:
        return {"fit": self.fit_health} if self.fit_health else {}

    def expect(self, expected: float) -> None:
        """Set the yield, which an extended function gives itself."""
        self.expected = float(self.yields(self.center[None])[0] if self.source.extended else expected)
        self.batch_size = int(np.clip(2**19 // (self.expected * len(self.labels) + 20), 1, 8192))

    @np.errstate(all="ignore")
    def _require_defined(self) -> None:
        with suppress(ValueError):
            if np.isfinite(self._sample("check", 4, self.center)).all():
                return
        values = dict(zip(self.source.law.names, self.source.parameters.values.tolist(), strict=True))
        raise HepgofError(f"the distribution is not defined, or has no mass in its box, at {values}")

    def _mean_count(self, at: Array) -> int:
        return max(1, round(self.yields(at[None])[0]))

    def _sample(self, purpose: str, n: int, at: Array) -> Array:
        return self.morphing.law.sample(fixed_stream(purpose), n, self.morphing.shape(at[None])[0])

    @cached_property
    def _errors(self) -> dict[bytes, Array]:
        return {}

    @cached_property
    def _quantile_sample(self) -> Array:
        return self._sample("quantiles", 2**16, self.center)
