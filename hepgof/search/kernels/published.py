"""The kernel statistic of Letizia et al., arXiv 2204.02317."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from hepgof.errors import HepgofError
from hepgof.lazy import DropsCaches
from hepgof.method import Description, Method, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.model.views.points import Points
from hepgof.numerics.device import basis_memory, check_device, tensor
from hepgof.numerics.minimise import Minimum, minimise
from hepgof.numerics.threads import serial_numpy
from hepgof.search.basis import Functions, KernelBasis
from hepgof.search.columns import Columns
from hepgof.search.kernels.function import KernelFunction
from hepgof.search.kernels.sums import DenseSums, SparseSums, Whole
from hepgof.search.points import ScaledPoints, Toys
from hepgof.search.settings import require_positive

MAX_CENTERS = 20_000  # their kernel matrix then takes 3.2 GB
_NODES_PER_WIDTH = 48  # linear interpolation then misses a kernel by 1 / (8 × 48²) of its height
_TOLERANCE = 0.01  # in the quadratic that gives α, which is on the scale of t
_DROPPED = 0.015  # smaller than for the converged fit: this t counts a silenced direction 2.4 times


@dataclass(frozen=True)
class PublishedNPLM(Method):
    """One Newton step of a weighted logistic loss from f = 0, as Falkon takes it, and t at that f.

    With K the kernel between the N events and the centres, W = 1 and s = 1 on data, and W = w and s = -w on
    the reference:

        α = 2 (Kᵀ W K + 4 N λ K_MM)⁻¹ Kᵀ s        t = 2 [Σ_data f - Σ_reference w (exp f - 1)]

    The paper has no nuisances. Here they are fitted first, which gives Δ, and the reference is reweighted.

    Args:
        sigma: The width, in the features' own units.
        centers: How many are drawn, uniformly, from the reference.
        penalty: λ.
        device: "auto", "cpu" or "cuda".
    """

    sigma: float
    centers: int = 1000
    penalty: float = 1e-6
    device: str = "auto"

    unbounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_device(self.device)
        require_positive(sigma=[self.sigma], centers=[self.centers], penalty=[self.penalty])
        if self.centers % 1 or self.centers > MAX_CENTERS:
            raise HepgofError(f"centers must be a whole number up to {MAX_CENTERS:,}, not {self.centers}")

    def reserve(self) -> int:
        return int(self.centers)

    def freeze(self, model: Model) -> "NewtonStep":
        with serial_numpy() if self.centers <= 2000 else nullcontext():  # larger bases gain from threads
            return NewtonStep(self, model.points())


class NewtonStep(Statistic, DropsCaches):
    """The published statistic on one basis."""

    matched = True
    extrapolate = True

    def __init__(self, method: PublishedNPLM, view: Points) -> None:
        view.require_events("PublishedNPLM")
        self.channels, self.penalty = (f"published NPLM σ={method.sigma:.3g}",), method.penalty
        x, sigma = view.x[:, view.features], float(method.sigma)
        centers, grid = view.set_aside[: int(method.centers), view.features], None
        if x.shape[1] == 1:
            grid = centers.min() - 7 * sigma, centers.max() + 7 * sigma, sigma / _NODES_PER_WIDTH
            grid = grid if (grid[1] - grid[0]) / grid[2] < len(x) / 2 else None
        self.points = ScaledPoints(view, view.features, np.asarray, method.device, grid)
        self.batch_size, self.device = self.points.batch_size, method.device
        self.ridge = 4 * len(x) * self.penalty
        self.basis = KernelBasis.spanning(centers, sigma)
        if self.basis.rank > 64:
            outline, yields = self.points.outline()
            eigenvalues, basis = self.basis.spectrum(outline, 2 * yields)
            fewer = basis.truncated(eigenvalues, self.ridge, view.expected, _DROPPED)
            full = self.basis.precise_for(self.ridge, view.expected)  # triangular, so twice as fast
            self.basis = full if full.single and fewer.rank > 0.95 * full.rank else fewer

    @cached_property
    def functions(self) -> Functions:
        """Φ."""
        return self.basis.on(self.points.device)

    @cached_property
    def columns(self) -> Columns:
        """Φ at the points."""
        points = self.points
        memory = basis_memory(points.device)
        return Columns(
            lambda rows: self.functions(points.x[rows]), len(points), self.basis.rank, points.device, memory
        )

    @cached_property
    def whole(self) -> Whole | None:
        """The pool's sums, where toys can be sparse corrections to them."""
        points = self.points
        if points.on_gpu or points.nodes is not None or len(self.columns.kept) < len(points):
            return None
        weights = points.view.common_weights()
        return None if weights is None else Whole.of(self.columns, weights)

    @cached_property
    def inverse(self) -> Tensor:
        """The inverse of the expected matrix."""
        yields, whole = self.points.yields, self.whole
        matrix = 2 * (
            whole.second * (yields.sum() / whole.weights.sum()) if whole else self.columns.gram(yields)
        )
        matrix.diagonal().add_(self.ridge)
        return torch.linalg.inv(matrix)

    @cached_property
    def tolerance(self) -> float:
        """The size of a last step that can be trusted, where a toy's matrix differs only by its fluctuation.

        Each step leaves about the largest leverage of an event times the error before it. Where that is
        small and t is large, as for many events in many dimensions, one pass over the events is enough.
        """
        points = self.points
        phi = self.functions(tensor(points.outline()[0][:4000], points.device)).double()
        leverage = float(((phi @ self.inverse) * phi).sum(1).max() * points.yields.max().clamp(min=1))
        freedom = self.basis.rank - self.ridge * float(self.inverse.trace())
        return max(_TOLERANCE, 1.5e-4 * freedom / max(leverage, 0.02))

    def __call__(self, batch: Batch) -> Values:
        toys = self.points.toys(batch)
        sums: DenseSums | SparseSums
        if self.whole and toys.batch.toys is not None and toys.batch.picks is not None:
            sums, delta = SparseSums(self.columns, self.whole, toys.batch), np.zeros((len(toys), 1))
        else:
            sums, delta = DenseSums(self.columns, toys), toys.delta
        extra = [torch.cat([self.functions(part) for part in x.split(4096)]) for x, _ in toys.extra]
        excess = sums.excess()
        if extra:
            excess += torch.stack([rows.sum(0, dtype=torch.float64) for rows in extra])
        found = self._solve(toys, sums, extra, 2 * excess)
        t = 2 * (found.x * excess).sum(1)
        alpha = found.x.float()
        for rows, columns in self.columns.blocks(len(toys)):
            f = alpha @ columns.T
            t -= 2 * sums.integral(f.clamp(max=80).exp_().sub_(1).sub_(f), rows)
        t_host = torch.where(found.converged, t, torch.nan).cpu().numpy()[:, None]
        return Values(t_host + 0 * delta, delta=delta, fitted=found.x)

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        f = KernelFunction.of(self.points, self.basis, values.fitted[0])
        return [Description(details={"sigma": self.basis.sigma, "rank": self.basis.rank}, alternative=f)]

    def _solve(
        self, toys: Toys, sums: DenseSums | SparseSums, extra: list[Tensor], target: Tensor
    ) -> Minimum:
        """α for each toy, as the minimum of a quadratic."""
        batch = toys.batch
        events = torch.full_like(target[:, :1], len(self.points.view))
        if batch.extra is not None:
            events += torch.as_tensor(batch.counts - batch.removed.counts, device=events.device)[:, None]
        ridge = 4 * self.penalty * events

        def objective(x: Tensor, rows: Any) -> tuple[Tensor, Tensor]:
            numbers = range(len(toys)) if rows is None or not extra else rows.tolist()
            rows = slice(None) if rows is None else rows
            product = ridge[rows] * x + sums.product(x, rows)
            if extra:
                product += torch.stack(
                    [(extra[b] @ a) @ extra[b] for a, b in zip(x.float(), numbers, strict=True)]
                )
            return (x * (product / 2 - target[rows])).sum(1), product - target[rows]

        at_zero = torch.zeros_like(target[:, 0]), -target
        plain = batch.extra is None and not self.points.view.response.size and self.points.nodes is None
        # Far from the null, t is no longer stationary in α, so events from outside need a closer solution.
        tolerance = self.tolerance if plain else _TOLERANCE / (1 if batch.extra is None else 100)
        return minimise(torch, objective, torch.zeros_like(target), self.inverse, tolerance, at_zero)
