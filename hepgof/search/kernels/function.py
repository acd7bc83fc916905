"""What a kernel fit has learned."""

from dataclasses import dataclass
from typing import Any

import torch

from hepgof.numerics.device import tensor
from hepgof.numerics.precision import full_precision
from hepgof.search.basis import KernelBasis
from hepgof.search.points import ScaledPoints
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class KernelFunction:
    """A fitted f, which takes events with all the reference's columns."""

    features: list[int]
    scale: Any
    basis: KernelBasis

    @classmethod
    def of(cls, points: ScaledPoints, basis: KernelBasis, alpha: torch.Tensor) -> "KernelFunction":
        """The function Φ α."""
        combined = KernelBasis(basis.centers, basis.sigma, basis.transform @ alpha.cpu().numpy()[:, None])
        return cls(points.features, points.scale, combined)

    @full_precision()
    def __call__(self, x: Array) -> Array:
        cpu = torch.device("cpu")
        f = self.basis.on(cpu)
        parts = tensor(self.scale(x[:, self.features]), cpu).split(4096)
        return torch.cat([f(part)[:, 0] for part in parts]).double().numpy()
