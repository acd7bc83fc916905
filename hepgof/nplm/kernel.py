"""NPLM with Gaussian kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from scipy.optimize import brentq

from hepgof.errors import HepgofError
from hepgof.lazy import DropsCaches
from hepgof.method import Description, Method, Statistic, Values
from hepgof.model.base import Batch, Model
from hepgof.model.events import EventModel
from hepgof.model.randomness import stream
from hepgof.model.scaling import Scaling, typical_distances
from hepgof.nplm.basis import KernelBasis, pivoted_centers
from hepgof.nplm.device import check_device, tensor
from hepgof.nplm.points import Fit, Points, statistic_of
from hepgof.types import Array

if TYPE_CHECKING:
    from hepgof.nplm.published import PublishedNPLM

_PENALTY = 0.5  # as a prior, it expects f to be of order 1
_MOST_CENTERS = 600
_MOST_DOF = 150  # beyond this many effective degrees of freedom, the penalty rises
_CANDIDATES = 8000  # events among which centres are chosen
_NODES_PER_WIDTH = 24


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
    ) -> "PublishedNPLM":
        """The statistic of Letizia et al., on unscaled features. See `PublishedNPLM`."""
        from hepgof.nplm.published import PublishedNPLM

        return PublishedNPLM(sigma, centers, penalty, device)

    def freeze(self, model: Model) -> "KernelFits":
        events = model.as_events()
        return KernelFits(
            choose_kernels(events, events.features, self.sigma, self.penalty, self.device, "KernelNPLM")
        )


@dataclass(frozen=True, eq=False)
class Kernel:
    """One family of alternatives."""

    name: str
    points: Points
    basis: KernelBasis
    penalty: float


def choose_kernels(
    model: EventModel, features: Sequence[int], sigma: Any, penalty: float | None, device: str, name: str
) -> list[Kernel]:
    """A kernel on these features for each width, from the model's design events."""
    design = model.pool.x[model.design][:, features]
    scaling = Scaling.of(design)
    x, weights = scaling(design), model.mass[model.design]
    weights = weights * (model.expected / weights.sum()) if weights.any() else weights
    widths = default_widths(x) if sigma is None else np.atleast_1d(sigma)
    grid = None
    if len(features) == 1:
        low, high = float(x.min()) - 1, float(x.max()) + 1
        grid = low, high, max(min(*widths, 1.0) / _NODES_PER_WIDTH, (high - low) / 20_000)
    points = Points(model, features, scaling, device, grid)
    kernels = []
    for k, width in enumerate(widths):
        enough = 0.1 * (penalty or _PENALTY) / model.expected
        centers = pivoted_centers(
            x[:_CANDIDATES], width, _MOST_CENTERS, enough, stream(model.seed, "centres", k)
        )
        eigenvalues, basis = KernelBasis.spanning(centers, float(width)).spectrum(x, weights)
        strength = penalty or _limiting_penalty(eigenvalues)
        if grid is None:
            basis = basis.truncated(eigenvalues, strength, model.expected)
        kernels.append(Kernel(f"{name} σ={width:.3g}", points, basis, strength))
    return kernels


def default_widths(x: Array) -> Array:
    """A width for near neighbours, one for typical pairs of events, and one for the whole sample."""
    near, typical = typical_distances(x, [0.25, 0.5])
    return np.array([near, 1.5 * typical, 4 * typical])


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
        self.on_gpu = kernels[0].points.on_gpu

    @cached_property
    def fits(self) -> list[Fit]:
        """Each kernel's basis on its points."""
        ranks = sum(kernel.basis.rank for kernel in self.kernels)
        return [
            Fit(k.points, k.basis.on(k.points.device), k.basis.rank, k.penalty, k.basis.rank / ranks)
            for k in self.kernels
        ]

    def __call__(self, batch: Batch) -> Values:
        taus, deltas, alphas = [], [], []
        for fit in self.fits:
            toys = fit.points.toys(batch)
            start = toys.nuisances.x if toys.batch.at.any() else tensor(toys.batch.at, fit.points.device)
            found = fit(toys, start)
            alphas.append(found.x[:, : fit.rank])
            taus.append(statistic_of(found)[:, None])
            deltas.append(toys.delta)
        delta = np.hstack(deltas)
        return Values(np.maximum(np.hstack(taus) - delta, 0), delta=delta, fitted=alphas)

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        return [
            Description(
                details={"sigma": kernel.basis.sigma, "penalty": kernel.penalty, "rank": kernel.basis.rank},
                alternative=KernelFunction.of(kernel.points, kernel.basis, alpha[0]),
            )
            for kernel, alpha in zip(self.kernels, values.fitted, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class KernelFunction:
    """A fitted f, which takes events with all the reference's columns."""

    features: list[int]
    scale: Any
    basis: KernelBasis

    @classmethod
    def of(cls, points: Points, basis: KernelBasis, alpha: torch.Tensor) -> "KernelFunction":
        """The function Φ α."""
        combined = KernelBasis(basis.centers, basis.sigma, basis.transform @ alpha.cpu().numpy()[:, None])
        return cls(points.features, points.scale, combined)

    def __call__(self, x: Array) -> Array:
        cpu = torch.device("cpu")
        f = self.basis.on(cpu)
        parts = tensor(self.scale(x[:, self.features]), cpu).split(4096)
        return torch.cat([f(part)[:, 0] for part in parts]).double().numpy()


def require_positive(**settings: Sequence[Any]) -> None:
    """Refuse settings that are not positive numbers."""
    for name, values in settings.items():
        if not values or not all(isinstance(value, Real) and 0 < float(value) < np.inf for value in values):
            raise HepgofError(
                f"{name} must be a positive number, not {', '.join(map(repr, values)) or 'empty'}"
            )
