"""Every plot. Those with one panel take `ax=` and return Axes; the others return a Figure.

None of them uses pyplot: save one with `plot.figure.savefig(path)`, or leave it last in a notebook's cell.
"""

from hepgof.report.distributions import edf, projection, ranking
from hepgof.report.fits import correlations, null_distribution, pulls, toys
from hepgof.report.residuals import residuals
from hepgof.report.selection import clip_scan
from hepgof.report.stacks import impacts, stack
from hepgof.report.studies import closure, power, significance_by_size

__all__ = [
    "clip_scan",
    "closure",
    "correlations",
    "edf",
    "impacts",
    "null_distribution",
    "power",
    "projection",
    "pulls",
    "ranking",
    "residuals",
    "significance_by_size",
    "stack",
    "toys",
]
