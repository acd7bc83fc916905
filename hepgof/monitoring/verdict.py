"""What the monitor says about a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal

from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration
from hepgof.inference.pvalues import significance
from hepgof.inference.result import FORMAT_VERSION, plain
from hepgof.inputs.sample import Sample

DEFAULT_FALSE_ALARM = 0.01  # one good batch in 100, which 1000 toys resolve
DEFAULT_MIN_EVENTS = 100  # a share of such a batch is known to 5% at worst
Status = Literal["ok", "alarm", "could not test"]


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """A batch's status. What was not computed is None.

    Attributes:
        false_alarm: The largest p-value that raises an alarm.
        pvalue: Global over all features and channels.
        is_bound: No toy was as extreme, so `pvalue` is an upper bound.
        fired: The most deviant channel.
        suspects: With an alarm, the features at fault, the worst first.
        by_feature: The p-value of each feature alone.
        reason: Why the batch could not be tested.
    """

    false_alarm: float
    events: int | None = None
    pvalue: float | None = None
    is_bound: bool = False
    toys: int | None = None
    fired: str | None = None
    suspects: tuple[str, ...] = ()
    by_feature: Mapping[str, float] = field(default_factory=dict)
    reason: str | None = None

    @property
    def status(self) -> Status:
        """One of "ok", "alarm" and "could not test"."""
        if self.pvalue is None:
            return "could not test"
        return "alarm" if self.pvalue <= self.false_alarm else "ok"

    @property
    def significance(self) -> float | None:
        """The one-sided Z of `pvalue`."""
        return None if self.pvalue is None else significance(self.pvalue, self.toys)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        head = {"format_version": FORMAT_VERSION, "status": self.status, "significance": self.significance}
        return plain(head | vars(self))

    def __repr__(self) -> str:
        if self.pvalue is None:
            return f"could not test: {self.reason}"
        line = f"{self.status}: p {'≤' if self.is_bound else '='} {self.pvalue:.2g}, {self.events:,} events"
        if self.status == "alarm":
            line += f"; suspect {', '.join(self.suspects)}" if self.suspects else f"; seen by {self.fired}"
        return line


def verdict_of(calibration: Calibration, batch: Any, false_alarm: float) -> Verdict:
    """A batch judged by an analysis's calibration, with its methods, nuisances and rate.

    A test of the shape alone throws new toys for a batch of another size.
    """
    size = calibration.reference.size
    if size is not None and isinstance(batch, Sample) and len(batch) != size:
        if len(batch) < (needed := min(size, DEFAULT_MIN_EVENTS)):
            raise HepgofError(f"there are {len(batch)} events, and a test needs {needed}")
        calibration = replace(
            calibration, reference=replace(calibration.reference, size=len(batch)), thrown=None
        )
    result = calibration.evaluate(batch, max_significance=None)
    channels = {name: c.pvalue for part in result.by_method.values() for name, c in part.by_channel.items()}
    by_feature = {}
    for feature in calibration.model.labels:
        if own := [p for name, p in channels.items() if name.startswith(f"FeatureNPLM {feature} σ")]:
            by_feature[feature] = min(len(own) * min(own), 1.0)
    suspects = [
        name for name in sorted(by_feature, key=by_feature.__getitem__) if by_feature[name] <= false_alarm
    ]
    return Verdict(
        false_alarm,
        result.observed,
        result.pvalue,
        result.is_bound,
        result.toys,
        result.method,
        tuple(suspects) if result.pvalue <= false_alarm else (),
        by_feature,
    )


def checked_rate(false_alarm: Any, toys: int | None = None) -> float:
    """A false-alarm rate that is a probability, and that so many toys can resolve."""
    if not (isinstance(false_alarm, Real) and 0 < float(false_alarm) < 1):
        raise HepgofError(f"the false-alarm rate must lie between 0 and 1, not {false_alarm!r}")
    rate = float(false_alarm)
    if toys is not None and 1 / (toys + 1) > rate:
        raise HepgofError(
            f"{toys:,} toys could never raise an alarm at a false-alarm rate of {rate:g}; "
            f"calibrate with {10 / rate:,.0f} toys"
        )
    return rate
