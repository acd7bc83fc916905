"""A p-value beyond the toys: the channel that fired is followed, and pays its share of the search."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from hepgof.errors import HepgofError
from hepgof.inference.executors import map_blocks
from hepgof.inference.result import Result, Tail
from hepgof.inference.splitting import KEPT, TOYS_PER_LEVEL, Chain, Climb
from hepgof.inference.toys import Table
from hepgof.method import Statistic
from hepgof.model.base import Observation
from hepgof.types import Progress

MAX_SIGNIFICANCE = 20  # the time grows as its square, and this takes about ten times as long as 6
INTERRUPTED = "it was interrupted"
CHAINS = 8  # their spread gives the error to a quarter of itself
_STUDENT = 1.08  # the 84% quantile of Student's t for 8 chains
_MARGIN = 4  # chains go this far below the smallest chance that is asked for, so that their mean is below it
_MOST_SPREAD = 3.0  # of the chains' log chances; chains that mix have 1 at 6σ
_MOST_STUCK = 2  # chains that may end in a corner of their own, and are left out
_COSTLY = 30  # toys for each plain one, where every toy trains a network
_EVENTS_AT_ONCE = 400_000  # toys times expected events, beyond which larger batches are no faster


def checked_significance(limit: Any) -> float | None:
    """A `max_significance`, checked."""
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, Real) or not 0 < float(limit) <= MAX_SIGNIFICANCE:
        raise HepgofError(
            f"max_significance must be above 0 and at most {MAX_SIGNIFICANCE}, or None for plain toys, "
            f"not {limit!r}"
        )
    return float(limit)


@dataclass(frozen=True, eq=False)
class Pursuit:
    """One channel of a statistic, frozen on the model of an observation, with its trials factor."""

    observation: Observation
    statistic: Statistic
    channel: int
    trials: float

    def follow(self, limit: float, toys: int, executor: Any, progress: Progress | None) -> Tail:
        """The tail up to the data or to the global significance `limit`. An interrupt keeps what is known."""
        observation, name = self.observation, self.statistic.channels[self.channel]
        statistic, column = self.statistic.only(self.channel)
        values = statistic(observation.matched if statistic.matched else observation.batch)
        offset, scale = (
            float(np.broadcast_to(p, values.statistic.shape)[0, column])
            for p in (values.offset, values.scale)
        )
        floor = float(special.ndtr(-limit)) / self.trials / _MARGIN
        room = min(_EVENTS_AT_ONCE / max(observation.model.expected, 1), statistic.batch_size or np.inf)
        together = (
            CHAINS if room >= CHAINS * KEPT else 2 if (statistic.batch_size or np.inf) >= 2 * KEPT else 1
        )
        levels = 1000 if statistic.reproducible else _COSTLY * toys // (CHAINS * TOYS_PER_LEVEL)
        observed = float(Table.of([values]).standard[0, column])
        climb = Climb(observation.model, statistic, column, observation.at, observed, floor, together, levels)
        groups: dict[int, list[Chain]] = {}
        ended = "the networks' toys cost too much; more plain toys allow more" if levels < 1000 else None
        try:
            for group, chains in _steps(climb, CHAINS // together, executor) if levels else ():
                groups[group] = chains
                if progress:
                    progress(round(100 * _done(groups, floor) / CHAINS), 100)
        except KeyboardInterrupt:
            ended = INTERRUPTED
        chains = [chain for group in sorted(groups) for chain in groups[group]]
        tail = _tail(name, chains, floor, self.trials, ended)
        if np.isfinite(scale):
            tail = replace(tail, levels=[offset + scale * level for level in tail.levels])
        return replace(tail, statistic=float(values.statistic[0, column]))


def _steps(climb: Climb, groups: int, executor: Any) -> Iterator[tuple[int, list[Chain]]]:
    """Each group's chains: level by level and in turn here, or as they end on an executor's workers."""
    if getattr(executor, "executor", executor) is not None:
        yield from map_blocks(executor, climb, range(groups), on_gpu=climb.statistic.on_gpu)
        return
    running = {group: climb.levels(group) for group in range(groups)}
    while running:
        for group, levels in list(running.items()):
            with suppress(StopIteration):
                yield group, next(levels)
                continue
            del running[group]


def _done(groups: dict[int, list[Chain]], floor: float) -> float:
    """How many chains' worth of the longest way has been gone."""
    chains = [chain for group in groups.values() for chain in group]
    return sum(
        1 if c.estimate is not None or c.stuck else min(np.log(c.bound) / np.log(floor), 1) for c in chains
    )


def _tail(name: str, chains: list[Chain], floor: float, trials: float, ended: str | None) -> Tail:
    """The chains' mean, which is unbiased for the chance, with its jackknife error. Else an upper bound."""
    toys, moving = sum(chain.toys for chain in chains), [chain for chain in chains if not chain.stuck]
    if len(chains) < 2:
        return Tail(name, 1.0, 0.0, trials, toys, ended)
    mixed = len(moving) >= max(len(chains) - _MOST_STUCK, 2)
    used = moving if mixed else chains
    bounds = np.array([chain.bound for chain in used])
    logs = np.log(bounds)
    without = np.log((bounds.sum() - bounds).clip(bounds.min()) / (len(used) - 1))
    error = _STUDENT * max(without.std() * np.sqrt(len(used) - 1), logs.std() / np.sqrt(len(used) - 1))
    chance, reason = float(bounds.mean()), None
    if not mixed or logs.std() > _MOST_SPREAD:
        chance, reason = float(bounds.max()), "the toys could not be moved further"
    elif any(chain.estimate is None and chain.bound > floor for chain in used):
        reason = ended
    elif chance <= _MARGIN * floor:
        reason = "it reached max_significance"
    if reason and chance > _MARGIN * floor:
        chance = min(chance * np.exp(error), 1.0)
    climbed = [chain for chain in used if len(chain.levels) > 1]
    levels = (
        np.linspace(max(c.levels[1] for c in climbed), min(c.levels[-1] for c in climbed), 24)
        if climbed
        else np.empty(0)
    )
    levels = levels[np.isfinite(levels)] if len(levels) and levels[0] < levels[-1] else levels[:0]
    curves = [np.exp(np.interp(levels, chain.levels[1:], np.log(chain.chances[1:]))) for chain in climbed]
    curve = np.mean(curves, axis=0).tolist() if climbed else []
    return Tail(name, chance, float(error), trials, toys, reason, levels=levels.tolist(), chances=curve)


def with_tail(result: Result, tail: Tail, limit: float) -> Result:
    """The result with the global p-value of this tail, if that says more than the toys did.

    The channels' shares of the search add to 1, so `trials` times the local p-value is a valid global one,
    whichever channel is followed (Bonferroni's inequality). Both are reported only below the toys' own bound,
    so no level above it gains a false alarm.
    """
    smallest, pvalue = float(special.ndtr(-limit)), tail.trials * tail.local_pvalue
    notes = result.notes
    if tail.bound_because and pvalue > smallest:
        notes = (*notes, f"The p-value is only a bound, because {tail.bound_because}.")
    if pvalue >= result.pvalue:
        return replace(result, tail=tail, notes=notes)
    bound, pvalue, spread = (
        bool(tail.bound_because) or pvalue <= smallest,
        max(pvalue, smallest),
        np.exp(tail.error),
    )
    interval = (0.0, pvalue) if bound else (float(pvalue / spread), float(min(pvalue * spread, 1)))
    return replace(result, pvalue=pvalue, pvalue_interval=interval, is_bound=bound, tail=tail, notes=notes)
