"""What a working group asks after a result: where it is, whether it is the detector, or a systematic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration, prepare, spare_toys
from hepgof.inference.display import html_table, text_table
from hepgof.inference.recommended import suited_to
from hepgof.inference.regions import applied
from hepgof.inference.result import Result, plain
from hepgof.inputs.sorting import as_reference, own_reference
from hepgof.model.base import Observation
from hepgof.model.masking import Mask
from hepgof.model.views.projections import Projection
from hepgof.studies.detector import DetectorCheck
from hepgof.studies.explain import Explanation
from hepgof.studies.locating import Suspect
from hepgof.studies.place import Place
from hepgof.studies.stacks import Estimate, Stack, plot_bins, stacks_for
from hepgof.studies.systematics import Ranking, rank_nuisances
from hepgof.studies.yields import one_of_each, yield_table

_PRINTED = 5  # nuisances


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What lies behind a result. `diagnose` makes one.

    Attributes:
        place: Where the excess or deficit is, with its `region`, `bounds`, `observed` and `expected`.
        detector: Whether the events there gather in some runs, lumi blocks or values of the data's own
            spectators, with a `pvalue` and the `gatherings`. None without such columns, or without a place.
        systematics: The nuisances' `impacts`, ranked by what fixing or freeing each does. None without any.
        stacks: Each region's processes in its bins or leading columns, before and after the fit.
        explanation: That of `explain`, where it adds to the place.
        close_up: For a place in several columns, the first of them with the bounds on the others applied.
        failure: In a command, why there is nothing but the result.
    """

    result: Result
    place: Place | None = None
    detector: DetectorCheck | None = None
    systematics: Ranking | None = None
    stacks: tuple[Stack, ...] = ()
    explanation: Explanation | None = None
    close_up: Projection | None = None
    failure: str = ""

    @property
    def yields(self) -> list[Stack]:
        """One stack of each region before the fit and one after it, for their `yields` and `total`."""
        return one_of_each(self.stacks)

    @property
    def is_discrepant(self) -> bool:
        """Whether the result is at 2σ or more, so that its place is more than the largest fluctuation."""
        return self.result.significance >= 2 or self.result.is_bound

    @property
    def where(self) -> str:
        """The place, as a sentence."""
        if self.place is None:
            return self.failure
        if not (self.is_discrepant or self.place.bounds):
            return "No place stands out."
        return f"{'There is' if self.is_discrepant else 'The largest fluctuation is'} {self.place}."

    @property
    def mask(self) -> Mask | None:
        """What to leave out to test the rest: the runs that the discrepancy gathers in, or else its place."""
        found = self.detector.gatherings if self.detector else ()
        if runs := dict.fromkeys(item.runs for item in found if item.runs):
            return Mask(runs=tuple(runs))
        if self.place is None or not (self.place.bounds or len(self.result.by_region) > 1):
            return None
        return Mask(self.place.bounds, self.place.region or None)

    def yield_table(self) -> list[list[str]]:
        """The yields as text under a header."""
        return yield_table(self.yields)

    def to_dict(self, *, null: bool = True) -> dict[str, Any]:
        """The result's `to_dict` with `where`, `detector`, `systematics` and `yields`, for strict JSON."""
        parts = {"where": self.place, "detector": self.detector, "systematics": self.systematics}
        record: dict[str, Any] = {key: part and part.to_dict() for key, part in parts.items()}
        record |= {"diagnosis_failure": self.failure} if self.failure else {}
        record["yields"] = [stack.to_dict() for stack in self.yields]
        if self.explanation is not None:
            record |= {"features": self.explanation.features, "explanation": self.explanation.to_dict()}
        return self.result.to_dict(null=null) | plain(record)

    def __repr__(self) -> str:
        return f"<Diagnosis: {self.place}>"

    def __str__(self) -> str:
        if self.failure or not self.is_discrepant:
            return self.where
        lines = [f"Where? {self.where}", "  That was chosen after looking, so it is no test."] * bool(
            self.place
        )
        if self.explanation is not None:
            lines += [f"  {line}" for line in self.explanation.beyond_region()]
        if self.detector is not None:
            first, *rest = self.detector.lines
            lines += [f"Is it the detector? {first}", *(f"  {line}" for line in rest)]
        if self.systematics is not None:
            table = text_table(self.systematics.table(self.result)[: 1 + _PRINTED])
            lines += [f"Is it a systematic? {self.systematics.headline}", f"  {self.systematics.caption}:"]
            lines += [f"    {line}" for line in table]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        lines = [self.where, *(self.detector.lines if self.detector else ())]
        tables = [self.yield_table(), *([self.systematics.table(self.result)] if self.systematics else ())]
        return html_table([[line] for line in lines]) + "".join(html_table(t[1:], t[0]) for t in tables)


