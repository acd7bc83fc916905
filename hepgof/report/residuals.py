"""Plots of a binned test."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from hepgof.errors import HepgofError, suggest
from hepgof.inference.result import Result
from hepgof.model.views.projections import Projection
from hepgof.report.distributions import draw_counts
from hepgof.report.style import BLUE, GREY, literal, new_axes, styled, two_panels
from hepgof.types import Array

_MOST_DRAWN = 150  # bins in one row; of more, those around the largest residual
_MOST_LABELS = 60  # that fit along an axis
_LEVEL = 60  # characters of labels that fit side by side


def binned_regions(result: Result) -> dict[str, Mapping[str, Any]]:
    """The bins of a result's binned tests, by region or histogram and worst first.

    A lone histogram has the name "".
    """
    histograms: dict[str, Mapping[str, Any]] = {}
    for part in (result, *sorted(result.by_method.values(), key=lambda part: part.pvalue)):
        if "residuals" in part.details:
            histograms.setdefault(", ".join(filter(None, part.details["axes"])), part.details)
        elif not histograms and (regions := part.details.get("regions")):
            return dict(sorted(regions.items(), key=lambda item: -item[1]["share"]))
    return histograms if len(histograms) > 1 else dict(zip([""], histograms.values(), strict=False))


@styled
def residuals(result: Result, region: str | None = None) -> Figure:
    """Data and prediction above the signed root of each bin's term; for two axes, a map of those.

    By default it shows the region or histogram that agrees worst. Three or more axes are unrolled.
    """
    regions = binned_regions(result)
    if not regions:
        raise HepgofError("this result has no residuals; they come from Pearson and Deviance")
    region = next(iter(regions)) if region is None else region
    if region not in regions:
        raise HepgofError(f"there is no region {region!r}; {suggest(region, filter(None, regions))}")
    bins = regions[region]
    figure = _map(bins) if np.ndim(bins["residuals"]) == 2 else _row(bins)
    figure.axes[0].set_title(literal(region or bins["title"] or bins["name"]))
    if (flow := bins["flow"])["observed"] or flow["expected"] >= 0.5:
        text = f"Flow bins: {flow['observed']:,.0f} data, {flow['expected']:,.1f} expected"
        figure.axes[0].set_title(text, loc="right", fontsize=8)
    return figure


def _row(bins: Mapping[str, Any]) -> Figure:
    values = np.ravel(bins["residuals"])
    described = _axes(bins)[0] if np.ndim(bins["residuals"]) == 1 else (None, None, "", len(values))
    start = int(np.clip(np.abs(values).argmax() - _MOST_DRAWN // 2, 0, max(len(values) - _MOST_DRAWN, 0)))
    figure, top, bottom = two_panels()
    edges, name = _edges(bottom.xaxis, *described)
    edges, rows = edges[start : start + _MOST_DRAWN + 1], slice(start, start + _MOST_DRAWN)
    data, expected, error = (
        np.pad(np.ravel(bins[key])[rows], 1) for key in ("observed", "expected", "expected_error")
    )
    draw_counts(top, Projection(name, edges, data, expected, error**2))
    for i in np.flatnonzero(np.ravel(bins["masked"])[rows]):
        top.axvspan(edges[i], edges[i + 1], color=GREY, alpha=0.3, linewidth=0)
    reach = _reach(values)
    bottom.stairs(np.clip(values[rows], -reach, reach), edges, fill=True, color=BLUE)
    bottom.axhline(0, color=GREY, linewidth=1)
    part = f" ({_MOST_DRAWN} of {len(values):,} bins)" if len(values) > _MOST_DRAWN else ""
    bottom.set(xlim=edges[[0, -1]], ylim=(-reach, reach), xlabel=name + part)
    bottom.set_ylabel("Residual", loc="center")
    return figure


def _map(bins: Mapping[str, Any]) -> Any:
    ax, values = new_axes(size=(5.6, 4.6)), np.asarray(bins["residuals"])
    (x, xlabel), (y, ylabel) = (
        _edges(axis, *own) for axis, own in zip((ax.xaxis, ax.yaxis), _axes(bins), strict=True)
    )
    reach = _reach(values)
    shown = np.ma.array(np.clip(values, -reach, reach), mask=bins["masked"] is not None and bins["masked"])
    ax.set_facecolor(GREY)  # of masked bins
    mesh = ax.pcolormesh(x, y, shown.T, cmap="RdBu_r", vmin=-reach, vmax=reach)
    ax.figure.colorbar(mesh, ax=ax, label="Residual")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax.figure


def _axes(bins: Mapping[str, Any]) -> list[tuple[Any, Any, str, int]]:
    return list(
        zip(bins["edges"], bins["bin_labels"], bins["labels"], np.shape(bins["residuals"]), strict=True)
    )


def _edges(axis: Axis, given: Any, labels: Any, name: str, count: int) -> tuple[Array, str]:
    """An axis's edges and label. Categories, and bins without finite edges, are numbered."""
    numeric = given is not None and not isinstance(given[0], str) and np.isfinite(given).all()
    edges = np.asarray(given) if numeric else np.arange(count + 1) - 0.5
    if labels and count <= _MOST_LABELS:
        upright = axis.axis_name == "x" and count * max(map(len, labels)) > _LEVEL  # type: ignore[attr-defined]
        texts = [literal(label) for label in labels]
        axis.set_ticks(
            (edges[1:] + edges[:-1]) / 2, texts, fontsize=min(8, 330 / count), rotation=90 * upright
        )
        axis.set_ticks([], minor=True)
        return edges, literal(name)
    if numeric:
        return edges, literal(name)
    axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return edges, f"Bin of {literal(name)}" if name else "Bin"


def _reach(values: Array) -> float:
    return float(1.1 * np.abs(values[np.isfinite(values)]).max(initial=2.7))
