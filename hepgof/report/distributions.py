"""Plots of data against the prediction."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from hepgof.errors import HepgofError
from hepgof.inputs.sample import weights_of
from hepgof.model.views.projections import Projection
from hepgof.report.style import (
    BLUE,
    GREY,
    ORANGE,
    PALE,
    RED,
    literal,
    new_axes,
    plain_log_ticks,
    styled,
    two_panels,
)
from hepgof.studies.explain import Explanation, Quantity, values_of
from hepgof.types import Array

_MOST_FEATURES = 20  # bars that fit on a page
_POINTS: Any = {"fmt": "o", "color": "black", "markersize": 3.5, "linewidth": 1}
_LINE: Any = {"baseline": None, "color": RED, "linewidth": 1.6}
BAND: Any = {"fill": True, "facecolor": "none", "edgecolor": GREY, "hatch": "/////", "linewidth": 0}


def projection(
    explanation: Explanation, quantity: Quantity, bins: Any = None, *, name: str | None = None
) -> Figure:
    """Data, prediction and reconstruction in a column or a function of the columns, above their ratio."""
    title = "Not an input of the test" if quantity in explanation.spectators else ""
    return histograms(explanation.projection(quantity, bins, name=name), title)


@styled
def histograms(counts: Projection, title: str = "") -> Figure:
    """The histograms of a projection. Without data, the lower panel has the prediction's error alone."""
    figure, top, bottom = two_panels()
    draw_counts(top, counts)
    draw_ratios(bottom, counts)
    scale_x(bottom, counts)
    top.set_title(title)
    note_hidden(top, counts)
    return figure


def draw_counts(ax: Axes, counts: Projection) -> None:
    """The prediction filled, the reconstruction as a line, and the data as points."""
    edges, heights = counts.edges, [counts.expected[1:-1]]
    ax.stairs(heights[0], edges, fill=True, color=PALE, label="Prediction")
    if counts.reconstruction is not None:
        heights.append(counts.reconstruction[1:-1])
        ax.stairs(heights[-1], edges, label="Reconstruction", **_LINE)
    if counts.anomalous is not None and counts.anomalous[1:-1].any():
        ax.stairs(counts.anomalous[1:-1], edges, fill=True, color=ORANGE, alpha=0.55, label="Anomalous data")
    if counts.data is not None:
        heights.append(counts.data[1:-1])
        draw_data(ax, edges, heights[-1])
    scale_counts(ax, np.concatenate(heights))
    ax.set_ylabel("Events per bin")
    ax.legend(
        loc="upper center", ncols=4, columnspacing=0.7, handlelength=1.1, handletextpad=0.4, fontsize=10
    )


def draw_data(ax: Axes, edges: Array, counts: Array) -> Any:
    """The bins that hold events, as points with their Poisson errors."""
    centers, filled = (edges[1:] + edges[:-1]) / 2, counts > 0
    return ax.errorbar(
        centers[filled], counts[filled], _poisson_errors(counts[filled]), label="Data", **_POINTS
    )


def mark_window(figure: Figure, window: tuple[float, float]) -> None:
    """Shade a range in both panels, below the legend."""
    for ax, reach in zip(figure.axes, (0.78, 1), strict=True):
        low, high = np.clip(window, *ax.get_xlim())
        ax.axvspan(low, high, ymax=reach, color=RED, alpha=0.12, linewidth=0, zorder=0)


def note_hidden(ax: Axes, counts: Projection) -> None:
    """Say what lies beyond the axis, if anything."""
    hidden = counts.expected[[0, -1]].sum(), 0 if counts.data is None else np.nansum(counts.data[[0, -1]])
    if hidden[0] >= 0.5 or hidden[1]:
        seen = "" if counts.data is None else f"{hidden[1]:,.0f} data, "
        ax.set_title(f"Off the axis: {seen}{hidden[0]:,.1f} expected", loc="right", fontsize=8)


def draw_ratios(ax: Axes, counts: Projection) -> None:
    """Bins with few events do not set the range; a triangle marks those above it."""
    edges, expected = counts.edges, counts.expected[1:-1]
    centers, unit = (edges[1:] + edges[:-1]) / 2, np.where(expected > 0, expected, np.nan)
    band = np.nan_to_num(np.sqrt(counts.variance[1:-1]) / unit)
    ax.stairs(1 + band, edges, baseline=1 - band, **BAND)
    ax.axhline(1, color=GREY, linewidth=1)
    shown = [1 + np.minimum(band, 0.5), 1 - np.minimum(band, 0.5)]
    if counts.reconstruction is not None:
        shown.append(counts.reconstruction[1:-1] / unit)
        ax.stairs(shown[-1], edges, **_LINE)
    data = np.zeros(len(unit)) if counts.data is None else counts.data[1:-1]
    if counts.data is not None:
        bars, full = _poisson_errors(data), np.maximum(expected, data) >= 5
        ax.errorbar(centers, data / unit, bars / unit, **_POINTS)
        shown += [((data - bars[0]) / unit)[full], ((data + bars[1]) / unit)[full]]
    low, high = min(np.nanmin(np.concatenate(shown)), 0.98), max(np.nanmax(np.concatenate(shown)), 1.02)
    low, high = max(low - 0.1 * (high - low), 0), high + 0.1 * (high - low)
    above = centers[(data > 0) & ~(data / unit <= high)]
    ax.plot(above, np.full(len(above), high), "^", color="black", markersize=4, clip_on=False)
    ax.set_ylim(low, high)
    ax.set_ylabel("Ratio", loc="center")


