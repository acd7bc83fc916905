"""Which channel of a search is followed into the tail. Any choice is valid, as each pays its own share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from hepgof.errors import HepgofError
from hepgof.inference.ascent import MARGIN, SCOUTS, STUCK, ascent, chain_count, is_costly, tail_of
from hepgof.inference.far_tail import INTERRUPTED
from hepgof.inference.pvalues import fit_chi_square, tail_scores
from hepgof.inference.regions import applied
from hepgof.inference.result import Result, Tail
from hepgof.inference.splitting import TOYS_PER_LEVEL, Chain, Climb, chance_after
from hepgof.inference.toys import Job, Table, throw
from hepgof.method import Method, Statistic, Values
from hepgof.model.base import Model, Observation
from hepgof.types import Array, Progress

_PILOT = 400  # toys that rank the channels; the top 30 give the slope of a tail to a fifth
_DOUBT = 0.3  # so a channel whose -log p is within this share of the best may be better
_MOST_RIVALS = 3  # such channels that scouts try, for at most 75% more time
_MOST_LEVELS = 1000  # 20σ takes about 130
_COSTLY = 30  # toys for each plain one, where every toy trains a network: 1000 allow 13 levels of 8 chains
_TRAINING = "each toy trains a network, and more plain toys would allow more of those"


@dataclass(frozen=True, eq=False)
class _Channel:
    """One channel of a frozen method, with the data's `values`."""

    statistic: Statistic
    index: int
    values: Values
    trials: int  # 1 / its share of the search
    score: float = 0.0  # a rough -log of its global p-value

    @property
    def observed(self) -> tuple[float, ...]:
        """The data's statistic, offset and scale."""
        parts = self.values.statistic, self.values.offset, self.values.scale
        return tuple(float(np.broadcast_to(part, parts[0].shape)[0, self.index]) for part in parts)

    @property
    def standard(self) -> float:
        """The data's value as it is ranked."""
        return float(Table.of([self.values]).standard[0, self.index])

    @property
    def alone(self) -> tuple[Statistic, int]:
        """The statistic that the chains climb, and its column."""
        return self.statistic.only(self.index, self.observed[0])

    def scored(self, null: Array) -> "_Channel":
        """With the score that these toys give, by a χ² or an exponential tail."""
        null = null[~np.isnan(null)]
        if self.statistic.extrapolate and (curve := fit_chi_square(null)):
            score = -np.log(np.maximum(curve.sf(self.standard), np.finfo(float).tiny))
        else:
            score = tail_scores(np.append(null, self.standard))[-1]
        return replace(self, score=float(score - np.log(self.trials)))


