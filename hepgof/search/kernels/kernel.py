"""NPLM with Gaussian kernels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from scipy.optimize import brentq

from hepgof.lazy import DropsCaches
from hepgof.method import Description, Method, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.numerics.device import check_device
from hepgof.numerics.scaling import typical_distances
from hepgof.numerics.threads import serial_numpy
from hepgof.search.basis import KernelBasis
from hepgof.search.kernels.function import KernelFunction
from hepgof.search.kernels.published import PublishedNPLM
from hepgof.search.points import PointFit, ScaledPoints
from hepgof.search.set_aside import Search, SetAside
from hepgof.search.settings import require_positive
from hepgof.types import Array

_PENALTY = 0.5  # as a prior, it expects f to be of order 1
_MOST_CENTERS = 600  # four for each of the degrees of freedom below
_MOST_DOF = 150  # beyond this many effective degrees of freedom, the penalty rises
_DROPPED = 0.03  # of the null's width: what the eigenfunctions that are left out may add to t
_NODES_PER_WIDTH = 24  # linear interpolation then misses a kernel by 1 / (8 × 24²) of its height


@dataclass(frozen=True)
class KernelNPLM(Method):
    """NPLM's t = τ - Δ, with f a Gaussian-kernel function that is fitted to convergence.

    τ is -2 times the minimum over f and ν of NPLM's loss plus penalty × |f|² / 2, where |f| is the kernel's
    norm; Δ is the same at f = 0. The scaling of the features, the centres, the widths and the penalties
    come from the reference alone. The method is that of arXiv 2204.02317 and 2111.13633.

    Args:
        sigma: One or several widths, in units of each feature's own width. By default there are three,
            from the distances between reference events. Each is a channel of the global p-value.
        device: "auto", "cpu" or "cuda".
        penalty: Overrides the one chosen for each width.
    """

    sigma: float | Sequence[float] | None = None
    device: str = "auto"
    penalty: float | None = None

    unbounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.sigma is not None:
            widths = tuple(np.ravel(self.sigma).tolist())
            require_positive(sigma=widths)
            object.__setattr__(self, "sigma", widths[0] if np.ndim(self.sigma) == 0 else widths)
        if self.penalty is not None:
            require_positive(penalty=(self.penalty,))

    @staticmethod
    def published(
        *, sigma: float, centers: int = 1000, penalty: float = 1e-6, device: str = "auto"
    ) -> PublishedNPLM:
        """The statistic of Letizia et al., on unscaled features. See `PublishedNPLM`."""
        return PublishedNPLM(sigma, centers, penalty, device)

    @serial_numpy()
    def freeze(self, model: Model) -> "KernelFits":
        set_aside = SetAside.of(model.points(), self.device)
        near, typical = typical_distances(set_aside.x, [0.25, 0.5])
        widths = [near, 1.5 * typical, 4 * typical] if self.sigma is None else np.atleast_1d(self.sigma)
        return KernelFits(choose_kernels("KernelNPLM", set_aside, widths, self.penalty))


@dataclass(frozen=True)
class FeatureNPLM(Search):
    """`KernelNPLM` on each feature alone, with a narrow and a wide kernel.

    A change in one feature of many is diluted in a joint fit, and stands out here. The nuisances are
    fitted to that feature's distribution. Every channel also sees the rate, so a plain excess can fire any.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    @serial_numpy()
    def freeze(self, model: Model) -> "KernelFits":
        view, kernels = model.points(), []
        for j in view.features:
            set_aside = SetAside.of(view, self.device, [j])
            near, typical = typical_distances(set_aside.x, [0.25, 0.5])
            kernels += choose_kernels(f"FeatureNPLM {view.labels[j]}", set_aside, [near, 3 * typical])
        return KernelFits(kernels)


