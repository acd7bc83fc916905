"""A nuisance parameter, as the user states it."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from hepgof.errors import HepgofError


@dataclass(frozen=True, eq=False)
class Nuisance:
    """A systematic uncertainty: a parameter ν, in sigmas, that is 0 for the nominal prediction.

    Nuisances with the same name are one parameter, and their effects multiply.

    Args:
        norm: The yield scales by exp(norm × ν).
        up, down: The source at +`at` and -`at` sigmas, on the nominal's weight scale. Unweighted varied
            events get the nominal's weight per event. For a weight variation, give the nominal's events
            with the varied weights. With several processes or regions, give a mapping from their names to
            the ones that change. With one side only, the logarithm of the effect is mirrored.
        at: How many sigmas `up` and `down` are from the nominal.
        measured: The auxiliary estimate of ν, whose error is 1.
        processes: The processes (for plain histograms, the regions) that `norm` scales; all by default.
        free: Drop the unit Gaussian constraint, so that only the data and the reference's `auxiliary`
            measurements determine ν.
    """

    name: str
    _: KW_ONLY
    norm: float | None = None
    up: Any = None
    down: Any = None
    at: float = 1.0
    measured: float = 0.0
    processes: Sequence[str] | None = None
    free: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise HepgofError(f"a nuisance's name must be text, not {self.name!r}")
        if self.norm is None and not self.has_shape:
            raise HepgofError(f"nuisance {self.name!r} has no effect: give it norm, up or down")
        for key in ("norm", "at", "measured"):
            value = getattr(self, key)
            value = value[()] if isinstance(value, np.ndarray) else value
            if not (math.isfinite(value) if isinstance(value, Real) else key == "norm" and value is None):
                raise HepgofError(f"nuisance {self.name!r}: {key} must be a finite number, not {value!r}")
            object.__setattr__(self, key, value)
        if self.at <= 0:
            raise HepgofError(f"nuisance {self.name!r}: at must be positive, not {self.at}")
        if self.processes is not None:
            names = (self.processes,) if isinstance(self.processes, str) else tuple(self.processes)
            object.__setattr__(self, "processes", names)

    @property
    def has_shape(self) -> bool:
        """Whether it has a varied source."""
        return self.up is not None or self.down is not None
