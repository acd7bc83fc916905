"""The one policy for NaN, None and infinite values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array

_INVALID = "NaN, None or infinite values"


@dataclass(frozen=True)
class Policy:
    """What becomes of NaN, None and infinite values. `fill` is one value, or one for each column."""

    action: Literal["refuse", "drop", "fill"] = "refuse"
    fill: float | Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if self.action not in ("refuse", "drop", "fill"):
            raise HepgofError(f"invalid_values is refuse, drop or fill, not {self.action!r}")
        if (self.action == "fill") != (self.fill is not None):
            raise HepgofError("filling invalid values and a fill value go together; give both or neither")

    def fill_for(self, column: str) -> float:
        """The value that replaces a column's bad ones; NaN where they are to stay."""
        value = self.fill.get(column) if isinstance(self.fill, Mapping) else self.fill
        return np.nan if value is None else value


class Screen:
    """Applies a policy to one sample's events, in any number of parts, and counts what it finds."""

    def __init__(self, names: Sequence[str], policy: Policy) -> None:
        self.names, self.policy = names, policy
        self.invalid, self.touched, self.events = np.zeros(len(names), np.int64), 0, 0

    def __call__(self, values: Array) -> tuple[Array, Any]:
        """(n, d) values under the policy, and the rows that were kept. Call `report` before using them."""
        self.events += len(values)
        finite = np.isfinite(values)
        if finite.all():
            return values, slice(None)
        kept = finite.all(axis=1)
        self.invalid += (~finite).sum(axis=0)
        self.touched += int((~kept).sum())
        if self.policy.action == "drop":
            return values[kept], kept
        return np.where(finite, values, [self.policy.fill_for(name) for name in self.names]), slice(None)

    def report(self, where: str, setting: str = "invalid_values") -> list[str]:
        """Refuse the invalid values that the policy does not cover, and say what became of the others."""
        counts = {name: int(count) for name, count in zip(self.names, self.invalid, strict=True) if count}
        if not counts:
            return []
        left = {name: count for name, count in counts.items() if np.isnan(self.policy.fill_for(name))}
        listing = ", ".join(f"{count:,} in {name!r}" for name, count in (left or counts).items())
        if self.policy.action == "drop":
            return [f"{self.touched:,} events of {where} were dropped for {_INVALID} ({listing})."]
        if left:
            raise HepgofError(
                f"{where} has {_INVALID} in its {self.events:,} selected events ({listing}); "
                f"cut those events, or set {setting} to drop or fill"
            )
        return [f"{_INVALID} were filled in {self.touched:,} events of {where} ({listing})."]
