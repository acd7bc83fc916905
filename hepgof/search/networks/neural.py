"""NPLM with neural networks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from hepgof.errors import HepgofError, suggest
from hepgof.lazy import DropsCaches
from hepgof.method import Description, Method, Statistic, Throw, Values
from hepgof.model.base import Batch, Model
from hepgof.model.views.points import Points
from hepgof.numerics.device import WORKSPACE, block_elements, check_device, tensor
from hepgof.numerics.precision import full_precision
from hepgof.numerics.randomness import FIXED_SEED, stream
from hepgof.numerics.scaling import Scaling
from hepgof.search.networks.loss import NetworkLoss
from hepgof.search.networks.network import Network, forward
from hepgof.search.networks.selection import Steps, search_networks, selected
from hepgof.search.networks.settings import checked_network, hidden_layers, is_whole
from hepgof.search.networks.training import adam, levenberg_marquardt
from hepgof.search.points import Scale, ScaledPoints
from hepgof.search.settings import require_positive
from hepgof.types import Array

MAX_STARTS = 64  # a limit on cost: each start is a whole fit of every toy
_OPTIMISERS = {"lm": (levenberg_marquardt, 500), "adam": (adam, 300_000)}  # each with its default steps
_STARTS_IN_1D = 2  # one smooth and one steep; on a grid the second is cheap
_LINEAR = 10.0  # widths; a network needs no centres out there, so it compresses tails later than a kernel
_NODES_PER_RISE = 4  # of the grid, in the distance over which the steepest unit's input changes by 1
_MOST_NODES = 8192  # beyond this, a grid saves little over the events themselves


@dataclass(frozen=True)
class NeuralNPLM(Method):
    """NPLM's t = τ - Δ, with f a sigmoid network whose weights lie within ±`weight_clip`.

    τ is -2 times the minimum over f and ν of NPLM's loss; Δ is the same at f = 0. The method is that of
    arXiv 2111.13633 and 2305.14137. The p-value comes from toys, so it is valid for any layers and clip.

    Args:
        layers: The widths of the hidden layers. None selects them, and the clip with them, as
            `select_network` does; `weight_clip` is then only where that search starts.
        weight_clip: None selects the clip at which t follows a χ² with one degree of freedom a parameter.
        device: "auto", "cpu" or "cuda".
        optimiser: "lm" for Levenberg-Marquardt, or "adam" for the papers' full-batch Adam.
        steps: The most steps of "lm" (500), or the epochs of "adam" (300,000).
        starts: How many initial weights are trained, of which the best counts. By default it is 2 for "lm"
            on one feature, and otherwise 1.
        scale: Whether the features are centred and scaled first. The clip's meaning depends on it.
    """

    layers: Sequence[int] | None = (4,)
    weight_clip: float | None = 8.0
    device: str = "auto"
    _: KW_ONLY
    optimiser: str = "lm"
    steps: int | None = None
    starts: int | None = None
    scale: bool = True

    unbounded: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.layers is not None:
            object.__setattr__(self, "layers", hidden_layers(self.layers))
        if self.weight_clip is not None:
            require_positive(weight_clip=[self.weight_clip])
            object.__setattr__(self, "weight_clip", float(self.weight_clip))
        if str(self.optimiser) not in _OPTIMISERS:
            raise HepgofError(
                f"there is no optimiser {self.optimiser!r}; {suggest(str(self.optimiser), _OPTIMISERS)}"
            )
        for name, most in (("steps", 10**8), ("starts", MAX_STARTS)):
            if (value := getattr(self, name)) is not None:
                if not is_whole(value, most):
                    raise HepgofError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")
                object.__setattr__(self, name, int(value))

    @staticmethod
    def published(
        *, layers: Sequence[int] = (4,), weight_clip: float = 8.0, epochs: int = 300_000, device: str = "auto"
    ) -> "NeuralNPLM":
        """The papers' training: full-batch Adam from one start, on the features as they are given."""
        return NeuralNPLM(layers, weight_clip, device, optimiser="adam", steps=epochs, scale=False)

    @property
    def needs_selection(self) -> bool:
        """Whether the layers or the clip are still to be selected."""
        return self.layers is None or self.weight_clip is None

    @property
    def training(self) -> "NeuralNPLM":
        """The settings that a selection's toys depend on, apart from those that it selects."""
        return replace(self, layers=None, weight_clip=None, device="auto")

    def tuned(self, model: Model, throw: Throw) -> "NeuralNPLM":
        return selected(self, *search_networks(model, self, Steps(throw))) if self.needs_selection else self

    def freeze(self, model: Model) -> "NetworkFits":
        return NetworkFits(self, model.points())


