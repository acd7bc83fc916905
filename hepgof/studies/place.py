"""Where the excess or deficit is, in the user's names and units."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from hepgof.model.views.lattice import Lattice
from hepgof.studies.box import DiscrepantBox, Sides, find_region
from hepgof.studies.stacks import Stack
from hepgof.studies.yields import with_error


@dataclass(frozen=True)
class Place:
    """A box in one region, or all of that region. It was chosen after looking, so its counts are no test.

    Attributes:
        expected: With the nuisances fitted.
        expected_error: From the simulation's size.
        bounds: The (low, high) of some columns or axes, which may be infinite. Bins without edges lie around
            0, 1, 2, ...
        selection: The same in words; "" for a whole region.
    """

    region: str
    observed: int
    expected: float
    expected_error: float
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    selection: str = ""

    @classmethod
    def of(cls, region: str, box: DiscrepantBox, selection: str | None = None) -> "Place":
        """A box, in its own words unless there are better."""
        text = (selection or box.selection) if box.bounds else ""
        return cls(region, box.observed, box.expected, box.expected_error, box.bounds, text)

    @property
    def excess(self) -> bool:
        """Whether there are more data than expected."""
        return self.observed > self.expected

    @property
    def deviance(self) -> float:
        """G² of its counts, shrunk by the prediction's own variance: a measure for comparing places."""
        mean = max(self.expected, self.expected_error, 1e-3)
        return float(2 * special.kl_div(self.observed, mean) / (1 + self.expected_error**2 / mean))

    def to_dict(self) -> dict[str, Any]:
        """Its fields, and "excess" or "deficit" as its `kind`."""
        return vars(self) | {"kind": "excess" if self.excess else "deficit"}

    def __str__(self) -> str:
        error = self.expected_error if self.expected_error > 0.05 * self.expected else 0
        expected = with_error(self.expected, error) if error or self.expected < 1 else f"{self.expected:,.1f}"
        counts = f"{self.observed:,} observed, {expected} expected"
        kind, region = "an excess" if self.excess else "a deficit", f"the region {self.region}"
        if not self.bounds:
            return f"{kind} in {region if self.region else 'the total'}, at no one place: {counts}"
        return f"{kind}{f' in {region}' * bool(self.region)} at {self.selection}: {counts}"


def place_in(stack: Stack) -> Place:
    """The bins of a stack with data, side by side in each axis, where the counts differ most."""
    assert stack.counts is not None
    bins, lattice, tested = stack.bins, Lattice.of(stack.bins), np.isfinite(stack.counts.ravel())
    names = [
        name or label or f"x{j}" for j, (name, label) in enumerate(zip(bins.names, bins.labels, strict=True))
    ]
    names = names if len(set(names)) == len(names) else [f"x{j}" for j in range(len(names))]
    x, counts, expected, variances = (
        part[tested]
        for part in (lattice.centres, stack.counts.ravel(), bins.values.ravel(), bins.variances.ravel())
    )
    if len(x) < 2 or not expected.any():
        return Place(
            stack.region, round(counts.sum()), float(expected.sum()), float(np.sqrt(variances.sum()))
        )
    sides = Sides(x, counts, x, expected, variances)
    worst = 1.0 * (np.arange(len(x)) == np.argmax((counts - expected) ** 2 / (expected + variances + 1)))
    box = find_region(names, sides, [worst], dict(zip(names, lattice.edges, strict=True)))
    words = []
    for name, (low, high) in box.bounds.items():
        j = names.index(name)
        labels = bins.description["bin_labels"][j]
        if isinstance(bins.edges[j], np.ndarray) and not labels:
            words.append(DiscrepantBox({name: (low, high)}, 0, 0, 0).selection)
            continue
        edges = lattice.edges[j][int(bins.flow[j][0]) :][: bins.shape[j] + 1]
        first, last = (np.searchsorted(edges, [low, high]) - [0, 1]).clip(0, bins.shape[j] - 1)
        span = " to ".join(dict.fromkeys((labels and labels[i]) or f"bin {i}" for i in (first, last)))
        words.append(span if len(names) == 1 and name == "x0" else f"{name}: {span}")
    return Place.of(stack.region, box, " and ".join(words))
