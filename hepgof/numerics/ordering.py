"""An order of rows that depends neither on how they came nor on their units."""

import zlib
from collections.abc import Iterable

import numpy as np

from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array

_READ = 64  # rows, which give about as many random bits


def ranked(columns: Iterable[Array]) -> tuple[Array, Array]:
    """The order that sorts rows by each column in turn, and each row's number among the distinct rows.

    A later column is read only where the earlier ones tie, so one continuous column costs one sort.
    """
    columns = iter(columns)
    first = np.ascontiguousarray(next(columns))
    order = np.argsort(first)
    new = np.ones(len(order) + 1, bool)
    first = first[order]
    new[1:-1] = first[1:] != first[:-1]
    for column in columns:
        if not len(tied := np.flatnonzero(~(new[:-1] & new[1:]))):
            break
        values = column[order[tied]]
        within = np.argsort(values)
        within = within[np.argsort(np.cumsum(new[tied])[within], kind="stable")]
        order[tied], values = order[tied[within]], values[within]
        new[tied[1:]] |= values[1:] != values[:-1]
    rank = np.empty(len(order), np.intp)
    rank[order] = np.cumsum(new[:-1]) - 1
    return order, rank


def shuffled(x: Array, order: Array, rank: Array) -> Array:
    """A permutation of the sorted rows `order`, which is drawn from their own values.

    One fixed permutation would take the same ranks from every sample of a size, and the fluctuation of that
    one choice would lean on every test alike.
    """
    middle = order[len(order) // 2 :][:_READ]
    return order[
        fixed_stream("order", fingerprint(x[middle], rank[middle], np.bincount(rank)[:_READ])).permutation(
            len(order)
        )
    ]


def fingerprint(x: Array, *counts: Array) -> int:
    """A number from whole `counts`, and from which of successive steps down the columns of `x` is longer."""
    steps = np.abs(np.diff(x, axis=0))
    longer = steps[1:] > 1.001 * steps[:-1]  # the margin leaves equal steps equal in any unit
    return zlib.crc32(b"".join([longer.tobytes(), *(part.astype("<i8").tobytes() for part in counts)]))


def in_order(x: Array) -> Array:
    """The rows of a table, shuffled in a way that does not depend on the order they came in."""
    return x[shuffled(x, *ranked(x.T))]
