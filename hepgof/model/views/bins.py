"""Each toy of any model as counts in bins, with their fit by the one binned likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from hepgof.inputs.reference import Reference
from hepgof.inputs.regions import Role
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.counts import BinnedFit
from hepgof.types import Array


class Bins(ABC):
    """A model's bins. A method asks for them in `freeze`, and calls `fit` on each batch."""

    def __init__(self, reference: Reference, regions: BinLayout) -> None:
        self.regions = regions
        self.normalised = reference.expected is not None  # the yield is stated, and so has no error
        self.roles: Mapping[str, Role] = {}  # of the regions that are not masked, where there are several
        self.details: dict[str, Any] = {}  # what a result says of the bins, besides their edges

    @abstractmethod
    def fit(self, batch: Any) -> BinnedFit:
        """The batch's counts, with the parameters that are likeliest for them."""

    def notes(self) -> tuple[str, ...]:
        """What a reader should know of the prediction in these bins."""
        return ()

    def estimate(self, found: BinnedFit) -> tuple[Array, Array] | None:
        """The parameters and covariance of this fit to the data, where they replace the model's own."""
        return None
