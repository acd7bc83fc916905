"""Toys drawn on a GPU: the hashes of `loops` in tensor arithmetic, so the same toys."""

import numpy as np
import torch
from torch import Tensor

from hepgof.model.events.batches import EventBatch
from hepgof.model.sampling.sampler import Picks, PseudoDataSampler, key_of
from hepgof.numerics.device import tensor
from hepgof.numerics.ragged import Ragged

_LOW = 0xFFFFFFFF


class Drawer:
    """Keeps a pool's weights and its latest sampler on the device."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.sampler: PseudoDataSampler | None = None
        self.whole: Tensor | None = None

    def __call__(self, batch: EventBatch, draw: Picks) -> tuple[Tensor, Tensor, Tensor]:
        """The toys' data, reference weights and reference mass, each (B, N)."""
        model, pool = batch.model, batch.model.pool
        if draw.sampler is not self.sampler:
            self.tables = tensor(draw.sampler.tables.astype(np.int64), self.device, torch.int64)
            self.copies = tensor(draw.sampler.copies, self.device)
            self.yields = tensor(pool.yields * batch.stay, self.device, torch.float32)
            self.sizes = tensor(np.abs(pool.weights) * batch.stay, self.device, torch.float32)
            self.positive = None if pool.positive is None else tensor(pool.positive * 2.0**32, self.device)
            self.sampler = draw.sampler  # last, since memory may run out on the way
        toys = torch.arange(draw.first, draw.first + len(batch), device=self.device)
        data = self._picks(draw, toys)
        weights = yields = self.yields * (data == 0)
        if self.positive is not None:
            events = torch.arange(len(pool), device=self.device)
            bits = _hash(_hash(_signed(int(key_of(model.seed, "signs"))), toys)[:, None], events)
            weights = torch.where(_shifted(bits, 32) < self.positive, self.sizes, -self.sizes) * (data == 0)
        if model.normalised:
            scale = (model.total / weights.sum(1, keepdim=True, dtype=torch.float64)).float()
            weights = weights * scale
            yields = weights if self.positive is None else yields * scale
        return data, weights, yields

    def placed(self, batch: EventBatch, rows: Ragged) -> tuple[Tensor, Tensor, Tensor]:
        """The same for a permutation of positive weights, whose few `rows` the host has picked."""
        model = batch.model
        if self.whole is None:
            self.whole = tensor(model.pool.yields, self.device, torch.float32)
        ends = tensor(rows.offsets[1:], self.device, torch.int64)
        toy = torch.searchsorted(ends, torch.arange(len(rows.values), device=self.device), right=True)
        data = torch.zeros(len(batch), len(self.whole), dtype=torch.float32, device=self.device)
        data[toy, tensor(rows.values, self.device, torch.int32)] = 1
        weights = self.whole * (1 - data)
        if model.normalised:
            weights *= (model.total / weights.sum(1, keepdim=True, dtype=torch.float64)).float()
        return data, weights, weights

    def _picks(self, draw: Picks, toys: Tensor) -> Tensor:
        """How often each event is in each toy's data. Draws are made in rounds, until every toy is full."""
        events, device = self.tables.shape[1], self.device
        keys, replica = _hash(_signed(int(draw.key)), toys)[:, None], (toys % len(self.tables))[:, None]
        draws, room = (tensor(part, device, torch.int64)[:, None] for part in (draw.draws, draw.wanted))
        data = torch.zeros(len(toys), events, dtype=torch.float32, device=device)
        first = torch.full(data.shape, 2**31 - 1, dtype=torch.int32, device=device)
        start, step = 0, min(int(draw.draws.max()), int(1.3 * draw.wanted.max()) + 64)
        while bool(((room > 0) & (draws > start)).any()):
            j = torch.arange(start, start + step, device=device).expand(len(toys), -1)
            bits = _hash(keys, j)
            row = _shifted(_shifted(bits, 32) * events, 32)
            entry = self.tables[replica, row]
            row = torch.where((bits & _LOW) < entry[..., 0], row, entry[..., 1])
            first.scatter_reduce_(1, row, j.int(), "amin")
            times = ((first.gather(1, row) == j) & (j < draws)).long()
            if len(self.copies):
                chance = _shifted(_hash(bits, torch.zeros_like(j)), 32).double() / 2**32
                times = times * (self.copies[row] + chance).long()
            times = torch.minimum(times, (room - times.cumsum(1) + times).clamp(min=0))
            data.scatter_add_(1, row, times.float())
            room, start = room - times.sum(1, keepdim=True), start + step
        return data


def _signed(value: int) -> int:
    return value - 2**64 * (value >= 2**63)


def _shifted(z: Tensor, bits: int) -> Tensor:
    """A shift to the right that fills with zeros."""
    return (z >> bits) & (2 ** (64 - bits) - 1)


def _hash(key: Tensor | int, counter: Tensor) -> Tensor:
    z = key + (counter + 1) * _signed(0x9E3779B97F4A7C15)
    z = (z ^ _shifted(z, 30)) * _signed(0xBF58476D1CE4E5B9)
    z = (z ^ _shifted(z, 27)) * _signed(0x94D049BB133111EB)
    return z ^ _shifted(z, 31)
