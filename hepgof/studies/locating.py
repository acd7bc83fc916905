"""The region that stands out, as a diagnosis needs it: its events, its explanation and its place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration
from hepgof.inference.result import Result
from hepgof.inputs.arrays import real_numbers
from hepgof.inputs.sample import Sample, weights_of
from hepgof.model.cutting import inside
from hepgof.model.regions.naming import Window, by_region, events_in, origin_of
from hepgof.model.regions.parts import stated_regions
from hepgof.model.views.projections import Projection
from hepgof.studies.detector import DetectorCheck, check_detector
from hepgof.studies.explain import Explanation, explain, explanation_for
from hepgof.studies.place import Place, place_in
from hepgof.studies.stacks import Stack
from hepgof.studies.yields import latest
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Suspect:
    """A result's `region`.

    Attributes:
        events: The data of the stated region that it is, or is a class of, where they are known.
        within: That class.
        identities, spectators: Of those events.
        unbinned: Whether the explanation is of single events.
    """

    region: str
    result: Result
    events: Sample | None
    within: Window
    identities: Mapping[str, Array]
    spectators: Mapping[str, Array]
    explanation: Explanation | None
    unbinned: bool

    @classmethod
    def of(cls, result: Result, data: Any, calibration: Calibration, events: Any, *columns: Any) -> "Suspect":
        """From the arguments of `diagnose`. `columns` are the identities and the spectators."""
        model, reference, region = calibration.model, calibration.reference, result.region or ""
        parent, within = origin_of(reference, region)
        tested = events_in(stated_regions(reference)[parent], by_region(reference, data)[parent])
        known = tested
        if tested is None and events is not None:
            known = Sample(by_region(reference, events)[parent])
        given: list[Mapping[str, Any]] = [
            by_region(reference, own, nested=True).get(parent, {}) if own else {} for own in columns
        ]
        if known is None and any(given):
            raise HepgofError("identities and spectators belong to events; give the histogram's as events=")
        identities, spectators = (_per_event(own, len(known or ())) for own in given)
        if tested is None:
            explanation = explanation_for(result, data, calibration, None)
        elif model.has_regions and region not in model.regions():  # it is only counted
            explanation = None
        else:
            own = {name: column[inside(tested, within)] for name, column in identities.items()} or None
            explanation = explain(
                result, data, calibration, identities={region: own} if model.has_regions else own
            )
            known = known if model.has_regions else explanation.data  # a distribution names its columns
        own_result, unbinned = result.by_region.get(region, result), tested is not None and bool(explanation)
        return cls(region, own_result, known, within, identities, spectators, explanation, unbinned)

    def box(self) -> Place | None:
        """Among events: in the features or, where a histogram of a spectator fired, in that."""
        if self.explanation is None or not self.unbinned:
            return None
        windows = self.explanation.windows
        own = (windows[name] for name in self.result.details.get("axes", ()) if name in windows)
        return Place.of(self.region, next(own, self.explanation.region))

    def place(self, stacks: Sequence[Stack]) -> Place | None:
        """That box, or else the bins of its stacks that differ most."""
        own = (place_in(s) for s in latest(stacks) if s.tested and self.region in ("", s.region))
        return self.box() or max(own, key=lambda place: place.deviance, default=None)

    def leading(self) -> list[str]:
        """The columns that show the box best."""
        if (box := self.box()) is None or (explanation := self.explanation) is None:
            return []
        first = [*list(box.bounds)[:1], *list(explanation.windows)[:1], *box.bounds]
        return [*first, *explanation.ranking]

    def close_up(self) -> Projection | None:
        """For a box in several columns, the first of them with the bounds on the others applied."""
        if (box := self.box()) is None or self.explanation is None or len(box.bounds) < 2:
            return None
        name, *others = box.bounds
        bounds, sides = (
            {key: box.bounds[key] for key in others},
            (self.explanation.data, self.explanation.prediction),
        )
        data, simulated = (sample[inside(sample, bounds)] for sample in sides)
        x, y = (sample.values[:, sample.index(name)] for sample in (data, simulated))
        return Projection.of(name, x, y, weights_of(simulated)) if weights_of(simulated).sum() > 0 else None

    def detector(self, place: Place) -> DetectorCheck | None:
        """The events at the place against the others of its stated region."""
        if (
            self.events is None
            or not (place.bounds or self.within)
            or not (self.identities or self.spectators)
        ):
            return None
        marked = inside(self.events, self.within) & inside(self.events, place.bounds)
        return check_detector(marked, place.excess, self.identities, self.spectators)


def _per_event(columns: Mapping[str, Any], count: int) -> dict[str, Array]:
    found = {}
    for name, column in columns.items():
        values = np.asarray(column)
        found[name] = values if values.dtype.kind in "iu" else real_numbers(column, f"the column {name!r}")
        if found[name].shape != (count,):
            raise HepgofError(f"the column {name!r} has shape {values.shape}, but there are {count} events")
    return found
