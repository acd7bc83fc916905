"""The keys of analysis.yaml. Their docstrings are the config reference."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from hepgof.analysis.region_keys import Background, Category, check_regions
from hepgof.analysis.sections import (
    Binning,
    Expression,
    Expressions,
    Names,
    Objects,
    Positive,
    Section,
    Text,
    as_list,
    lower,
)
from hepgof.errors import HepgofError, suggest
from hepgof.inference.far_tail import stated_significance
from hepgof.inputs.objects import checked_objects, require_features
from hepgof.io.invalid import Policy
from hepgof.model.masking import Mask


class SumOfWeights(Section):
    """Where the sum of generator weights before any cut comes from. A bare number is `value`."""

    value: Positive | None = None
    """The sum itself, for all of the sample's files."""
    events: Expression | None = None
    """Sum this over every entry, such as `genWeight` or `1`. Right only if the files were not skimmed."""
    tree: Text | None = None
    """A tree in each file that records the sum, such as `Runs`."""
    branch: Text | None = None
    """That tree's branch, such as `genEventSumw`."""
    histogram: Text | None = None
    """A histogram in each file that records the sum."""
    bin: Annotated[int, Field(ge=1)] = 1
    """That histogram's bin, counting from 1."""

    @classmethod
    def spelled_out(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"value": value}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [self.value, self.events, self.tree, self.histogram]
        if given.count(None) != 3 or (self.tree is None) != (self.branch is None):
            raise HepgofError("give a number, or one of: events, tree with branch, histogram")
        return self


class Ntuples(Section):
    """The data's files. A bare path or list of paths is `files`."""

    files: Names = []
    """ROOT or parquet files: paths from the config's folder, globs or URLs, each with an optional `:tree`.
    `$NAME` is an environment variable."""
    tree: Text | None = None
    """The TTree or RNTuple, where the files' names give none."""
    fileset: Text | None = None
    """A coffea fileset as a JSON file, in place of `files`."""
    dataset: Text | None = None
    """The fileset's dataset, or a pattern such as `SingleMuon*`. By default the sample's own name."""
    metadata: dict[str, Any] = {}
    """Passed to your processor in `events.metadata`."""
    define: Expressions = {}
    """Definitions that replace the common ones for this sample."""
    cuts: Expressions = {}
    """Cuts for this sample alone, in every region."""

    @classmethod
    def spelled_out(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"files": value}

    @model_validator(mode="after")
    def _has_files(self) -> Self:
        if bool(self.files) == bool(self.fileset):
            raise HepgofError("give either files or fileset")
        return self


class Simulated(Ntuples):
    """A simulated process. It takes every key of the data, and these."""

    weight: Expression | None = None
    """Each event's whole weight, the generator's included. It multiplies a processor's weights."""
    cross_section: Positive | None = None
    """Scales the weights by cross_section × luminosity / sum_of_weights. Without it they give the yield."""
    sum_of_weights: SumOfWeights | None = None
    """Needed with `cross_section`."""

    @model_validator(mode="after")
    def _has_normalisation(self) -> Self:
        if (self.cross_section is None) != (self.sum_of_weights is None):
            raise HepgofError(
                "cross_section and sum_of_weights go together; the latter is a number, {events: genWeight} "
                "for unskimmed files, or {tree: Runs, branch: genEventSumw}"
            )
        return self


class Variation(Section):
    """One side of a nuisance. It states only what differs from the nominal."""

    weight: Expression | None = None
    """Replaces the process's `weight`."""
    factor: Expression | None = None
    """Multiplies the weight."""
    shift: Expressions = {}
    """New values for branches or definitions, from the nominal ones. They apply before the cuts."""
    files: Names = []
    """A separate sample, for one process."""
    tree: Text | None = None
    """Another tree, in those files or in each process's own."""
    cross_section: Positive | None = None
    """The separate sample's; by default the nominal's."""
    sum_of_weights: SumOfWeights | None = None
    """The separate sample's; by default found as for the nominal."""

    @property
    def separate(self) -> bool:
        """Whether it has events of its own."""
        return bool(self.files or self.tree)

    @model_validator(mode="after")
    def _differs(self) -> Self:
        if not (self.separate or self.weight or self.factor or self.shift):
            raise HepgofError("give weight, factor, shift, files or tree")
        if not self.separate and (self.cross_section or self.sum_of_weights):
            raise HepgofError("cross_section and sum_of_weights belong to a separate sample; use factor")
        return self