def diagnose(
    result: Result,
    data: Any,
    reference: Any = None,
    *,
    identities: Mapping[str, Any] | None = None,
    spectators: Mapping[str, Any] | None = None,
    bins: Mapping[str, Sequence[float]] | None = None,
    events: Any = None,
) -> Diagnosis:
    """Find where the data of a result differ, and whether the detector or a systematic can explain it.

    Args:
        data: The data that were tested.
        reference: The `Calibration` that tested them. A reference will do if the methods were the default,
            and a datacard or a workspace is its own.
        identities: Columns that name each data event, such as {"run": ..., "lumi": ..., "event": ...}. With
            named regions, these and the next two arguments are by region, as the data are.
        spectators: Columns that only the data have, such as a trigger bit or the number of vertices.
        events: The data's events, where `data` are their histogram and there are identities or spectators.
        bins: More columns to stack, each with its edges, a number of bins, or None.
    """
    calibration = reference
    if not isinstance(reference, Calibration):
        stated = as_reference(own_reference(data) if reference is None else reference, data)
        calibration = prepare(stated, None, result.toys, result.seed or 0)
    model, suspect = calibration.model, Suspect.of(result, data, calibration, events, identities, spectators)
    observation = model.observe(data) if model.auxiliary.names else None
    worst = sorted(result.by_region, key=lambda name: (name != result.region, result.by_region[name].pvalue))
    binner = plot_bins(model, bins or {}, worst, {suspect.region: suspect.leading()})
    stacks = stacks_for(model, binner, data, _fitted(result, observation))
    place = suspect.place(stacks)
    detector, ranking = (
        suspect.detector(place) if place else None,
        observation and _ranking(result, data, calibration, observation),
    )
    return Diagnosis(result, place, detector, ranking, tuple(stacks), suspect.explanation, suspect.close_up())


def diagnosed(result: Result, data: Any, calibration: Calibration, **about: Any) -> Diagnosis:
    """For a command, which keeps its result even where that cannot be diagnosed, and says why."""
    try:
        return diagnose(result, data, calibration, **about)
    except HepgofError as error:
        return Diagnosis(result, failure=f"The result could not be diagnosed: {error}.")


def _fitted(result: Result, observation: Observation | None) -> Estimate | None:
    """The fit that the result shows, unless that has too many parameters to keep their correlations."""
    if observation is None:
        return None
    if "correlations" not in result.health or len(result.nuisances) != len(observation.fitted):
        return Estimate(observation.fitted, observation.covariance)
    values, errors = np.array([(fit["value"], fit["error"] or 0) for fit in result.nuisances.values()]).T
    return Estimate(values, np.array(result.health["correlations"]) * np.outer(errors, errors))


def _ranking(result: Result, data: Any, calibration: Calibration, observation: Observation) -> Ranking | None:
    if result.fired is None:  # events where the simulation has none, which no nuisance changes
        return None
    methods = applied(suited_to(data, calibration.reference, calibration.methods), observation.model)
    name, key = result.fired
    if name not in methods:
        raise HepgofError(
            f"the result is of {name}, which is no default method; give diagnose its Calibration"
        )
    if observation.model is calibration.model and "statistics" in vars(calibration):
        statistic = calibration.statistics[list(methods).index(name)]
    else:
        statistic = methods[name].tuned(observation.model, spare_toys).freeze(observation.model)
    channels = result.by_method[name].by_channel
    return rank_nuisances(channels[key], statistic, list(channels).index(key), observation)
