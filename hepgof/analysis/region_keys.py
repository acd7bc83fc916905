"""The keys of a config for its regions, and for its backgrounds from data."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hepgof.analysis.sections import (
    Binning,
    Expression,
    Expressions,
    Names,
    Objects,
    Positive,
    Section,
    lower,
)
from hepgof.errors import HepgofError, suggest


class Category(Section):
    """A region of the test. All share one fit and one global p-value."""

    cuts: Expressions
    """Applied after `preselection` and the top level's `cuts`. No event may pass those of two regions."""
    features: Expressions = Field(default={})
    """Its own, in place of the top level's."""
    objects: Objects = Field(default={})
    """Its own. The top level's apply only where its features do."""
    spectators: Expressions = Field(default={})
    """More, beside the top level's."""
    histogram: Binning | None = None
    """Test it only in these bins, in place of features."""
    split_by: Expressions = Field(default={})
    """Whole numbers that divide it into classes, in place of the top level's."""
    expected: Positive | None = None
    """Scale its prediction to this many events."""
    role: Annotated[Literal["search", "control", "validation", "predicted"], BeforeValidator(lower)] = (
        "search"
    )
    """`control` is only fitted, `predicted` is only tested, and `validation` is neither."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if self.histogram and (self.features or self.objects or self.spectators or self.split_by):
            raise HepgofError(
                "a region with a histogram has no features, objects, spectators or split_by; keep one"
            )
        if self.histogram and self.histogram.expression is None:
            raise HepgofError("the histogram of a region needs an expression")
        return self


class Ratio(Section):
    """The regions C and D of the estimate A = B × C / D. The background's own `cuts` give B."""

    numerator: Expressions
    """The cuts of C, in place of the top level's `cuts`."""
    denominator: Expressions
    """The cuts of D."""


class Background(Section):
    """A process that is factor × (data - simulation) in a sideband. Each region has its own sideband."""

    cuts: Expressions
    """The sideband's, in place of the top level's `cuts`. `preselection` and a region's own apply too."""
    factor: Expression | None = None
    """The transfer factor, or an expression for each event's fake factor."""
    abcd: Ratio | None = None
    """In place of `factor`: measure it in two more regions, with its statistical error."""
    subtract: Names | None = None
    """The simulated processes that are taken off the data; all by default, and none for `[]`."""
    regions: Names | None = None
    """The regions that have this background; all by default."""

    @model_validator(mode="after")
    def _has_factor(self) -> Self:
        if (self.factor is None) == (self.abcd is None):
            raise HepgofError("give either factor or abcd")
        return self


def columns_in(config: Any, region: Category) -> dict[str, str]:
    """The expression of each column that a region has."""
    if region.histogram:
        return {str(region.histogram.expression): str(region.histogram.expression)}
    replaced = [*(config.features if region.features else ()), *(config.split_by if region.split_by else ())]
    kept = {
        name: text
        for name, text in config.columns.items()
        if name not in replaced or name in config.histograms
    }
    return region.features | kept | region.features | region.spectators | region.split_by


def check_regions(config: Any) -> None:
    """Refuse names that are not there, and settings that contradict each other."""

    def require(names: Any, known: Any, what: str, kind: str) -> None:
        for name in (name for name in names or () if name not in known):
            raise HepgofError(f"{what} names the unknown {kind} {name!r}; {suggest(name, known)}")

    for name in config.regions.keys() & config.control_regions.keys():
        raise HepgofError(f"{name!r} is under both regions and control_regions; rename one")
    for nuisance in config.nuisances:
        what = f"nuisance {nuisance.name!r}"
        require(nuisance.regions, [*config.regions, *config.control_regions], what, "region")
        if (nuisance.up or nuisance.down) and (
            names := config.backgrounds.keys() & set(nuisance.processes or ())
        ):
            raise HepgofError(
                f"{what} varies {min(names)!r}, which is made of data; give that a norm instead"
            )
    for name, background in config.backgrounds.items():
        what = f"the background {name!r}"
        require(background.subtract, config.simulation, what, "process")
        require(background.regions, config.regions, what, "region")
        scaled = any(config.regions[region].expected for region in background.regions or config.regions)
        if name in config.simulation or name in config.signals:
            raise HepgofError(f"{name!r} is both a background from data and simulated; rename one")
        if config.expected or config.shape_only or config.exact or scaled:
            raise HepgofError(f"{what} has its own yield and error; leave out expected, shape_only and exact")
    if (config.expected or config.shape_only) and any(region.expected for region in config.regions.values()):
        raise HepgofError("a region has expected; leave out the top level's expected and shape_only")
    for name, region in config.regions.items():
        for key in region.features.keys() & (config.spectators | region.spectators).keys():
            raise HepgofError(f"{key!r} is both a feature and a spectator of the region {name!r}")
    if config.regions and all(region.role in ("control", "validation") for region in config.regions.values()):
        raise HepgofError("no region is tested; give one the role search")
