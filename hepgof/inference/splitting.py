"""The chance of a statistic far beyond the toys, by multilevel splitting.

A chain keeps the top fifth of its toys, moves them while they stay above that level, and repeats. Each level
is passed with a chance that is large enough to count, and their product is the tail's. It assumes nothing
about the statistic's distribution. Au and Beck, Probab. Eng. Mech. 16 (2001) 263; ties are treated as by
Bréhier, Gazeau, Goudenège, Lelièvre and Rousset, arXiv 1505.02674.
"""

from dataclasses import dataclass, field

import numpy as np

from hepgof.inference.pvalues import less_a_tie
from hepgof.method import Statistic
from hepgof.model.base import Model
from hepgof.numerics.drifting import Drifting, Numbers
from hepgof.numerics.precision import full_precision
from hepgof.numerics.randomness import stream
from hepgof.numerics.threads import fair_share
from hepgof.types import Array

KEPT = 24  # toys that each chain takes from one level to the next
_ROUNDS = 4  # of new toys from each of those, so that a fifth is kept
_MOVES = 3  # between two toys of one line; too few overstate Z, and `benchmarks.tail exact` checks these
_MOST_ROUNDS = 40  # where a discrete statistic rarely takes its next step; _FEWEST of its toys are 1 in 240
_FEWEST = 4  # toys above a level, with which a chain goes on
_ACCEPTED = 0.4  # the share of moves that the step is tuned to, as is usual for a random walk
_LEAST_STEP = 2e-4  # with a smaller ρ, most moves leave a toy of a few thousand events as it is
TOYS_PER_LEVEL = KEPT * _ROUNDS * _MOVES


def chance_after(levels: int) -> float:
    """About the chance that a chain has reached after so many levels."""
    return (KEPT / TOYS_PER_LEVEL) * (_ROUNDS + 1.0) ** (1 - levels)


@dataclass(eq=False)
class Chain:
    """One independent estimate of the tail: the chance of exceeding each of its levels."""

    levels: list[float] = field(default_factory=lambda: [-np.inf])
    chances: list[float] = field(default_factory=lambda: [1.0])
    estimate: float | None = None  # of reaching the observed value, once it has
    stuck: bool = False
    toys: int = 0
    rho: float = 0.5
    first: Array = field(
        default_factory=lambda: np.empty(0)
    )  # the values of the plain toys that it began with

    @property
    def bound(self) -> float:
        """The estimate or, until there is one, the chance of the last level."""
        return self.chances[-1] if self.estimate is None else self.estimate

    def progress(self, floor: float) -> float:
        """The share of the way to the chance `floor` that it has gone, or 1 if it has ended."""
        ended = self.estimate is not None or self.stuck or self.bound <= floor
        return 1.0 if ended else float(np.log(self.bound) / np.log(floor))


class Group:
    """Chains that share their batches and nothing else, with all that they need to go on elsewhere."""

    def __init__(self, seed: int, number: int, size: int) -> None:
        self.rng = stream(seed, "far tail", number)
        self.going = [_Population(Chain()) for _ in range(size)]
        self.chains = [population.chain for population in self.going]


