"""What the monitor says about a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from hepgof.errors import HepgofError
from hepgof.inference.pvalues import significance
from hepgof.inference.result import FORMAT_VERSION, plain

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
