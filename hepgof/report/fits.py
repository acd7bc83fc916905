"""Plots of a result: its toys and its nuisances."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepgof.errors import HepgofError
from hepgof.inference.pvalues import ChiSquare
from hepgof.inference.result import Result
from hepgof.report.style import BLUE, GREY, PALE, RED, literal, new_axes, styled
from hepgof.report.tails import far_tail
from hepgof.types import Array

_MOST_PULLS = 30  # rows that fit on a page
_MOST_CORRELATED = 15  # rows of a matrix whose numbers can still be read


def null_distribution(result: Result, *, ax: Axes | None = None) -> Axes:
    """The toys of the channel that fired, the χ² that describes them if one does, and the observed value.

    Where the p-value was followed, it shows the chance of a more extreme value, down into the tail.
    """
    curve = None
    if "chi2" in result.details:
        curve = ChiSquare(**result.details["chi2"])
    elif result.ndof and result.asymptotic_pvalue is not None:
        curve = ChiSquare(result.ndof)
    if (tail := result.deciding_tail) and tail.curve and tail.toy_curve:
        ax = far_tail(tail, ax=ax)
    else:
        ax = toys(result.null_distribution, result.method, curve, result.statistic, ax=ax)
    scope = "All methods together: " if len(result.by_method) > 1 else ""
    scope = scope or (f"{len(result.by_channel)} channels together: " if len(result.by_channel) > 1 else "")
    ax.set_title(scope + result.headline, loc="left", fontsize=11)
    return ax


@styled
def toys(
    statistics: Array,
    name: str = "statistic",
    curve: ChiSquare | None = None,
    observed: float | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A histogram of toys, such as one channel of a blind calibration."""
    ax, finite = new_axes(ax), statistics[np.isfinite(statistics)]
    edges = toy_edges(finite)
    counts, span = np.histogram(finite, edges)[0], float(np.ptp(edges))
    ax.stairs(counts, edges, fill=True, color=PALE, label=f"{len(finite):,} toys")
    low, high, top = edges[0], edges[-1], max(int(counts.max()), 1)
    if observed is not None:
        shown = float(np.clip(observed, low - 2 * span, high + 2 * span))
        off_scale = "" if shown == observed else " (off scale)"
        low, high = min(low, shown - 0.05 * span), max(high, shown + 0.05 * span)
        line = ax.axvline(shown, ymax=0.7, color=RED, linewidth=2, linestyle=":" if off_scale else "-")
        line.set_label(f"observed: {observed:.4g}{off_scale}")
    if curve is not None:
        x, half = np.linspace(low, high, 400), (edges[1] - edges[0]) / 2
        kind = "χ²" if (curve.scale, curve.offset) == (1, 0) else "scaled χ²"
        per_bin = len(finite) * (curve.sf(x - half) - curve.sf(x + half))
        ax.plot(x, per_bin, color=BLUE, linewidth=2, label=f"{kind}, {curve.ndof:.3g} degrees of freedom")
    ax.set(xlim=(low, high), ylim=(0, 1.45 * top), xlabel=literal(name), ylabel="Toys per bin")
    ax.legend(loc="upper right")
    return ax


def toy_edges(finite: Array) -> Array:
    """Bins for a statistic's finite values."""
    return np.histogram_bin_edges(finite, int(np.clip(np.sqrt(len(finite)), 6, 50)))


@styled
def pulls(result: Result, *, ax: Axes | None = None) -> Axes:
    """Each nuisance from the auxiliary measurements and with the data, in units of the former's error.

    Of more than 30, it shows those that moved most. A free parameter is shown in its own units.
    """
    rows: list[Any] = []
    for name, fit in _nuisances(result).items():
        center, unit = fit["auxiliary"] or 0.0, fit["auxiliary_error"] or 1.0
        label = literal(name) + ("" if fit["auxiliary_error"] else " (free)")
        label += " (at its limit)" if fit.get("at_limit") else ""
        rows.append((label, ((fit["value"] or 0.0) - center) / unit, (fit["error"] or 0.0) / unit))
    if len(rows) > _MOST_PULLS:
        rows = sorted(rows, key=lambda row: -abs(row[1]))[:_MOST_PULLS]
    names, shifts, errors = zip(*rows, strict=True)
    ax = new_axes(ax, (5.6, 1.3 + 0.28 * len(rows)))
    ax.axvspan(-2, 2, color=PALE, alpha=0.4, linewidth=0)
    ax.axvspan(-1, 1, color=PALE, linewidth=0)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.errorbar(shifts, range(len(rows)), xerr=errors, fmt="o", color="black", markersize=4)
    reach = max(2.7, 1.1 * float((np.abs(shifts) + np.minimum(errors, 3)).max()))
    ax.set(
        xlim=(-reach, reach), ylim=(len(rows) - 0.4, -0.6), xlabel="(fitted - auxiliary) / auxiliary error"
    )
    ax.set_yticks(range(len(rows)), names)
    ax.tick_params(axis="y", which="both", length=0)
    if len(rows) < len(result.nuisances):
        ax.set_title(f"The {len(rows)} largest of {len(result.nuisances)}")
    return ax


@styled
def correlations(result: Result, *, ax: Axes | None = None) -> Axes:
    """The nuisances' correlations after the fit to the data. Of more than 15, the most correlated."""
    names, matrix = list(_nuisances(result)), np.array(result.health["correlations"], float)
    strongest = np.abs(matrix - np.diag(np.diag(matrix))).max(axis=1)
    kept = np.sort(np.argsort(-strongest)[:_MOST_CORRELATED])
    matrix, labels = matrix[np.ix_(kept, kept)], [literal(names[k]) for k in kept]
    ax = new_axes(ax, (5.6, 4.8))
    ax.figure.colorbar(
        ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1), ax=ax, label="Correlation", shrink=0.8
    )
    size = 10 if len(kept) <= 8 else 7
    for (i, j), value in np.ndenumerate(matrix if len(kept) <= 8 else np.empty((0, 0))):
        color = "white" if abs(value) > 0.6 else "black"
        ax.text(j, i, f"{value:z.2f}", ha="center", va="center", color=color, fontsize=size)
    ax.set_xticks(range(len(kept)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
    ax.set_yticks(range(len(kept)), labels, fontsize=size)
    ax.tick_params(which="both", length=0)
    if len(kept) < len(names):
        ax.set_title(f"{len(kept)} of {len(names)} nuisances")
    return ax


def _nuisances(result: Result) -> Any:
    if not result.nuisances:
        raise HepgofError("this result has no nuisances to plot")
    return result.nuisances
