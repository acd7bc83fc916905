"""A reference of simulated events, and toys that carry its own fluctuation."""

import copy
import hashlib
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.reference import Reference, is_histogram
from hepgof.inputs.sample import Sample
from hepgof.inputs.simulation import Variation, read_simulation
from hepgof.lazy import DropsCaches
from hepgof.model.auxiliary.measurements import fit_auxiliary
from hepgof.model.base import Batch, Model, Observation
from hepgof.model.events.batches import Cells, EventBatch, Locate
from hepgof.model.events.learning import learn_response
from hepgof.model.events.pool import Picks, Pool, PseudoDataSampler, can_split
from hepgof.model.events.response import Response
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import invert
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.numerics.ragged import Ragged
from hepgof.numerics.randomness import per_toy, stream
from hepgof.types import Array

_FEWEST_TO_SPLIT = 200
_REPLICAS = 8  # of the learned shapes, each with its own noise; toys take them in turn
_SMALL_SHIFT = 0.03  # in log r, as a root mean square; 2.5 times this in the outermost 0.1% of events


class EventModel(Model, DropsCaches):
    """Toys split the simulation into pseudo-data and a reference, or permute it with the data.

    Args:
        reserve: How many events the methods need set aside.
        exact: Toys leave the reference as it is.
        response: The nuisances' effect, where it is known and need not be learned.
    """

    def __init__(
        self,
        reference: Reference,
        seed: int,
        reserve: int = 0,
        exact: bool = False,
        response: Response | None = None,
    ) -> None:
        self.reference, self.seed, self.exact = reference, seed, exact
        self.auxiliary = fit_auxiliary(reference)
        self.simulation = simulation = read_simulation(reference, seed)
        self.expected, self.notes = simulation.expected, simulation.notes
        self.pool = Pool.of(simulation.sample.values, simulation.weights)
        self.labels = simulation.sample.labels
        self.features = [simulation.sample.index(name) for name in reference.features or self.labels]
        self.normalised = reference.expected is not None or reference.size is not None
        names = self.auxiliary.names
        floating = bool(names) and reference.size is not None
        self.response = response or learn_response(simulation, self.pool.yields, names, seed, floating)
        self.notes += tuple(
            f"The learned effect of {name!r} does not describe held-out varied events "
            f"(χ² = {check['chi2']:.0f} for {check['ndof']} cells): "
            "it has finer structure than the varied samples can teach."
            for name, check in self.response.checks.items()
            if not check["ok"]
        )
        if reference.exact and not exact:
            self.notes += ("Unbinned tests see a finite sample, so the toys carry its fluctuation.",)
        if len(self.pool) < 2:
            raise HepgofError("the reference has 1 event, and a test needs at least 2")
        self.reserve = reserve
        self.set_aside = self._choose_set_aside()
        self.scheme = "draws from the exact reference" if exact else "splits of the simulation"
        self.blind = exact or (len(self.pool) >= _FEWEST_TO_SPLIT and self._can_split(self.auxiliary.values))
        self.batch_size = int(np.clip(2**23 // self.expected, 8, 2048))

    # What methods use

    def cells(self, size: int, locate: Locate) -> Cells:
        """A partition of the events, for `EventBatch.data` and `EventBatch.reference`."""
        return Cells.of(self.pool.x, size, locate)

    @cached_property
    def one_cell(self) -> Cells:
        """All events together."""
        return self.cells(1, _nowhere)

    @cached_property
    def columns(self) -> Array:
        """The response's columns at the pool's events."""
        return self.response.columns(self.pool.x)

    @cached_property
    def yields(self) -> Array:
        """The pool's mass, scaled to the nominal yield: the mean of a toy's reference."""
        return self.pool.yields / (1 + self.pool.yields) if self.data_digest else self.pool.yields

    def ratio(self, at: Array) -> Array:
        """r(x; ν) of the pool's events."""
        return np.exp(self.columns @ self.response.powers(self.padded(at)).astype(np.float32)).astype(
            np.float64
        )

    def hessian(self, at: Array) -> Array:
        """The loss's expected Hessian in the nuisances."""
        size, curved, at = self.response.size, self.response.curved, self.padded(at)
        slopes = self.columns[:, :size].astype(np.float64)
        slopes[:, curved] += self.columns[:, size:] * at[curved]
        slopes *= np.sqrt(self.yields * self.ratio(at))[:, None]
        return slopes.T @ slopes + self.precision

    @property
    def precision(self) -> Array:
        """The auxiliary measurements' precision, for all the response's parameters."""
        return self._padded(self.auxiliary.observed()).precision[0]

    def padded(self, at: Array) -> Array:
        """Parameter values, with a 0 for the free normalisation of a shape-only test."""
        return np.pad(at, (0, self.response.size - len(at)))

    def health(self) -> dict[str, Any]:
        weights = self.simulation.weights
        return {
            "reference_events": len(weights),
            "effective_events": effective_size(weights),
            "negative_weights": int((weights < 0).sum()),
            "learned_shapes": self.response.checks,
        }

    # Toys and data

    def draw(self, toys: range, at: Array) -> EventBatch:
        constraint = self._padded(self.auxiliary.draw(self.seed, toys, at))
        return EventBatch(constraint, toys, self, self.padded(at), self._pick("toys", toys, at))

    def rehearsal(self) -> "EventModel":
        chances = self.pool.yields / self.pool.yields.sum()
        rows = stream(self.seed, "rehearsal").choice(len(self.pool), round(self.expected), p=chances)
        return self._pooled(self.pool.x[rows])

    def with_events(self, batch: Batch, events: Ragged, instead: bool) -> EventBatch:
        assert isinstance(batch, EventBatch) and isinstance(batch.chosen, Picks)
        chosen = batch.chosen
        if self.reference.size is not None and not instead:
            chosen = replace(chosen, wanted=np.maximum(chosen.wanted - events.counts, 0))
        return replace(batch, chosen=chosen, extra=events, injected=not instead)

    def as_events(self) -> "EventModel":
        return self

    def adopt(self, batch: Batch) -> EventBatch:
        """The batch of a model whose `as_events` this is, against this pool."""
        if isinstance(batch, EventBatch):
            return batch
        return self.against(batch.recentred, batch.constraint, batch.toys)  # type: ignore[attr-defined]

    def against(self, events: Ragged, constraint: GaussianTerm, toys: range | None = None) -> EventBatch:
        """Events from outside the pool, against the whole reference."""
        start = self.padded(self.auxiliary.values)
        return EventBatch(self._padded(constraint), toys, self, start, None, events)

    def observe(self, data: Any) -> Observation:
        events = Ragged.single(self.read(data).values)
        count, constraint = len(events.values), self.auxiliary.observed()
        batch = self.against(events, constraint)
        if np.isnan(batch.fitted).any():
            raise HepgofError(
                "the fit of the nuisances to the data did not converge; is one of them redundant?"
            )
        size = len(self.auxiliary.names)
        fitted = batch.fitted[0, :size]
        covariance = invert(self.hessian(batch.fitted[0]))[:size, :size] if size else np.empty((0, 0))
        at, reason = self.auxiliary.values, None
        if size and self._moves_null(batch.fitted[0]):
            at, reason = fitted, "the data pull the nuisances far enough to change the null"
        if self.blind and (self.exact or reason is None or self._can_split(at)):
            matched = batch
            if not self.exact:
                left_out = self._pick("observed", range(1), at)
                matched = EventBatch(batch.constraint, None, self, self.padded(at), left_out, events)
            return Observation(self, at, reason, batch, matched, count, fitted, covariance)
        pooled = self._pooled(events.values)
        rows = Ragged.single(np.arange(len(self.pool), len(pooled.pool), dtype=np.int32))
        batch = EventBatch(batch.constraint, None, pooled, self.padded(fitted), rows)
        reason = "the simulation is too small, or its weights too large, to split"
        return Observation(pooled, fitted, reason, batch, batch, count, fitted, covariance)

    def read(self, data: Any) -> Sample:
        """The data, with the reference's columns."""
        if is_histogram(data):
            raise HepgofError("the data are a histogram and the reference is events; give both in one form")
        sample = Sample(data).aligned(self.simulation.sample, "the data")
        self.require_data(sample)
        return sample

    def _pooled(self, data: Array) -> "EventModel":
        """The model whose toys permute these data with the simulation."""
        pooled = copy.copy(self)
        pooled.pool = self.pool.joined(data, self.seed)
        pooled.data_digest = hashlib.sha256(data.tobytes()).hexdigest()
        pooled.scheme = "permutations of the data and the simulation"
        pooled.set_aside = pooled._choose_set_aside()
        return pooled

    def _choose_set_aside(self) -> Array:
        """The shuffled rows from which methods make their choices.

        In a split they are never pseudo-data, since real data could not have shaped those choices either.
        In a permutation they are picked blind to the labels, so they need no such care.
        """
        n = len(self.pool)
        if self.data_digest:
            size = min(n, max(20_000, self.reserve))
        else:
            size = min(n // 2, max(min(n // 10, 20_000), min(n // 5, 500), self.reserve))
        return stream(self.seed, "design").choice(n, size, replace=False)

    def _rates(self, at: Array, replicas: int = 1) -> Array:
        """(replicas, N): the data events expected for each simulated one, if the nuisances are at `at`."""
        response, at = self.response, self.padded(at)
        rates = self.pool.yields[None] * 1
        if at.any():
            rates *= self._true_ratio(at)
            if replicas > 1 and response.noise is not None:
                spread = np.sqrt(response.noise**2 @ response.powers(at) ** 2)
                noise = spread[:, None] * stream(self.seed, "shape noise").standard_normal(
                    (len(spread), replicas)
                )
                noise[:, 0] = 0
                rates = rates * np.exp(response.combine(self.pool.x, noise)).T
        simulated = rates[:, : len(self.simulation.weights)].sum(axis=1, keepdims=True)
        if self.reference.size is not None:
            rates, simulated = rates * (self.expected / simulated), np.full_like(simulated, self.expected)
        if not (self.data_digest or self.exact):
            rates[:, self.set_aside] = 0
            rates *= simulated / rates.sum(axis=1, keepdims=True)
        return rates

    def _true_ratio(self, at: Array) -> Array:
        """r of the pool's events: each event's own for weight variations, and the learned one otherwise."""
        names, variations = self.auxiliary.names, self.simulation.variations
        learned = {
            v.name
            for v in variations
            if self.data_digest or any(s.added is not None for s in v.sides.values())
        }
        known = {v.name for v in variations} - learned
        ratio = self.ratio(at[: len(names)] * [name not in known for name in names])
        for name, norm in self.simulation.norms:
            ratio *= np.exp(norm * at[names.index(name)] * (name in known))
        for variation in variations:
            if variation.name in known:
                ratio *= _known_ratio(variation, self.pool.weights, at[names.index(variation.name)])
        return ratio

    def _can_split(self, at: Array) -> bool:
        return can_split(self._rates(at)[0])

    @cached_property
    def _lotteries(self) -> dict[bytes, tuple[PseudoDataSampler, float]]:
        return {}

    def _pick(self, purpose: str, toys: range, at: Array) -> Picks:
        """The rows that these toys take from the pool, at these parameter values."""
        if (entry := self._lotteries.get(at.tobytes())) is None:
            rates = self._rates(at, _REPLICAS)
            if self.exact:
                lottery = PseudoDataSampler(rates, np.empty(0), 1.0, replace=True)
            else:
                lottery = (
                    PseudoDataSampler.permutation(rates)
                    if self.data_digest
                    else PseudoDataSampler.split(rates)
                )
            entry = lottery, float(rates[0, : len(self.simulation.weights)].sum())
            self._lotteries.clear()
            self._lotteries[at.tobytes()] = entry
        lottery, mean = entry
        counts = None
        if self.reference.size is not None:
            counts = np.full(len(toys), self.reference.size)
        elif self.normalised:
            counts = per_toy(self.seed, f"{purpose} counts", toys, lambda rng, n: rng.poisson(mean, n))
        return lottery.draw(self.seed, purpose, toys, counts)

    def _moves_null(self, fitted: Array) -> bool:
        shift = np.abs(np.log(self.ratio(fitted) / self.ratio(self.auxiliary.values)))
        yields = self.pool.yields / self.pool.yields.sum()
        return bool(np.sqrt(yields @ shift**2) > _SMALL_SHIFT or yields @ (shift > 2.5 * _SMALL_SHIFT) > 1e-3)

    def _padded(self, constraint: GaussianTerm) -> GaussianTerm:
        return constraint.widened(self.response.size - constraint.center.shape[1])


def _known_ratio(variation: Variation, weights: Array, nu: float) -> Array:
    """Each event's ratio under a weight variation: the parabola through its three weights."""
    if variation.exponent is not None:
        return np.exp(variation.exponent * nu)
    nonzero = np.where(weights != 0, weights, np.inf)
    ratios = {sign: side.weights / nonzero for sign, side in variation.sides.items()}
    x = nu / variation.at
    if len(ratios) == 1:
        ((sign, ratio),) = ratios.items()
        return np.clip(ratio, 0.01, 100) ** (sign * x)
    return np.maximum(1 + x * (ratios[1] - ratios[-1]) / 2 + x**2 * ((ratios[1] + ratios[-1]) / 2 - 1), 0)


def _nowhere(x: Array) -> Array:
    return np.zeros(len(x), np.int32)
