"""Plots of a binned test."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from hepgof.errors import HepgofError, suggest
from hepgof.inference.result import Result
from hepgof.report.distributions import draw_counts
from hepgof.report.style import BLUE, GREY, literal, new_axes, styled, two_panels
from hepgof.studies.projections import Projection
from hepgof.types import Array

_MOST_DRAWN = 150  # bins in one row; of more, those around the largest residual
_MOST_LABELS = 20


def binned_regions(result: Result) -> dict[str, Mapping[str, Any]]:
    """The bins of a result's binned test, by region and worst first. A lone histogram has the name ""."""
    for part in (result, *sorted(result.by_method.values(), key=lambda part: part.pvalue)):
        if "residuals" in part.details:
            return {"": part.details}
        if regions := part.details.get("regions"):
            return dict(sorted(regions.items(), key=lambda item: -item[1]["share"]))
    return {}


@styled
def residuals(result: Result, region: str | None = None) -> Figure:
    """Data and prediction above the signed root of each bin's term; for two axes, a map of those.

    By default it shows the region that adds most to the statistic. Three or more axes are unrolled.
    """
    regions = binned_regions(result)
    if not regions:
        raise HepgofError("this result has no residuals; they come from Pearson and Deviance")
    region = next(iter(regions)) if region is None else region
    if region not in regions:
        raise HepgofError(f"there is no region {region!r}; {suggest(region, filter(None, regions))}")
    bins = regions[region]
    figure = _map(bins) if np.ndim(bins["residuals"]) == 2 else _row(bins)
    figure.axes[0].set_title(literal(region))
    if (flow := bins["flow"])["observed"] or flow["expected"] >= 0.5:
        text = f"Flow bins: {flow['observed']:,.0f} data, {flow['expected']:,.1f} expected"
        figure.axes[0].set_title(text, loc="right", fontsize=8)
    return figure


def _row(bins: Mapping[str, Any]) -> Figure:
    values = np.ravel(bins["residuals"])
    axis, name = (bins["edges"][0], bins["axes"][0]) if np.ndim(bins["residuals"]) == 1 else (None, "")
    start = int(np.clip(np.abs(values).argmax() - _MOST_DRAWN // 2, 0, max(len(values) - _MOST_DRAWN, 0)))
    figure, top, bottom = two_panels()
    edges, name = _edges(bottom.xaxis, axis, len(values), name)
    edges, rows = edges[start : start + _MOST_DRAWN + 1], slice(start, start + _MOST_DRAWN)
    data, expected, error = (
        np.pad(np.ravel(bins[key])[rows], 1) for key in ("observed", "expected", "expected_error")
    )
    draw_counts(top, Projection(name, edges, data, expected, error**2))
    reach = _reach(values)
    bottom.stairs(np.clip(values[rows], -reach, reach), edges, fill=True, color=BLUE)
    bottom.axhline(0, color=GREY, linewidth=1)
    part = f" ({_MOST_DRAWN} of {len(values):,} bins)" if len(values) > _MOST_DRAWN else ""
    bottom.set(xlim=edges[[0, -1]], ylim=(-reach, reach), xlabel=name + part)
    bottom.set_ylabel("Residual", loc="center")
    return figure


def _map(bins: Mapping[str, Any]) -> Any:
    ax, values = new_axes(size=(5.6, 4.6)), np.asarray(bins["residuals"])
    (x, xlabel), (y, ylabel) = map(_edges, (ax.xaxis, ax.yaxis), bins["edges"], values.shape, bins["axes"])
    reach = _reach(values)
    mesh = ax.pcolormesh(x, y, np.clip(values.T, -reach, reach), cmap="RdBu_r", vmin=-reach, vmax=reach)
    ax.figure.colorbar(mesh, ax=ax, label="Residual")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax.figure


def _edges(axis: Axis, given: Any, count: int, name: str) -> tuple[Array, str]:
    """An axis's edges and label. Categories, and bins without finite edges, are numbered."""
    if given is not None and isinstance(given[0], str):
        if count <= _MOST_LABELS:
            axis.set_ticks(range(count), [literal(label) for label in given], fontsize=8)
            axis.set_ticks([], minor=True)
            return np.arange(count + 1) - 0.5, literal(name)
    elif given is not None and np.isfinite(given).all():
        return np.asarray(given), literal(name)
    axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return np.arange(count + 1) - 0.5, f"Bin of {literal(name)}" if name else "Bin"


def _reach(values: Array) -> float:
    return float(1.1 * np.abs(values[np.isfinite(values)]).max(initial=2.7))
