"""Checks of the searches' settings."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from hepgof.errors import HepgofError


def require_positive(**settings: Sequence[Any]) -> None:
    """Refuse settings that are not positive numbers."""
    for name, values in settings.items():
        if not values or not all(isinstance(value, Real) and 0 < float(value) < np.inf for value in values):
            raise HepgofError(
                f"{name} must be a positive number, not {', '.join(map(repr, values)) or 'empty'}"
            )
