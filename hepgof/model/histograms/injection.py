"""A histogram of a signal or an alternative, put into toys."""

from dataclasses import dataclass, replace
from typing import Any

from scipy import special

from hepgof.errors import HepgofError
from hepgof.model.batch import Batch
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.prediction import require_positive
from hepgof.model.histograms.batch import BinnedBatch
from hepgof.model.views.injection import Injection, Ratio
from hepgof.numerics.randomness import stream
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class BinnedInjection(Injection):
    """Events that fall into the bins with these shares."""

    shares: Array

    @classmethod
    def of(cls, source: Any, regions: BinLayout, events: float, instead: bool) -> "BinnedInjection":
        """The injection of histograms with the reference's bins."""
        contents = regions.read(source, "the injected histogram", every=instead).values
        require_positive(regions, contents, "the injected histogram")
        if not contents.any():
            raise HepgofError("the injected histogram is empty")
        return cls(events, instead, contents / contents.sum())

    def __call__(self, model: Any, batch: BinnedBatch) -> Batch:
        mean, size, data = self._means(model, batch.at)[1], model.reference.size, batch.counts.data.copy()
        for row, toy in zip(data, batch.toys or (), strict=True):
            rng = stream(model.seed, "injection", toy)
            row[: len(mean)] = rng.multinomial(size, mean / mean.sum()) if size else rng.poisson(mean)
        return replace(batch, counts=replace(batch.counts, data=data))

    def divergence(self, model: Any, ratio: Ratio | None) -> float:
        null, mean = self._means(model, model.auxiliary.values)
        return float(special.rel_entr(mean, null * model.expected / null.sum()).sum())

    def _means(self, model: Any, at: Array) -> tuple[Array, Array]:
        null = (model.prediction.base * model.prediction.ratio(at))[: len(self.shares)]
        return null, null * self.kept(model) / model.expected + self.events * self.shares
