"""What the engine asks of a test. A new statistic is one `Method` and one `Statistic`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from hepgof.model.base import Batch, Model
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Values:
    """The statistics of B toys in C channels, each (B, C). NaN marks a failed toy.

    Toys and data are ranked by (statistic - offset) / scale, larger being worse. A statistic whose null
    moves with the sample sizes, or which is small when the fit is bad, says so there and keeps its
    textbook value.
    """

    statistic: Array
    offset: Array | float = 0.0
    scale: Array | float = 1.0
    delta: Array | None = None  # NPLM's Δ, so that τ = statistic + Δ
    converged: Array | None = None  # for fits that give a usable statistic without converging
    fitted: Any = None  # whatever `describe` needs from the fit
    by_region: Array | None = None  # the channels of `Statistic.regions` side by side, as they are ranked


@dataclass(frozen=True, eq=False)
class Description:
    """What one channel adds about the observed data."""

    ndof: float | None = None
    asymptotic_pvalue: float | None = None
    details: dict[str, Any] = field(default_factory=dict)  # arrays, numbers and text, in nested dicts
    alternative: Callable[[Array], Array] | None = None  # the fitted log(data / prediction), on (n, d) events
    notes: tuple[str, ...] = ()  # what a reader of the result should know
    estimate: tuple[Array, Array] | None = None  # the nuisances and their covariance, from a fit of its own


class Statistic(ABC):
    """A method frozen on a model. It turns a batch into statistics, and pickles for other processes."""

    channels: tuple[str, ...]  # a name for each statistic that it gives, such as "Pearson"
    tests_rate: bool = True  # false if it ignores the data's count even where that is predicted
    matched: bool = False  # its null depends on the reference's size, so the data get the toys' size too
    extrapolate: bool = False  # a χ² fitted to its toys may give the asymptotic p-value
    reproducible: bool = True  # a toy's statistic is the same, within rounding, on any machine
    batch_size: int | None = None  # the most toys that it can hold at once on a CPU
    device: str | None = None  # the torch device that it asks for, which each machine finds for itself

    @abstractmethod
    def __call__(self, batch: Any) -> Values:
        """The statistics of a batch from the model that it was frozen on."""

    @property
    def wants_gpu(self) -> bool:
        """Whether it would use a GPU where there is one."""
        return self.device not in (None, "cpu")

    @property
    def regions(self) -> Mapping[str, "Statistic"]:
        """Each region's own statistic, on the same batches, if it has any."""
        return {}

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        """More about the observed data, for each channel."""
        return [Description() for _ in self.channels]

    def only(self, channel: int, value: float) -> tuple["Statistic", int]:
        """The simplest statistic that reaches `value` exactly when this channel does, and its column."""
        return self, channel

    def resolved(self, method: "Method") -> "Method":
        """The settings with any costly choice filled in, for freezing them again."""
        return method


Throw = Callable[[Model, Statistic, range], Values]  # the toy loop, on toys that no calibration uses


class Method(ABC):
    """A test's settings, as a frozen dataclass of numbers, text, tuples, dicts and arrays."""

    binned: ClassVar[bool] = False  # it needs only counts in bins
    unbounded: ClassVar[bool] = False  # it is a search that must also see events outside the simulation

    @abstractmethod
    def freeze(self, model: Model) -> Statistic:
        """Make every choice that needs the reference, and none that needs the data or the seed."""

    def tuned(self, model: Model, throw: Throw) -> "Method":
        """These settings, with those filled in that only toys can choose. The engine freezes the result."""
        return self

    def reserve(self) -> int:
        """How many reference events it needs set aside, never to be pseudo-data."""
        return 0