class Uncertainty(Section):
    """A nuisance parameter ν, in sigmas. Entries with one name are one parameter."""

    name: Text
    """An entry with no effect of its own sets `at`, `measured` or `free` for a processor's variation."""
    norm: float | None = None
    """The yield scales by exp(norm × ν), so 2.5% is 0.025. Above 1 it needs `free` or a stated constraint."""
    up: Variation | None = None
    """The simulation at +`at` sigmas. With one side only, the effect's logarithm is mirrored."""
    down: Variation | None = None
    """The simulation at -`at` sigmas."""
    processes: Names | None = None
    """The processes that it acts on; by default all that are simulated."""
    regions: Names | None = None
    """The regions and control regions in which it acts; all by default."""
    at: Positive = 1.0
    """How many sigmas `up` and `down` are from the nominal."""
    measured: float = 0.0
    """The auxiliary estimate of ν."""
    free: bool = False
    """Drop the unit Gaussian, so that only data and control regions determine ν."""


class Region(Section):
    """A control region, whose data are fitted to constrain the nuisances."""

    cuts: Expressions
    """Applied after `preselection`. No event may pass these and another region's."""
    histogram: Binning = Binning(expression="0", edges=[-1, 1])
    """Its bins; by default one count."""


class Masking(Section):
    """What `hepgof mask` leaves out. To exclude data from the test itself, use `cuts`."""

    window: dict[Text, Any] = {}
    """Columns or axes with their `[low, high]`; `null` is an open end. What is within all is left out."""
    region: Text | None = None
    """The only region in which the window acts. Without a window, all of that region is left out."""
    runs: Names = []
    """Runs whose data are left out: numbers, or ranges such as `3-7`."""
    luminosity: Positive | None = None
    """The share of the luminosity that the other runs have. Without it, the rate floats."""

    @model_validator(mode="after")
    def _is_a_mask(self) -> Self:
        Mask.of(**self.model_dump())
        return self