class NetworkFits(Statistic, DropsCaches):
    """t for one architecture and clip."""

    matched = True
    extrapolate = True
    reproducible = False  # rounding can send a fit to another local minimum

    def __init__(self, method: NeuralNPLM, view: Points) -> None:
        assert method.layers is not None and method.weight_clip is not None
        self.method, self.clip = method, method.weight_clip
        self.network = checked_network(len(view.features), method.layers)
        self.channels = (f"NeuralNPLM {self.network.widths}",)
        set_aside = view.set_aside[:, view.features]
        self.scaling = replace(Scaling.of(set_aside), linear=_LINEAR)
        scale: Scale = self.scaling if method.scale else np.asarray
        x = scale(set_aside)
        self.box = x.min(axis=0), x.max(axis=0)
        self.points = ScaledPoints(
            view, view.features, scale, method.device, None if view.lattice else self._grid(x)
        )
        many = len(view.features) == 1 and method.optimiser == "lm"
        self.starts = method.starts or (_STARTS_IN_1D if many else 1)
        self.sample_size = min(len(self.points), int(np.clip(32 * self.network.size, 2048, 16384)))
        self.batch_size, self.device = self._batch_size(), method.device

    def __call__(self, batch: Batch) -> Values:
        toys, device = self.points.toys(batch), self.points.device
        loss = NetworkLoss.of(self.network, toys, self.x, self.sample)
        nu = toys.nuisances.x
        if self.starts > 1:
            fits = torch.arange(len(toys) * self.starts, device=device) // self.starts
            loss, nu = loss.take(fits), nu[fits]
        train, steps = _OPTIMISERS[self.method.optimiser]
        start = torch.cat([tensor(self.initial(batch), device), nu], 1)
        found = train(loss, start, self.clip, self.method.steps or steps).best(self.starts)
        tau, converged = (part.cpu().numpy()[:, None] for part in (-2 * found.value, found.converged))
        t = np.where(np.isfinite(tau), np.maximum(tau - toys.gain, 0), np.nan)
        return Values(t, delta=toys.delta, converged=converged, fitted=found)

    def initial(self, batch: Batch) -> Array:
        """The initial weights of each start of each toy. The data's are drawn as one more toy's would be."""
        purpose = "network of the data" if batch.toys is None else "network"
        rows = []
        for toy in batch.toys or range(len(batch)):
            rng = stream(FIXED_SEED if batch.toys is None else self.points.view.seed, purpose, toy)
            for k in range(self.starts):
                rows.append(
                    self.network.steep(rng, self.clip, *self.box) if k % 2 else self.network.glorot(rng)
                )
        return np.array(rows)

    def describe(self, batch: Batch, values: Values) -> list[Description]:
        found, points = values.fitted, self.points
        weights = found.parameters[0, : self.network.size].cpu().numpy()
        details = {
            "layers": list(self.network.widths),
            "weight_clip": self.clip,
            "parameters": self.network.size,
            "optimiser": self.method.optimiser,
            "steps": int(found.steps[0]),
            "converged": bool(found.converged[0]),
        }
        f = NetworkFunction(points.features, points.scale, self.network, weights)
        return [Description(details=details, alternative=f)]

    def resolved(self, method: Method) -> NeuralNPLM:
        assert isinstance(method, NeuralNPLM)
        return replace(method, layers=self.method.layers, weight_clip=self.clip)

    @cached_property
    def x(self) -> Tensor:
        """The points' coordinates, with the events along the last axis."""
        return self.points.x.T.float().contiguous()[None]

    @cached_property
    def sample(self) -> tuple[Tensor, Tensor]:
        """Points that stand for all in the curvature, and for how many each. Outlying ones are favoured."""
        points = self.points
        importance = points.yields.cpu().numpy().astype(np.float64)
        if points.nodes is None:
            importance *= 1 + (self.scaling(points.view.x[:, points.features]) ** 2).mean(1) ** 2
        chance = (importance > 0) * 1.0
        if chance.sum() > self.sample_size:
            chance = importance
            for _ in range(8):
                chance = np.minimum(chance * (self.sample_size / chance.sum()), 1)
        rows = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0))  # a systematic sample
        return tensor(rows, points.device, torch.int64), tensor(
            1 / chance[rows], points.device, torch.float32
        )

    def _grid(self, x: Array) -> tuple[float, float, float] | None:
        """For one feature, a grid that resolves the network's steepest units."""
        slope = max(self.clip * (self.clip / 2) ** (len(self.network.widths) - 3), 8)
        low, high, step = float(x.min()) - 1, float(x.max()) + 1, 1 / (_NODES_PER_RISE * slope)
        return (low, high, step) if x.shape[1] == 1 and high - low < _MOST_NODES * step else None

    def _batch_size(self) -> int:
        """As many toys as fit in a CPU's workspace, and no more than keep it busy."""
        points, size = self.points, self.network.size + self.points.view.response.size
        fits = WORKSPACE // (32 * len(points) + 8 * size * self.sample_size + 48 * size**2)
        fits = min(fits, max(8, block_elements(torch.device("cpu")) // len(points)))
        return int(np.clip(fits // self.starts, 1, points.batch_size))


@dataclass(frozen=True, eq=False)
class NetworkFunction:
    """A fitted f, which takes events with all the reference's columns."""

    features: list[int]
    scale: Scale
    network: Network
    weights: Array

    @full_precision()
    def __call__(self, x: Array) -> Array:
        cpu = torch.device("cpu")
        layers = self.network.layers(tensor(self.weights[None], cpu))
        parts = tensor(self.scale(x[:, self.features]), cpu, torch.float32).split(2**15)
        return torch.cat([forward(layers, part.T[None])[0][0, 0] for part in parts]).double().numpy()
