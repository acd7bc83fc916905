"""Events of a signal or an alternative, put into toys."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from hepgof.distributions.distribution import Distribution
from hepgof.distributions.parametric import Parametric
from hepgof.errors import HepgofError
from hepgof.inputs.reference import kind_of
from hepgof.inputs.sample import Sample, weights_of
from hepgof.model.base import Batch, Model
from hepgof.model.bins.prediction import require_positive
from hepgof.model.density.model import DensityModel
from hepgof.model.events.pool import Pool
from hepgof.model.histograms.batch import BinnedBatch
from hepgof.model.histograms.model import HistogramModel
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.numerics.ragged import Ragged
from hepgof.numerics.randomness import stream
from hepgof.types import Array

Ratio = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Injection(ABC):
    """A Poisson number of events, added to each toy's data or `instead` of them."""

    events: float
    instead: bool

    @abstractmethod
    def __call__(self, model: Any, batch: Any) -> Batch:
        """The toys with these events."""

    @abstractmethod
    def divergence(self, model: Any, ratio: Ratio | None) -> float | None:
        """The mean over the data of Σ log(their intensity / the reference's), if it is known."""

    def kept(self, model: Model) -> float:
        """The expected number of the reference's own events that stay in the data."""
        if self.instead:
            return 0.0
        return max(model.expected - self.events, 0) if model.reference.size else model.expected

    @np.errstate(all="ignore")
    def ideal_significance(self, model: Model, ratio: Ratio | None) -> float | None:
        """The Asimov Z of the likelihood ratio to this alternative, without nuisances, if it is known."""
        if (divergence := self.divergence(model, ratio)) is None or np.isnan(divergence):
            return None
        return float(np.sqrt(max(2 * (divergence - (self.kept(model) + self.events - model.expected)), 0)))


def injection_of(source: Any, model: Model, events: float, instead: bool) -> Injection:
    """The injection of a source that has the reference's form."""
    if isinstance(model, HistogramModel):
        regions = model.prediction.regions
        contents = regions.read(source, "the injected histogram", every=instead).values
        require_positive(regions, contents, "the injected histogram")
        if not contents.any():
            raise HepgofError("the injected histogram is empty")
        return _Binned(events, instead, contents / contents.sum())
    if kind_of(source) == "density":
        distribution = Parametric.of(source)
        values = distribution.parameters.values
        if distribution.parameters.free.any():
            raise HepgofError("an injected distribution cannot have free parameters; freeze or fix them")
        return _FromLaw(events, instead, distribution.law.adapted(values), values)
    sample = Sample(source).aligned(model.as_events().simulation.sample, "the injected sample")
    if not (has := effective_size(weights_of(sample))):
        raise HepgofError("the injected sample has no events, or its weights do not sum to a positive number")
    if instead and has < events * (1 - 1e-9):
        raise HepgofError(
            f"the alternative is worth {has:,.0f} events and each trial takes {events:,.0f}, so its own "
            "fluctuation would count as a signal; give more events, or a smaller size"
        )
    yields = Pool.of(sample.values, weights_of(sample)).yields
    return _FromSample(events, instead, sample.values, yields / yields.sum() if np.ptp(yields) else None)


@dataclass(frozen=True, eq=False)
class _Binned(Injection):
    shares: Array

    def __call__(self, model: HistogramModel, batch: BinnedBatch) -> Batch:
        mean, size, data = self._means(model, batch.at)[1], model.reference.size, batch.counts.data.copy()
        for row, toy in zip(data, batch.toys or (), strict=True):
            rng = stream(model.seed, "injection", toy)
            row[: len(mean)] = rng.multinomial(size, mean / mean.sum()) if size else rng.poisson(mean)
        return replace(batch, counts=replace(batch.counts, data=data))

    def divergence(self, model: HistogramModel, ratio: Ratio | None) -> float:
        null, mean = self._means(model, model.auxiliary.values)
        return float(special.rel_entr(mean, null * model.expected / null.sum()).sum())

    def _means(self, model: HistogramModel, at: Array) -> tuple[Array, Array]:
        null = (model.prediction.base * model.prediction.ratio(at))[: len(self.shares)]
        return null, null * self.kept(model) / model.expected + self.events * self.shares


@dataclass(frozen=True, eq=False)
class Unbinned(Injection):
    """An injection of single events."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """(count, d) events."""

    def __call__(self, model: Any, batch: Batch) -> Batch:
        size, parts = model.reference.size, []
        for toy in batch.toys or ():
            rng = stream(model.seed, "injection", toy)
            count = size if self.instead and size else min(rng.poisson(self.events), size or np.inf)
            parts.append(self.draw(rng, int(count)))
        if parts[0].shape[1] != len(model.labels):
            raise HepgofError(
                f"the injected events have {parts[0].shape[1]} columns, and the reference {len(model.labels)}"
            )
        events = Ragged(np.concatenate(parts), np.cumsum([0, *map(len, parts)]))
        return model.with_events(batch, events, self.instead)

    def divergence(self, model: Any, ratio: Ratio | None) -> float | None:
        if ratio is None:
            return None
        kept, ratios = self.kept(model), np.ravel(ratio(self.draw(stream(model.seed, "ideal"), 100_000)))
        total = self.events * np.log((kept + self.events * ratios) / model.expected).mean()
        if kept:  # the reference's part too is a mean over these events, which are where it is not constant
            excess = np.log1p(self.events * ratios / kept) / ratios
            total += kept * (np.log(kept / model.expected) + excess.mean())
        return float(total)


@dataclass(frozen=True, eq=False)
class _FromLaw(Unbinned):
    law: Distribution
    values: Array

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self.law.sample(rng, count + 2, self.values)[:count]  # scipy drops the axis of a single event

    def divergence(self, model: Any, ratio: Ratio | None) -> float | None:
        if ratio is None and isinstance(model, DensityModel) and not model.morphing.free:
            ratio = partial(self._ratio, model)
        return super().divergence(model, ratio)

    def _ratio(self, model: DensityModel, x: Array) -> Array:
        ours = model.morphing.log_density(x[None], model.center[None])
        return np.exp(self.law.log_density(x[None], self.values[None]) - ours)


@dataclass(frozen=True, eq=False)
class _FromSample(Unbinned):
    """An event is repeated only where its share of the sample asks for more than one."""

    x: Array
    chances: Array | None  # None where they are equal

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        if self.chances is None:
            return self.x[np.resize(rng.choice(len(self.x), min(count, len(self.x)), replace=False), count)]
        order = rng.permutation(len(self.x))
        marks = (np.arange(count) + rng.random()) / max(count, 1)
        return self.x[order[np.searchsorted(self.chances[order].cumsum()[:-1], marks, "right")]]
