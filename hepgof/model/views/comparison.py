"""The observed data beside the fitted prediction, for saying where they differ."""

from abc import ABC, abstractmethod

from hepgof.inputs.sample import Sample
from hepgof.types import Array


class Comparison(ABC):
    """Both sides as events with the same named columns. A bin is one event at its centre."""

    data: Sample  # weighted with their counts, where they are bins
    points: Sample  # the prediction's, whose weights `fitted` gives
    features: tuple[str, ...]  # the columns that tests look at
    variances: Array | None = None  # of the points' fitted weights, where those are not single events'
    edges: dict[str, Array]  # of the columns that are known only in bins

    @abstractmethod
    def fitted(self, f: Array | float) -> Array:
        """The points' weights times exp(f), with the nuisances fitted beside that f."""

    def as_tested(self, x: Array) -> Array:
        """Events as a method's fitted f takes them."""
        return x
