"""The bins of one or more histograms, end to end in one vector."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram, is_whole
from hepgof.inputs.reference import holds_mappings
from hepgof.inputs.sample import Sample
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Contents:
    """Other histograms in these bins."""

    values: Array
    variances: Array  # NaN where none are stored
    covered: Array  # false in masked bins, and in the flow bins and regions that they lack
    masked: Array  # on either side
    layout: "BinLayout"  # with their edges and labels, where it had none
    beyond: float  # what they hold in flow bins of their own
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class BinLayout:
    """Histograms by name, flow bins included. A histogram on its own has the name ""."""

    parts: Mapping[str, Histogram]

    @classmethod
    def of(cls, source: Any) -> "BinLayout":
        """A histogram, or a mapping from names to histograms."""
        named = source if isinstance(source, Mapping) else {"": source}
        return cls({str(name): Histogram.of(part) for name, part in named.items()})

    def __len__(self) -> int:
        return sum(part.values.size for part in self.parts.values())

    def __iter__(self) -> Iterator[tuple[str, Histogram, slice]]:
        """Each region's name, histogram and place in the vector."""
        start = 0
        for name, part in self.parts.items():
            yield name, part, slice(start, start + part.values.size)
            start += part.values.size

    def bin_name(self, index: int) -> str:
        """A bin, for messages."""
        name, part, rows = next(region for region in self if index < region[2].stop)
        return part.bin_name(index - rows.start) + (f" of region {name!r}" if name else "")

    def refuse(self, bad: Array, message: str, values: Array | None = None) -> None:
        """Raise `message` about the first bad bin, with {bin} and {value} filled in."""
        if bad.any():
            index, more = int(bad.argmax()), int(bad.sum()) - 1
            where = self.bin_name(index) + (f", and likewise in {more} more" if more else "")
            message = message.replace("{value}", "" if values is None else f"{values[index]:.6g}")
            raise HepgofError(message.replace("{bin}", where))

    def rows(self, name: str, what: str) -> slice:
        """A region's place in the vector."""
        if name in self._rows:
            return self._rows[name]
        raise HepgofError(
            f"{what} names the unknown region {name!r}; {suggest(name, filter(None, self.parts))}"
        )

    @cached_property
    def _rows(self) -> dict[str, slice]:
        return {name: rows for name, _, rows in self}

    def read(self, source: Any, what: str, *, every: bool = True) -> Contents:
        """Histograms with the same axes, for `every` region or for some of them."""
        if isinstance(source, Sample) or (isinstance(source, Mapping) and "" in self.parts):
            raise HepgofError(f"the reference is binned, so {what} must be a histogram or an array of counts")
        if not isinstance(source, Mapping):
            if len(self.parts) > 1:
                raise HepgofError(f"{what} must map the regions {list(self.parts)} to histograms")
            source = dict.fromkeys(self.parts, source)
        values, variances = np.zeros(len(self)), np.full(len(self), np.nan)
        covered, masked = np.zeros((2, len(self)), bool)
        given, parts, beyond = BinLayout.of(source).parts, dict(self.parts), 0.0
        for name, part in given.items():
            rows, who = self.rows(name, what), f"region {name!r} of {what}" if name else what
            aligned, covers = part.aligned(self.parts[name], who)
            beyond += part.values.sum() - aligned.values.sum()
            aligned = replace(aligned, masked=_mask_of(aligned) | _mask_of(self.parts[name]))
            values[rows] = aligned.values.ravel()
            variances[rows] = np.nan if aligned.variances is None else aligned.variances.ravel()
            masked[rows] = _mask_of(aligned).ravel()
            covered[rows] = covers.ravel() & ~masked[rows]
            parts[name] = aligned
        if every and (missing := [name for name in self.parts if name not in given]):
            raise HepgofError(f"the regions {missing} of the reference are missing from {what}")
        self.refuse(~np.isfinite(values), f"there is a NaN or infinite value in {what}, in {{bin}}")
        if not every:
            message = f"{what} is masked in {{bin}}, and the nominal is not; mask both, or fill it"
            self.refuse(masked & ~np.concatenate([_mask_of(p).ravel() for p in self.parts.values()]), message)
        elif masked.all():
            raise HepgofError(f"every bin is masked, in {what} or in the reference")
        notes = (f"Masked, and so not tested: {self._listed(masked)}.",) if masked.any() else ()
        return Contents(values, variances, covered, masked, BinLayout(parts), beyond, notes)

    def _listed(self, bins: Array) -> str:
        more = int(bins.sum()) - 1
        return self.bin_name(int(bins.argmax())) + (f" and {more:,} more" if more else "")

    def read_counts(self, source: Any, what: str = "the data", unread: Collection[str] = ()) -> Contents:
        """Observed counts. A workspace's may be fractions, as Asimov data are, and have more channels."""
        listed = _observations(source)
        named = source if listed is None else {name: listed[name] for name in self.parts if name in listed}
        if unread and isinstance(named, Mapping):
            empty = {name: 0 * self.parts[name].values for name in unread}
            named = {
                **named,
                **{n: replace(self.parts[n], values=v, variances=None) for n, v in empty.items()},
            }
        found = self.read(named, what)
        counts = np.round(found.values)
        if listed is not None and (found.values >= 0).all() and not is_whole(found.values).all():
            note = (
                "The observations are not whole counts, so the p-value does not hold if they were weighted."
            )
            return replace(found, notes=(*found.notes, note))
        self.refuse(
            ~is_whole(found.values) | (counts < 0),
            f"{what} must be whole, non-negative counts, but have {{value}} in {{bin}}; "
            "give the histogram before any weighting, scaling or subtraction",
            found.values,
        )
        self.refuse(
            (found.variances > 0) & ~np.isclose(found.variances, counts, rtol=1e-5),
            f"{what} are weighted, with a variance of {{value}} that is not the count in {{bin}}; "
            "only the reference can be weighted",
            found.variances,
        )
        return replace(found, values=counts)


def _mask_of(histogram: Histogram) -> Array:
    return np.zeros(histogram.values.shape, bool) if histogram.masked is None else histogram.masked


def _observations(source: Any) -> dict[str, Any] | None:
    """The counts by channel of a datacard, a workspace or its list of observations; otherwise None."""
    if hasattr(type(source), "source_kind") and hasattr(source, "observations"):
        return dict(source.observations)
    if isinstance(source, Mapping) and holds_mappings(source.get("channels")):
        if "observations" not in source:
            raise HepgofError("the workspace has no observations; map its channels' names to counts")
        source = source["observations"]
    if not holds_mappings(source):
        return None
    if not all("name" in entry and "data" in entry for entry in source):
        raise HepgofError("each of a workspace's observations needs a name and data")
    return {entry["name"]: entry["data"] for entry in source}
