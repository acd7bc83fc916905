"""How well a test would see a given departure from the reference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration, count_of, prepare
from hepgof.inference.judging import columns_of
from hepgof.inference.pvalues import rank_methods, significance
from hepgof.inference.result import FORMAT_VERSION, plain
from hepgof.inference.toys import Table, part_of_progress, throw
from hepgof.inputs.reference import Reference
from hepgof.method import Method
from hepgof.types import Array, Progress


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """The significances of many trials, at one yield and sample size.

    Attributes:
        size: The reference's expected count, or its fixed size.
        events: The expected number of injected events, or of the alternative's.
        significances: Each trial's Z. None can exceed `highest`.
        toys: The null toys behind each Z.
        ideal: The median Z of the best test for this very alternative, where its density is known.
        by_method: The same for each method alone, if there are several.
    """

    size: float
    events: float
    significances: Array
    toys: int
    ideal: float | None = None
    by_method: Mapping[str, "Outcome"] = field(default_factory=dict)

    @property
    def median(self) -> float:
        """The median Z."""
        return float(np.median(self.significances))

    @property
    def band(self) -> tuple[float, float]:
        """The range of the central 68% of trials."""
        low, high = np.quantile(self.significances, [0.16, 0.84])
        return float(low), float(high)

    @property
    def highest(self) -> float:
        """The largest Z that the toys resolve."""
        return significance(1 / (self.toys + 1))

    @property
    def is_bound(self) -> bool:
        """Whether the median is only a lower bound."""
        return self.median >= self.highest - 1e-9

    @property
    def error(self) -> float:
        """The standard error of the median, from the numbers of trials and of toys."""
        z, tail = self.median, float(special.ndtr(-self.median))
        spread = max(z - self.band[0], self.band[1] - z)
        from_toys = tail * (1 - tail) / self.toys * 2 * np.pi * np.exp(z**2)
        return float(np.sqrt(np.pi / 2 * spread**2 / len(self.significances) + from_toys))

    def power(self, threshold: Any) -> Any:
        """The share of trials with Z above a threshold, or above each of several."""
        return (self.significances > np.asarray(threshold)[..., None]).mean(axis=-1)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        summary = {key: getattr(self, key) for key in ("median", "band", "error", "is_bound")}
        return plain(
            vars(self) | summary | {"by_method": {k: v.to_dict() for k, v in self.by_method.items()}}
        )

    def __repr__(self) -> str:
        sign = "≥" if self.is_bound else "="
        ideal = "" if self.ideal is None else f", ideal {self.ideal:.1f}"
        return (
            f"{self.events:g} events, {self.size:g} in the reference: median Z {sign} "
            f"{self.median:.2f} (68%: {self.band[0]:.2f} to {self.band[1]:.2f}){ideal}"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """One outcome for each sample size and yield, in that order."""

    outcomes: tuple[Outcome, ...]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        return {
            "format_version": FORMAT_VERSION,
            "outcomes": [outcome.to_dict() for outcome in self.outcomes],
        }

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.outcomes))


def sensitivity(
    reference: Reference | Calibration,
    methods: Method | Sequence[Method] | None = None,
    *,
    signal: Any = None,
    alternative: Any = None,
    yields: float | Sequence[float] | None = None,
    sizes: float | Sequence[float] | None = None,
    ratio: Callable[[Array], Array] | None = None,
    trials: int = 200,
    toys: int = 1000,
    rng: Any = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> Sensitivity:
    """The significance that toys would have with a signal added, or if they came from an alternative.

    Args:
        reference: A Reference, or a Calibration, whose methods and toys then serve many studies. Under
            a signal, a model's free parameters are truly at their starting values.
        signal: Events or a distribution, or a histogram for a reference of histograms, added to the data.
        alternative: The same, as the source from which all the data come instead. Events must be
            independent of the reference's, and several times as many as one trial takes.
        yields: The expected events from either, at the reference's own size. An alternative's default is
            the reference's yield.
        sizes: Other sizes of the data set. The yields scale along, and each size throws its own toys.
        ratio: The signal's or alternative's density over the reference's, both normalised to 1, on (n, d)
            events. It gives the ideal Z, and is not needed where both are distributions or histograms.
        trials: How many data sets are tested, at each size and yield.
    """
    if (signal is None) == (alternative is None):
        raise HepgofError("give either signal= (added to the data) or alternative= (the data's source)")
    if signal is not None and yields is None:
        raise HepgofError("a signal needs yields=, its expected number of events")
    if isinstance(reference, Calibration) and methods is not None:
        raise HepgofError("a calibration brings its own methods")
    base = reference if isinstance(reference, Calibration) else prepare(reference, methods, toys, rng)
    instead, trials = signal is None, count_of(trials, "trials")
    if instead and yields is not None and not base.model.tests_rate:
        raise HepgofError("a test of the shape alone fixes the alternative's yield; vary sizes= instead")
    if sizes is not None and yields is not None and not (base.model.tests_rate or base.reference.size):
        raise HepgofError("yields= are at the reference's own size; give the Reference size= or expected=")
    wanted = [None] if yields is None else _numbers(yields, "yields")
    calibrations = [base] if sizes is None else [_resized(base, size) for size in _numbers(sizes, "sizes")]
    steps, outcomes = len(calibrations) * (1 + len(wanted)), []
    reports = (part_of_progress(progress, step, steps) for step in range(steps))
    for calibration in calibrations:
        job, numbers, report = calibration.blind_job, range(calibration.toys), next(reports)
        own = job.model.expected
        injections = [
            job.model.injection(
                alternative if instead else signal,
                own if n is None else n * own / base.model.expected,
                instead,
            )
            for n in wanted
        ]
        if (data := job.model.rehearsal_data(injections[0], base.seed)) is not None:
            job = calibration.job_for(data)
            null = throw(job, numbers, executor, report)
        else:
            null = (
                calibration.blind_toys if calibration is reference else throw(job, numbers, executor, report)
            )
        for injection in injections:
            table = throw(
                replace(job, injection=injection),
                range(len(null), len(null) + trials),
                executor,
                next(reports),
            )
            outcome = _outcome(calibration, table, null, injection.events)
            outcomes.append(replace(outcome, ideal=injection.ideal_significance(job.model, ratio)))
    return Sensitivity(tuple(outcomes))


def _numbers(values: Any, what: str) -> list[Any]:
    array = np.ravel(values)
    if not array.size or array.dtype.kind not in "iuf" or not ((array >= 0) & (array < np.inf)).all():
        raise HepgofError(f"{what} must be one or more numbers, none negative, not {values!r}")
    return array.astype(float).tolist()


def _resized(calibration: Calibration, size: Any) -> Calibration:
    reference = calibration.reference
    reference = (
        replace(reference, expected=size) if calibration.model.tests_rate else replace(reference, size=size)
    )
    return replace(calibration, reference=reference, thrown=None)


def _outcome(calibration: Calibration, trials: Table, null: Table, events: float) -> Outcome:
    columns = columns_of(calibration.blind_job.statistics)
    pvalues = np.ones((len(trials), 1 + len(columns)))  # a trial whose fit failed has found nothing
    for k in np.flatnonzero(~np.isnan(trials.standard).any(axis=1)):
        together, own = rank_methods(trials.standard[k], null.standard, columns)
        pvalues[k] = [standing.pvalue for standing in (together, *own)]
    whole, *parts = (
        Outcome(
            calibration.model.expected,
            events,
            np.array([significance(p, len(null)) for p in column]),
            len(null),
        )
        for column in pvalues.T
    )
    return replace(
        whole, by_method=dict(zip(calibration.names, parts, strict=True)) if len(parts) > 1 else {}
    )