def _poisson_errors(counts: Array) -> Array:
    """How far Garwood's 68% interval reaches below and above each count."""
    low = np.where(counts > 0, special.gammaincinv(np.maximum(counts, 1), 0.1587), 0)
    return np.array([counts - low, special.gammaincinv(counts + 1, 0.8413) - counts])


def scale_x(ax: Axes, counts: Projection) -> None:
    """The projection's range, on a logarithmic axis if its bins are evenly spaced there."""
    edges = counts.edges
    if (
        len(edges) > 3
        and edges[-1] > 2 * edges[0] > 0
        and np.ptp(steps := np.diff(np.log(edges))) < 0.2 * steps.max()
    ):
        ax.set_xscale("log")
        plain_log_ticks(ax.xaxis)
    ax.set(xlim=edges[[0, -1]], xlabel=literal(counts.name))


def scale_counts(ax: Axes, heights: Array, room: float = 0.25) -> None:
    """A logarithmic axis where the counts span decades, and `room` for the legend."""
    positive = heights[heights > 0]
    highest = positive.max(initial=1.0)
    lowest = max(positive.min(initial=highest), 0.1)
    if highest > 100 * lowest:
        ax.set_yscale("log")
        ax.minorticks_off()
        ax.set_ylim(lowest / 2, highest * (highest / lowest) ** room)
    else:
        ax.set_ylim(0, (1 + room) * (highest + np.sqrt(highest)))


@styled
def ranking(explanation: Explanation, *, ax: Axes | None = None) -> Axes:
    """The features' shares of the learned discrepancy."""
    shares = dict(list(explanation.ranking.items())[:_MOST_FEATURES])
    if not shares:
        raise HepgofError("no method of this result learned a ratio, so the features have no ranking")
    ax = new_axes(ax, (5.6, 1.2 + 0.3 * len(shares)))
    bars = ax.barh(range(len(shares)), [100 * share for share in shares.values()], color=BLUE)
    ax.bar_label(bars, fmt="{:.0f}%", padding=3, fontsize="small")
    ax.set_yticks(range(len(shares)), map(literal, shares))
    ax.tick_params(axis="y", which="both", length=0)
    ax.set(xlim=(0, 112), ylim=(len(shares) - 0.4, -0.6), xlabel="Share of the discrepancy (%)")
    return ax


@styled
def edf(explanation: Explanation, quantity: Quantity, *, name: str | None = None) -> Figure:
    """The cumulative distributions of data and prediction, above their difference."""
    data, reference = (values_of(sample, quantity) for sample in (explanation.data, explanation.prediction))
    seen = np.append(0, np.cumsum(weights_of(explanation.data)[np.argsort(data)]))
    if not seen[-1]:
        raise HepgofError("the data have no events, and so no distribution to plot")
    counts, data, order = explanation.projection(quantity, name=name), np.sort(data), np.argsort(reference)
    steps = data[:: 1 + len(data) // 2000]
    x = np.unique(
        np.concatenate(
            [np.linspace(counts.edges[0], counts.edges[-1], 500), steps, np.nextafter(steps, -np.inf)]
        )
    )
    sums = np.append(0, np.cumsum(weights_of(explanation.prediction)[order]))
    predicted = sums[np.searchsorted(reference[order], x, "right")] / sums[-1]
    observed = seen[np.searchsorted(data, x, "right")] / seen[-1]
    figure, top, bottom = two_panels()
    top.step(x, predicted, where="post", color=BLUE, linewidth=2.5, label="Prediction")
    top.step(x, observed, where="post", color="black", linewidth=1, label="Data")
    spread = np.sqrt(np.maximum(predicted * (1 - predicted), 0) / seen[-1])
    bottom.fill_between(x, -spread, spread, step="post", color=PALE, linewidth=0)
    bottom.step(x, observed - predicted, where="post", color="black", linewidth=1)
    top.set(ylim=(0, 1.05), ylabel="Cumulative share")
    top.legend(loc="lower right")
    scale_x(bottom, counts)
    bottom.set_ylabel("Difference", loc="center")
    return figure
