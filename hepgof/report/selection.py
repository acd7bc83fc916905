"""The plot of a network's selection."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from scipy import stats

from hepgof.report.style import GREY, StyledFigure, styled

if TYPE_CHECKING:
    from hepgof.studies.selection import NetworkSelection

_LEVELS = np.array([0.975, 0.75, 0.5, 0.25, 0.025])


@styled
def clip_scan(selection: "NetworkSelection") -> Figure:
    """t's percentiles against the weight clip, beside the χ²'s, for each architecture that was tried."""
    architectures = list(dict.fromkeys(trial.layers for trial in selection.trials))
    figure = StyledFigure((7.2, 0.6 + 3.4 * len(architectures)), layout="constrained")
    for ax, layers in zip(
        figure.subplots(len(architectures), squeeze=False)[:, 0], architectures, strict=True
    ):
        trials = sorted((t for t in selection.trials if t.layers == layers), key=lambda t: t.weight_clip)
        clips, ndof, legend = [t.weight_clip for t in trials], trials[0].ndof, {}
        percentiles = np.array([np.quantile(t.statistic, _LEVELS) for t in trials])
        for k, level in enumerate(_LEVELS):
            (legend[f"{100 * level:g}%"],) = ax.plot(clips, percentiles[:, k], "o-", color=f"C{k}")
            ax.axhline(stats.chi2(ndof).ppf(level), color=f"C{k}", linestyle="--", linewidth=1)
        (legend["χ²"],) = ax.plot([], [], "--", color=GREY)
        if (chosen := selection.chosen) in trials:
            legend[f"selected: {chosen.weight_clip:g}"] = ax.axvline(chosen.weight_clip, color=GREY)
        title = f"Hidden layers {', '.join(map(str, layers))}: {ndof} parameters"
        ax.set(
            xscale="log",
            xlim=(clips[0] / 1.4, clips[-1] * 1.4),
            xlabel="Weight clip",
            ylabel="t",
            title=title,
        )
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1, 1.5, 2, 3, 5, 7) if clips[-1] < 20 * clips[0] else (1, 3))
        )
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(NullLocator())
        ax.legend(legend.values(), legend.keys(), loc="center left", bbox_to_anchor=(1, 0.5))
    return figure
