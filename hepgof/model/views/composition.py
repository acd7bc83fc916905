"""Any prediction as a sum of processes in bins, at any values of its parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from hepgof.model.bins.bin_layout import BinLayout
from hepgof.types import Array

# From a region, a column, its data, its simulated values and their yield to bin edges; None leaves it out.
Binner = Callable[[str, str, Array, Array, float], Array | None]


@dataclass(frozen=True, eq=False)
class Composition:
    """P processes in n bins, for plots and tables. A prediction without processes has one, named ""."""

    regions: BinLayout
    processes: tuple[str, ...]
    contents: Callable[[Array], Array]  # from K parameter values to (P, n)
    variances: Array  # (P, n): the nominal's statistical ones, where no parameter stands for them
    data: Array | None = None  # NaN in bins that are not tested
    size: float | None = None  # the yield, where only the shape is predicted
    normalised: bool = False  # the nominal yield is stated, and so has no statistical error
    role: str = "search"  # or that of a `Role`
    refined: Callable[[Array], Array] | None = None  # `contents` from single events: slower, and more exact
    workspace: Mapping[str, Any] | None = None  # the pyhf workspace that it was read from
    poi: str = ""  # the parameter that scales its signal

    def renamed(self, region: str) -> "Composition":
        """As part of a region, whose name goes before those of its own histograms."""
        parts = {": ".join(filter(None, (region, own))): part for own, part, _ in self.regions}
        return replace(self, regions=BinLayout(parts))
