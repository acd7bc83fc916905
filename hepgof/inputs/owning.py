"""A reference's own copies of its input, so that it does not change when the caller's arrays do."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.inputs.histogram import Histogram
from hepgof.inputs.sample import Sample


def own_events(sample: Sample, *earlier: Sample) -> Sample:
    """The sample, with copies of the caller's arrays. Rows equal to an `earlier` sample's are held once."""
    sample = copy.copy(sample)
    for other in earlier:
        if sample.values is other.values or _equal(sample.values, other.values):
            sample.values, sample.lent = other.values, sample.lent - {"values"}
            break
    for key in sample.lent:
        setattr(sample, key, copy.copy(getattr(sample, key)))
    return sample.released()


def own_bins(source: Any) -> Any:
    """A histogram, or a mapping from names to histograms, as new `Histogram`s."""
    if isinstance(source, Mapping):
        return {name: own_bins(part) for name, part in source.items()}
    return replace(source) if isinstance(source, Histogram) else Histogram.of(source)


def _equal(first: Any, second: Any) -> bool:
    return first.shape == second.shape and all(
        np.array_equal(first[rows], second[rows]) for rows in (slice(100), slice(None))
    )