@dataclass(eq=False)
class Pursuit:
    """A result of plain toys, what gave it, and the global significance `limit` to which it is followed."""

    result: Result
    model: Model
    methods: Sequence[Method]
    freeze: Callable[[Model, Sequence[Method]], list[Statistic]]
    data: Any
    limit: float
    executor: Any = None
    progress: Progress | None = None
    planned: int = 1  # the chains that `progress` counts, if they are more than have started
    finished: int = 0

    def follow(self) -> Tail:
        """The tail up to the data or to the limit. An interrupt keeps what is known."""
        unknown, tails = Tail(self.result.method, 1.0, 0.0, 1, 0, INTERRUPTED), []
        with suppress(KeyboardInterrupt):
            self._report([], 1)
            try:
                observation, channels = self._observe()
            except HepgofError as error:
                return replace(unknown, bound_because=f"the tail cannot be followed: {error}")
            best, *others = self._ranked(observation, channels)
            tails.append(self._climb(observation, best))
            if tails[0].bound_because == STUCK:
                spare = [channel for channel in others if channel.statistic is not best.statistic]
                tails += [self._climb(observation, channel) for channel in spare[:1]]
        tail = min(tails, key=lambda tail: tail.trials * tail.local_pvalue, default=unknown)
        interrupted = tails and tails[-1].bound_because == INTERRUPTED
        return replace(tail, bound_because=INTERRUPTED) if interrupted else tail

    def _observe(self) -> tuple[Observation, list[_Channel]]:
        """The data with toys that hold in the far tail, and the channels of the methods that fired."""
        searches = any(method.unbounded for method in self.methods)
        observation = self.model.observe_pooled(self.data, same_choices=searches)
        alone = {name: part.pvalue for name, part in self.result.by_method.items()}
        methods = applied(self.methods, self.model)
        fired = [methods[name] for name, pvalue in alone.items() if pvalue == min(alone.values())]
        channels = []
        for statistic in self.freeze(observation.model, fired):
            values = statistic(observation.matched if statistic.matched else observation.batch)
            count = len(statistic.channels)
            channels += [_Channel(statistic, c, values, len(methods) * count) for c in range(count)]
        if np.isnan([channel.standard for channel in channels]).any():
            raise HepgofError("a fit fails once the data are pooled with the simulation")
        return observation, channels

    def _ranked(self, observation: Observation, channels: list[_Channel]) -> list[_Channel]:
        """The most extreme first. A few toys rank them, and scouts settle a close race of cheap ones."""
        if len(channels) == 1:
            return channels
        frozen = [channel.statistic for channel in channels if channel.index == 0]
        cheap = all(statistic.reproducible for statistic in frozen)
        toys = range(_PILOT if cheap else min(_PILOT, self.result.toys))
        null = throw(Job(observation.model, frozen, observation.at), toys, self.executor).standard
        channels = sorted(map(_Channel.scored, channels, null.T), key=lambda channel: -channel.score)
        least = (1 - _DOUBT) * channels[0].score
        rivals = [channel for channel in channels[:_MOST_RIVALS] if channel.score >= least]
        alone = [channel.alone[0] for channel in rivals]
        if (
            not cheap
            or len(rivals) < 2
            or any(map(is_costly, alone))
            or least > -special.log_ndtr(-self.limit)
        ):
            return channels
        self.planned = SCOUTS * len(rivals) + chain_count(alone[0])
        rivals.sort(key=lambda channel: channel.trials * self._scout(observation, channel))
        return rivals + channels[len(rivals) :]

    def _scout(self, observation: Observation, channel: _Channel) -> float:
        """A rough local p-value."""
        climb, chains = self._way_up(observation, channel), []
        for chains in ascent(climb, _MOST_LEVELS, self.executor, scouting=True):
            self._report(chains, climb.floor)
        self.finished += SCOUTS
        return float(np.mean([chain.bound for chain in chains]))

    def _climb(self, observation: Observation, channel: _Channel) -> Tail:
        """One channel's tail, on the scale of the data's statistic."""
        levels, ended = _MOST_LEVELS, "its levels ran out"
        if not channel.statistic.reproducible:
            levels, ended = (
                _COSTLY * self.result.toys // (chain_count(channel.statistic) * TOYS_PER_LEVEL),
                _TRAINING,
            )
            if channel.trials * chance_after(levels) >= self.result.pvalue:
                levels = 0
        climb, chains = self._way_up(observation, channel), []
        try:
            for chains in ascent(climb, levels, self.executor):
                self._report(chains, climb.floor)
        except KeyboardInterrupt:
            ended = INTERRUPTED
        (value, offset, scale), name = channel.observed, channel.statistic.channels[channel.index]
        tail = tail_of(Tail(name, 1.0, 0.0, channel.trials, 0, ended, value), chains, climb)
        curves = [
            [(offset + scale * level, chance) for level, chance in curve if np.isfinite(scale)]
            for curve in (tail.curve, tail.toy_curve)
        ]
        return replace(tail, curve=curves[0], toy_curve=curves[1])

    def _way_up(self, observation: Observation, channel: _Channel) -> Climb:
        floor = float(special.ndtr(-self.limit)) / channel.trials / MARGIN
        return Climb(observation.model, *channel.alone, observation.at, channel.standard, floor)

    def _report(self, chains: list[Chain], floor: float) -> None:
        """In percent. It falls back if more chains start than were planned."""
        if self.progress:
            done = self.finished + sum(chain.progress(floor) for chain in chains)
            self.progress(round(100 * done / max(self.planned, self.finished + len(chains))), 100)
