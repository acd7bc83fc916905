"""The scan of the regions that are too small, or too many, for searches of their own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.classical.columns import OfAllRegions
from hepgof.method import Description, Method, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.model.bins.counts import Counts
from hepgof.model.views.regions import Counted

_MOST_ENTRIES = 2**20  # toys times windows: 8 MB for each array
_NONE = -100.0  # where no such region is tested; below any value of a region


@dataclass(frozen=True)
class CountScan(Method):
    """The largest t - 2 log n of any counted region, where t is the best of its n windows' likelihood ratios.

    A window is a run of cells, and t is its G² against a prediction that is worth k simulated events (Li and
    Ma, ApJ 272 (1983) 317). Since t is near -2 log p, the second term gives each region a like chance, be it
    one count or dozens of windows. The toys supply the trials factor, as in the general search of ATLAS
    (arXiv 1807.07447). The engine adds this scan to any search of a reference that has such regions.
    """

    def freeze(self, model: Model) -> Statistic:
        view = model.counted()
        assert view is not None
        return _Frozen(view, [model.roles[name].tested for name in view.windows])


class _Frozen(OfAllRegions):
    channels = ("CountScan",)

    def __init__(self, view: Counted, tested: list[bool]) -> None:
        self.view, self.names, self.tested = view, list(view.windows), np.array(tested, bool)
        self.windows = np.concatenate([np.empty((0, 2), np.intp), *view.windows.values()])
        self.sizes = np.array([len(own) for own in view.windows.values()], np.intp)
        self.starts, self.batch_size = (
            self.sizes.cumsum() - self.sizes,
            1 + _MOST_ENTRIES // (len(self.windows) + 1),
        )

    @np.errstate(invalid="ignore")
    def __call__(self, batch: Any) -> Values:
        if not self.names:
            return Values(np.full((len(batch), 1), _NONE))
        found = self.view.fit(batch)
        mean, odds = found.counts.base * found.ratio, found.counts.weight * found.ratio
        sizes = mean + odds / 2  # half a simulated event, so that empty cells keep their weight
        observed, expected, squares, totals = map(self._sums, (found.counts.data, mean, sizes * odds, sizes))
        weight = squares.clip(0) / np.maximum(totals, 1e-300)
        t = Counts(observed, expected.clip(0), weight).deviance(np.ones(1))
        own = np.maximum.reduceat(t, self.starts, axis=1) - 2 * np.log(self.sizes)
        best = own[:, self.tested].max(axis=1, initial=_NONE)
        fitted = t[0], observed[0], expected[0]
        return Values(best[:, None], converged=found.converged[:, None], fitted=fitted, by_region=own)

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        if values.by_region is None or not self.tested.any():
            return [Description()]
        column = int(np.where(self.tested, values.by_region[0], -np.inf).argmax())
        return [Description(details={"region": self.names[column]} | self._details(column, values))]

    def describe_region(self, column: int, values: Values) -> Description:
        return Description(details=self._details(column, values))

    def _details(self, column: int, values: Values) -> dict[str, Any]:
        t, observed, expected = (part[self.starts[column] :][: self.sizes[column]] for part in values.fitted)
        window = int(t.argmax())
        ranges = self.view.ranges(self.names[column], window)
        return {"ranges": ranges, "observed": round(observed[window]), "expected": float(expected[window])}

    def _sums(self, cells: Any) -> Any:
        """Each window's, without the rounding that running sums over all regions would bring."""
        sums = cells[:, self.windows[:, 0]]
        for step in range(1, int(np.diff(self.windows).max())):
            longer = np.flatnonzero(self.windows[:, 0] + step < self.windows[:, 1])
            sums[:, longer] += cells[:, self.windows[longer, 0] + step]
        return sums
