"""Measured or predicted values with their covariance, such as an unfolded cross section."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array

MAX_VALUES = 3000  # whose covariance is diagonalised in a few seconds
_ASYMMETRY = 0.02  # in a correlation: more than rounding to two digits leaves


@dataclass(frozen=True, eq=False)
class Measurement:
    """Values with Gaussian errors, for `unfolded_test`. `read_measurement` makes one from files.

    Args:
        values: One for each bin. Several axes are unrolled, with the last running fastest.
        covariance: Their (n, n) matrix; None for exact values. Independent errors are `np.diag(errors**2)`.
        bins: For each value its bin: a label, or the (low, high) of each axis in one tuple.
        notes: What a reader of the result should know.
    """

    values: Any
    covariance: Any = None
    _: KW_ONLY
    bins: Sequence[Any] | None = None
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        values = _finite(self.values, "values").ravel()
        size = len(values)
        if not 1 <= size <= MAX_VALUES:
            raise HepgofError(f"a measurement needs from 1 to {MAX_VALUES:,} values, not {size:,}")
        matrix = np.zeros((size, size)) if self.covariance is None else _finite(self.covariance, "covariance")
        if matrix.shape != (size, size):
            raise HepgofError(
                f"the covariance of {size} values must have shape {(size, size)}, not {matrix.shape}"
                + "; for independent errors give np.diag(errors**2)" * (matrix.ndim == 1)
            )
        if (np.diag(matrix) < 0).any():
            raise HepgofError(f"the covariance has a negative variance in bin {np.diag(matrix).argmin() + 1}")
        errors = np.sqrt(np.diag(matrix))
        if (np.abs(matrix - matrix.T) > _ASYMMETRY * np.outer(errors, errors)).any():
            raise HepgofError("the covariance is not symmetric; is it a response matrix, or only a triangle?")
        if self.bins is not None and len(self.bins) != size:
            raise HepgofError(f"there are {len(self.bins)} bins for {size} values")
        bins = (
            None
            if self.bins is None
            else tuple(
                b if isinstance(b, str) else tuple(np.atleast_1d(np.array(b, object))) for b in self.bins
            )
        )
        vars(self).update(
            values=values, covariance=(matrix + matrix.T) / 2, bins=bins, notes=tuple(self.notes)
        )


def _finite(given: Any, what: str) -> Array:
    try:
        array: Array = np.ma.array(given, float).filled(np.nan).copy()
    except (TypeError, ValueError):
        raise HepgofError(
            f"the {what} of a measurement must be an array of numbers, not a {type(given).__name__}; "
            "read files with hepgof.read_measurement"
        ) from None
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0] + 1
        raise HepgofError(f"entry {', '.join(map(str, place))} of the {what} is missing or not finite")
    return array
