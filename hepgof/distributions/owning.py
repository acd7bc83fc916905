"""A copy of a distribution that holds the caller's arrays."""

import copy
from typing import Any


def own_law(model: Any) -> Any:
    """scipy's multivariate laws and `rv_histogram` keep the arrays they are given, so they are copied."""
    kind = type(model)
    lends = kind.__module__.startswith("scipy.stats._multivariate") or kind.__name__ == "rv_histogram"
    return copy.deepcopy(model) if lends else model
