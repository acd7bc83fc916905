"""A mixture of Gaussians as the truth, and a small normalising flow that learns it."""

import numpy as np
import torch
from torch import Tensor, nn

from hepgof.types import Array


class Mixture:
    """Three correlated Gaussians."""

    def __init__(self, dimension: int, rng: np.random.Generator) -> None:
        self.means = rng.normal(0, 1.5, (3, dimension))
        self.factors = 0.7 * np.eye(dimension) + rng.normal(
            0, 0.4 / dimension**0.5, (3, dimension, dimension)
        )

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """(count, dimension) events."""
        x, component = rng.standard_normal((count, self.means.shape[1])), rng.integers(3, size=count)
        for k, (mean, factor) in enumerate(zip(self.means, self.factors, strict=True)):
            x[component == k] = mean + x[component == k] @ factor
        return x


def decorrelated(x: Array, share: float, rng: np.random.Generator) -> Array:
    """The events with the first feature shuffled among a share of them. Every marginal stays as it was."""
    x, count = x.copy(), int(share * len(x))
    x[:count, 0] = rng.permutation(x[:count, 0])
    return x


class Flow(nn.Module):
    """Affine coupling layers, which take turns on the two halves of the features."""

    def __init__(self, dimension: int, layers: int = 6, width: int = 64) -> None:
        super().__init__()
        index = torch.arange(dimension)
        self.masks = [(((index >> (k // 2 % 2)) + k) % 2).float() for k in range(layers)]
        self.networks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(dimension, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(),
                nn.Linear(width, 2 * dimension),
            )
            for _ in range(layers)
        )  # fmt: skip

    def fit(self, events: Array, steps: int) -> "Flow":
        """Maximise the likelihood of these events."""
        data, optimiser = torch.tensor(events, dtype=torch.float32), torch.optim.Adam(self.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
        for _ in range(steps):
            x, log_volume = data[torch.randint(len(data), (256,))], torch.zeros(())
            for layer in range(len(self.masks)):
                shift, log_scale = self._step(layer, x)
                x, log_volume = (x - shift) * torch.exp(-log_scale), log_volume + log_scale.sum()
            optimiser.zero_grad()
            ((x.square().sum() / 2 + log_volume) / len(x)).backward()
            nn.utils.clip_grad_norm_(self.parameters(), 5.0)
            optimiser.step()
            schedule.step()
        return self

    @torch.no_grad()
    def sample(self, count: int) -> Array:
        """(count, dimension) events."""
        x = torch.randn(count, len(self.masks[0]))
        for layer in reversed(range(len(self.masks))):
            shift, log_scale = self._step(layer, x)
            x = x * torch.exp(log_scale) + shift
        return x.numpy()

    def _step(self, layer: int, x: Tensor) -> tuple[Tensor, Tensor]:
        mask = self.masks[layer]
        shift, log_scale = self.networks[layer](x * mask).chunk(2, dim=1)
        return shift * (1 - mask), torch.tanh(log_scale) * (1 - mask)
