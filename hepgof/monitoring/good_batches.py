"""The monitor's toys: batches drawn from the events of the good runs."""

from dataclasses import dataclass

import numpy as np

from hepgof.model.base import Batch
from hepgof.model.sampling.sampler import PseudoDataSampler, set_aside_count
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.randomness import stream
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class GoodBatch(Batch):
    """Each toy's rows among the good events, (B, size)."""

    rows: Array
    seed: int


class GoodBatches:
    """Draws `size` of `count` events without replacement, and never those that are set aside."""

    def __init__(self, count: int, size: int, seed: int) -> None:
        self.size, self.seed, self.batch_size = size, seed, int(np.clip(2**23 // size, 8, 2048))
        self.set_aside = stream(seed, "design").choice(count, set_aside_count(count), replace=False)
        rates = np.full((1, count), size / (count - len(self.set_aside)))
        rates[:, self.set_aside] = 0
        self.sampler = PseudoDataSampler.split(rates)

    def draw(self, toys: range, at: Array) -> GoodBatch:
        """These toys. There are no parameters."""
        picks = self.sampler.draw(self.seed, "toys", toys, np.full(len(toys), self.size)).rows
        nothing = GaussianTerm(np.empty((len(toys), 0)), np.empty((1, 0, 0)))
        return GoodBatch(nothing, toys, picks.values.reshape(len(toys), -1), self.seed)
