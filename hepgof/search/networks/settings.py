"""Checks of a network's size."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.search.networks.network import Network

MAX_PARAMETERS = 1000  # every step of Levenberg-Marquardt factorises a matrix of this size


def hidden_layers(layers: Any) -> tuple[int, ...]:
    """The widths as a tuple; a single number is one layer."""
    widths = tuple(layers) if np.iterable(layers) else (layers,)
    if not widths or not all(is_whole(width, MAX_PARAMETERS) for width in widths):
        raise HepgofError(
            f"layers must be the hidden layers' widths, from 1 to {MAX_PARAMETERS}, such as (5, 5); "
            f"not {layers!r}"
        )
    return tuple(map(int, widths))


def checked_network(inputs: int, hidden: Sequence[int]) -> Network:
    """The network, unless it is too large to train."""
    network = Network.of(inputs, hidden)
    if network.size > MAX_PARAMETERS:
        raise HepgofError(
            f"these layers have {network.size:,} parameters on {inputs} features, and the limit is "
            f"{MAX_PARAMETERS:,}; use fewer or narrower layers"
        )
    return network


def is_whole(value: Any, most: int) -> bool:
    """Whether it is a whole number from 1 to `most`."""
    return isinstance(value, Real) and 1 <= float(value) <= most and float(value) % 1 == 0
