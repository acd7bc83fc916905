"""The bins of all regions end to end, under one binned fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.inputs.regions import in_region
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.counts import BinnedFit, Counts
from hepgof.model.bins.effects import Effect
from hepgof.model.bins.partial_fit import fit_in
from hepgof.model.regions.small import SMALL
from hepgof.model.views.bins import Bins
from hepgof.numerics.likelihood import invert
from hepgof.types import Array


class JoinedBins(Bins):
    """Each toy's counts in every region, fitted at once with that toy's auxiliary data.

    A `bins` setting is for the regions of events. Histograms and small regions keep their own.
    """

    def __init__(self, model: Any, bins: Any) -> None:
        self.members, self.places, parts = dict[str, Bins](), model.places, dict[str, Any]()
        for name, member in model.members.items():
            if name == SMALL and not model.small.regions:
                continue
            with in_region(name):
                keeps = member.reference.binned and not model.reference.binned
                self.members[name] = own = member.bins(None if keeps else bins)
            parts |= (
                own.regions.parts if name == SMALL else dict.fromkeys([name], *own.regions.parts.values())
            )
        super().__init__(model.reference, BinLayout(parts))
        self.roles, self.size = model.roles, len(model.auxiliary.names)
        self.normalised = any(own.normalised for own in self.members.values())
        fitted = np.concatenate(
            [np.full(h.values.size, model.roles[name].fitted) for name, h in parts.items()]
        )
        self.fitted = None if fitted.all() else fitted

    def fit(self, batch: Any) -> BinnedFit:
        size, found, places, starts = len(batch.at), [], [], [np.tile(batch.at, (len(batch), 1))]
        for name, bins in self.members.items():
            place = self.places[name]
            found.append(own := bins.fit(batch.part(name) if batch.toys is None else batch.drawn(name)))
            more = own.nu.shape[1] - len(place)  # a free normalisation
            places.append(np.append(place, size + np.arange(more)).astype(np.intp))
            starts.append(np.nan_to_num(own.nu[:, len(place) :]))
            size += more
        columns = [[getattr(own.counts, key) for own in found] for key in ("data", "base", "weight")]
        counts = Counts(*(_side_by_side(parts) for parts in columns))
        sizes = [own.counts.data.shape[1] for own in found]
        effect = Placed([own.effect for own in found], places, sizes, size)
        return fit_in(
            self.fitted, counts, effect, batch.constraint.widened(size - len(batch.at)), np.hstack(starts)
        )

    def notes(self) -> tuple[str, ...]:
        return tuple(f"{name}: {note}" for name, bins in self.members.items() for note in bins.notes())

    def estimate(self, found: BinnedFit) -> tuple[Array, Array] | None:
        size = self.size
        return (found.nu[0, :size], invert(found.precision[0])[:size, :size]) if size else None


@dataclass(frozen=True, eq=False)
class Placed(Effect):
    """The bins of several effects, end to end. Each sees the parameters at its own places among `size`."""

    parts: Sequence[Effect]
    places: Sequence[Array]
    bins: Sequence[int]
    size: int

    @cached_property
    def bounds(self) -> Array | None:  # type: ignore[override]
        low, high = bounds = np.tile([[-np.inf], [np.inf]], self.size)
        for part, place in zip(self.parts, self.places, strict=True):
            if part.bounds is not None:
                low[place], high[place] = (
                    np.maximum(low[place], part.bounds[0]),
                    np.minimum(high[place], part.bounds[1]),
                )
        return bounds if any(part.bounds is not None for part in self.parts) else None

    def log_ratio(self, nu: Array) -> Array:
        return np.hstack([part.log_ratio(nu[:, place]) for part, place, _ in self._each])

    def slopes(self, nu: Array) -> Array:
        slopes = np.zeros((len(nu), sum(self.bins), self.size))
        for part, place, rows in self._each:
            if len(place):
                slopes[:, rows, place] = part.slopes(nu[:, place])
        return slopes

    def gradient(self, nu: Array, weights: Array) -> Array:
        gradient = np.zeros(nu.shape)
        for part, place, rows in self._each:
            if len(place):
                gradient[:, place] += part.gradient(nu[:, place], weights[:, rows])
        return gradient

    @cached_property
    def _each(self) -> list[tuple[Effect, Array, slice]]:
        ends = np.cumsum([0, *self.bins])
        return list(zip(self.parts, self.places, map(slice, ends, ends[1:]), strict=False))


def _side_by_side(parts: Sequence[Array]) -> Array:
    rows = max(map(len, parts))
    return np.hstack([np.broadcast_to(part, (rows, part.shape[1])) for part in parts])
