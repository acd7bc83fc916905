"""Two ways to minimise a batch of networks' losses, with every weight within ±clip."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hepgof.numerics.device import tensor
from hepgof.search.networks.loss import NetworkLoss

_WINDOW = 10  # steps between looks at convergence, which is judged over two such windows
_FIRST_DAMPING = 10.0  # high, since the initial weights are far from any minimum
_ROUNDS = 5  # of the active set, in one step
_RELEASING = 2  # the first rounds, in which a parameter may leave its bound


@dataclass(frozen=True, eq=False)
class Trained:
    """Where each fit ended."""

    parameters: Tensor
    value: Tensor
    converged: Tensor
    steps: Tensor

    def best(self, starts: int) -> "Trained":
        """The lowest of each run of `starts` fits."""
        rows = self.value.nan_to_num(torch.inf).view(-1, starts).argmin(1)
        rows += starts * torch.arange(len(rows), device=rows.device)
        return Trained(self.parameters[rows], self.value[rows], self.converged[rows], self.steps[rows])


def levenberg_marquardt(loss: NetworkLoss, start: Tensor, clip: float, steps: int) -> Trained:
    """Damped Gauss-Newton steps within the box. Fits that have converged leave the batch.

    The loss and its gradient are exact, so the sample behind the matrix affects only the path.
    Marquardt, J. SIAM 11 (1963) 431.
    """
    limit = _limits(loss, start, clip)
    x = start.clamp(-limit, limit)
    value, gradient = loss(x)
    rows = torch.arange(len(x), device=x.device)
    done = Trained(x.clone(), value.clone(), rows < 0, torch.zeros_like(rows))
    damping, side = torch.full_like(value, _FIRST_DAMPING), torch.zeros_like(x)
    earlier, last = torch.full_like(value, torch.inf), value
    for count in range(1, steps + 1):
        step, promised, side = _propose(loss, x, gradient, damping, limit, side)
        trial = (x + step).clamp(-limit, limit)
        new_value, new_gradient = loss(trial)
        better = (new_value < value) & new_gradient.sum(1).isfinite()
        kept = (value - new_value) / promised.clamp(min=1e-12)
        factor = torch.where(better, (1 - (2 * kept - 1) ** 3).clamp(1 / 3, 2), 3.0)  # Nielsen's rule
        damping = (damping * factor).clamp(1e-4, 1e12)
        x, value = torch.where(better[:, None], trial, x), torch.where(better, new_value, value)
        gradient = torch.where(better[:, None], new_gradient, gradient)
        if count % _WINDOW and count < steps:
            continue
        converged = _settled(loss, earlier, value) & (count % _WINDOW == 0)
        done.parameters[rows], done.value[rows], done.converged[rows] = x, value, converged
        done.steps[rows] = count
        earlier, last = last, value
        going = (~converged & value.isfinite()).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(rows):
            loss = loss.take(going)
            rows, x, value, gradient, damping, side, earlier, last = (
                part[going] for part in (rows, x, value, gradient, damping, side, earlier, last)
            )
    return done


def adam(loss: NetworkLoss, start: Tensor, clip: float, steps: int) -> Trained:
    """Full-batch Adam with Keras's defaults, clipping after each epoch, for exactly `steps` epochs.

    Convergence is judged over the last tenth of them. Kingma and Ba, arXiv:1412.6980.
    """
    limit = _limits(loss, start, clip)
    x, mean, square = start.clamp(-limit, limit), torch.zeros_like(start), torch.zeros_like(start)
    for epoch in range(1, steps + 1):
        value, gradient = loss(x)
        if epoch == int(0.9 * steps) + 1:
            earlier = value
        mean.lerp_(gradient, 0.1)
        square.lerp_(gradient.square_(), 0.001)
        rate = 1e-3 * (1 - 0.999**epoch) ** 0.5 / (1 - 0.9**epoch)
        x.addcdiv_(mean, square.sqrt().add_(1e-7), value=-rate).clamp_(-limit, limit)
    value = loss(x)[0]
    return Trained(x, value, _settled(loss, earlier, value), torch.full_like(value, steps, dtype=torch.int64))


def _settled(loss: NetworkLoss, earlier: Tensor, value: Tensor) -> Tensor:
    """Whether t has moved by less than 0.5% of the width of its χ², plus 0.01% of itself."""
    return 2 * (earlier - value).abs() < 0.005 * (2 * loss.network.size) ** 0.5 + 2e-4 * value.abs()


def _limits(loss: NetworkLoss, start: Tensor, clip: float) -> Tensor:
    """Each parameter's bound. The nuisances have none."""
    limit = torch.full_like(start[0], torch.inf)
    limit[: loss.network.size] = tensor(loss.network.limits(clip), start.device)
    return limit


def _propose(
    loss: NetworkLoss, x: Tensor, gradient: Tensor, damping: Tensor, limit: Tensor, side: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A step, the fall in the loss that it promises, and the bound (-1, 0 or 1) that holds each parameter."""
    model = loss.linearised(x)
    matrix = model.matrix()
    damped = matrix.clone()
    # The factor outweighs the matrix's float32 rounding.
    damped.diagonal(dim1=1, dim2=2).mul_(1 + 1e-7).add_(damping[:, None])
    low, high = -limit - x, limit - x
    step, factor, side = _within(damped, gradient, low, high, side * (torch.minimum(-low, high) < 1e-9))
    promised = -(step * (gradient + _times(matrix, step) / 2)).sum(1)
    # The loss's valleys are curved. A second solve takes back the part of h's change that is not linear.
    return step - _solve(factor, model.bend(step) * (side == 0)), promised, side


def _within(
    matrix: Tensor, gradient: Tensor, low: Tensor, high: Tensor, side: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Nearly the minimum of a quadratic in a box, by a few rounds of a primal-dual active set.

    Returns:
        The step, the Cholesky factor for the free parameters, and the sides that hold the others.
    """
    for attempt in range(_ROUNDS):
        free = (side == 0).double()
        held = torch.where(side > 0, high, torch.where(side < 0, low, 0.0))
        reduced = (matrix * free[:, :, None]).mul_(free[:, None])
        reduced.diagonal(dim1=1, dim2=2).add_(1 - free)
        factor = torch.linalg.cholesky_ex(reduced).L  # if it fails, the step is rejected like any bad one
        step = held - _solve(factor, free * (gradient + _times(matrix, held)))
        stays = side * (side * (gradient + _times(matrix, step)) < 0) if attempt < _RELEASING else side
        wanted = torch.where(side == 0, (step > high).double() - (step < low).double(), stays)
        if attempt == _ROUNDS - 1 or torch.equal(wanted, side):
            break
        side = wanted
    return step.clamp(low, high), factor, side


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return torch.bmm(vector[:, None], matrix)[:, 0]


def _solve(factor: Tensor, vector: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(factor, vector[:, :, None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[:, :, 0]
