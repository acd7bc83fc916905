"""What the user gave as data and as a reference, sorted into a `Reference` and checked as a pair."""

from typing import Any

from hepgof.errors import HepgofError
from hepgof.inputs.bare import refuse_counts
from hepgof.inputs.reference import Reference, is_workspace, kind_of, require_usable
from hepgof.inputs.sample import Sample


def as_reference(reference: Any, data: Any = None) -> Reference:
    """A Reference as it is, or that of a bare source. Bare events need the data, whose shape they test."""
    if isinstance(reference, Reference):
        return reference
    require_usable(reference)
    if kind_of(reference) != "events":
        return Reference(reference)
    if data is None:
        raise HepgofError("give events as a hepgof.Reference, which says whether their rate is tested")
    if kind_of(data) == "histogram":
        raise HepgofError(
            "the data are a histogram and the reference is not one; wrap bin contents in "
            "hepgof.Histogram, or add up a list or stack of histograms"
        )
    refuse_counts(data, reference)
    size = len(Sample(data))
    if size == 0:
        raise HepgofError("the data have no events; is the selection empty?")
    return Reference(reference, size=size)


def own_reference(data: Any) -> Any:
    """Data that hold their own prediction, as a datacard and a workspace do."""
    if not (is_workspace(data) or (kind_of(data) == "histogram" and hasattr(data, "observations"))):
        raise HepgofError("give a reference too; only a datacard or a pyhf workspace is tested alone")
    return data


def refuse_ambiguous(data: Any, reference: Reference) -> None:
    """Refuse counts that would be taken for events, because their prediction came as a bare array."""
    source = reference.source
    if isinstance(source, Sample) and source.weights is None and source.names is None:
        refuse_counts(data, source.values, reference.expected or reference.size)
