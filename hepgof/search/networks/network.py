"""Sigmoid networks with a linear output, many at once.

Each network is a row of a (B, parameters) tensor. Events lie along the last axis, so that a layer is one
batched product however narrow it is.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from hepgof.types import Array

Layers = list[tuple[Tensor, Tensor]]  # weights (B, out, in) and biases (B, out, 1), in float32


@dataclass(frozen=True)
class Network:
    """An architecture, such as (1, 4, 1): the inputs, the hidden layers and the output."""

    widths: tuple[int, ...]

    @classmethod
    def of(cls, inputs: int, hidden: Sequence[int]) -> "Network":
        """The network with these hidden layers."""
        return cls((inputs, *hidden, 1))

    @property
    def size(self) -> int:
        """The number of weights and biases."""
        return sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))

    def limits(self, clip: float) -> Array:
        """Each parameter's bound. As in the papers, the clip is on the weights, and not on the biases.

        The output's bias has a bound that only a toy with no data reaches.
        """
        limits = self._by_layer(lambda inputs, outputs: (clip, np.inf))
        limits[-1] = clip * self.widths[-2] + 20
        return limits

    def glorot(self, rng: np.random.Generator) -> Array:
        """Uniform weights within ±sqrt(6 / (inputs + outputs)) of each layer, and biases of zero."""
        sizes = self._by_layer(lambda inputs, outputs: (np.sqrt(6 / (inputs + outputs)), 0))
        return rng.uniform(-1, 1, self.size) * sizes

    def steep(self, rng: np.random.Generator, clip: float, low: Array, high: Array) -> Array:
        """A start for narrow features: steep units that switch anywhere in a box, under a small output."""
        parts: list[Array] = []
        for inputs, outputs in pairwise(self.widths[:-1]):
            weights = clip * rng.uniform(-1, 1, (outputs, inputs))
            switch = 0.5 if parts else rng.uniform(low, high, weights.shape)
            parts += weights.ravel(), -(weights * switch).sum(axis=1)
        return np.concatenate([*parts, rng.uniform(-0.1, 0.1, self.widths[-2]), [0]])

    def _by_layer(self, values: Callable[[int, int], tuple[float, float]]) -> Array:
        """One value for each layer's weights and one for its biases, as a row of parameters."""
        return np.concatenate([np.repeat(values(i, o), [i * o, o]) for i, o in pairwise(self.widths)])

    def layers(self, parameters: Tensor) -> Layers:
        """The first `size` columns, cut into each layer's weights and then its biases."""
        single, start, layers = parameters.float(), 0, []
        for inputs, outputs in pairwise(self.widths):
            middle = start + inputs * outputs
            weights = single[:, start:middle].reshape(-1, outputs, inputs).contiguous()
            start = middle + outputs
            layers.append((weights, single[:, middle:start, None]))
        return layers


def forward(layers: Layers, x: Tensor) -> tuple[Tensor, list[Tensor]]:
    """f as (B, 1, n), and each layer's input. The events `x` are (B or 1, features, n)."""
    inputs = [x.expand(len(layers[0][0]), -1, -1)]
    for weights, biases in layers[:-1]:
        inputs.append(torch.baddbmm(biases, weights, inputs[-1]).sigmoid_())
    return torch.baddbmm(layers[-1][1], layers[-1][0], inputs[-1]), inputs


def gradient(layers: Layers, inputs: list[Tensor], slopes: Tensor) -> Tensor:
    """Σ slopes × ∂f/∂parameters over the events, (B, parameters)."""
    parts: list[Tensor] = []
    for below, delta in _backward(layers, inputs, slopes):
        parts[:0] = torch.bmm(delta, below.mT).flatten(1), delta.sum(2)
    return torch.cat(parts, 1)


def jacobian(layers: Layers, inputs: list[Tensor], slopes: Tensor, out: Tensor) -> None:
    """Write slopes × ∂f/∂parameters of each event to `out`, (B, parameters, n)."""
    stop = out.shape[1]
    for below, delta in _backward(layers, inputs, slopes):
        shape = delta.shape[1], below.shape[1]
        middle = stop - shape[0]
        out[:, middle:stop] = delta
        stop = middle - shape[0] * shape[1]
        torch.mul(delta[:, :, None], below[:, None], out=out[:, stop:middle].unflatten(1, shape))


def _backward(layers: Layers, inputs: list[Tensor], slopes: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """From the output down: each layer's input, and the slope in its sums."""
    delta = slopes
    for k in reversed(range(len(layers))):
        yield inputs[k], delta
        if k:
            weights = layers[k][0].mT
            delta = weights * delta if delta.shape[1] == 1 else torch.bmm(weights, delta)
            delta = torch.ops.aten.sigmoid_backward(delta, inputs[k])
