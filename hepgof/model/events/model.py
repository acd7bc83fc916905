"""A reference of simulated events, and toys that carry its own fluctuation."""

import copy
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.reference import Reference, is_histogram
from hepgof.inputs.sample import Sample
from hepgof.inputs.simulation import read_simulation, require_effective_size
from hepgof.model.auxiliary.measurements import fit_auxiliary
from hepgof.model.base import Batch, Observation
from hepgof.model.events.base import Events
from hepgof.model.events.batches import EventBatch
from hepgof.model.events.bins import EventBins
from hepgof.model.events.cdf import EventCdf
from hepgof.model.events.comparison import EventComparison
from hepgof.model.events.composition import compositions
from hepgof.model.events.data_fit import Step, expand_at_fit, fit_response, require_learned
from hepgof.model.events.donors import Donors, draw_donors
from hepgof.model.events.expansion import Expansion
from hepgof.model.events.holes import Holes
from hepgof.model.events.injection import unbinned_injection
from hepgof.model.events.morphing.memory import Memory
from hepgof.model.events.morphing.morphing import Morphing
from hepgof.model.events.points import EventPoints
from hepgof.model.events.pool import Pool
from hepgof.model.events.rates import doubt_count, doubts, replicas, true_yields
from hepgof.model.events.sharing import EventSharing
from hepgof.model.events.sharp import find_sharp
from hepgof.model.invariants import Invariants
from hepgof.model.response import Response
from hepgof.model.sampling.drifting import DriftingSampler
from hepgof.model.sampling.sampler import Picks, PseudoDataSampler, can_split, set_aside_count
from hepgof.model.views.composition import Binner, Composition
from hepgof.model.views.injection import Injection
from hepgof.model.views.outside import Outside
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import invert
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.numerics.ordering import in_order
from hepgof.numerics.ragged import Ragged
from hepgof.numerics.randomness import FIXED_SEED, fixed_stream, per_toy
from hepgof.progress import stage
from hepgof.types import Array

_FEWEST_TO_SPLIT = 200  # events, of which 40 are set aside: enough to fix a scale
# In log r, as a root mean square; 2.5 times this in the outermost 0.1% of events. A choice, which the random
# analyses of benchmarks/false_alarms.py put to the test.
_SMALL_SHIFT = 0.03
_DRIFTING_DOUBTS = 32  # whose combinations give a direction's variance to a quarter of itself


