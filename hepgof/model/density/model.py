"""A reference that is a distribution or a function, and the parametric bootstrap."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hepgof.distributions.parametric import Parametric
from hepgof.errors import HepgofError, suggest
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference, is_histogram
from hepgof.lazy import DropsCaches
from hepgof.model.auxiliary.measurements import fit_auxiliary
from hepgof.model.base import Batch, Model, Observation
from hepgof.model.density.batch import DensityBatch, padded
from hepgof.model.density.morphing import Morphing
from hepgof.model.density.quadrature import Quadrature
from hepgof.model.events.batches import Cells, Locate
from hepgof.numerics.ragged import Ragged
from hepgof.numerics.randomness import per_toy, stream
from hepgof.types import Array

if TYPE_CHECKING:
    from hepgof.model.events.model import EventModel

MAX_EVENTS = 20_000_000  # in one toy


class DensityModel(Model, DropsCaches):
    """Toys are drawn from the law itself, and each is fitted as the data are.

    Attributes:
        center: The parameters around which integrals and samples are made: the auxiliary fit, or the fit to
            the data in a model that has seen them.
    """

    def __init__(self, reference: Reference, seed: int) -> None:
        self.reference, self.seed, self.scheme = reference, seed, "draws from the distribution"
        self.source = source = Parametric.of(reference.source)
        parameters, dimension = source.parameters, source.law.dimension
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
        self.auxiliary = replace(self.auxiliary, values=self.center)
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

    @property
    def tests_rate(self) -> bool:
        return self.reference.expected is not None or self.source.extended

    # What methods use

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

    def bin_yields(self, edges: Mapping[int, Array], theta: Array) -> Array:
        """(B, bins): the expected counts at these (B, K) parameters.

        Each column in `edges` has its bins [low, high) between two flow bins. The last column runs fastest.
        """
        law, p = self.morphing.law, self.morphing.shape(theta)
        with np.errstate(all="ignore"):
            if law.dimension > 1:
                return self.quadrature.bin_shares(edges, p) * self.yields(theta)[:, None]
            (ends,) = edges.values()
            ends = law.just_below(np.asarray(ends, float))[None]
            below = np.diff(law.cdf(ends, p), prepend=0, append=1)
            above = -np.diff(law.sf(ends, p), prepend=1, append=0)
            return np.where(below.cumsum(axis=1) < 0.5, below, above).clip(0) * self.yields(theta)[:, None]

    @cached_property
    def quadrature(self) -> Quadrature:
        """Points for integrals over the law, near `center`."""
        return Quadrature(
            self.morphing.law, self.morphing.shape(self.center[None])[0], self.expected, self.seed
        )

    @cached_property
    @np.errstate(all="ignore")
    def moves_edge(self) -> bool:
        """Whether a free parameter moves an end of the support of one continuous feature."""
        morphing, law = self.morphing, self.morphing.law
        if not morphing.free or law.dimension > 1 or law.discrete:
            return False
        steps = np.diag(self.errors(self.center))[: morphing.free]
        theta = np.clip(self.center + np.vstack([steps, -steps]), *morphing.limits)
        ends, width = np.array([0.0, 1.0]), np.ptp(self.ppf(np.array([0.25, 0.75])))
        return any(
            (np.abs(law.ppf(ends, p) - self.ppf(ends)) > 1e-9 * width).any() for p in morphing.shape(theta)
        )

    def errors(self, at: Array) -> Array:
        """The scale on which a toy's likelihood changes with each parameter."""
        if (key := at.tobytes()) not in self._errors:
            events = self._sample("typical", self._mean_count(at), at)
            constraint = replace(self.auxiliary.observed(), center=at[None])
            self._errors[key] = DensityBatch(
                constraint, None, self, at, events[None], np.array([len(events)])
            ).errors()
        return self._errors[key]

    def as_events(self) -> "EventModel":
        return self._as_events

    def health(self) -> dict[str, Any]:
        return {"fit": self.fit_health} if self.fit_health else {}

    # Toys and data

    def draw(self, toys: range, at: Array) -> DensityBatch:
        mean, law, p = self._mean_count(at), self.morphing.law, self.morphing.shape(at[None])[0]
        width, counts = mean, np.full(len(toys), mean)
        if self.tests_rate:
            width, rate = int(mean + 6.5 * np.sqrt(mean) + 10), self.yields(at[None])[0]
            counts = per_toy(self.seed, "counts", toys, lambda rng, n: rng.poisson(rate, n)).clip(max=width)

        ordered = law.dimension == 1 and not self.tests_rate

        def events(rng: np.random.Generator, n: int) -> Array:
            if ordered:
                return law.sorted_samples(rng, n, width, p)[..., None]
            return law.sample(rng, n * width, p).reshape(n, width, law.dimension)

        if self.auxiliary.precision.any():
            constraint = self.auxiliary.draw(self.seed, toys, at)
        else:
            constraint = replace(self.auxiliary.observed(), center=np.tile(at, (len(toys), 1)))
        x = per_toy(self.seed, "events", toys, events, block=max(1, 2**15 // width))
        return DensityBatch(constraint, toys, self, at, x[:, : counts.max()], counts, ordered)

    def with_events(self, batch: Batch, events: Ragged, instead: bool) -> DensityBatch:
        assert isinstance(batch, DensityBatch)
        if not (instead or self.tests_rate):  # the new events take the place of random ones
            x = [
                stream(self.seed, "replaced", toy).permutation(batch.x[b])
                for b, toy in enumerate(batch.toys or [0])
            ]
            batch = replace(batch, x=np.stack(x), counts=(batch.counts - events.counts).clip(0))
        events = events if instead else batch.events.joined(events)
        return replace(
            batch, x=padded(events, self.quantile_sample()[0]), counts=events.counts, ordered=False
        )

    def observe(self, data: Any) -> Observation:
        from hepgof.model.density.data import observe_events, observe_histogram

        return observe_histogram(self, data) if is_histogram(data) else observe_events(self, data)

    def rehearsal(self) -> "DensityModel":
        if not (self.tests_rate or self.reference.size):
            raise HepgofError("toys without the data need its size; give the Reference size= or expected=")
        self._require_defined()
        return self

    def expect(self, expected: float) -> None:
        """Set the yield, which an extended function gives itself."""
        self.expected = float(self.yields(self.center[None])[0] if self.source.extended else expected)
        if self.expected > MAX_EVENTS:
            raise HepgofError(
                f"{self.expected:.3g} events exceed the limit of {MAX_EVENTS:,}; test a histogram"
            )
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
        return self.morphing.law.sample(stream(self.seed, purpose), n, self.morphing.shape(at[None])[0])

    @cached_property
    def _errors(self) -> dict[bytes, Array]:
        return {}

    @cached_property
    def _quantile_sample(self) -> Array:
        return self._sample("quantiles", 2**16, self.center)

    @cached_property
    def _as_events(self) -> "EventModel":
        from hepgof.model.density.sampled import sampled_model

        return sampled_model(self)
