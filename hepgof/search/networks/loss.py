"""The loss of `hepgof.numerics.likelihood`, with f a network for each toy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hepgof.numerics.device import block_elements, tensor
from hepgof.numerics.likelihood import auxiliary_loss
from hepgof.search.networks import network
from hepgof.search.networks.network import Layers, Network
from hepgof.search.points import Toys

_LARGEST = 40.0  # of h in exp(h); it keeps a wild trial step finite, and so rejected


@dataclass(frozen=True, eq=False)
class Terms:
    """n points of B fits, in float32. A first axis of 1 is shared by all."""

    x: Tensor  # (B or 1, features, n)
    response: Tensor  # (B or 1, the nuisances' columns, n)
    yields: Tensor  # (B, 1, n)
    excess: Tensor  # (B, 1, n): the data less the signed reference

    def take(self, fits: Tensor) -> "Terms":
        """Those of some fits."""
        x, response = (part if len(part) == 1 else part[fits] for part in (self.x, self.response))
        return Terms(x, response, self.yields[fits], self.excess[fits])

    def at(self, points: slice | Tensor) -> "Terms":
        """Those of some points."""
        return Terms(*(part[..., points] for part in (self.x, self.response, self.yields, self.excess)))


@dataclass(frozen=True, eq=False)
class NetworkLoss:
    """B fits, each a row of float64 parameters: the network's, then the nuisances."""

    network: Network
    terms: tuple[Terms, ...]
    sample: Terms  # a few points whose mass stands for all, for the curvature
    curved: Tensor
    center: Tensor
    precision: Tensor

    @classmethod
    def of(cls, net: Network, toys: Toys, x: Tensor, sample: tuple[Tensor, Tensor]) -> "NetworkLoss":
        """One fit for each toy.

        Args:
            x: The points' coordinates, (1, features, n).
            sample: Some of the points, and how many each stands for.
        """
        points, weights, constraint = toys.points, toys.weights, toys.batch.constraint
        difference = weights.data - weights.reference
        terms = [Terms(x, points.response.T[None], weights.yields[:, None], difference[:, None])]
        if toys.extra:
            events = [(x.float(), columns, torch.ones_like(x[:, :1]).float()) for x, columns in toys.extra]
            x, columns, ones = (pad_sequence(list(part), True).mT for part in zip(*events, strict=True))
            terms.append(Terms(x.contiguous(), columns, torch.zeros_like(ones), ones))
        few = terms[0].at(sample[0])
        return cls(
            net,
            tuple(terms),
            replace(few, yields=few.yields * sample[1]),
            tensor(points.view.response.curved, points.device, torch.int64),
            tensor(constraint.center, points.device),
            tensor(constraint.precision, points.device).expand(len(toys), -1, -1),
        )

    def take(self, fits: Tensor) -> "NetworkLoss":
        """The loss of some fits, which may repeat."""
        terms = tuple(part.take(fits) for part in self.terms)
        return NetworkLoss(
            self.network, terms, self.sample.take(fits), self.curved, self.center[fits], self.precision[fits]
        )

    def __call__(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """The loss and its gradient, from every point."""
        size, layers, powers = self.network.size, self.network.layers(parameters), self._powers(parameters)
        value, gradient = torch.zeros_like(parameters[:, 0]), torch.zeros_like(parameters)
        columns = torch.zeros_like(powers, dtype=torch.float64)
        for block in self._blocks():
            h, inputs = _exponent(layers, powers, block)
            change = h.clamp(max=_LARGEST).exp_().sub_(1).mul_(block.yields)
            value += torch.addcmul(change, h, block.yields + block.excess, value=-1).sum((1, 2))
            slopes = change.sub_(block.excess)
            gradient[:, :size] += network.gradient(layers, inputs, slopes)
            if powers.shape[2]:
                columns += torch.bmm(slopes, block.response.expand(len(h), -1, -1).mT)
        if powers.shape[2]:
            auxiliary, pull = auxiliary_loss(parameters[:, size:], self.center, self.precision)
            value += auxiliary
            gradient[:, size:] = pull + self._chain(parameters, columns.mT)[:, :, 0]
        return value, gradient

    def linearised(self, parameters: Tensor) -> "Linearised":
        """h and its first derivatives, on the sample."""
        size, sample, layers = self.network.size, self.sample, self.network.layers(parameters)
        h, inputs = _exponent(layers, self._powers(parameters), sample)
        root = h.clamp(max=_LARGEST).exp_().mul_(sample.yields).sqrt_()
        jacobian = h.new_empty(*parameters.shape, h.shape[2])
        network.jacobian(layers, inputs, root, jacobian[:, :size])
        if parameters.shape[1] > size:
            jacobian[:, size:] = self._chain(parameters.float(), sample.response * root)
        return Linearised(self, parameters, h, root, jacobian)

    def on_sample(self, parameters: Tensor) -> Tensor:
        """h on the sample."""
        return _exponent(self.network.layers(parameters), self._powers(parameters), self.sample)[0]

    def _powers(self, parameters: Tensor) -> Tensor:
        """What multiplies the nuisances' columns, (B, 1, columns)."""
        nu = parameters[:, None, self.network.size :].float()
        return torch.cat([nu, nu[..., self.curved] ** 2 / 2], 2) if len(self.curved) else nu

    def _chain(self, parameters: Tensor, columns: Tensor) -> Tensor:
        """Slopes in the columns' coefficients, (B, columns, n), as slopes in the nuisances."""
        nu = parameters[:, self.network.size :, None]
        return columns[:, : nu.shape[1]].index_add(
            1, self.curved, columns[:, nu.shape[1] :] * nu[:, self.curved]
        )

    def _blocks(self) -> Iterator[Terms]:
        step = max(
            512, block_elements(self.center.device) // (len(self.center) * max(self.network.widths[1:]))
        )
        for terms in self.terms:
            count = terms.x.shape[2]
            for start in range(0, count, step):
                yield terms if count <= step else terms.at(slice(start, start + step))


@dataclass(frozen=True, eq=False)
class Linearised:
    """The loss's Gauss-Newton model around some parameters. The Jacobian carries the root of the mass."""

    loss: NetworkLoss
    parameters: Tensor
    h: Tensor
    root: Tensor
    jacobian: Tensor

    def matrix(self) -> Tensor:
        """The Gauss-Newton matrix."""
        size, matrix = self.loss.network.size, torch.bmm(self.jacobian, self.jacobian.mT).double()
        matrix[:, size:, size:] += self.loss.precision
        return matrix

    def bend(self, step: Tensor) -> Tensor:
        """The gradient that arises because h is not linear along this step."""
        change = (self.loss.on_sample(self.parameters + step) - self.h) * self.root
        change = torch.baddbmm(change, step[:, None].float(), self.jacobian, alpha=-1)
        return torch.bmm(change, self.jacobian.mT)[:, 0].double()


def _exponent(layers: Layers, powers: Tensor, terms: Terms) -> tuple[Tensor, list[Tensor]]:
    """h = f + log r, and each layer's input."""
    f, inputs = network.forward(layers, terms.x)
    return f.baddbmm_(powers, terms.response.expand(len(f), -1, -1)) if powers.shape[2] else f, inputs
