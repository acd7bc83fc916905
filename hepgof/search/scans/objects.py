"""A scan of the masses, distances and sums of physics objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.method import Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.model.invariants import Invariants
from hepgof.numerics.threads import serial_numpy
from hepgof.search.points import ScaledPoints
from hepgof.search.scans.family import Family
from hepgof.search.scans.intervals import Intervals
from hepgof.search.scans.scan import Scan, Step
from hepgof.search.set_aside import Search
from hepgof.search.words import counted, interval

_MASS_BINS, _OTHER_BINS = 1024, 96  # the widest then holds 0.15% and 1.6% of the events
_EVENTS_PER_BIN = 2  # set aside, on average at least
_STEP = 2e-5  # of a typical momentum, or five times as many radians: well above what float32 columns lose


@dataclass(frozen=True)
class ObjectScan(Search):
    """The largest likelihood ratio in any interval of a quantity that the reference's `objects` give.

    One channel has the masses of pairs and groups, and their transverse masses with missing momentum. Its
    narrowest intervals hold 0.15% of the events or less. The other has ΔR, Δη, Δφ, and the vector and scalar
    sums of pT. The statistic is that of `LocalScan`.

    Args:
        device: "auto", "cpu" or "cuda".
        optional: Where a region names no objects, its statistic is 0. Otherwise that is refused.
    """

    optional: bool = False

    @serial_numpy()
    def freeze(self, model: Model) -> Statistic:
        if not model.reference.objects:
            if self.optional:
                return _Nothing()
            raise HepgofError("ObjectScan needs physics objects; name their columns in Reference(objects=)")
        view = model.points()
        invariants = Invariants.of(model.reference.objects, [view.labels[j] for j in view.features])
        x, quantities = invariants(view.set_aside[:, view.features]), invariants.quantities
        momenta = x[:, [quantity.kind == "ΣpT" for quantity in quantities]]
        unit = float(np.median(momenta[momenta > 0])) if (momenta > 0).any() else 1.0
        families: dict[str, Family] = {}
        for name, masses, bins in (("masses", True, _MASS_BINS), ("distances and sums", False, _OTHER_BINS)):
            steps = {
                j: _STEP * (5 if q.is_angle else unit)
                for j, q in enumerate(quantities)
                if q.is_mass == masses
            }
            if steps:
                most = min(bins, max(len(x) // _EVENTS_PER_BIN, 1))
                families[f"ObjectScan in {name}"] = Intervals.of(x, steps, most)
        return InvariantScan(ScaledPoints(view, view.features, invariants, self.device), families)


class _Nothing(Statistic):
    channels = ("ObjectScan",)

    def __call__(self, batch: Batch) -> Values:
        return Values(np.zeros((len(batch), 1)))


class InvariantScan(Scan):
    """A scan whose coordinates are `Invariants`."""

    def _place(self, batch: Batch, step: Step, observed: float, expected: float) -> dict[str, Any]:
        assert isinstance(step.scale, Invariants) and isinstance(step.family, Intervals)
        quantity = step.scale.quantities[step.family.used(step.window)[0]]
        low, high = step.family.ends(step.window).tolist()
        return {
            "found": counted([interval(quantity.name, low, high)], observed, expected),
            "quantity": quantity.name,
            "between": [low, high],
            "ranges": self.points.view.ranges(
                step.holds, [step.features[j] for j in step.scale.columns(quantity)]
            ),
        }
