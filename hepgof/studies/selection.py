"""Choosing a network and its weight clip by χ²-compatibility, from the reference alone.

A small clip keeps t below the χ² with one degree of freedom for each parameter, and a large one lets the
network fit single events. The search looks for the clip between them, for the largest network that has one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from hepgof.errors import HepgofError
from hepgof.inference.calibration import MAX_TOYS, prepare
from hepgof.inference.result import FORMAT_VERSION, plain
from hepgof.inference.toys import Job, throw
from hepgof.inputs.reference import Reference
from hepgof.io import storage
from hepgof.model.base import Model
from hepgof.search.networks.network import Network
from hepgof.search.networks.neural import NeuralNPLM, checked_network, hidden_layers
from hepgof.types import Array, Progress

CANDIDATES = ((2,), (4,), (5, 5), (5, 5, 5), (10, 10))
_EVENTS_PER_PARAMETER = 100  # the default candidates are those that have as many, and always the smallest
_CLIPS = 0.02, 64.0
_MOST_STEPS = 14  # for one architecture
_FEWEST_TOYS = 10
_CENTRED = 1.5  # standard errors
_SLOPE, _SLOPE_ERROR = 0.2, 0.15  # what is expected of d(t / ndof)^⅓ / d log clip, before any toy
_KIND = "network selection"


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


@dataclass(frozen=True, eq=False, repr=False)
class NetworkSelection:
    """What `select_network` tried, and what it chose.

    Attributes:
        trials: One for each architecture and clip, in the order in which they were first tried.
        chosen: The trial of the selected network, or None if no candidate has a compatible clip.
    """

    settings: NeuralNPLM
    trials: tuple[Trial, ...]
    chosen: Trial | None

    @property
    def method(self) -> NeuralNPLM:
        """The selected network, ready for `calibrate`."""
        if self.chosen is None:
            tried = ", ".join(map(str, dict.fromkeys(trial.layers for trial in self.trials)))
            raise HepgofError(
                f"no weight clip makes t follow a χ² for the layers {tried}; try smaller ones, or give "
                "layers and weight_clip yourself: the p-value from toys is valid for any"
            )
        return replace(self.settings, layers=self.chosen.layers, weight_clip=self.chosen.weight_clip)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        trials = [vars(t) | {"pvalue": t.pvalue, "selected": t is self.chosen} for t in self.trials]
        return plain({"format_version": FORMAT_VERSION, "trials": trials})

    def __repr__(self) -> str:
        found = self.chosen and f"layers {self.chosen.layers}, weight clip {self.chosen.weight_clip:g}"
        return f"<NetworkSelection: {found or 'no compatible network'}>"

    def __str__(self) -> str:
        lines = ["layers           ndof    clip  toys  converged   mean t      KS p"]
        for t in sorted(self.trials, key=lambda trial: (-trial.ndof, trial.layers, trial.weight_clip)):
            lines.append(
                f"{t.layers!s:<16}{t.ndof:>5}{t.weight_clip:>8g}{len(t.statistic):>6}{t.converged.sum():>11}"
                f"{t.statistic.mean():>9.1f}{t.pvalue:>10.2g}{'  selected' if t is self.chosen else ''}"
            )
        return "\n".join(lines)


def select_network(
    reference: Reference,
    method: NeuralNPLM | None = None,
    *,
    candidates: Sequence[Sequence[int]] | None = None,
    toys: int | None = None,
    rng: Any = None,
    checkpoint: str | PathLike[str] | None = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> NetworkSelection:
    """Find the largest network, and its clip, whose null follows the χ² of its number of parameters.

    Args:
        method: Gives the optimiser and the device. Its layers, unless None, are the only candidate, and its
            clip, unless None, is tried first.
        candidates: Hidden layers to choose among, such as [(4,), (5, 5)].
        toys: For each step of the search: by default 200 for one feature, and 50 for more.
        checkpoint: A file that keeps every finished step. The same call again resumes from it.
        executor: A dask.distributed Client or a concurrent.futures executor.
        progress: Called with the toys done in the present step, and their total.
    """
    method = NeuralNPLM(None, None) if method is None else method
    if not isinstance(method, NeuralNPLM):
        raise HepgofError(f"the method to select must be a hepgof.NeuralNPLM, not {method!r}")
    stored = storage.load(checkpoint, _KIND) if checkpoint and Path(checkpoint).exists() else {}
    calibration = prepare(
        reference, method, 1 if toys is None else toys, stored.get("seed") if rng is None else rng
    )
    if toys is not None and (toys := calibration.toys) < _FEWEST_TOYS:
        raise HepgofError(f"selection needs at least {_FEWEST_TOYS} toys a step, not {toys}")
    steps = {key: Trial(**step) for key, step in stored.get("steps", {}).items()}
    fingerprint = storage.digest([reference, method.training, calibration.seed]) if checkpoint else None
    if stored and stored["fingerprint"] != fingerprint:
        raise HepgofError(
            f"{checkpoint} is the selection of another reference, optimiser or seed; "
            "delete it or name another file"
        )

    def keep() -> None:
        if checkpoint:
            done = {key: vars(step) for key, step in steps.items()}
            storage.save(
                checkpoint, _KIND, {"fingerprint": fingerprint, "seed": calibration.seed, "steps": done}
            )

    if not stored:
        keep()  # a path that cannot be written fails before any toy is thrown
    return select_on(calibration.model, method, candidates, _Steps(toys, steps, keep, executor, progress))


@dataclass(frozen=True)
class _Steps:
    """Throws the steps of a search, or recalls those that are known."""

    toys: int | None
    known: dict[tuple[Any, ...], Trial]
    keep: Callable[[], None] = lambda: None
    executor: Any = None
    progress: Progress | None = None

    def __call__(self, model: Model, method: NeuralNPLM, number: int) -> Trial:
        """Step `number` of an architecture's search. Each step has toys of its own."""
        assert method.layers is not None and method.weight_clip is not None
        toys = self.toys or (200 if len(model.as_events().features) == 1 else 50)
        layers, clip = tuple(method.layers), method.weight_clip
        if (key := (layers, clip, number, toys)) not in self.known:
            statistic = method.freeze(model)
            first = MAX_TOYS + number * toys  # beyond those of any calibration
            job = Job(model, [statistic], model.auxiliary.values)
            table = throw(job, range(first, first + toys), self.executor, self.progress)
            t = table.statistic[:, 0]
            if failed := int(np.isnan(t).sum()):
                raise HepgofError(f"the fit failed in {failed} of {toys} toys; is a nuisance redundant?")
            self.known[key] = Trial(layers, statistic.network.size, clip, t, table.converged[:, 0])
            self.keep()
        return self.known[key]


def select_on(
    model: Model,
    method: NeuralNPLM,
    candidates: Sequence[Sequence[int]] | None = None,
    steps: _Steps | None = None,
) -> NetworkSelection:
    """The selection on a model. One whose toys need the data gets pseudo-data instead."""
    features = len(model.as_events().features)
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
    steps, trials, chosen = steps or _Steps(None, {}), [], None
    first = method.weight_clip or _rounded(8 / features**0.9)  # near the published clips
    for layers in sorted(sizes, key=sizes.__getitem__, reverse=True):
        tried, chosen = _search(model, replace(method, layers=layers), first, steps)
        trials += tried
        if chosen:
            break
    return NetworkSelection(method, tuple(trials), chosen)


def _search(model: Model, method: NeuralNPLM, clip: float, steps: _Steps) -> tuple[list[Trial], Trial | None]:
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
