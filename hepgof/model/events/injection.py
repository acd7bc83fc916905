"""Single events of a signal or an alternative, put into the toys of events or of a density."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.distributions.distribution import Distribution
from hepgof.distributions.parametric import Parametric
from hepgof.errors import HepgofError
from hepgof.inputs.reference import kind_of
from hepgof.inputs.sample import Sample, weights_of
from hepgof.model.batch import Batch
from hepgof.model.events.pool import Pool
from hepgof.model.views.injection import Injection, Ratio
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.numerics.ragged import Ragged
from hepgof.numerics.randomness import stream
from hepgof.types import Array


def unbinned_injection(
    source: Any, events: float, instead: bool, like: Sample, log_density: Ratio | None = None
) -> "Unbinned":
    """The injection of events or of a distribution.

    Args:
        like: Events with the reference's columns.
        log_density: The reference's, where it is known.
    """
    if kind_of(source) == "density":
        distribution = Parametric.of(source)
        values = distribution.parameters.values
        if distribution.parameters.free.any():
            raise HepgofError("an injected distribution cannot have free parameters; freeze or fix them")
        return _FromLaw(events, instead, distribution.law.adapted(values), values, log_density)
    sample = Sample(source).aligned(like, "the injected sample")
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
    reference: Ratio | None  # the reference's log density

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self.law.sample(rng, count + 2, self.values)[:count]  # scipy drops the axis of a single event

    def divergence(self, model: Any, ratio: Ratio | None) -> float | None:
        return super().divergence(model, self._ratio if ratio is None and self.reference else ratio)

    def _ratio(self, x: Array) -> Array:
        assert self.reference is not None
        return np.exp(self.law.log_density(x[None], self.values[None]) - self.reference(x))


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
