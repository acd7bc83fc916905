"""What a model says of data events that lie where its prediction has none."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hole:
    """The least likely row of data events between two simulated ones."""

    feature: str
    low: float
    high: float
    events: int
    chance: float  # at most, of any row as unlikely in any feature
    region: str | None = None


@dataclass(frozen=True)
class Outside:
    """The data events well beyond the simulation's range, and the hole that could matter most."""

    events: int
    features: list[str]
    hole: Hole | None
