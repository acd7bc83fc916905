"""Random streams. Toy i depends only on the seed and i, whatever the batch, shard or device."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array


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


def per_toy(
    seed: int, purpose: str, toys: range, draw: Callable[[np.random.Generator, int], Array], block: int = 256
) -> Array:
    """One row for each toy, cut from fixed blocks of toys that `draw(generator, block)` fills."""
    first, last = toys.start // block, (toys.stop - 1) // block
    rows = np.concatenate([draw(stream(seed, purpose, k), block) for k in range(first, last + 1)])
    return rows[toys.start - first * block : toys.stop - first * block]