class Config(Section):
    """The top level."""

    title: Text = "hepgof analysis"
    """The report's heading."""
    data: Ntuples
    """The observed events."""
    simulation: Annotated[dict[Text, Simulated], Field(min_length=1)]
    """The processes by name, or a single one without a name."""
    signals: dict[Text, Simulated] = {}
    """Processes that are not in the prediction, for `hepgof sensitivity` and `hepgof workspace`."""
    tree: Text | None = None
    """The tree of samples that name none; by default `Events`, or a file's only tree."""
    luminosity: Positive | None = None
    """In the inverse of the cross sections' unit."""
    expected: Positive | None = None
    """Scale the whole prediction to this many events in the search region."""
    shape_only: bool = False
    """Ignore the rate. The toys then need the data's count, so they cannot be thrown blind."""
    exact: bool = False
    """In binned tests, take the prediction to have no statistical error."""
    processor: Text | None = None
    """Your coffea processor, as `file.py:Class` or `module:Class`. Its columns are names in expressions."""
    processor_options: dict[str, Any] = {}
    """Keyword arguments for that class."""
    layout: Annotated[Literal["flat", "nanoaod", "physlite", "delphes"], BeforeValidator(lower)] = Field(
        "flat", alias="schema"
    )
    """The coffea schema that the processor expects."""
    define: Expressions = {}
    """Names for use in any expression."""
    preselection: Expressions = {}
    """Cuts for every region."""
    cuts: Expressions = {}
    """The search region's cuts, or those that all `regions` share."""
    regions: dict[Text, Category] = {}
    """Several regions by name, in place of one search region."""
    split_by: Expressions = {}
    """Whole numbers, such as counts of jets. Each combination of their values is tested as a region."""
    backgrounds: dict[Text, Background] = {}
    """Processes that are estimated from data, by name."""
    features: Expressions = {}
    """The columns that unbinned methods look at. With a processor, by default all but the spectators."""
    spectators: Expressions = {}
    """Columns that are only plotted or binned."""
    data_spectators: Expressions = {}
    """Columns that only the data have, such as a trigger bit, in which a discrepancy may gather."""
    objects: Objects = {}
    """Particles, jets and missing momentum by name, whose masses, distances and sums the search then scans.
    Each maps `pt`, `eta`, `phi` and `mass`, or `px`, `py`, `pz` and `energy`, to a feature or a number.
    The mass is 0 by default. One without `eta` or `pz` is missing momentum."""
    event_numbers: Names | None = None
    """Branches that identify a data event. By default those present of `run`, `luminosityBlock`, `event`,
    `runNumber`, `lumiBlock` and `eventNumber`."""
    histograms: dict[Text, Binning] = {}
    """Histograms by name. A binned method without `bins` of its own tests each."""
    invalid_values: Annotated[Literal["refuse", "drop", "fill"], BeforeValidator(lower)] = "refuse"
    """What becomes of selected events with NaN, None or infinite columns, in data and simulation alike."""
    fill_value: float | dict[Text, float] | None = None
    """For `fill`: one value, or a value for each column."""
    nuisances: list[Uncertainty] = []
    """The systematic uncertainties."""
    constraints: Annotated[list[Any], BeforeValidator(as_list)] = []
    """Stated measurements of the nuisances, each as `Class: {settings}`."""
    control_regions: dict[Text, Region] = {}
    """Control regions by name."""
    methods: Annotated[list[Any], BeforeValidator(as_list)] = []
    """Each is `Class` or `Class: {settings}`. By default the recommended set, and G² on each histogram."""
    mask: Masking | None = None
    """What `run` leaves out in a second test, of the rest."""
    toys: Annotated[int, Field(ge=1, le=100_000_000)] = 1000
    """How many toys to throw."""
    max_significance: Annotated[float | None, BeforeValidator(stated_significance)] = 6
    """Where the toys run out, the p-value is followed further, up to this Z. `none` gives plain toys."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Fixes every toy."""
    output: Text = "output"
    """The output folder, from the config's folder."""
    chunk_size: Annotated[int, Field(ge=1)] = 200_000
    """Entries read at a time."""
    skip_unreadable: bool = False
    """Carry on without simulated files that cannot be read. The result lists them."""

    @classmethod
    def spelled_out(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        forms = {"simulation": _by_process, "max_significance": lambda z: "none" if z is None else z}
        return {key: forms.get(str(key).lower(), lambda same: same)(item) for key, item in value.items()}

    @property
    def columns(self) -> dict[str, str]:
        """Every column's expression: the features, the spectators, then what only histograms need."""
        columns = self.features | self.spectators | self.split_by
        for name, binning in self.histograms.items():
            columns.setdefault(name, binning.expression or name)
        return columns

    @property
    def policy(self) -> Policy:
        """What becomes of invalid values."""
        return Policy(self.invalid_values, self.fill_value)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not (self.features or self.histograms or self.processor or self.regions or self.split_by):
            raise HepgofError("there is nothing to test; give features, histograms or a processor")
        if shared := self.features.keys() & self.spectators.keys():
            raise HepgofError(f"{min(shared)!r} is both a feature and a spectator")
        if (objects := checked_objects(self.objects)) and (self.features or not self.processor):
            require_features(objects, self.features, self.columns)
        for name, binning in self.histograms.items():
            if binning.expression not in (None, self.columns[name]):
                raise HepgofError(
                    f"the histogram {name!r} has a column's name and another expression; rename it"
                )
        if self.expected and self.shape_only:
            raise HepgofError("give expected or shape_only, not both")
        if self.shape_only and self.control_regions:
            raise HepgofError(
                "control regions need a predicted rate; replace shape_only by a free norm nuisance"
            )
        _ = self.policy
        check_regions(self)
        for name in self.signals.keys() & self.simulation.keys():
            raise HepgofError(f"{name!r} is both a signal and a simulated process; keep one")
        if any(p.cross_section for p in (self.simulation | self.signals).values()) != bool(self.luminosity):
            raise HepgofError("luminosity and a process's cross_section go together")
        for name, region in self.control_regions.items():
            if region.histogram.expression is None:
                raise HepgofError(f"the histogram of the control region {name!r} needs an expression")
        for nuisance in self.nuisances:
            self._check_nuisance(nuisance, [*self.simulation, *self.backgrounds])
            if not (nuisance.norm is not None or nuisance.up or nuisance.down or self.processor):
                raise HepgofError(f"nuisance {nuisance.name!r} has no effect: give it norm, up or down")
        return self

    def _check_nuisance(self, nuisance: Uncertainty, processes: Collection[str]) -> None:
        for name in nuisance.processes or ():
            if name not in processes:
                hint = suggest(name, processes)
                raise HepgofError(f"nuisance {nuisance.name!r} names the unknown process {name!r}; {hint}")
        if abs(nuisance.norm or 0) > 1 and not (nuisance.free or self.constraints):
            raise HepgofError(
                f"nuisance {nuisance.name!r} has norm {nuisance.norm:g}, which leaves the yield almost "
                "free; write 2.5%, or a lnN of 1.025, as 0.025, or else set free: true"
            )


def _by_process(value: Any) -> Any:
    """A single process, given without a name, as a mapping of one."""
    keys = {str(key).lower() for key in value} if isinstance(value, dict) else {"files"}
    single = keys & (Simulated.model_fields.keys() - {"metadata"})
    return {"simulation": value} if single and value is not None else value