class EventModel(Events):
    """Toys split the simulation into pseudo-data and a reference, or permute it with the data.

    A split is blind, and serves while the data leave the nuisances near the auxiliary fit. Otherwise the
    simulation is taken to the fitted ν, event by event, and pooled with the data.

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
        self.reference, self.seed, self.exact, self.reserve = reference, seed, exact, reserve
        self.auxiliary = fit_auxiliary(reference)
        # Each shape is paired with the nominal, followed, learned, and checked for sharp structure.
        with stage("Learning the nuisances", 4 * sum(n.has_shape for n in reference.nuisances)):
            self.simulation = simulation = read_simulation(reference)
            require_effective_size(simulation, reference)
            self.pool = Pool.of(simulation.sample.values, simulation.weights, simulation.process)
            if len(self.pool) < 2:
                raise HepgofError("the reference has 1 event, and a test needs at least 2")
            self._learn(response)
        self.expected, self.notes = simulation.expected, simulation.notes
        self.labels, self.column_names = simulation.sample.labels, simulation.sample.names
        self.features = [simulation.sample.index(name) for name in reference.features or self.labels]
        self.normalised = reference.expected is not None or reference.size is not None
        self.donors = np.empty(0, np.intp)
        if reference.exact and not exact:
            self.notes += ("Unbinned tests see a finite sample, so the toys carry its fluctuation.",)
        self.set_aside = self._choose_set_aside()
        self.held = self.set_aside[:0] if exact else self.set_aside
        self.scheme = "draws from the exact reference" if exact else "splits of the simulation"
        self.large = len(self.pool) >= _FEWEST_TO_SPLIT and (
            exact or can_split(self._rates(self.auxiliary.values)[0])
        )
        self.blind = exact or (self.large and not self.sharp.any())
        self.batch_size = int(np.clip(2**23 // self.expected, 8, 2048))

    def _learn(self, response: Response | None) -> None:
        names, learned = self.auxiliary.names, self.reference.learned
        morphing, memory = (
            Morphing(self.simulation, self.pool.yields, names, learned),
            Memory(learned, "nominal"),
        )
        floating = bool(names) and self.reference.size is not None
        self.expansion = Expansion.nominal(morphing, self.pool, floating, memory)
        if response is not None:
            self.expansion = replace(self.expansion, response=response)
        invariants = Invariants.of(self.reference.objects, self.simulation.sample.labels)
        self.sharp, self.stretches = find_sharp(self.expansion, invariants, memory)

    def bins(self, bins: Any = None) -> EventBins:
        return EventBins(
            bins,
            self.reference,
            self.auxiliary,
            self.expansion,
            self.pool,
            self.yields,
            self.features,
            self.exact,
        )

    def cdf(self) -> EventCdf:
        return EventCdf(self.pool, self.set_aside, self.labels, self.features, self.expected, self.reshapes)

    @cached_property
    def holes(self) -> Holes:
        """Where the simulation has no events."""
        return Holes(self.expansion, self.features, [self.labels[j] for j in self.features])

    def outside(self, batch: Batch) -> Outside:
        return self.holes(self.points().read(batch).events.values)

    def points(self) -> EventPoints:
        return self._points

    @cached_property
    def _points(self) -> EventPoints:
        return EventPoints(self)

    def sharing(self) -> EventSharing:
        return EventSharing(self)

    def health(self) -> dict[str, Any]:
        weights, morphing = self.simulation.weights, self.expansion.morphing
        return {
            "reference_events": len(weights),
            "effective_events": effective_size(weights),
            "negative_weights": int((weights < 0).sum()),
            "learned_shapes": self.response.checks | morphing.checks,
            "sharp_nuisances": [
                name for name, sharp in zip(morphing.names, self.sharp, strict=True) if sharp
            ],
        }

    # Toys and data

    def draw(self, toys: Sequence[int], at: Array) -> EventBatch:
        constraint = self.local(self.auxiliary.draw(self.seed, toys, at))
        picks = self._pick(self.seed, toys, at, True) if isinstance(toys, range) else self._drift(toys, at)
        return EventBatch(constraint, toys, self, self.padded(at - self.expansion.origin), picks)

    def rehearsal(self) -> "EventModel":
        if self.large:
            return self
        chances = self.pool.yields / self.pool.yields.sum()
        rows = fixed_stream("rehearsal").choice(len(self.pool), round(self.expected), p=chances)
        return self._pooled(self.pool.x[rows], self.expansion, Donors(rows, np.ones(len(rows))))

    def with_events(self, batch: Batch, events: Ragged, instead: bool) -> EventBatch:
        assert isinstance(batch, EventBatch) and isinstance(batch.chosen, Picks)
        chosen = batch.chosen
        if self.reference.size is not None and not instead:
            chosen = replace(chosen, wanted=np.maximum(chosen.wanted - events.counts, 0))
        return replace(batch, chosen=chosen, extra=events, injected=not instead)

    def injection(self, source: Any, events: float, instead: bool) -> Injection:
        return unbinned_injection(source, events, instead, self.simulation.sample)

    def comparison(self, data: Any) -> EventComparison:
        return EventComparison(self, data)

    def compositions(self, data: Any, binner: Binner) -> Iterator[Composition]:
        x = None if data is None else self.read(data).values
        return compositions(self.reference, self.expansion.morphing, x, binner)

    def remeasured(self, batch: Batch, constraint: GaussianTerm) -> Batch:
        return replace(batch, constraint=self.local(constraint))

    def against(
        self, events: Ragged, constraint: GaussianTerm, toys: Sequence[int] | None = None
    ) -> EventBatch:
        """Events from outside the pool, against the whole reference."""
        start = self.padded(self.auxiliary.values - self.expansion.origin)
        return EventBatch(self.local(constraint), toys, self, start, None, events)

    def observe_pooled(self, data: Any, same_choices: bool = False) -> Observation:
        if self.exact or not (same_choices and self.blind):
            return self.observe(data, pooled=True)
        if (split := self.observe(data)).model is not self:
            return split
        x, at = in_order(self.read(data).values), split.fitted
        model = self._pooled(x, self.expansion, draw_donors(self.pool, x))
        model.set_aside = model.held = self.set_aside
        batch = model._pooled_data(at)
        return replace(split, model=model, at=at, batch=batch, matched=batch)

    def observe(self, data: Any, pooled: bool = False) -> Observation:
        x, constraint, at = in_order(self.read(data).values), self.auxiliary.observed(), self.auxiliary.values
        step = Step(at, 0.0, np.empty((0, 0)))
        if len(at):
            step = fit_response(self.expansion, x, constraint)
            require_learned(self.expansion, step)
        fitted, reason = step.nu[: len(at)], None
        if self.sharp.any():
            names = ", ".join(map(repr, self.health()["sharp_nuisances"]))
            reason = f"no smooth ratio follows the events that {names} can move"
        elif len(at) and self._moves_null(step.nu):
            reason = "the data pull the nuisances far enough to change the null"
        if self.exact or (self.blind and reason is None and not pooled):
            at, events = fitted if reason else at, Ragged.single(x)
            batch = matched = replace(self.against(events, constraint), at=self.padded(at))
            if not self.exact:
                matched = replace(batch, chosen=self._pick(FIXED_SEED, range(1), at, doubtful=False))
            return Observation(self, at, reason, batch, matched, len(x), fitted, step.covariance)
        expansion = self.expansion
        if len(at):
            expansion, step = expand_at_fit(
                expansion, step, x, constraint, self.sharp, self.stretches, self.reference.size
            )
            expansion = replace(expansion, response=replace(expansion.response, checks=self.response.checks))
        model, at = self._pooled(x, expansion, draw_donors(expansion.pool, x)), expansion.origin
        batch = model._pooled_data(at)
        if not self.large:
            reason = "the simulation is too small, or its weights too large, to split"
        fitted = at + step.nu[: len(at)]
        return Observation(model, at, reason, batch, batch, len(x), fitted, step.covariance, step.gain)

    def read(self, data: Any) -> Sample:
        """The data, with the reference's columns."""
        if is_histogram(data):
            raise HepgofError("the data are a histogram and the reference is events; give both in one form")
        sample = Sample(data).aligned(self.simulation.sample, "the data")
        self.require_data(sample)
        return sample

    def _pooled(self, data: Array, expansion: Expansion, donors: Donors) -> "EventModel":
        """The model whose toys permute these data with the expansion's events."""
        pooled = copy.copy(self)
        pooled.expansion, pooled.donors = expansion, donors.rows
        pooled.pool = expansion.pool.joined(data, donors.rows, donors.factors)
        pooled.data_digest = hashlib.sha256(data.tobytes()).hexdigest()
        pooled.scheme = "permutations of the data and the simulation"
        pooled.set_aside, pooled.held = pooled._choose_set_aside(), self.held[:0]
        return pooled

    def _pooled_data(self, at: Array) -> EventBatch:
        """The data in this pool as a batch, whose fit starts from `at`."""
        rows = Ragged.single(np.arange(len(self.expansion.pool), len(self.pool), dtype=np.int32))
        constraint = self.local(self.auxiliary.observed())
        return EventBatch(constraint, None, self, self.padded(at - self.expansion.origin), rows)

    def _choose_set_aside(self) -> Array:
        """The shuffled rows from which methods make their choices.

        In a split they are never pseudo-data, since real data could not have shaped those choices either.
        In a permutation they are picked blind to the labels, so they need no such care.
        """
        n, rng = len(self.pool), fixed_stream("design")
        if self.data_digest:
            return rng.choice(n, min(n, max(20_000, self.reserve)), replace=False)
        return rng.choice(n, set_aside_count(n, self.reserve), replace=False)

    def _rates(self, at: Array, doubtful: bool = False) -> Array:
        """(replicas, N): the data events expected for each of the pool's, if the nuisances are at `at`."""
        rates = true_yields(self.expansion, self.pool, self.columns, at)[None] * 1
        if doubtful and len(logs := self._doubts(at, doubt_count(len(self.pool)))):
            rates = rates * replicas(logs)
        simulated = rates[:, : len(self.expansion.pool)].sum(axis=1, keepdims=True)
        if self.reference.size is not None:
            rates, simulated = rates * (self.expected / simulated), np.full_like(simulated, self.expected)
        if len(self.held):
            rates[:, self.held] = 0
            rates *= simulated / rates[:, : len(self.expansion.pool)].sum(axis=1, keepdims=True)
        return rates

    @cached_property
    def _samplers(self) -> dict[bool, tuple[bytes, PseudoDataSampler, Array]]:
        return {}

    def _pick(self, seed: int, toys: range, at: Array, doubtful: bool) -> Picks:
        """The rows that these toys take from the pool, at these parameter values."""
        doubtful &= len(at) > 0
        if self._samplers.get(doubtful, (None,))[0] != at.tobytes():
            rates = self._rates(at, doubtful)
            if self.exact:
                sampler = PseudoDataSampler(rates, np.empty(0), 1.0, replace=True)
            else:
                sampler = (PseudoDataSampler.permutation if self.data_digest else PseudoDataSampler.split)(
                    rates
                )
            self._samplers[doubtful] = at.tobytes(), sampler, rates[:, : len(self.expansion.pool)].sum(axis=1)
        _, sampler, means = self._samplers[doubtful]
        counts = None
        if self.reference.size is not None:
            counts = np.full(len(toys), self.reference.size)
        elif self.normalised:
            counts = per_toy(seed, "toys counts", toys, lambda rng, n: rng.poisson(np.resize(means, n)))
        return sampler.draw(seed, "toys", toys, counts)

    def _drift(self, toys: Any, at: Array) -> Ragged:
        """The rows of `Drifting` toys, whose doubts are normal combinations of some and so have no bound."""
        if (key := at.tobytes()) not in self._drifting:
            logs = self._doubts(at, _DRIFTING_DOUBTS) / np.float32(_DRIFTING_DOUBTS**0.5)
            rates, simulated = self._rates(at)[0], len(self.expansion.pool)
            self._drifting[key] = DriftingSampler(rates, np.ascontiguousarray(logs.T), simulated, self.exact)
        return self._drifting[key].draw(toys, self.reference.size, self.normalised)

    @cached_property
    def _drifting(self) -> dict[bytes, DriftingSampler]:
        return {}

    def _doubts(self, at: Array, count: int) -> Array:
        if self.exact or not len(at):
            return np.zeros((0, len(self.pool)), np.float32)
        covariance = invert(self.hessian(at - self.expansion.origin))[: len(at), : len(at)]
        return doubts(self.expansion, self.pool, self.columns, self.donors, at, covariance, self.seed, count)

    def _moves_null(self, fitted: Array) -> bool:
        powers = self.response.powers(fitted) - self.response.powers(self.padded(self.auxiliary.values))
        shift, shares = np.abs(self.columns @ powers), self.pool.yields / self.pool.yields.sum()
        return bool(np.sqrt(shares @ shift**2) > _SMALL_SHIFT or shares @ (shift > 2.5 * _SMALL_SHIFT) > 1e-3)
