"""How many data events each event of a pool stands for in the toys."""

import numpy as np

from hepgof.model.events.expansion import Expansion
from hepgof.model.events.morphing.effects import Learned
from hepgof.model.events.pool import Pool
from hepgof.numerics.randomness import stream
from hepgof.types import Array

_MOST_REPLICAS = 64  # a power of 2, so that toys take them in turn; a limit on cost
_MOST_ENTRIES = 2**22  # of all replicas' tables, as long as there are 8
_LARGEST_CHANGE = 3.0  # of a log yield in one replica, which is linear in ν


def true_yields(expansion: Expansion, pool: Pool, columns: Array, at: Array) -> Array:
    """The pool's yields if the nuisances are at `at`. It starts with the expansion's own events.

    A normalisation or a weight variation is each event's own factor. A shift can only be its learned ratio,
    as the events stay where they are. Their sum is the prediction's.
    """
    morphing, response, own = expansion.morphing, expansion.response, expansion.pool
    local = at - expansion.origin
    if not local.any():
        return pool.yields

    def learned(nu: Array) -> Array:
        powers = response.powers(np.pad(nu, (0, response.size - len(nu)))).astype(np.float32)
        return np.exp(np.minimum(columns @ powers, 30), dtype=np.float64)

    yields = pool.yields * learned(local)
    if not expansion.origin.any():
        weights = morphing.at(at * ~morphing.moving, at).weights[: len(own)]
        shifted = local * morphing.moving
        yields[: len(own)] = own.yields_of(weights) * learned(shifted)[: len(own)]
        yields[: len(own)] /= np.exp(shifted @ morphing.rates)[own.process]
        yields *= max(morphing.at(at).weights.sum(), 1e-9) / max(yields[: len(own)].sum(), 1e-300)
    return yields


def doubts(
    expansion: Expansion,
    pool: Pool,
    columns: Array,
    donors: Array,
    at: Array,
    covariance: Array,
    seed: int,
    count: int,
) -> Array:
    """(count or 0, N): random changes of the pool's log yields, for what a toy's fit cannot absorb.

    The true ν is known only within `covariance`. The response takes up its smooth effect, in data and toys
    alike, and these hold the rest. They also hold the statistical error of learned ratios.
    """
    morphing, rng = expansion.morphing, stream(seed, "doubts")
    uneven = np.isfinite(morphing.reach) | (np.ptp(morphing.rates, axis=1) > 0)
    varied = np.flatnonzero(uneven & ~morphing.moving)
    learned = [effect for effect in morphing.effects if isinstance(effect, Learned)]
    if not len(varied) and not learned:
        return np.zeros((0, len(pool)), np.float32)
    widest = 1 / np.maximum(np.abs(morphing.rates).max(axis=1), 1 / 3)  # for a rate that nothing determines
    shrink = np.minimum(1, widest / np.sqrt(np.maximum(np.diag(covariance), 1e-300)))
    variances, axes = np.linalg.eigh(covariance * np.outer(shrink, shrink))
    errors = _normal(rng, len(at), count).T @ (axes * np.sqrt(variances.clip(0)) @ axes.T)
    logs, rows = np.zeros((count, len(pool)), np.float32), np.append(np.arange(len(expansion.pool)), donors)
    for part in np.array_split(varied, -(-len(varied) // 16)) if len(varied) else ():
        left = np.stack([expansion.own_slopes(k, 0.5)[rows] - columns[:, k] for k in part.tolist()])
        logs += errors[:, part].astype(np.float32) @ left.astype(np.float32)
    for effect in learned:
        k, own = effect.parameter, np.flatnonzero(effect.processes[pool.process])
        t = np.hypot(at[k], np.sqrt(covariance[k, k]) * shrink[k]) / effect.at
        noise = effect.noise(t, _normal(rng, effect.variances.shape[1], count)).astype(np.float32)
        for block in np.array_split(own, 1 + len(own) // 8192):
            logs[:, block] += (effect.basis(pool.x[block]) @ noise).T
    return logs.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE)


def doubt_count(events: int) -> int:
    """How many of `doubts` the plain toys of a pool take."""
    return 2 ** int(np.log2(np.clip(_MOST_ENTRIES // events, 8, _MOST_REPLICAS))) // 2


def replicas(logs: Array) -> Array:
    """Factors on the yields from each of `doubts` and its opposite, so that their mean is 1."""
    change = np.tanh(logs)
    return np.stack([1 + change, 1 - change], axis=1).reshape(2 * len(logs), -1)


def _normal(rng: np.random.Generator, rows: int, replicas: int) -> Array:
    """Normal numbers whose mean square is 1 in each row, so that few replicas have the right variance."""
    normal = rng.standard_normal((rows, replicas))
    return normal / np.sqrt((normal**2).mean(axis=1, keepdims=True))
