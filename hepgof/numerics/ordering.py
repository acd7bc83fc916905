"""An order of rows that depends neither on how they came nor on their units."""

from collections.abc import Iterable

import numpy as np

from hepgof.types import Array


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


def in_order(x: Array) -> Array:
    """The rows of a table, sorted."""
    return x[ranked(x.T)[0]]
