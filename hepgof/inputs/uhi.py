"""What hist, boost-histogram, uproot and other UHI histograms hold, without importing their libraries."""

import re
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array

SINGLE_LIMIT = 2**24  # adding 1 to it changes nothing in single precision
_UNNAMED = re.compile(r"[xyz]axis|Axis \d+")  # the defaults of ROOT and of hist
_CAN_EXTEND = 2  # the bit of TAxis::fBits2 that lets an axis gain labels as it is filled


def read_uhi(source: Any) -> dict[str, Any]:
    """The fields of a `Histogram`, flow bins included. The variances are as the source reports them."""
    if getattr(source, "kind", "COUNT") != "COUNT":
        raise HepgofError("a profile holds means, not counts; give a histogram of counts or weights")
    try:
        values, variances = source.values(flow=True), source.variances(flow=True)
    except TypeError:  # flow bins are not part of the protocol
        values, variances = source.values(), source.variances()
    flow = []
    for axis, extent in zip(source.axes, np.shape(values), strict=True):
        under = extent - len(axis) == 2 or bool(getattr(axis.traits, "underflow", False))
        flow.append((under and extent > len(axis), extent - len(axis) > under))
    axes = [_root_axis(axis) if _is_root(axis) else _axis(axis) for axis in source.axes]
    edges, bin_labels, names, labels, grows = zip(*axes, strict=True)
    labelled = [grows[k] for k, own in enumerate(edges) if isinstance(own, tuple) or bin_labels[k]]
    return {
        "values": values,
        "variances": variances,
        "edges": edges,
        "names": names,
        "flow": flow,
        "growing": bool(labelled) and all(labelled),
        "labels": [label if label != name else "" for label, name in zip(labels, names, strict=True)],
        "bin_labels": bin_labels,
        "name": _text(getattr(source, "name", None)),
        "title": _text(getattr(source, "title" if _is_root(source) else "label", None)),
    }


def stores_variances(source: Any) -> bool:
    """Whether it keeps sums of squared weights. One that does not claims its values as variances."""
    if _is_root(source):
        return bool(source.weighted)
    return getattr(getattr(source, "storage_type", None), "__name__", "") == "Weight"


def full_bins(source: Any, values: Array, variances: Array) -> Array:
    """The bins of a ROOT histogram that stopped counting while it was filled.

    An integer bin stops at its type's limit. A float bin stops at a power of two, some 2^24 times the weight.
    Files that were added up afterwards show it only by having more entries than counts.
    """
    if not _is_root(source) or values.dtype.itemsize > 4:
        return np.zeros(values.shape, bool)
    entries, total = source.member("fEntries"), values.sum(dtype=float)
    if values.dtype.kind == "i":
        return (np.abs(values.astype(float)) >= np.iinfo(values.dtype).max) & (entries != total)
    if not source.weighted:
        return (values >= SINGLE_LIMIT) & (entries > 1.01 * total)
    crowded = (entries >= SINGLE_LIMIT / 2) & (values.astype(float) ** 2 >= SINGLE_LIMIT / 16 * variances)
    stuck = crowded & (np.frexp(values)[0] == 0.5) & (variances != values)
    unweighted = np.array_equal(values[values < SINGLE_LIMIT], variances[values < SINGLE_LIMIT])
    unweighted &= bool(np.isclose(variances.sum(), entries, rtol=1e-6))
    return stuck | (unweighted & (variances > 1.0001 * values))


def _is_root(item: Any) -> bool:
    return hasattr(type(item), "member")


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str) and not _UNNAMED.fullmatch(value) else ""


def _axis(axis: Any) -> tuple[Any, None, str, str, bool]:
    """The edges or categories, labels of bins, name and label, and whether it grows."""
    bins = [axis[i] for i in range(len(axis))]
    if not axis.traits.discrete:
        edges: Any = [*(low for low, _ in bins), bins[-1][1]]
    else:
        edges = axis.edges if getattr(axis.traits, "ordered", False) else tuple(map(str, bins))
    name, label = (_text(getattr(axis, key, None)) for key in ("name", "label"))
    return edges, None, name, label, bool(getattr(axis.traits, "growth", False))


def _root_axis(axis: Any) -> tuple[Any, tuple[str, ...] | None, str, str, bool]:
    """The same for a TAxis, whose labels lie in the order they were set, each with its bin's number."""
    given = list(axis.member("fLabels", none_if_missing=True) or ())
    numbers = [int(label.member("@fUniqueID", none_if_missing=True) or 0) for label in given]
    by_bin = dict(zip(numbers if any(numbers) else range(1, len(given) + 1), given, strict=True))
    labels = tuple(str(by_bin.get(number, "")) for number in range(1, len(axis) + 1))
    distinct = len(set(labels) - {""}) == len(labels)
    return (
        labels if distinct else axis.edges(),
        labels if any(labels) and not distinct else None,
        _text(axis.member("fName")),
        _text(axis.member("fTitle")),
        bool((axis.member("fBits2", none_if_missing=True) or 0) & _CAN_EXTEND),
    )
