"""Toys and histograms, for those who go on in ROOT."""

import json
import re
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

import hist
import numpy as np
import uproot

from hepgof.errors import HepgofError
from hepgof.inference.result import Result
from hepgof.io.atomic import atomic
from hepgof.model.views.projections import Projection
from hepgof.types import Array


def write_root(
    path: str | PathLike[str], *, result: Result | None = None, histograms: Mapping[str, Any] | None = None
) -> None:
    """Write a ROOT file, atomically.

    Args:
        result: It becomes the string `result` (JSON), the TH1D `null_distribution`, and the TTrees `toys`
            and `observed`. These have the branch `statistic`, and one for each channel of each method.
        histograms: By name, under `histograms/`: hist objects with up to three axes, projections of an
            `Explanation`, or mappings of those, which become folders.
    """
    with atomic(path) as temporary, uproot.recreate(temporary) as file:
        if result is not None:
            file["result"] = json.dumps(result.to_dict(null=False))
            file["null_distribution"] = np.histogram(
                np.ma.masked_invalid(result.null_distribution).compressed(), 50
            )
            channels = [part for method in result.by_method.values() for part in method.by_channel.values()]
            branches = dict(_named([("statistic", result), *((part.method, part) for part in channels)]))
            file.mktree(
                "toys", {name: np.asarray(part.null_distribution, float) for name, part in branches.items()}
            )
            file.mktree("observed", {name: np.array([part.statistic]) for name, part in branches.items()})
        for name, histogram in _flattened("histograms", histograms or {}):
            try:
                file[name] = histogram
            except (TypeError, ValueError) as error:
                cause = str(error).strip().splitlines()[0]
                raise HepgofError(f"{name} cannot be written as a ROOT histogram: {cause}") from error


def _flattened(path: str, item: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(item, Projection):
        parts = {"data": item.data, "prediction": item.expected, "reconstruction": item.reconstruction}
        variances = {"data": item.data, "prediction": item.variance}
        item = {
            key: _histogram(item, values, variances.get(key))
            for key, values in parts.items()
            if values is not None
        }
    if isinstance(item, Mapping):
        for name, part in _named(list(item.items())):
            yield from _flattened(f"{path}/{name}", part)
    else:
        yield path, item


def _histogram(projection: Projection, values: Array, variances: Array | None) -> Any:
    axis = hist.axis.Variable(projection.edges, label=projection.name)
    histogram = hist.Hist(axis, storage=hist.storage.Weight())
    histogram[...] = np.column_stack([values, 0 * values if variances is None else variances])
    return histogram


def _named(items: list[tuple[Any, Any]]) -> Iterator[tuple[str, Any]]:
    """The items under distinct names that ROOT's own expressions can spell."""
    taken: set[str] = set()
    for text, item in items:
        name = re.sub(r"\W+", "_", str(text).replace("σ", "sigma"), flags=re.ASCII).strip("_") or "unnamed"
        while name in taken:
            name += "_"
        taken.add(name)
        yield name, item
