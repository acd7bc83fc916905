"""A statistic of all regions at once, which gives each region's own value on the way."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from hepgof.method import Description, Statistic, Values
from hepgof.model.base import Batch


class OfAllRegions(Statistic):
    """It has one channel, and one column of `Values.by_region` for each of `names`."""

    names: Sequence[str]

    @property
    def regions(self) -> dict[str, Statistic]:
        return {name: _Column(self, k) for k, name in enumerate(self.names)}

    @abstractmethod
    def describe_region(self, column: int, values: Values) -> Description:
        """More about the observed data in one region."""


class _Column(Statistic):
    def __init__(self, whole: OfAllRegions, column: int) -> None:
        self.whole, self.column, self.channels = whole, column, whole.channels

    def __call__(self, batch: Any) -> Values:
        if self.whole not in batch.shared:
            batch.shared[self.whole] = self.whole(batch)
        values = batch.shared[self.whole]
        return Values(values.by_region[:, [self.column]], fitted=values)

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        return [self.whole.describe_region(self.column, values.fitted)]
