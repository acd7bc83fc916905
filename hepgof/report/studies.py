"""Plots of closure and sensitivity studies."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hepgof.errors import HepgofError, suggest
from hepgof.report.style import PALE, StyledFigure, literal, new_axes, plain_log_ticks, styled
from hepgof.studies.closure import Closure, ClosureCase
from hepgof.studies.sensitivity import Outcome, Sensitivity

_MOST_CASES = 6  # that one plot can tell apart


@styled
def closure(study: Closure, channel: str | None = None) -> Figure:
    """τ beside t, for nominal toys and for those with a nuisance off centre. τ may move, and t should not.

    By default it shows the channel whose t moves most, and at most the six cases that move it most.
    """
    if channel is not None and channel not in study.channels:
        raise HepgofError(f"there is no channel {channel!r}; {suggest(channel, study.channels)}")
    moves = np.nan_to_num(np.abs([case.t_shift for case in study.cases]))
    c = int(moves.max(axis=0).argmax()) if channel is None else study.channels.index(channel)
    cases = [study.cases[k] for k in np.sort(np.argsort(-moves[:, c])[:_MOST_CASES])]
    panels = {"t": "statistic"}
    if np.isfinite(study.nominal.tau[:, c]).any():
        panels = {"tau": "τ", "t": "t = τ - Δ"}
    figure = StyledFigure((3.2 + 3.4 * len(panels), 4.0), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False)[0]

    def values(case: ClosureCase, key: str) -> Any:
        return np.ma.masked_invalid(getattr(case, key)[:, c]).compressed()

    for ax, (key, label) in zip(axes, panels.items(), strict=True):
        every = np.concatenate([values(case, key) for case in (study.nominal, *cases)])
        edges = np.histogram_bin_edges(every, int(np.clip(np.sqrt(len(study.nominal.t)), 8, 30)))
        handles = [
            ax.stairs(np.histogram(values(study.nominal, key), edges)[0], edges, fill=True, color=PALE)
        ]
        for k, case in enumerate(cases):
            counts = np.histogram(values(case, key), edges)[0]
            handles.append(ax.stairs(counts, edges, color=f"C{k}", linewidth=1.4))
        ax.set_xlabel(label)
    axes[0].set(ylabel="Toys per bin", title=literal(study.channels[c]))
    labels = ["nominal", *(f"{literal(case.nuisance)} {case.shift:+g}σ" for case in cases)]
    figure.legend(handles, labels, loc="outside right center")
    return figure


@styled
def power(study: Outcome | Sensitivity | Mapping[str, Outcome], *, ax: Axes | None = None) -> Axes:
    """The share of trials with Z above a threshold: for each outcome, or each method of a single one."""
    if isinstance(study, Sensitivity) and len(study.outcomes) == 1:
        study = study.outcomes[0]
    if isinstance(study, Sensitivity):
        study = {f"{part.events:g} events, {part.size:g} expected": part for part in study.outcomes}
    elif isinstance(study, Outcome):
        study = {"all methods" if study.by_method else f"{study.events:g} events": study, **study.by_method}
    ax, lines = new_axes(ax), []
    for outcome in study.values():
        thresholds = np.linspace(0, outcome.highest, 200, endpoint=False)
        lines += ax.plot(thresholds, outcome.power(thresholds), linewidth=2)
    ax.set(xlim=(0, None), ylim=(0, 1.05), xlabel="Threshold on Z", ylabel="Share of trials above it")
    ax.legend(lines, map(literal, study))
    return ax


@styled
def significance_by_size(study: Sensitivity | Mapping[str, Sensitivity], *, ax: Axes | None = None) -> Axes:
    """The median Z with its 68% band, against the sample size or, at one size, the injected events.

    A triangle marks a median that is only a lower bound, because the toys ran out.
    """
    studies = study if isinstance(study, Mapping) else {"": study}
    by_size = any(len({part.size for part in each.outcomes}) > 1 for each in studies.values())
    curves: dict[tuple[str, str], list[Outcome]] = {}
    for name, each in studies.items():
        several = by_size and len({part.size for part in each.outcomes}) < len(each.outcomes)
        for part in each.outcomes:
            share = f"{100 * part.events / part.size:.3g}% injected" if several else ""
            curves.setdefault((literal(name), share), []).append(part)
    ax, legend = new_axes(ax), {}
    for k, (names, outcomes) in enumerate(curves.items()):
        rows = [(o.size if by_size else o.events, o.median, *o.band, o.is_bound, o.ideal) for o in outcomes]
        x, median, low, high, bound, ideal = np.array(sorted(rows, key=lambda row: row[0]), float).T
        ax.fill_between(x, low, high, color=f"C{k}", alpha=0.25, linewidth=0)
        (legend[", ".join(filter(None, names)) or "median and 68% of trials"],) = ax.plot(x, median, f"C{k}")
        for marker, marked in (("o", bound == 0), ("^", bound == 1)):
            ax.plot(x[marked], median[marked], marker, color=f"C{k}")
        if np.isfinite(ideal).any():
            (legend["ideal"],) = ax.plot(x, ideal, "--", color=f"C{k}")
    if by_size:
        ax.set_xscale("log")
        plain_log_ticks(ax.xaxis)
    ax.set(xlabel="Sample size" if by_size else "Injected events", ylabel="Z")
    ax.legend(legend.values(), legend.keys())
    return ax
