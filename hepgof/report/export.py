"""Toys and histograms, for those who go on in ROOT."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import hist
import numpy as np
import uproot

from hepgof.errors import HepgofError
from hepgof.inference.result import Result
from hepgof.io.atomic import atomic
from hepgof.model.views.projections import Projection
from hepgof.report.answer import plotted
from hepgof.studies.diagnosis import Diagnosis
from hepgof.studies.stacks import Stack
from hepgof.types import Array


def write_root(
    path: str | PathLike[str],
    *,
    result: Result | None = None,
    histograms: Mapping[str, Any] | None = None,
    diagnosis: Diagnosis | None = None,
    stacks: Sequence[Stack] = (),
) -> None:
    """Write a ROOT file, atomically.

    Args:
        result: It becomes the string `result` (JSON), the TH1D `null_distribution`, and the TTrees `toys`
            and `observed`. These have the branch `statistic`, and one for each channel of each method.
        histograms: By name, under `histograms/`: hist objects with up to three axes, projections of an
            `Explanation`, or mappings of those, which become folders.
        diagnosis: It brings its result, its stacks, its projections and its `close_up`.
        stacks: Those that the page shows go under `stacks/REGION/QUANTITY/`, in `prefit` and `postfit`.
    """
    folders: dict[str, Any] = {"histograms": dict(histograms or {})}
    if diagnosis is not None:
        result, stacks, explanation = diagnosis.result, diagnosis.stacks, diagnosis.explanation
        for name in explanation.prediction.labels if explanation else ():
            key = f"{name} projection" if name in (histograms or ()) else name
            folders["histograms"][key] = explanation and explanation.projection(name)
        folders["close_up"] = diagnosis.close_up or {}
    for stack in plotted(stacks, diagnosis):
        region = folders.setdefault("stacks", {}).setdefault(stack.region or stack.role, {})
        region.setdefault(stack.name, {})["postfit" if stack.fitted else "prefit"] = _stack(stack)
    with atomic(path) as temporary, uproot.recreate(temporary) as file:
        if result is not None:
            file["result"] = json.dumps((diagnosis or result).to_dict(null=False))
            file["null_distribution"] = np.histogram(
                np.ma.masked_invalid(result.null_distribution).compressed(), 50
            )
            channels = [part for method in result.by_method.values() for part in method.by_channel.values()]
            branches = dict(_named([("statistic", result), *((part.method, part) for part in channels)]))
            file.mktree(
                "toys", {name: np.asarray(part.null_distribution, float) for name, part in branches.items()}
            )
            file.mktree("observed", {name: np.array([part.statistic]) for name, part in branches.items()})
        for name, histogram in (pair for item in folders.items() for pair in _flattened(*item)):
            try:
                file[name] = histogram
            except (TypeError, ValueError) as error:
                cause = str(error).strip().splitlines()[0]
                raise HepgofError(f"{name} cannot be written as a ROOT histogram: {cause}") from error


def _flattened(path: str, item: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(item, Projection):
        parts = {"data": item.data, "prediction": item.expected, "reconstruction": item.reconstruction}
        parts["anomalous"] = item.anomalous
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


def _stack(stack: Stack) -> dict[str, Any]:
    """The total has the band as its error. Bins that are not tested hold no data."""
    found = {"total": _histogram(stack, stack.expected, stack.error**2)}
    if stack.data is not None:
        found["data"] = _histogram(stack, counts := np.nan_to_num(stack.data), counts)
    return found | {
        "processes": {name: _histogram(stack, own, None) for name, own in stack.processes.items()}
    }


def _histogram(projection: Projection | Stack, values: Array, variances: Array | None) -> Any:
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
