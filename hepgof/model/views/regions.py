"""What the engine sees of a model with several regions, and what such a model asks of each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hepgof.errors import HepgofError
from hepgof.model.batch import Batch
from hepgof.model.bins.counts import BinnedFit
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

HELD = 1e6  # times a constraint's precision, so that the data of a region outside the fit do not move it


@dataclass(frozen=True, eq=False)
class Region:
    """A model on which a method is frozen, and which `read` gives its part of each batch of the whole."""

    model: Any
    read: Callable[[Any], Batch]


class Counted(ABC):
    """The regions that are too small or too many for a search of their own, as counts in a few cells."""

    windows: Mapping[str, Array]  # by region, (n, 2): the first cell and the one after the last, among all

    @abstractmethod
    def fit(self, batch: Any) -> BinnedFit:
        """The cells' counts, at the parameters that all regions give."""

    @abstractmethod
    def ranges(self, region: str, window: int) -> dict[str, tuple[float, float]]:
        """The extent of a window in the features; nothing for one that is the whole region."""


class Sharing(ABC):
    """How a model takes part in a fit of parameters that other models have too."""

    batch_size: int  # the most toys whose arrays fit in memory, if no other model's are held

    @abstractmethod
    def glance(self, data: Any) -> tuple["Sharing", Batch, Array]:
        """The data as a batch, at less cost than `observe`: the view that reads it, and a start for fits."""

    @abstractmethod
    def under(self, batch: Any, constraint: GaussianTerm, at: Array) -> Batch:
        """The same toys under another constraint, with their fits starting from `at`."""

    @abstractmethod
    def information(self, at: Array) -> Array:
        """(K, K): the expected information of its data, with a free normalisation profiled."""

    @abstractmethod
    def loss(self, batch: Any, at: Array) -> tuple[Array, Array]:
        """Each toy's negative log-likelihood of its own data at `at`, (B,), and the gradient, (B, K)."""


def profiled(information: Array, size: int) -> Array:
    """The information on the first `size` parameters, if there is a last one that is free."""
    if len(information) == size or not information[-1, -1] > 0:
        return information[:size, :size]
    cross = information[:size, -1]
    own = information[:size, :size] - cross[:, None] * cross / information[-1, -1]
    return own * (abs(own) > 1e-9 * abs(information[:size, :size]))


def require_fitted(names: Any, known: Array, acting: Array) -> None:
    """Refuse a parameter that is `acting` on regions outside the fit, and of which nothing is `known`."""
    for name, measured, acts in zip(names, known, acting, strict=False):
        if acts and not measured:
            raise HepgofError(
                f"{name!r} is free, and acts only on regions that are not fitted; fix or constrain it, "
                "or fit a region that measures it"
            )
