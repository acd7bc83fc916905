"""What the set-up has learned from a reference's varied samples, kept so that it is learned once."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from hepgof.numerics.threads import map_threads
from hepgof.progress import step_done
from hepgof.types import Array

VERSION = 1  # rises when the same samples would teach something else
_ROUNDING = 0.01  # of an array's norm, and far more than fits in single precision differ by on two machines
_AT_ONCE = 8  # threads, each of which holds a few copies of the events


class Memory:
    """The results of one stage of the set-up, by name, in a `Reference.learned` that may come from a file.

    The first result that is asked for is computed again. Unless it comes out the same, all are dropped.

    Args:
        made_for: The numbers that the stage depends on, beside the reference.
    """

    def __init__(self, learned: dict[str, Any], stage: str, made_for: Array | None = None) -> None:
        made_for, kept = np.empty(0) if made_for is None else made_for, learned.get(stage)
        self.results: dict[str, Any] = {}
        if (
            isinstance(kept, Mapping)
            and kept.get("version") == VERSION
            and np.shape(kept.get("for", 0)) == made_for.shape
            and np.allclose(kept["for"], made_for, rtol=0, atol=1e-6)
        ):
            self.results = dict(kept.get("results", {}))
        self.confirmed: bool | None = None if self.results else False
        self.learned, self.stage, self.made_for = learned, stage, made_for

    def __call__[T](self, name: str, compute: Callable[[], T]) -> T:
        """The result of that name: arrays and numbers, in tuples and dicts."""
        if self.confirmed is None:
            result = compute()
            self.confirmed = name in self.results and _agree(result, self.results[name])
            if not self.confirmed:
                self.results.clear()
                self.results[name] = result
        elif not (self.confirmed and name in self.results):
            self.results[name] = compute()
        self.learned[self.stage] = {"version": VERSION, "for": self.made_for, "results": self.results}
        return self.results[name]

    def each[T](self, names: Mapping[int, str], compute: Callable[[int], T]) -> dict[int, T]:
        """The result for each of these parameters. The first makes what they share; the rest use threads."""

        def result(k: int) -> T:
            return self(names[k], partial(compute, k))

        found, order = {}, list(names)
        results = chain(map(result, order[:1]), map_threads(result, order[1:], _AT_ONCE))
        for k, value in zip(order, results, strict=True):
            found[k] = value
            step_done()
        return found


def _agree(new: Any, old: Any) -> bool:
    if isinstance(new, tuple):
        return isinstance(old, tuple) and len(new) == len(old) and all(map(_agree, new, old))
    if isinstance(new, np.ndarray):
        return new.shape == np.shape(old) and np.linalg.norm(new - old) <= _ROUNDING * np.linalg.norm(new)
    return True  # the checks follow from the arrays
