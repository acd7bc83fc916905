"""The points on which toys are weights: a model's `Points` or, in one dimension, a fine grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hepgof.lazy import DropsCaches
from hepgof.model.base import Batch
from hepgof.model.cells import Cells
from hepgof.model.views.points import PointBatch, Points
from hepgof.numerics.device import WORKSPACE, basis_memory, find_device, tensor
from hepgof.numerics.likelihood import Likelihood, invert
from hepgof.numerics.minimise import Minimum
from hepgof.numerics.randomness import fixed_stream
from hepgof.numerics.threads import serial_numpy
from hepgof.search.bags import Bags
from hepgof.search.basis import KernelBasis
from hepgof.search.columns import Columns
from hepgof.search.lone import LoneLikelihood, is_lone
from hepgof.types import Array

Scale = Callable[[Array], Array]
_OUTLINE = 2000  # points in each part; over three for each centre of the largest default basis


class ScaledPoints(DropsCaches):
    """Some features of a model's points, scaled, on a device.

    Args:
        grid: (low, high, step) in the scaled feature. Each event is shared between its two nearest nodes,
            so that a sum of f over events is that of f's linear interpolation.
    """

    def __init__(
        self,
        view: Points,
        features: Sequence[int],
        scale: Scale,
        device: str,
        grid: tuple[float, float, float] | None = None,
    ) -> None:
        self.view, self.features, self.scale, self.device_name = view, list(features), scale, device
        self.nodes = None
        if grid is not None:
            self.nodes = grid[0] + grid[2] * np.arange(int((grid[1] - grid[0]) / grid[2]) + 2)
        self.batch_size = int(np.clip(WORKSPACE // (16 * len(self)), 1, 2048))

    def __len__(self) -> int:
        return len(self.view if self.nodes is None else self.nodes)

    def scaled(self, x: Array) -> Array:
        """The coordinates of events that have all the model's columns."""
        return self.scale(x[:, self.features])

    @cached_property
    def device(self) -> torch.device:
        """The device on the machine where this now is."""
        return find_device(self.device_name)

    @property
    def on_gpu(self) -> bool:
        """Whether that is a GPU."""
        return self.device.type == "cuda"

    @cached_property
    def coordinates(self) -> Array:
        """Those of the points, on the host."""
        return self.scaled(self.view.x) if self.nodes is None else self.nodes[:, None]

    @cached_property
    def x(self) -> Tensor:
        """The points' coordinates, in float64."""
        return tensor(self.coordinates, self.device)

    @cached_property
    def cells(self) -> Cells | None:
        """The grid, if there is one."""
        return None if self.nodes is None else Cells.of(self.view.x, len(self.nodes), self._position)

    @cached_property
    def yields(self) -> Tensor:
        """The nominal expected count at each point, as a fit weights it."""
        return tensor(self.summed(self.view.yields * self.view.shares), self.device, torch.float32)

    def summed(self, values: Array) -> Array:
        """A value for each of the view's points, on these."""
        return values if self.cells is None else self.cells.sums(values)

    @cached_property
    def response(self) -> Tensor:
        """The nuisances' columns at each point. At a node they are those of all events near it, together."""
        columns, response, cells = self.view.columns, self.view.response, self.cells
        if cells is not None:
            total = cells.sums(self.view.yields)
            filled = np.flatnonzero(total > 0)

            def mean(values: Array) -> Array:
                sums = cells.sums(self.view.yields * values)
                return np.interp(np.arange(len(total)), filled, sums[filled] / total[filled])

            means = np.array([mean(column) for column in columns.T]).reshape(-1, len(total))
            for k, a in enumerate(response.curved):
                means[response.size + k] += mean(columns[:, a].astype(np.float64) ** 2) - means[a] ** 2
            columns = np.ascontiguousarray(means.T)
        return tensor(columns, self.device, torch.float32)

    def outline(self) -> tuple[Array, Array]:
        """A few thousand points with weights that stand for all: the outermost, then a sample of the rest."""
        x, yields = self.coordinates, self.summed(self.view.yields * self.view.shares)
        if len(x) <= 2 * _OUTLINE:
            return x, yields
        distance = ((x - x.mean(axis=0)) ** 2).sum(axis=1)
        order = np.argpartition(distance, -_OUTLINE)
        outermost, rest = order[-_OUTLINE:], order[:-_OUTLINE]
        size = min(max(_OUTLINE, len(x) // 40), 6 * _OUTLINE)
        some = fixed_stream("outline").choice(np.sort(rest), size, replace=False)
        weights = yields[some] * yields[rest].sum() / (yields[some].sum() or 1)
        return np.concatenate([x[outermost], x[some]]), np.concatenate([yields[outermost], weights])

    def columns(self, functions: Callable[[Tensor], Tensor], width: int, share: float = 1.0) -> Columns:
        """Functions of the coordinates, then the nuisances' columns, using a share of the device's memory."""

        def compute(rows: slice) -> Tensor:
            values = functions(self.x[rows])
            return torch.cat([values, self.response[rows]], 1) if self.response.shape[1] else values

        memory = int(share * basis_memory(self.device))
        return Columns(compute, len(self), width + self.response.shape[1], self.device, memory)

    @cached_property
    def nuisance_fit(self) -> "PointFit":
        """The fit of the nuisances alone."""
        return PointFit(self)

    def toys(self, batch: Batch) -> "Toys":
        """A batch, as weights on these points. Methods on the same points share the work."""
        return Toys(self, self.view.read(batch), batch.shared)

    def weights(self, batch: PointBatch) -> "Weights":
        """The batch's data and reference at each point, as a fit weights them."""
        if self.on_gpu and (drawn := self._drawn(batch)):
            return drawn
        put = partial(tensor, device=self.device, dtype=torch.float32)
        if (shares := batch.shares) is not None:
            data, mean = batch.data() * shares, batch.reference() * shares
            pooled = mean + (1 - shares) * (data - mean)  # not 0 where only the data have events
            parts = [put(np.stack([*map(self.summed, part)])) for part in (data, mean, pooled)]
            return Weights(parts[0], parts[1], parts[2])
        yields = put(batch.reference(self.cells, "yields"))
        signed = put(batch.reference(self.cells)) if self.view.signed else yields
        return Weights(put(batch.data(self.cells)), signed, yields)

    def _drawn(self, batch: PointBatch) -> "Weights | None":
        """The weights of toys that can be drawn on the GPU. All grids are summed there from one draw."""
        if (key := ("drawn", self.device, id(self.view))) not in batch.shared:
            batch.shared[key] = self.view.drawn_on(self.device, batch)
        if (drawn := batch.shared[key]) is None:
            return None
        if self.nodes is None:
            return Weights(drawn[0], drawn[1], drawn[2])
        sums = [
            self._grid(by_point(batch.shared, part)).T.contiguous() for part in drawn[: 2 + self.view.signed]
        ]
        return Weights(sums[0], sums[1], sums[-1])

    @cached_property
    def _grid(self) -> Bags:
        assert self.cells is not None
        cell, upper = tensor(self.cells.cell, self.device, torch.int32), tensor(self.cells.upper, self.device)
        rows = torch.arange(len(cell), dtype=torch.int32, device=self.device).repeat(2)
        return Bags(rows, torch.cat([cell, cell + 1]), len(self), torch.cat([1 - upper, upper]))

    def _position(self, x: Array) -> Array:
        assert self.nodes is not None
        steps = (self.scaled(x)[:, 0] - self.nodes[0]) / (self.nodes[1] - self.nodes[0])
        return np.clip(steps, 0, len(self.nodes) - 1)


def by_point(shared: dict[Any, Any], weights: Tensor) -> Tensor:
    """A batch's (B, points) weights as (points, B), made once for all methods."""
    if (key := ("by point", id(weights))) not in shared:
        shared[key] = weights, weights.T.contiguous()  # holding the first keeps its id in use
    return shared[key][1]


@dataclass(eq=False)
class Weights:
    """B toys on P points, each (B, P) in float32."""

    data: Tensor
    reference: Tensor  # signed
    yields: Tensor
    nuisances: Minimum | None = None
    gain: Array | None = None


@dataclass(frozen=True, eq=False)
class Toys:
    """A batch on some points. The `extra` data are not in `weights`, unless there is a grid."""

    points: ScaledPoints
    batch: PointBatch
    shared: dict[Any, Any]

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def weights(self) -> Weights:
        """The toys at each point."""
        points = self.points
        key = (points.device, id(points) if points.nodes is not None else id(points.view))
        if key not in self.shared:
            self.shared[key] = points.weights(self.batch)
        return self.shared[key]

    @cached_property
    def extra(self) -> list[tuple[Tensor, Tensor]]:
        """Each toy's `extra` data: their coordinates, and the nuisances' columns."""
        points, events = self.points, self.batch.extra
        if events is None or points.nodes is not None:
            return []
        x = tensor(points.scaled(events.values), points.device)
        columns = tensor(points.view.response.columns(events.values), points.device, torch.float32)
        return list(zip(x.split(events.counts.tolist()), columns.split(events.counts.tolist()), strict=True))

    @cached_property
    def extra_rows(self) -> tuple[Tensor, Tensor] | None:
        """The `extra` data of all toys in one list, if any: each event's toy, and its coordinates."""
        points, events = self.points, self.batch.extra
        if events is None or points.nodes is not None:
            return None
        toys = tensor(np.repeat(np.arange(len(self)), events.counts), points.device, torch.int64)
        return toys, tensor(points.scaled(events.values), points.device, torch.float32)

    @property
    def nuisances(self) -> Minimum:
        """The fit of the nuisances alone: Δ is -2 times its value."""
        if self.weights.nuisances is None:
            start = tensor(self.batch.at, self.points.device) if self.batch.at.any() else None
            self.weights.nuisances = self.points.nuisance_fit(self, start)
        return self.weights.nuisances

    @property
    def delta(self) -> Array:
        """Δ of each toy, (B, 1); NaN where its fit failed."""
        return self.gain if self.batch.delta is None else self.batch.delta[:, None]

    @property
    def gain(self) -> Array:
        """What the nuisances alone gain on `weights`, (B, 1). A fit's t is its own gain less this."""
        if not self.points.view.response.size:
            return np.zeros((len(self), 1))
        if (weights := self.weights).gain is None:
            found = self.nuisances
            weights.gain = (
                torch.where(found.converged, -2 * found.value, torch.nan).cpu().numpy()[:, None] + 0.0
            )
        return weights.gain

    @property
    def constraint(self) -> tuple[Tensor, Tensor]:
        """The auxiliary measurements' centres and precision, on the device."""
        if (key := ("constraint", self.points.device, id(self.points.view))) not in self.shared:
            parts = self.batch.constraint.center, self.batch.constraint.precision
            self.shared[key] = tuple(tensor(part, self.points.device) for part in parts)
        return self.shared[key]

    def counts(self) -> tuple[Tensor, Tensor]:
        """The data at each point, and the prediction there at each toy's fitted nuisances."""
        points = self.points
        if self.batch.delta is not None:
            data, mean = self.batch.data(points.cells), self.batch.reference(points.cells)
            return tensor(data, points.device), tensor(mean, points.device)
        expected = self.weights.reference
        if points.view.response.size:
            expected = (self.powers(self.nuisances.x) @ points.response.T).exp_().mul_(expected)
        return self.weights.data, expected

    def powers(self, nu: Tensor) -> Tensor:
        """What multiplies the nuisances' columns, in float32."""
        curved = tensor(self.points.view.response.curved, nu.device, torch.int64)
        return torch.cat([nu, nu[:, curved] ** 2 / 2], 1).float()


class PointFit:
    """NPLM's fit on some points, for f = Φ α with the penalty `penalty` |α|² / 2."""

    def __init__(
        self, points: ScaledPoints, basis: KernelBasis | None = None, penalty: float = 0.0, share: float = 1.0
    ) -> None:
        self.points, self.rank, self.penalty = points, basis.rank if basis else 0, penalty
        self.functions = basis.on(points.device) if basis else None
        self.columns = points.columns(self.functions or _nothing, self.rank, share)
        self.curved = tensor(points.view.response.curved, points.device, torch.int64)
        self.guess: tuple[bytes, Tensor] | None = None

    def __call__(self, toys: Toys, nu: Tensor | None) -> Minimum:
        """The minimum for each toy, starting from f = 0 and the nuisances `nu`, or else 0."""
        device, (center, precision) = self.points.device, toys.constraint
        start = torch.zeros(len(toys), self.rank + center.shape[1], dtype=torch.float64, device=device)
        if nu is not None:
            start[:, self.rank :] = nu
        excess = self.columns.excess(toys.weights.data, toys.weights.reference)
        if toys.extra and self.columns.width:
            excess += torch.stack([self._sums(*events) for events in toys.extra])
        likelihood = (LoneLikelihood if is_lone(len(toys), device) else Likelihood)(
            torch,
            self.columns.blocks(len(toys)),
            toys.weights.yields,
            excess,
            self.curved,
            center,
            precision,
            self.penalty,
            precise=self.points.view.lattice is not None,
        )
        return likelihood.fit(start, self._inverse(toys.batch.at), at_zero=nu is None)

    def _sums(self, x: Tensor, response: Tensor) -> Tensor:
        """The columns, summed over some events."""
        totals = [self.functions.total(x)] if self.functions else []
        return torch.cat([*totals, response.sum(0, dtype=torch.float64)])

    @serial_numpy()
    def _inverse(self, at: Array) -> Tensor:
        """The inverse of the expected Hessian where the toys are thrown."""
        if self.guess is None or self.guess[0] != at.tobytes():
            points, view, size = self.points, self.points.view, self.rank + len(at)
            powers = tensor(view.response.powers(at), points.device, torch.float32)
            gram = self.columns.gram(points.yields * torch.exp(points.response @ powers)).cpu().numpy()
            chain = np.eye(len(gram), size)
            chain[np.arange(size, len(gram)), self.rank + view.response.curved] = at[view.response.curved]
            hessian = chain.T @ gram @ chain if len(gram) > size else gram
            hessian[: self.rank, : self.rank] += self.penalty * np.eye(self.rank)
            hessian[self.rank :, self.rank :] += view.precision
            # Two parameters can have one effect, as a free rate in a test of the shape. The curvature
            # between them is then float32's rounding, and a step by its inverse runs away.
            nuisances = np.arange(self.rank, size)
            hessian[nuisances, nuisances] *= 1 + 1e-5
            self.guess = at.tobytes(), tensor(invert(hessian), points.device)
        return self.guess[1]


def _nothing(x: Tensor) -> Tensor:
    return x[:, :0].float()
