"""A p-value beyond the toys: the channel that fired is followed, and pays its share of the search."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from hepgof.errors import HepgofError
from hepgof.inference.executors import Recurring, map_blocks
from hepgof.inference.judging import with_hole_bound
from hepgof.inference.result import Result, Tail
from hepgof.inference.splitting import KEPT, TOYS_PER_LEVEL, Chain, Climb, Group
from hepgof.inference.toys import Table
from hepgof.method import Method
from hepgof.model.base import Model
from hepgof.types import Progress

MAX_SIGNIFICANCE = 20  # the time grows as its square, and this takes about ten times as long as 6
INTERRUPTED = "it was interrupted"
CHAINS = 8  # their spread gives the error to a quarter of itself
_STUDENT = 1.08  # the 84% quantile of Student's t for 8 chains
_MARGIN = 4  # chains go this far below the smallest chance that is asked for, so that their mean is below it
_MOST_SPREAD = 3.0  # of the chains' log chances; chains that mix have 1 at 6σ
_MOST_STUCK = 2  # chains that may end in a corner of their own, and are left out
_MOST_LEVELS = 1000  # 20σ takes 130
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


def stated_significance(text: Any) -> float | None:
    """A `max_significance` as a config or the command line gives it: a number, or `none`."""
    if isinstance(text, str):
        if text.strip().lower() == "none":
            return None
        with suppress(ValueError):
            text = float(text)
    return checked_significance(text)


def needs_following(result: Result, limit: float | None) -> bool:
    """Whether the toys of this result ran out below the significance `limit`."""
    if limit is None or not result.is_bound or result.fired is None:
        return False
    return with_hole_bound(result, limit).significance < limit


def announcement(result: Result) -> str:
    """What to show of a plain result while its tail is followed."""
    return f"{result.summary[0]}\nFollowing {result.method} into the tail; Ctrl-C keeps the bound reached."


@dataclass(frozen=True, eq=False)
class Pursuit:
    """A result of plain toys, and what gave it. The methods go by their keys in `by_method`."""

    result: Result
    model: Model
    methods: Mapping[str, Method]
    data: Any

    def follow(self, limit: float, executor: Any, progress: Progress | None) -> Tail:
        """The tail up to the data or to the global significance `limit`. An interrupt keeps what is known."""
        result = self.result
        assert result.fired is not None
        trials = len(result.by_method) * len(result.by_channel)
        floor = float(special.ndtr(-limit)) / trials / _MARGIN
        chains: list[Chain] = []
        name, ended = result.method, "its levels ran out"
        value, offset, scale = np.nan, 0.0, 1.0
        try:
            observation = self.model.observe_pooled(self.data)
            whole = self.methods[result.fired[0]].freeze(observation.model)
            channel = min(list(result.by_channel).index(result.fired[1]), len(whole.channels) - 1)
            name, (statistic, column) = whole.channels[channel], whole.only(channel)
            values = statistic(observation.matched if statistic.matched else observation.batch)
            value, offset, scale = (
                float(np.broadcast_to(part, values.statistic.shape)[0, column])
                for part in (values.statistic, values.offset, values.scale)
            )
            levels = _MOST_LEVELS
            if not statistic.reproducible:
                levels = _COSTLY * result.toys // (CHAINS * TOYS_PER_LEVEL)
                ended = "each toy trains a network, and more plain toys would allow more of those"
            observed = float(Table.of([values]).standard[0, column])
            climb = Climb(observation.model, statistic, column, observation.at, observed, floor)
            for chains in _ascent(climb, levels, executor):
                if progress:
                    progress(round(100 * np.mean([chain.progress(floor) for chain in chains])), 100)
        except KeyboardInterrupt:
            ended = INTERRUPTED
        tail = _tail(name, chains, floor, trials, ended)
        if np.isfinite(scale):
            tail = replace(tail, levels=[offset + scale * level for level in tail.levels])
        return replace(tail, statistic=value)


def _ascent(climb: Climb, levels: int, executor: Any) -> Iterator[list[Chain]]:
    """Every chain as it stands, whenever a group of them has gone up a level."""
    most = climb.statistic.batch_size or np.inf
    room = min(_EVENTS_AT_ONCE / max(climb.model.expected, 1), most)
    together = CHAINS if room >= CHAINS * KEPT else 2 if most >= 2 * KEPT else 1
    groups = [Group(climb.model.seed, k, together) for k in range(CHAINS // together)]
    chains, job = [deepcopy(group.chains) for group in groups], Recurring(climb)
    for _ in range(levels):
        if not (going := [k for k, group in enumerate(groups) if group.going]):
            return
        for j, group in map_blocks(executor, job, [groups[k] for k in going], climb.statistic.wants_gpu):
            groups[going[j]], chains[going[j]] = group, deepcopy(group.chains)
            yield [chain for part in chains for chain in part]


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
