"""A reference that is a distribution or a function, and the parametric bootstrap."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.reference import is_histogram
from hepgof.inputs.sample import Sample
from hepgof.model.base import Batch, Observation
from hepgof.model.density.base import Density
from hepgof.model.density.batch import DensityBatch
from hepgof.model.density.bins import DensityBins
from hepgof.model.density.cdf import DensityCdf
from hepgof.model.density.data import observe_events, observe_histogram, require_drawable
from hepgof.model.density.sampled import SampledDensity, SampledPoints
from hepgof.model.density.sharing import DensitySharing
from hepgof.model.events.injection import Unbinned, unbinned_injection
from hepgof.model.histograms.comparison import BinComparison
from hepgof.model.views.comparison import Comparison
from hepgof.model.views.composition import Binner, Composition
from hepgof.model.views.injection import Injection
from hepgof.model.views.outside import Outside
from hepgof.numerics.drifting import Drifting
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.ragged import Ragged, padded
from hepgof.numerics.randomness import per_toy, stream
from hepgof.types import Array


class DensityModel(Density):
    """Toys are drawn from the law itself, and each is fitted as the data are.

    With parameters this is the parametric bootstrap. Its p-value is exact where the statistic's null does not
    depend on them, as for a fitted location and scale, and otherwise tends to the exact one with more events.
    """

    def draw(self, toys: Sequence[int], at: Array) -> DensityBatch:
        require_drawable(self.expected)
        mean, law, p = self._mean_count(at), self.morphing.law, self.morphing.shape(at[None])[0]
        width, counts = mean, np.full(len(toys), mean)
        if self.tests_rate:  # a Poisson count exceeds this width once in 10¹⁰ toys, or beyond any far tail
            sigmas, more = (21, 160) if isinstance(toys, Drifting) else (6.5, 10)
            width, rate = int(mean + sigmas * np.sqrt(mean) + more), self.yields(at[None])[0]
            counts = per_toy(self.seed, "counts", toys, lambda rng, n: rng.poisson(rate, n)).clip(max=width)

        ordered = law.dimension == 1 and not self.tests_rate and not isinstance(toys, Drifting)

        def events(rng: np.random.Generator, n: int) -> Array:
            if ordered:
                return law.sorted_samples(rng, n, width, p)[..., None]
            return law.sample(rng, n * width, p).reshape(n, width, law.dimension)

        if self.auxiliary.precision.any():
            constraint = self.auxiliary.draw(self.seed, toys, at)
        else:
            constraint = replace(self.auxiliary.observed(), center=np.tile(at, (len(toys), 1)))
        if isinstance(toys, Drifting):
            x = toys.redrawn("events", lambda rng, n: law.sample(rng, n, p), width)
        else:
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
        return observe_histogram(self, data) if is_histogram(data) else observe_events(self, data)

    def bins(self, bins: Any = None) -> DensityBins:
        return DensityBins(self, bins)

    def cdf(self) -> DensityCdf:
        return DensityCdf(self)

    def sharing(self) -> DensitySharing:
        return DensitySharing(self)

    def rehearsal(self) -> "DensityModel":
        if not (self.tests_rate or self.reference.size):
            raise HepgofError("toys without the data need its size; give the Reference size= or expected=")
        self._require_defined()
        return self

    def injection(self, source: Any, events: float, instead: bool) -> Injection:
        like = Sample(self.quantile_sample(), names=self.labels)
        known = None if self.morphing.free else self._log_density
        return unbinned_injection(source, events, instead, like, known)

    def _log_density(self, x: Array) -> Array:
        return self.morphing.log_density(x[None], self.center[None])

    def rehearsal_data(self, injection: Injection, seed: int) -> Sample | None:
        assert isinstance(injection, Unbinned)
        if not (injection.instead and self.morphing.free):
            return None
        return Sample(injection.draw(stream(seed, "rehearsal"), round(self.expected)))

    def comparison(self, data: Any) -> Comparison:
        observation = self.observe(data)
        if not isinstance(observation.model, DensityModel):
            return BinComparison(observation)
        return observation.model.points().model.comparison(data)

    def compositions(self, data: Any, binner: Binner) -> Iterator[Composition]:
        if is_histogram(data):
            yield from self.observe(data).model.compositions(data, binner)

    def remeasured(self, batch: Batch, constraint: GaussianTerm) -> DensityBatch:
        assert isinstance(batch, DensityBatch)
        return replace(batch, constraint=constraint, settled=False)

    def outside(self, batch: Batch) -> Outside | None:
        assert isinstance(batch, DensityBatch)
        if any(nuisance.has_shape for nuisance in self.reference.nuisances):  # it could move an edge
            return None
        return self._points.model.holes(batch.events.values)

    def points(self) -> SampledPoints:
        return self._points

    @cached_property
    def _points(self) -> SampledPoints:
        return SampledPoints(SampledDensity(self))
