"""Events of a signal or an alternative, put into toys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.model.base import Batch, Model
from hepgof.model.pool import Pool, Ragged
from hepgof.model.randomness import stream
from hepgof.model.reference import kind_of
from hepgof.model.sample import Sample, weights_of
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Source:
    """A frozen distribution, or events with the chance of each."""

    distribution: Any = None
    x: Array | None = None
    chances: Array | None = None  # None where they are equal

    @classmethod
    def of(cls, source: Any, model: Model) -> "Source":
        """The source, with the columns of the model's reference."""
        if kind_of(source) == "density":
            return cls(source)
        sample = Sample(source).aligned(model.as_events().simulation.sample, "the injected sample")
        weights = weights_of(sample)
        if not weights.sum() > 0:
            raise HepgofError(
                "the injected sample has no events, or its weights do not sum to a positive number"
            )
        mass = Pool.of(sample.values, weights).mass
        return cls(None, sample.values, mass / mass.sum() if np.ptp(mass) else None)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """(count, d) events. Equally likely ones are not repeated, as long as there are enough."""
        if self.x is None:
            return np.reshape(self.distribution.rvs(size=count + 2, random_state=rng), (count + 2, -1))[
                :count
            ]
        repeat = self.chances is not None or count > len(self.x)
        return self.x[rng.choice(len(self.x), count, replace=repeat, p=self.chances)]


@dataclass(frozen=True, eq=False)
class Injection:
    """A Poisson number of events from a source, added to each toy's data or `instead` of them."""

    source: Source
    events: float
    instead: bool

    def __post_init__(self) -> None:
        if not 0 <= self.events < np.inf:
            raise HepgofError(f"a yield must be 0 or more, not {self.events}")

    def __call__(self, model: Model, batch: Batch) -> Batch:
        size, parts = model.reference.size, []
        for toy in batch.toys or ():
            rng = stream(model.seed, "injection", toy)
            count = size if self.instead and size else min(rng.poisson(self.events), size or np.inf)
            parts.append(self.source.draw(rng, int(count)))
        columns = len(model.labels)  # type: ignore[attr-defined]
        if parts[0].shape[1] != columns:
            raise HepgofError(
                f"the injected events have {parts[0].shape[1]} columns, and the reference {columns}"
            )
        events = Ragged(np.concatenate(parts), np.cumsum([0, *map(len, parts)]))
        return model.with_events(batch, events, self.instead)

    def ideal_significance(self, model: Model, ratio: Callable[[Array], Array] | None) -> float | None:
        """The Asimov Z of the likelihood ratio to this alternative, without nuisances, if it is known."""
        ours, theirs, n, s = model.reference.source, self.source.distribution, model.expected, self.events
        rng = stream(model.seed, "ideal")
        if ratio is None:
            if not (hasattr(ours, "pdf") and hasattr(theirs, "pdf")):
                return None

            def ratio(x: Array) -> Array:
                return np.ravel(theirs.pdf(x) / ours.pdf(x))

        kept = 0.0 if self.instead else max(n - s, 0) if model.reference.size else n

        def log_ratio(x: Array) -> Array:
            return np.log((kept + s * np.ravel(ratio(x))) / n)

        divergence = s * log_ratio(self.source.draw(rng, 100_000)).mean()
        if kept:
            events = model.as_events()
            divergence += kept * np.average(log_ratio(events.pool.x), weights=events.pool.mass)
        return float(np.sqrt(max(2 * (divergence - (kept + s - n)), 0)))
