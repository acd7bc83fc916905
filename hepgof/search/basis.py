"""A finite basis for the functions of a Gaussian kernel, shared by all toys."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.linalg import lapack, solve_triangular
from torch import Tensor

from hepgof.numerics.device import PANEL, block_elements, tensor
from hepgof.numerics.scaling import squared_distances
from hepgof.types import Array

_RESOLVED = 1e-9  # a centre that adds less than this to the span of the others is left out
_ROUNDING = 5e-3  # in t: what float32 may cost when the kernel is projected


@dataclass(frozen=True, eq=False)
class KernelBasis:
    """Φ(x) = k(x, centres) @ transform, orthonormal in the kernel's norm, so that |f|² = |α|²."""

    centers: Array
    sigma: float
    transform: Array
    single: bool = False  # float32 is precise enough

    @classmethod
    def spanning(cls, centers: Array, sigma: float) -> "KernelBasis":
        """The basis for all functions on these centres."""
        factor, order, rank, _ = lapack.dpstrf(gaussian(centers, centers, sigma), tol=_RESOLVED, lower=1)
        inverse, _ = lapack.dtrtri(np.tril(factor[:rank, :rank]), lower=1)
        return cls(centers[order[:rank] - 1], sigma, inverse.T)

    @property
    def rank(self) -> int:
        """The number of functions."""
        return self.transform.shape[1]

    def spectrum(self, x: Array, weights: Array) -> tuple[Array, "KernelBasis"]:
        """The eigenvalues of Σ w Φ Φᵀ over these events, descending, and the basis of its eigenfunctions."""
        cpu = torch.device("cpu")
        functions = replace(self, single=self._rounding() < 1e-6).on(cpu)
        root = tensor(np.sqrt(weights), cpu, torch.float32)
        gram = torch.zeros(self.rank, self.rank, dtype=torch.float64, device=cpu)
        for part, scale in zip(tensor(x, cpu).split(2048), root.split(2048), strict=True):
            block = functions(part).mul_(scale[:, None])
            block = block if self.rank > 200 else block.double()
            gram += block.T @ block
        values, vectors = np.linalg.eigh(gram.numpy())
        return np.maximum(values[::-1], 0), replace(self, transform=self.transform @ vectors[:, ::-1])

    def truncated(self, eigenvalues: Array, penalty: float, events: float, dropped: float) -> "KernelBasis":
        """The eigenfunctions without those that the penalty silences, for data of so many `events`.

        Together, those left out have degrees of freedom of `dropped` times the null's width.
        """
        shares = eigenvalues / (eigenvalues + penalty)  # of a degree of freedom
        width = np.sqrt(2 * shares @ shares)
        rank = max(1, int((np.cumsum(shares[::-1]) > dropped * width).sum()))
        kept = replace(self, transform=np.ascontiguousarray(self.transform[:, :rank]))
        return kept.precise_for(penalty, events)

    def precise_for(self, penalty: float, events: float) -> "KernelBasis":
        """This basis, in float32 if that is enough for this penalty and so many events."""
        return replace(self, single=self._rounding() * events / penalty < _ROUNDING)

    def on(self, device: torch.device) -> "Functions":
        """Φ as a function on a device."""
        return Functions(self, device)

    def _rounding(self) -> float:
        """The squared error of Φ(x) when it is computed in float32."""
        return 1e-13 * float((self.transform**2).sum())


class Functions:
    """Takes float64 coordinates to Φ in float32."""

    def __init__(self, basis: KernelBasis, device: torch.device) -> None:
        self.dtype = torch.float32 if basis.single else torch.float64
        origin = np.median(basis.centers, axis=0)
        centers = (basis.centers - origin) / basis.sigma
        self.origin, self.sigma = tensor(origin, device), basis.sigma
        # The exponent is one product: [x, |x|², 1] @ [c, -1/2, -|c|²/2].
        factors = np.column_stack([centers, np.full(len(centers), -0.5), -0.5 * (centers**2).sum(axis=1)])
        self.factors = tensor(factors.T, device, self.dtype if np.abs(centers).max() < 8 else torch.float64)
        self.transform = tensor(basis.transform, device, self.dtype)
        self.triangular = basis.rank > 2 * PANEL and not np.tril(basis.transform, -1).any()

    def __call__(self, x: Tensor) -> Tensor:
        kernel = self._kernel(x)
        if not self.triangular:
            return (kernel @ self.transform).float()
        ends = range(PANEL, len(self.transform) + PANEL, PANEL)
        return torch.cat([kernel[:, :k] @ self.transform[:k, k - PANEL : k] for k in ends], 1).float()

    def total(self, x: Tensor) -> Tensor:
        """Φ summed over these points, in float64."""
        step = max(256, block_elements(x.device) // len(self.transform))
        sums = torch.stack([self._kernel(part).sum(0) for part in x.split(step)])
        return sums.sum(0, dtype=torch.float64) @ self.transform.double()

    def _kernel(self, x: Tensor) -> Tensor:
        x = ((x - self.origin) / self.sigma).clamp(-1e9, 1e9)
        terms = torch.cat([x, (x**2).sum(1, keepdim=True), torch.ones_like(x[:, :1])], 1)
        exponent = (terms.to(self.factors.dtype) @ self.factors).to(self.dtype)
        return exponent.clamp_(-30, 0).exp_()  # the floor avoids slow denormals


def gaussian(x: Array, centers: Array, sigma: float) -> Array:
    """exp(-|x - c|² / 2σ²)."""
    origin = np.median(centers, axis=0)
    return np.exp(np.maximum(squared_distances(x - origin, centers - origin) * (-0.5 / sigma**2), -60))


def pivoted_centers(x: Array, sigma: float, most: int, enough: float, rng: np.random.Generator) -> Array:
    """Centres that cover the events and their tails, by randomly pivoted Cholesky in blocks.

    Each is drawn in proportion to how badly the earlier ones cover it. It stops at `most` centres, or when
    the mean uncovered share is below `enough`. Chen, Epperly, Tropp and Webber, arXiv:2207.06503.
    """
    most = min(most, len(x))
    factor, uncovered = np.empty((most, len(x))), np.ones(len(x))
    chosen: list[int] = []
    while len(chosen) < most and uncovered.mean() > enough and uncovered.max() > 1e3 * _RESOLVED:
        have = len(chosen)
        drawn = np.unique(
            rng.choice(len(x), min(max(16, have // 3), most - have), p=uncovered / uncovered.sum())
        )
        rows = gaussian(x[drawn], x, sigma) - factor[:have, drawn].T @ factor[:have]
        floor = max(1e-2 * float(uncovered[drawn].mean()), 1e2 * _RESOLVED)
        lower, order, rank, _ = lapack.dpstrf(rows[:, drawn], tol=floor, lower=1)
        order = order[: max(rank, 1)] - 1
        new = solve_triangular(lower[: len(order), : len(order)], rows[order], lower=True, check_finite=False)
        factor[have : have + len(order)] = new
        uncovered = np.maximum(uncovered - (new**2).sum(axis=0), 0)
        chosen += drawn[order].tolist()
    return x[chosen]
