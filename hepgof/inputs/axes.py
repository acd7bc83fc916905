"""Which bin of one histogram's axis is which of another's."""

from dataclasses import dataclass

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis, without its flow bins."""

    edges: Array | None
    labels: tuple[str, ...] | None  # "" for a bin that has none
    filled: Array  # whether each bin holds anything
    growing: bool

    def rows_for(self, reference: "Axis", what: str) -> Array:
        """For each of the reference's bins, the same bin here, or -1 for one that is empty here."""
        if self.labels and reference.labels and self.labels != reference.labels:
            return self._by_label(reference, what)
        ours, theirs, bins = self.edges, reference.edges, len(self.filled)
        both = (self, reference), (reference, self)
        if bins != len(reference.filled):
            hint = "; if these are events, fill a histogram with them" * (ours is None and not self.labels)
            raise HepgofError(f"{what} has {bins} bins and the reference has {len(reference.filled)}{hint}")
        if ours is not None and theirs is not None:
            narrowest = np.nan_to_num(np.diff(theirs).min(), posinf=1)
            if len(moved := np.flatnonzero(~np.isclose(ours, theirs, rtol=0, atol=1e-4 * narrowest))):
                i = moved[0]
                raise HepgofError(f"edge {i} is {ours[i]:.8g} in {what}, {theirs[i]:.8g} in the reference")
        elif any(a.edges is None and a.labels and b.edges is not None and not b.labels for a, b in both):
            raise HepgofError(f"only one of {what} and the reference has categories")
        return np.arange(bins)

    def _by_label(self, reference: "Axis", what: str) -> Array:
        ours, theirs = self._places(what), reference._places("the reference")
        if set(ours) != set(theirs) and not (self.growing and set(ours) < set(theirs)):
            raise HepgofError(
                f"only {what} has the categories {sorted(set(ours) - set(theirs))}, "
                f"only the reference has {sorted(set(theirs) - set(ours))}; "
                "give both the same categories, even where they are empty"
            )
        return np.array([ours.get(label, -1) for label in reference.labels or ()])

    def _places(self, what: str) -> dict[str, int]:
        """Each label's bin. Spare bins, with no label and no content, have no place."""
        places: dict[str, int] = {}
        for row, label in enumerate(self.labels or ()):
            if label in places or (not label and self.filled[row]):
                fault = f"repeats the label {label!r}" if label else "has no label"
                raise HepgofError(
                    f"bin {row} of {what} {fault}, so both sides need the same labels in one order"
                )
            if label:
                places[label] = row
        return places
