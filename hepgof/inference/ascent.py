"""Independent chains that climb one tail, and what they say together."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from hepgof.inference.executors import Recurring, map_blocks
from hepgof.inference.result import Tail
from hepgof.inference.splitting import KEPT, Chain, Climb, Group
from hepgof.method import Statistic
from hepgof.types import Array

CHAINS = 8  # their spread gives the error to a quarter of itself
SCOUTS = 2  # chains that try a channel, at a quarter of the cost of following it
MARGIN = 4  # chains go this far below the smallest chance that is asked for, so that their mean is below it
STUCK = "the toys could not be moved further"
_MOST_CHAINS = 32  # which halve the error of 8
_WANTED_ERROR = 0.18  # of Z; above it, more chains start, so that it stays below 0.2
_SMALL_BATCH = (
    1000  # toys; a statistic that holds fewer at once needs over a megabyte, and milliseconds, for each
)
_MOST_SPREAD = 0.5  # of the chains' Z, beyond which they count as not mixing; exact tails give about 0.2
_MOST_STUCK = 0.25  # the share of chains that may end in a corner of their own, and are left out
_EVENTS_AT_ONCE = 400_000  # toys times expected events; larger jobs go in pairs of chains, for the workers
_POINTS = 24  # of each curve that is kept for the plot


def is_costly(statistic: Statistic) -> bool:
    """Whether its toys are slow, as judged by their size, so that the result does not depend on a clock."""
    return (statistic.batch_size or _SMALL_BATCH) < _SMALL_BATCH


def chain_count(statistic: Statistic) -> int:
    """How many chains start together."""
    return CHAINS // 2 if is_costly(statistic) else CHAINS


def ascent(climb: Climb, levels: int, executor: Any, scouting: bool = False) -> Iterator[list[Chain]]:
    """Every chain as it stands, whenever a group of them has gone up one of at most so many levels.

    `scouting` gives a few chains, which are independent of the others.
    """
    most, count = climb.statistic.batch_size or np.inf, SCOUTS if scouting else chain_count(climb.statistic)
    room = min(_EVENTS_AT_ONCE / max(climb.model.expected, 1), most)
    together = count if room >= CHAINS * KEPT else 2 if most >= 2 * KEPT else 1
    groups: list[Group] = []
    chains: list[Chain] = []
    job, first = Recurring(climb), _MOST_CHAINS * scouting
    while not groups or (climb.statistic.reproducible and not scouting and _needs_more(chains)):
        groups += [
            Group(climb.model.seed, first + len(groups) + k, together) for k in range(count // together)
        ]
        for _ in range(levels):
            if not (going := [k for k, group in enumerate(groups) if group.going]):
                break
            # A group changes in place, and an interrupt would leave it half moved.
            blocks = [deepcopy(groups[k]) for k in going]
            for j, group in map_blocks(executor, job, blocks, climb.statistic.wants_gpu):
                groups[going[j]] = group
                chains = [chain for part in groups for chain in part.chains]
                yield chains


def _needs_more(chains: list[Chain]) -> bool:
    """Whether chains that have reached the data leave too large an error."""
    chances = np.array([chain.bound for chain in chains if not chain.stuck])
    arrived = any(chain.estimate is not None for chain in chains) and len(chances) > 1
    return arrived and len(chains) < _MOST_CHAINS and _error(chances) > _WANTED_ERROR * _slope(chances)


def _error(chances: Array) -> float:
    """That of the logarithm of their mean: the jackknife's, or the logarithms' own if that is larger.

    It is widened by Student's t, so that it covers 68% of the time.
    """
    count = len(chances)
    without = np.log((chances.sum() - chances).clip(chances.min()) / (count - 1))
    error = max(without.std() * np.sqrt(count - 1), np.log(chances).std() / np.sqrt(count - 1))
    return float(error * special.stdtrit(count - 1, special.ndtr(1)))


def _slope(chances: Array) -> float:
    """About the change of log p with Z."""
    return max(float(-special.ndtri(chances.mean())), 2.0)


def tail_of(known: Tail, chains: list[Chain], climb: Climb) -> Tail:
    """`known`, with the chains' mean and its error or, where they fell short, an upper bound.

    Its `bound_because` is the reason for any chain that is still on its way.
    """
    count = chain_count(climb.statistic)
    if len(chains) > count and not all(chain.progress(climb.floor) == 1 for chain in chains):
        # Chains that were added to narrow the error count once all of their set have ended.
        earlier = tail_of(known, chains[:-count], climb)
        return replace(earlier, bound_because=known.bound_because)
    if not chains:
        return known
    moving = [chain for chain in chains if not chain.stuck]
    mixed = len(moving) >= (1 - _MOST_STUCK) * len(chains)
    used = moving if mixed else chains
    chances = np.array([chain.bound for chain in used])
    chance, error, reason = float(chances.mean()), _error(chances), None
    if any(chain.progress(climb.floor) < 1 for chain in used):
        reason = known.bound_because
    elif not mixed or np.log(chances).std() > _MOST_SPREAD * _slope(chances):
        chance, reason = float(chances.max()), STUCK
    elif chance <= MARGIN * climb.floor:
        reason = "it reached max_significance"
    if reason and chance > MARGIN * climb.floor:
        chance = min(chance * float(np.exp(error)), 1.0)
    toys = known.toys + sum(chain.toys for chain in chains)
    found = replace(known, local_pvalue=chance, error=error, toys=toys, bound_because=reason)
    return replace(found, curve=_curve(used, climb.observed), toy_curve=_toy_curve(chains))


def _curve(chains: list[Chain], observed: float) -> list[tuple[float, float]]:
    """The chains' mean chance of exceeding some levels that all of them have passed."""
    paths = []
    for chain in chains:
        points = [*zip(chain.levels, chain.chances, strict=True), (observed, chain.estimate or np.nan)]
        path = np.array([point for point in points if np.isfinite(point).all()]).reshape(-1, 2)
        paths += [path] * (len(path) > 1)
    if not paths or (low := max(p[0, 0] for p in paths)) >= (high := min(p[-1, 0] for p in paths)):
        return []
    levels = np.linspace(low, high, _POINTS)
    chances = np.mean([np.exp(np.interp(levels, p[:, 0], np.log(p[:, 1]))) for p in paths], axis=0)
    return list(zip(levels.tolist(), chances.tolist(), strict=True))


def _toy_curve(chains: list[Chain]) -> list[tuple[float, float]]:
    """The share of the chains' first toys, which are plain ones, at or above some of them."""
    values = np.sort(np.concatenate([chain.first for chain in chains]))
    if not len(values):
        return []
    above = np.append(np.geomspace(1, len(values), _POINTS), np.linspace(1, len(values), _POINTS))
    levels = np.unique(values[-above.round().astype(int)])
    levels = levels[np.isfinite(levels)]
    return list(
        zip(levels.tolist(), (1 - np.searchsorted(values, levels) / len(values)).tolist(), strict=True)
    )
