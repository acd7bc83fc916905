"""Any prediction as weighted points: simulated events, a sample of a density, or the centres of bins."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from hepgof.errors import HepgofError
from hepgof.model.batch import Batch
from hepgof.model.cells import Cells
from hepgof.model.response import Response
from hepgof.model.views.lattice import Lattice
from hepgof.numerics.ragged import Ragged
from hepgof.types import Array

Moment = Literal["weights", "yields", "squares"]
Function = Callable[[Array], Array]  # of (n, d) events with all the columns


class PointBatch(Batch, ABC):
    """B toys as weights on N points. Arrays are (B, N) or, given `cells`, summed in each cell."""

    at: Array  # the response's parameters, from which fits start
    extra: Ragged | None = None  # data events that are not among the points

    @property
    def events(self) -> Ragged:
        """Each toy's data, with all columns. `Points.require_events` says beforehand if they are known."""
        raise HepgofError("this method needs events, not a histogram; use Deviance or LocalScan")

    @property
    @abstractmethod
    def counts(self) -> Array:
        """(B,): the number of data events."""

    @abstractmethod
    def data(self, cells: Cells | None = None) -> Array:
        """The data's counts. Without `cells`, the `extra` events are not among them."""

    @abstractmethod
    def reference(self, cells: Cells | None = None, of: Moment = "weights") -> Array:
        """The reference's signed weights, its yields or its squared weights, where the response is 1."""

    @abstractmethod
    def prediction(self) -> Array:
        """The reference's signed weights at each toy's fitted nuisances; NaN where that fit failed."""

    @property
    def delta(self) -> Array | None:
        """Δ, (B,), if `reference` is at each toy's fitted nuisances already."""
        return None

    @property
    def shares(self) -> Array | None:
        """The factor on a point's terms in a Poisson fit that allows for the reference's own error there."""
        return None

    @property
    def picks(self) -> Ragged | None:
        """The data as rows of the points, if toys take them out of the reference."""
        return None

    @property
    def removed(self) -> Ragged:
        """The points that are not in each toy's reference."""
        return Ragged(np.empty(0, np.int32), np.zeros(len(self) + 1, np.int64))

    @property
    def scale(self) -> Array:
        """(B,): the factor on the weights of the others."""
        return np.ones(len(self))


class Points(ABC):
    """N weighted points, on which `read` puts each batch. A method keeps it from `freeze`; it pickles."""

    labels: tuple[str, ...]  # of the columns
    features: list[int]  # the columns that tests look at
    expected: float  # the nominal yield
    seed: int
    x: Array  # (N, columns)
    yields: Array  # (N,): the data events that each point stands for
    aside: Array  # the shuffled rows of `set_aside`
    response: Response  # how the nuisances change the yields
    columns: Array  # the response's columns at the points
    precision: Array  # of the auxiliary measurements, in the response's parameters
    signed: bool = False  # some weights are negative, so that they differ from the yields
    shares: Array | float = 1.0  # the nominal value of `PointBatch.shares`
    lattice: Lattice | None = None  # where the points are the bins of a histogram, in C order

    def __len__(self) -> int:
        return len(self.x)

    @cached_property
    def shared(self) -> dict[Any, Any]:
        """Work on these points that one method leaves for the next."""
        return {}

    @property
    def set_aside(self) -> Array:
        """The points from which a method may choose its scales and centres, in a random order."""
        return self.x.take(self.aside, axis=0)

    @abstractmethod
    def read(self, batch: Batch) -> PointBatch:
        """A batch of the model, on these points."""

    @abstractmethod
    def weight_sums(self) -> tuple[Array, Array]:
        """Two (N,) terms whose sums over any points have the ratio Σw² / Σw, a simulated event's weight."""

    def sums(self, batch: Batch, f: Function) -> tuple[Array, Array]:
        """Σ f over each toy's data, and the same over its prediction at the fitted nuisances.

        `f` takes (n, columns) events to (n,) or (n, k), which gives two arrays of (B,) or (B, k).
        """
        toys, values = self.read(batch), np.asarray(f(self.x), float)
        observed = toys.data() @ values
        if toys.extra is not None and len(toys.extra.values):
            owners = np.repeat(np.arange(len(toys)), toys.extra.counts)
            np.add.at(observed, owners, np.asarray(f(toys.extra.values), float))
        return observed, toys.prediction() @ values

    def ranges(self, holds: Function, columns: Sequence[int]) -> dict[str, tuple[Any, Any]]:
        """The extent in some columns of the place where `holds` is true."""
        inside = (some := self.set_aside)[holds(some)]
        return {self.labels[j]: (inside[:, j].min(), inside[:, j].max()) for j in columns if len(inside)}

    def require_events(self, method: str) -> None:  # noqa: B027
        """Refuse a method that needs the data's single events, where they are not known."""

    def most_events(self) -> Array | None:
        """(N,): the most data events that a toy can have at each point, if there is a limit."""
        return None

    def common_weights(self) -> Array | None:
        """(N,) weights, if each toy's reference is `scale` times these, less its `picks`."""
        return None

    def drawn_on(self, device: Any, batch: PointBatch) -> tuple[Any, Any, Any] | None:
        """A batch's data, weights and yields as tensors, if the toys can be drawn on that GPU."""
        return None