@dataclass(frozen=True, eq=False)
class Climb:
    """What takes chains up one channel of a statistic, to its `observed` value or to the chance `floor`."""

    model: Model
    statistic: Statistic
    column: int
    at: Array
    observed: float
    floor: float

    @full_precision()
    @fair_share()
    def __call__(self, group: Group) -> Group:
        """The group, one level higher."""
        waiting = group.going
        for round_ in range(1, _MOST_ROUNDS + 1):
            self._round(group.rng, waiting)
            if round_ >= _ROUNDS and not (waiting := [p for p in waiting if not p.ready(self.observed)]):
                break
        for population in group.going:
            population.ascend(self.observed, group.rng)
        group.going = [p for p in group.going if p.chain.progress(self.floor) < 1]
        return group

    def _round(self, rng: np.random.Generator, populations: list["_Population"]) -> None:
        """One more toy from each line of each population."""
        chains, first = [p.chain for p in populations], not populations[0].numbers
        levels = np.repeat([chain.levels[-1] for chain in chains], KEPT)
        numbers, values = (
            _joined([p.numbers for p in populations]),
            np.concatenate([p.values for p in populations]),
        )
        for _ in range(_MOVES):
            toys = Drifting(rng, np.repeat([chain.rho for chain in chains], KEPT), None if first else numbers)
            found = self._measure(toys)
            accepted = np.full(len(toys), True) if first else less_a_tie(found) > levels
            if first:
                numbers, values = toys.numbers, found
            else:
                values = np.where(accepted, found, values)
                for name, kept in numbers.items():
                    kept[accepted] = toys.numbers[name][accepted]
            for k, population in enumerate(populations):
                own, chain = slice(k * KEPT, (k + 1) * KEPT), population.chain
                chain.toys += KEPT
                population.seen.append(values[own])
                if first:
                    population.offer(values[own], {name: part[own] for name, part in numbers.items()})
                else:
                    chain.rho = min(chain.rho * np.exp(accepted[own].mean() - _ACCEPTED), 1)
        for k, population in enumerate(() if first else populations):
            own = slice(k * KEPT, (k + 1) * KEPT)
            population.numbers, population.values = (
                {name: part[own] for name, part in numbers.items()},
                values[own],
            )
            population.offer(population.values, population.numbers)

    def _measure(self, toys: Drifting) -> Array:
        """The channel's value for each toy. One whose fit fails counts as beyond the data."""
        values = self.statistic(self.model.draw(toys, self.at))
        with np.errstate(invalid="ignore"):
            standard = ((values.statistic - values.offset) / values.scale)[:, self.column]
        return np.where(np.isnan(standard), np.inf, standard)


class _Population:
    """A chain's toys at its present level: the ends of its lines, and the best that they have given."""

    def __init__(self, chain: Chain) -> None:
        self.chain, self.values = chain, np.empty(0)
        self.numbers: Numbers = {}
        self.best: Array
        self.best_numbers: Numbers
        self._clear()

    def offer(self, values: Array, numbers: Numbers) -> None:
        """Count these toys, and keep those that may start the next level."""
        self.offered.append(values)
        # In the order of arrival, which the rounding of tied values does not change.
        order = np.sort(np.argsort(-np.append(self.best, values), kind="stable")[:KEPT])
        self.best, both = np.append(self.best, values)[order], _joined([self.best_numbers, numbers])
        self.best_numbers = {name: part[order] for name, part in both.items()}

    def ready(self, observed: float) -> bool:
        """Whether it has enough toys to end, or to start another level."""
        return bool(self._arrived(observed) or (less_a_tie(self.best) > self._next_level()).sum() >= _FEWEST)

    def ascend(self, observed: float, rng: np.random.Generator) -> None:
        """End with an estimate, or start the lines anew above the next level."""
        chain, seen, level = self.chain, np.concatenate(self.seen), self._next_level()
        above = np.flatnonzero(less_a_tie(self.best) > level)
        if len(chain.levels) == 1:
            chain.first = seen
        if self._arrived(observed) or (not len(above) and (seen >= less_a_tie(np.array(observed))).any()):
            chain.estimate = chain.chances[-1] * float((seen >= less_a_tie(np.array(observed))).mean())
        elif not len(above) or chain.rho < _LEAST_STEP:
            chain.stuck = True
        else:
            chain.levels.append(level)
            chain.chances.append(chain.chances[-1] * len(above) / sum(map(len, self.offered)))
            lines = np.resize(rng.permutation(above), KEPT)
            self.values, self.numbers = (
                self.best[lines],
                {n: part[lines] for n, part in self.best_numbers.items()},
            )
        self._clear()

    def _next_level(self) -> float:
        return float(np.sort(np.concatenate(self.offered))[-KEPT - 1])

    def _arrived(self, observed: float) -> bool:
        """Whether every toy above the next level has reached the observed value, and there are enough."""
        reached = self.best >= less_a_tie(np.array(observed))
        return bool(reached.sum() >= max(_FEWEST, (less_a_tie(self.best) > self._next_level()).sum() / 2))

    def _clear(self) -> None:
        self.seen: list[Array] = []
        self.offered: list[Array] = [self.values] if len(self.values) else []
        self.best, self.best_numbers = (
            self.values[:0],
            {name: part[:0] for name, part in self.numbers.items()},
        )
        if self.offered:
            self.offer(self.offered.pop(), self.numbers)


def _joined(parts: list[Numbers]) -> Numbers:
    return {name: np.concatenate([part[name] for part in parts if part]) for name in parts[-1]}
