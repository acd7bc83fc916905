"""Stacked plots by process, and the ranking of nuisances."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hepgof.model.views.projections import Projection
from hepgof.report.distributions import BAND, draw_data, draw_ratios, note_hidden, scale_counts, scale_x
from hepgof.report.style import BLUE, GREY, ORANGE, literal, new_axes, styled, two_panels
from hepgof.studies.stacks import Stack
from hepgof.studies.systematics import Ranking
from hepgof.studies.yields import region_title, when

# Petroff's sequence for any colour vision, arXiv:2107.02270; the last is for the smallest processes
_COLOURS = ("#3f90da", "#ffa90e", "#bd1f01", "#832db6", "#a96b59", "#e76300", "#b9ac70", "#92dadd", "#94a4a2")
_MOST_LABELS = 30  # of bins
_LONGEST = 20  # characters of a process's name in the legend


@styled
def stack(counts: Stack, *, order: Sequence[str] = ()) -> Figure:
    """The processes on top of each other, with the band of their sum and the data, above their ratio.

    Args:
        order: Processes in the order of their colours, for plots that are to match.
    """
    figure, top, bottom = two_panels()
    edges, expected, error = counts.edges, counts.expected[1:-1], counts.error[1:-1]
    own = sorted(counts.processes, key=lambda name: -counts.yields[name][0])
    named = list(dict.fromkeys([*order, *own]))[: len(_COLOURS) - 1]
    layers = [(name, _COLOURS[named.index(name)], counts.processes[name]) for name in own if name in named]
    if others := [counts.processes[name] for name in own if name not in named]:
        layers.append(("others", _COLOURS[-1], np.sum(others, axis=0)))
    height, entries = expected, []
    for name, colour, values in layers:  # from the top down, so that the smallest show on a logarithmic axis
        patch = top.stairs(height, edges, fill=True, color=colour, linewidth=0)
        entries.append((patch, literal(name if len(name) <= _LONGEST else name[: _LONGEST - 1] + "…")))
        height = height - values[1:-1]
    band = top.stairs(expected + error, edges, baseline=expected - error, **BAND | {"edgecolor": "#333"})
    entries.append((band, "Uncertainty"))
    heights = [expected]
    if counts.data is not None:
        heights.append(np.nan_to_num(counts.data[1:-1]))
        entries.insert(0, (draw_data(top, edges, heights[-1]), "Data"))
        for i in np.flatnonzero(np.isnan(counts.data[1:-1])):
            top.axvspan(edges[i], edges[i + 1], color="white", alpha=0.7, linewidth=0)
    scale_counts(top, np.concatenate(heights), 0.15 + 0.12 * -(-len(entries) // 3))
    top.legend(
        *zip(*entries, strict=True),
        loc="upper center",
        ncols=3,
        fontsize=9,
        handlelength=1.1,
        columnspacing=0.9,
    )
    top.set(ylabel="Events per bin", title=f"{literal(region_title(counts))}, {when(counts)}")
    projection = Projection(counts.name, edges, counts.data, counts.expected, counts.error**2)
    draw_ratios(bottom, projection)
    scale_x(bottom, projection)
    note_hidden(top, projection)
    _label_bins(bottom, counts)
    return figure


def _label_bins(ax: Axes, counts: Stack) -> None:
    if counts.labels and len(counts.labels) <= _MOST_LABELS:
        size = np.clip(560 / sum(len(label) + 2 for label in counts.labels), 5, 9)
        ax.set_xticks((counts.edges[1:] + counts.edges[:-1]) / 2, map(literal, counts.labels), fontsize=size)
    elif counts.name == "Bin":
        ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
    else:
        return
    ax.set_xticks([], minor=True)


@styled
def impacts(ranking: Ranking, *, ax: Axes | None = None) -> Axes:
    """The approximate local Z with each nuisance fixed and freed, as bars from that of the test."""
    items, tested = ranking.impacts, ranking.tested[1]
    ax = new_axes(ax, (5.6, 1.6 + 0.32 * len(items)))
    for key, shift, colour in (("fixed", -0.18, BLUE), ("freed", 0.18, ORANGE)):
        ends = np.array([(getattr(item, key) or ranking.tested)[1] for item in items])
        ax.barh(np.arange(len(items)) + shift, ends - tested, 0.36, left=tested, color=colour, label=key)
    ax.axvline(tested, color=GREY, linewidth=1)
    ax.set_yticks(range(len(items)), [literal(item.name) for item in items])
    ax.tick_params(axis="y", which="both", length=0)
    ax.set(
        xlim=(0, 1.1 * max(ax.get_xlim()[1], 2)), ylim=(len(items) - 0.4, -0.6), xlabel="Approximate local Z"
    )
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderaxespad=0)
    return ax