@dataclass(frozen=True)
class FineNPLM(Search):
    """`KernelNPLM` with one narrow kernel, as wide as the distance that 2% of the pairs of events are within.

    It adds up small differences in many places, such as ripples or the shapes of separate clusters. Events
    resolve that scale only in a few features.

    Args:
        device: "auto", "cpu" or "cuda".
    """

    @serial_numpy()
    def freeze(self, model: Model) -> "KernelFits":
        set_aside = SetAside.of(model.points(), self.device)
        return KernelFits(choose_kernels("FineNPLM", set_aside, typical_distances(set_aside.x, [0.02])))


@dataclass(frozen=True, eq=False)
class Kernel:
    """One family of alternatives."""

    name: str
    points: ScaledPoints
    basis: KernelBasis
    penalty: float


def choose_kernels(
    name: str, set_aside: SetAside, widths: Iterable[float], penalty: float | None = None
) -> list[Kernel]:
    """A kernel for each width."""
    view, widths = set_aside.view, [float(width) for width in widths]
    points, kernels = set_aside.points(min(*widths, 1.0) / _NODES_PER_WIDTH), []
    outline = points.outline()
    for k, width in enumerate(widths):
        enough = min(0.1 * (penalty or _PENALTY) / view.expected, 0.999)  # at 1, no centre is needed
        centers = set_aside.centers(width, min(_MOST_CENTERS, 120 + 30 * set_aside.x.shape[1]), enough, k)
        eigenvalues, basis = KernelBasis.spanning(centers, width).spectrum(*outline)
        strength = penalty or _limiting_penalty(eigenvalues)
        if points.nodes is None:
            basis = basis.truncated(eigenvalues, strength, view.expected, _DROPPED)
        kernels.append(Kernel(f"{name} σ={width:.3g}", points, basis, strength))
    return kernels


def _limiting_penalty(eigenvalues: Array) -> float:
    def excess(log_penalty: float) -> float:
        return float((eigenvalues / (eigenvalues + np.exp(log_penalty))).sum()) - _MOST_DOF

    return _PENALTY if excess(np.log(_PENALTY)) <= 0 else float(np.exp(brentq(excess, np.log(_PENALTY), 40)))


class KernelFits(Statistic, DropsCaches):
    """t for each of several kernels."""

    matched = True
    extrapolate = True

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self.kernels = kernels
        self.channels = tuple(kernel.name for kernel in kernels)
        self.batch_size = min(kernel.points.batch_size for kernel in kernels)
        self.device = kernels[0].points.device_name

    @cached_property
    def fits(self) -> list[PointFit]:
        """Each kernel's basis on its points."""
        ranks = sum(kernel.basis.rank for kernel in self.kernels)
        return [PointFit(k.points, k.basis, k.penalty, k.basis.rank / ranks) for k in self.kernels]

    def __call__(self, batch: Batch) -> Values:
        ends, gains, deltas, alphas = [], [], [], []
        for fit in self.fits:
            toys = fit.points.toys(batch)
            found = fit(toys, toys.nuisances.x if toys.batch.at.any() else None)
            alphas.append(found.x[:, : fit.rank])
            # A fit that stops short, as for data nothing like the reference, still bounds τ from below.
            ends.append(torch.stack([-2 * found.value, found.converged.double()]))
            gains.append(toys.gain)
            deltas.append(toys.delta)
        tau, converged = torch.stack(ends, 2).cpu().numpy()
        t = np.maximum(tau - np.hstack(gains), 0)
        return Values(t, delta=np.hstack(deltas), converged=converged > 0, fitted=alphas)

    def only(self, channel: int, value: float) -> tuple["KernelFits", int]:
        return KernelFits([self.kernels[channel]]), 0

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        return [
            Description(
                details={"sigma": kernel.basis.sigma, "penalty": kernel.penalty, "rank": kernel.basis.rank},
                alternative=KernelFunction.of(kernel.points, kernel.basis, alpha[0]),
            )
            for kernel, alpha in zip(self.kernels, values.fitted, strict=True)
        ]
