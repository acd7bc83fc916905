"""Choosing a network and its weight clip by χ²-compatibility, from the reference alone.

A small clip keeps t below the χ² with one degree of freedom for each parameter, and a large one lets the
network fit single events. The search looks for the clip between them, for the largest network that has one.
This is the procedure of D'Agnolo et al., arXiv:1912.12155. `Settings` are a `NeuralNPLM`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import stats

from hepgof.errors import HepgofError
from hepgof.method import Throw
from hepgof.model.base import Model
from hepgof.search.networks.network import Network
from hepgof.search.networks.settings import checked_network, hidden_layers
from hepgof.types import Array

Settings = Any
# Of the papers' sizes, with one smaller and one larger.
CANDIDATES = ((2,), (4,), (5, 5), (5, 5, 5), (10, 10))
_EVENTS_PER_PARAMETER = 100  # the default candidates are those that have as many, and always the smallest
_CLIPS = 0.02, 64.0  # wide around the papers' clips, which are of order 1 to 10
_MOST_STEPS = 14  # for one architecture
_CENTRED = 1.5  # standard errors
_SLOPE, _SLOPE_ERROR = 0.2, 0.15  # what is expected of d(t / ndof)^⅓ / d log clip, before any toy


@dataclass(frozen=True, eq=False)
class Trial:
    """Null toys of one architecture at one clip. `ndof` is its number of parameters."""

    layers: tuple[int, ...]
    ndof: int
    weight_clip: float
    statistic: Array
    converged: Array

    @property
    def pvalue(self) -> float:
        """The Kolmogorov-Smirnov p-value of the toys against the χ²."""
        return float(stats.kstest(self.statistic, stats.chi2(self.ndof).cdf).pvalue)

    @property
    def shift(self) -> tuple[float, float]:
        """The mean of (t / ndof)^⅓, which for a χ² is nearly Gaussian, less that of the χ²; and its error."""
        variance = 2 / (9 * self.ndof)
        mean = float(np.cbrt(self.statistic / self.ndof).mean())
        return mean - (1 - variance), (variance / len(self.statistic)) ** 0.5

    @property
    def centred(self) -> bool:
        """Whether the toys are on average where the χ² is."""
        return abs(self.shift[0]) < _CENTRED * self.shift[1]

    @property
    def compatible(self) -> bool:
        """Whether they also have its shape, and none lies far beyond its tail."""
        largest = len(self.statistic) * stats.chi2(self.ndof).sf(self.statistic.max())
        return self.centred and self.pvalue > 0.01 and bool(largest > 1e-4)


def selected(method: Settings, trials: Sequence[Trial], chosen: Trial | None) -> Settings:
    """The method with the chosen trial's layers and clip."""
    if chosen is None:
        tried = ", ".join(map(str, dict.fromkeys(trial.layers for trial in trials)))
        raise HepgofError(
            f"no weight clip makes t follow a χ² for the layers {tried}; try smaller ones, or give "
            "layers and weight_clip yourself: the p-value from toys is valid for any"
        )
    return replace(method, layers=chosen.layers, weight_clip=chosen.weight_clip)


@dataclass(frozen=True)
class Steps:
    """Throws the steps of a search, or recalls those that are known."""

    throw: Throw
    toys: int | None = None
    known: dict[tuple[Any, ...], Trial] = field(default_factory=dict)
    keep: Callable[[], None] = lambda: None

    def __call__(self, model: Model, method: Settings, number: int) -> Trial:
        """Step `number` of an architecture's search. Each step has toys of its own."""
        assert method.layers is not None and method.weight_clip is not None
        toys = self.toys or (200 if len(model.points().features) == 1 else 50)
        layers, clip = tuple(method.layers), method.weight_clip
        if (key := (layers, clip, number, toys)) not in self.known:
            statistic = method.freeze(model)
            values = self.throw(model, statistic, range(number * toys, (number + 1) * toys))
            t, converged = values.statistic[:, 0], np.asarray(values.converged)[:, 0]
            if failed := int(np.isnan(t).sum()):
                raise HepgofError(f"the fit failed in {failed} of {toys} toys; is a nuisance redundant?")
            self.known[key] = Trial(layers, statistic.network.size, clip, t, converged)
            self.keep()
        return self.known[key]


def search_networks(
    model: Model, method: Settings, steps: Steps, candidates: Sequence[Sequence[int]] | None = None
) -> tuple[tuple[Trial, ...], Trial | None]:
    """Every trial, and the chosen one. A model whose toys need the data gets pseudo-data instead."""
    model.points().require_events("The selection of a network")
    features = len(model.points().features)
    model = model if model.blind or model.data_digest else model.rehearsal()
    if candidates is None and method.layers is None:
        most = model.expected / _EVENTS_PER_PARAMETER
        candidates = [c for c in CANDIDATES if Network.of(features, c).size <= min(most, 500)] or CANDIDATES[
            :1
        ]
    choices = [method.layers] if candidates is None else candidates
    if not np.iterable(choices) or not len(choices):
        raise HepgofError(f"candidates must be a list of layers, such as [(4,), (5, 5)], not {candidates!r}")
    sizes = {layers: checked_network(features, layers).size for layers in map(hidden_layers, choices)}
    trials, chosen = [], None
    first = method.weight_clip or _rounded(8 / features**0.9)  # near the published clips
    for layers in sorted(sizes, key=sizes.__getitem__, reverse=True):
        tried, chosen = _search(model, replace(method, layers=layers), first, steps)
        trials += tried
        if chosen:
            break
    return tuple(trials), chosen


def _search(model: Model, method: Settings, clip: float, steps: Steps) -> tuple[list[Trial], Trial | None]:
    """One architecture's trials, and the compatible one. A clip that looks right is tried twice."""
    done: dict[float, list[Trial]] = {}
    trials: dict[float, Trial] = {}
    for number in range(_MOST_STEPS):
        parts = done.setdefault(clip, [])
        parts.append(steps(model, replace(method, weight_clip=clip), number))
        trials[clip] = trial = replace(
            parts[0],
            statistic=np.concatenate([part.statistic for part in parts]),
            converged=np.concatenate([part.converged for part in parts]),
        )
        if trial.centred:
            if len(parts) > 1:
                return list(trials.values()), trial if trial.compatible else None
        elif (clip := _next_clip(list(trials.values()))) == trial.weight_clip and clip in _CLIPS:
            break
    return list(trials.values()), None


def _next_clip(trials: Sequence[Trial]) -> float:
    """Where a line through the trials' shifts crosses zero. Those far from it count less."""
    x = np.log([trial.weight_clip for trial in trials])
    y, error = np.array([trial.shift for trial in trials]).T
    weights = 1 / (error**2 + (y / 3) ** 2)
    x0, y0 = np.average(x, weights=weights), np.average(y, weights=weights)
    prior = _SLOPE_ERROR**-2
    slope = (weights @ ((x - x0) * (y - y0)) + prior * _SLOPE) / (weights @ (x - x0) ** 2 + prior)
    root = np.clip(x0 - y0 / max(slope, 0.02), x.min() - np.log(3), x.max() + np.log(3))
    return _rounded(float(np.clip(np.exp(root), *_CLIPS)))


def _rounded(clip: float) -> float:
    return float(f"{clip:.3g}")
