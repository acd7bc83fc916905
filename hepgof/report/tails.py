"""The null distribution, continued beyond the toys."""

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from hepgof.inference.result import Tail
from hepgof.report.style import BLUE, GREY, PALE, RED, literal, new_axes, styled


@styled
def far_tail(tail: Tail, *, ax: Axes | None = None) -> Axes:
    """The chance of a more extreme value in the channel that was followed, with the observed one."""
    ax = new_axes(ax)
    (toy_levels, shares), (levels, chances) = np.transpose(tail.toy_curve), np.transpose(tail.curve)
    bottom = min(chances.min(), tail.local_pvalue) / 10
    ax.fill_between(toy_levels, bottom, shares, color=PALE, linewidth=0, label="plain toys")
    ax.plot(levels, chances, color=BLUE, linewidth=2, label=f"followed with {tail.toys:,} toys")
    low, high = min(toy_levels.min(), levels.min()), max(toy_levels.max(), levels.max())
    span = high - low
    shown = float(np.clip(tail.statistic, low - span, high + span))
    off_scale = "" if shown == tail.statistic else " (off scale)"
    line = ax.axvline(shown, ymax=0.7, color=RED, linewidth=2, linestyle=":" if off_scale else "-")
    line.set_label(f"observed: {tail.statistic:.4g}{off_scale}")
    last = int(-special.ndtri(bottom))
    for z in range(3, last + 1, 1 + last // 10):
        ax.axhline(special.ndtr(-z), color=GREY, linewidth=0.5, linestyle="--")
        ax.text(1.01, special.ndtr(-z), f"{z}σ", va="center", size=10, transform=ax.get_yaxis_transform())
    ax.set(
        xlim=(min(low, shown - 0.08 * span), max(high, shown + 0.08 * span)), yscale="log", ylim=(bottom, 2)
    )
    ax.set(xlabel=literal(tail.channel), ylabel="Local p-value")
    ax.legend(loc="upper right")
    return ax
