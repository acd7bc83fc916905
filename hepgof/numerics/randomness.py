"""Random streams. Toy i depends only on the seed and i, whatever the batch, shard or device."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array

FIXED_SEED = 2**63  # beyond the seeds that users can give, so that no toy shares a stream with a choice


def seed_from(rng: Any) -> int:
    """The seed that `rng=` stands for: an integer is itself; None and generators give a fresh one."""
    if isinstance(rng, int | np.integer):
        if not 0 <= rng < 2**63:
            raise HepgofError(f"the seed must be between 0 and 2**63 - 1, not {rng}")
        return int(rng)
    try:
        return int(np.random.default_rng(rng).integers(2**53))
    except (TypeError, ValueError):
        raise HepgofError(f"rng must be an integer, a numpy Generator or None, not {rng!r}") from None


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """A generator that is independent of those with another seed, purpose or index."""
    return np.random.default_rng(
        np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    )


def fixed_stream(purpose: str, index: int = 0) -> np.random.Generator:
    """A generator for choices that shape the data's statistic, which must not change with the user's seed."""
    return stream(FIXED_SEED, purpose, index)


def own_stream(
    seed: int, purpose: str, toys: Sequence[int] | None, b: int, data: int = 0
) -> np.random.Generator:
    """The generator of a batch's toy b or, where there are no `toys`, that of the observed data.

    Theirs must not change with the seed. Where its numbers act on the data in a set order, `data` makes
    them differ between data sets.
    """
    return fixed_stream(purpose, data) if toys is None else stream(seed, purpose, 1 + int(toys[b]))


def per_toy(
    seed: int, purpose: str, toys: Sequence[int], draw: Callable[[Any, int], Array], block: int = 256
) -> Array:
    """One row for each toy, cut from fixed blocks of toys that `draw(generator, block)` fills.

    Toys that are no range are `Drifting`, and the generator then has only the methods of `Quantiles`.
    """
    if not isinstance(toys, range):
        return draw(toys.generator(purpose), len(toys))  # type: ignore[attr-defined]
    first, last = toys.start // block, (toys.stop - 1) // block
    rows = np.concatenate([draw(stream(seed, purpose, k), block) for k in range(first, last + 1)])
    return rows[toys.start - first * block : toys.stop - first * block]
