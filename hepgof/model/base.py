"""What the engine asks of a null hypothesis, whatever its source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from hepgof.errors import HepgofError
from hepgof.inputs.overlap import shared_events
from hepgof.inputs.reference import Reference
from hepgof.inputs.regions import Role, sidebands_of
from hepgof.inputs.sample import Sample
from hepgof.model.batch import Batch
from hepgof.model.views.bins import Bins
from hepgof.model.views.cdf import Cdf
from hepgof.model.views.comparison import Comparison
from hepgof.model.views.composition import Binner, Composition
from hepgof.model.views.injection import Injection
from hepgof.model.views.outside import Outside
from hepgof.model.views.points import Points
from hepgof.model.views.regions import Counted, Region, Sharing
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

if TYPE_CHECKING:
    from hepgof.model.auxiliary.measurements import Auxiliary


@dataclass(frozen=True, eq=False)
class Observation:
    """The data, checked and made ready for the methods, with the toys that are valid for them."""

    model: "Model"  # the model that draws those toys: the same one, or one that has seen the data
    at: Array  # the parameter values at which it draws them
    reason: str | None  # why the blind toys do not serve; None where they do
    batch: Batch
    matched: Batch  # the same data, against a reference thinned as a toy's is
    count: int  # observed events
    fitted: Array  # the parameters, fitted to the data and the auxiliary measurements
    covariance: Array
    gain: float = 0.0  # the part of Δ that taking the reference to `at` has already won
    regions: Mapping[str, tuple[int, float]] = field(default_factory=dict)  # observed and expected in each


class Model(ABC):
    """A `Reference` made ready to draw toys from one seed. It pickles, for other processes."""

    reference: Reference
    seed: int
    auxiliary: "Auxiliary"  # the parameters' names, and their fit to the auxiliary measurements
    expected: float  # the nominal yield
    blind: bool = True  # whether toys can be drawn before the data are seen
    data_digest: str = ""  # a digest of the data, where its toys are made from them
    continuous: bool = False  # it is known to put no mass on single values, such as whole numbers
    labels: tuple[str, ...] = ()  # the columns of its events, if it has any
    column_names: tuple[str, ...] | None = None  # those that a file of data must have, if they are named
    scheme: str  # how toys are drawn, in a few words
    batch_size: int  # how many toys to draw at once
    notes: tuple[str, ...] = ()  # what the user should know about the reference
    roles: Mapping[str, Role] = MappingProxyType({})  # of its regions that are not masked
    has_regions: bool = False  # methods that are not binned are frozen on its `regions`
    states_constraints: bool = False  # its source brings its own constraints, as a workspace does

    @property
    def tests_rate(self) -> bool:
        """Whether the data's count is predicted, and so tested."""
        return self.reference.size is None

    @property
    def limits(self) -> Any:
        """The parameters' lower and upper limits, each (K,); None if they have none."""
        return None

    @abstractmethod
    def draw(self, toys: Sequence[int], at: Array) -> Batch:
        """These toys, with the parameters truly at `at` and the auxiliary data redrawn.

        They are a range of numbers or, for far tails, `Drifting` toys that bring their own random numbers.
        """

    @abstractmethod
    def observe(self, data: Any) -> Observation:
        """Check the data against the reference, fit the parameters, and decide which toys are valid."""

    def bins(self, bins: Any = None) -> Bins:
        """The data and the prediction in bins: its own, or those of a checked `bins` setting."""
        raise HepgofError("this reference cannot be put into bins; use another method")

    def cdf(self) -> Cdf:
        """The data's and the reference's distribution functions, for the methods that compare them."""
        raise HepgofError("this reference has no distribution function; use Deviance")

    @abstractmethod
    def points(self) -> Points:
        """The prediction as weighted points, on which a method reads each batch."""

    def regions(self) -> Mapping[str, Region]:
        """The regions that get methods of their own, where it `has_regions`."""
        return {}

    def counted(self) -> Counted | None:
        """The other regions, if there are or can be any."""
        return None

    def alone(self, region: str, data: Any) -> tuple["Model", Any]:
        """One of its `regions` and that region's data, with what all the others say of its parameters."""
        return self, data

    def sharing(self) -> Sharing:
        """Its side of a fit with other regions."""
        raise HepgofError("this reference cannot be one of several regions; test it alone")

    def outside(self, batch: Batch) -> Outside | None:
        """The observed events where the prediction has none, if no toy could show such events."""
        return None

    def observe_pooled(self, data: Any, same_choices: bool = False) -> Observation:
        """As `observe`, but with toys that divide the data and a finite simulation anew.

        Those hold in the far tail too, where toys from the simulation alone are bounded by its events. With
        `same_choices`, events that `observe` keeps from its toys stay so, and searches freeze as before.
        """
        return self.observe(data)

    def require_data(self, sample: Sample) -> None:
        """Refuse events that cannot be the data of this test."""
        if sample.weights is not None and (sample.weights != 1).any():
            raise HepgofError(
                "the data have weights other than 1; only the reference can be weighted"
                '. If a column such as `w` is no weight, list it in Reference(features=), or read(weight="1")'
            )
        if self.reference.size not in (None, len(sample)):
            raise HepgofError(
                f"the data have {len(sample)} events, but the reference has size={self.reference.size}"
            )
        self.auxiliary.require_disjoint(sample)
        for name, sideband in sidebands_of(self.reference).items():
            if count := shared_events(sample, sideband):
                raise HepgofError(
                    f"{count} data events are also in the sideband of {name!r}; make the selections exclusive"
                )

    def rehearsal(self) -> "Model":
        """For a model that is not blind: one whose toys serve studies before unblinding.

        Free parameters are at their starting values in those toys.
        """
        return self

    @abstractmethod
    def injection(self, source: Any, events: float, instead: bool) -> Injection:
        """What adds so many events from a source of the reference's form to each toy, or replaces its own."""

    def rehearsal_data(self, injection: Injection, seed: int) -> Any:
        """Data from an alternative, if a real test of such data would throw its toys at their fit."""
        return None

    @abstractmethod
    def comparison(self, data: Any) -> Comparison:
        """The data beside the prediction that is fitted to them."""

    def compositions(self, data: Any, binner: Binner) -> Iterator[Composition]:
        """Its processes in its own bins, or in those that `binner` gives each column. Blind data are None."""
        return iter(())

    def remeasured(self, batch: Batch, constraint: GaussianTerm) -> Batch:
        """The observed batch, had the auxiliary measurements given this constraint."""
        return replace(batch, constraint=constraint)

    def health(self) -> dict[str, Any]:
        """Checks of the reference, as plain JSON values."""
        return {}
