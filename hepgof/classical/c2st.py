"""The classifier two-sample test (Lopez-Paz and Oquab, arXiv:1610.06545), and its variants."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.lazy import DropsCaches
from hepgof.method import Method, Statistic, Values
from hepgof.model.base import Model
from hepgof.model.views.points import Points
from hepgof.numerics.randomness import fixed_stream, own_stream
from hepgof.numerics.scaling import Scaling, squared_distances, typical_distances
from hepgof.types import Array

_METRICS = ("accuracy", "auc")
_CENTERS_PER_FEATURE = 24  # 12 of each width
_MOST_CENTERS = 128  # a limit on cost: every toy solves a matrix of about this size
_WIDTHS = [0.15, 0.5]  # quantiles of the distance between reference events
_RIDGE = 1e-3  # of the features' mean variance
_LEVELS = 4096  # of the score, for the AUC
_ROWS = 8192  # events whose features are computed at once, in about 4 MB


@dataclass(frozen=True)
class C2ST(Method):
    """Train a classifier to tell the data from the reference, and score it. It tests the shape alone.

    The classifier is Fisher's discriminant on the features and on Gaussian kernels of two widths, with the
    classes balanced. It is closed in form, so every toy trains its own: the score is a · φ(x), with
    a = (Σ_data + Σ_reference)⁻¹ (mean φ of the data - that of the reference). Either metric is 1/2 for a
    guess. In sample it lies above that under the null too, so its p-value comes from toys alone.

    Args:
        metric: The balanced "accuracy", or the "auc" of the ROC curve.
        in_sample: Train and score on all events, and not on two random halves.
    """

    _: KW_ONLY
    metric: Literal["accuracy", "auc"] = "accuracy"
    in_sample: bool = False

    def __post_init__(self) -> None:
        if str(self.metric).lower() not in _METRICS:
            raise HepgofError(f"there is no metric {self.metric!r}; {suggest(str(self.metric), _METRICS)}")
        object.__setattr__(self, "metric", self.metric.lower())

    def reserve(self) -> int:
        return _MOST_CENTERS

    def freeze(self, model: Model) -> Statistic:
        return Classifiers(self, model.points())


class Classifiers(Statistic, DropsCaches):
    """One classifier for each toy, on features that the reference alone has chosen and whitened."""

    tests_rate = False
    matched = True

    def __init__(self, method: C2ST, points: Points) -> None:
        points.require_events("C2ST")
        self.method, self.points = method, points
        self.reshapes = bool((points.columns != points.columns[0]).any())
        self.channels = (f"C2ST {method.metric}{' in sample' * method.in_sample}",)
        self.batch_size = int(np.clip(2**22 // len(points), 4, 256))
        x = points.set_aside[:, points.features]
        self.scaling = Scaling.of(x)
        scaled = self.scaling(x)
        self.centers = scaled[: min(_CENTERS_PER_FEATURE * x.shape[1], _MOST_CENTERS)].astype(np.float32)
        widths = np.resize(typical_distances(scaled, _WIDTHS), len(self.centers))
        self.exponents = (-0.5 / widths**2).astype(np.float32)
        yields = points.yields[points.aside].clip(0) + 1e-300
        covariance = np.cov(self._raw(x).T, aweights=yields, bias=True)
        variances, axes = np.linalg.eigh(covariance)
        ridge = _RIDGE * np.diag(covariance)[x.shape[1] :].mean() + 1e-12
        kept = variances >= min(ridge / 10, variances[-1])
        self.whitening = (axes[:, kept] / np.sqrt(variances[kept] + ridge)).astype(np.float32)
        # Simulation beyond this adds nothing to the classifier or its score.
        most = int(np.clip(20 * points.expected, 50_000, 1_000_000))
        self.rows: Any = slice(None)
        if len(points) > most:
            self.rows = np.sort(fixed_stream("classifier rows").choice(len(points), most, replace=False))

    def _raw(self, x: Array) -> Array:
        scaled = self.scaling(x).astype(np.float32)
        return np.hstack([scaled, np.exp(squared_distances(scaled, self.centers) * self.exponents)])

    def _features(self, x: Array) -> Array:
        out = np.empty((len(x), self.whitening.shape[1]), np.float32)
        for start in range(0, len(x), _ROWS):
            out[start : start + _ROWS] = (
                self._raw(x[start : start + _ROWS, self.points.features]) @ self.whitening
            )
        return out

    @cached_property
    def _simulated(self) -> Array:
        return self._features(self.points.x[self.rows])

    def __call__(self, batch: Any) -> Values:
        batch = self.points.read(batch)
        weights = (batch.prediction() if self.reshapes else batch.reference())[:, self.rows]
        held_out, trained, tested, spreads = weights.copy(), [], [], []
        for b in range(len(batch)):
            train = test = self._features(batch.events[b])
            if not self.method.in_sample:
                rng = own_stream(self.points.seed, "halves", batch.toys, b)
                held_out[b] *= rng.integers(2, size=weights.shape[1], dtype=bool)
                weights[b] -= held_out[b]
                train, test = np.array_split(train[rng.permutation(len(train))], 2)
            trained.append(train.sum(axis=0, dtype=float) / max(len(train), 1))
            tested.append(test)
            centred = train - trained[-1].astype(np.float32)
            spreads.append(centred.T @ centred / max(len(train), 1))
        totals = weights.sum(axis=1, keepdims=True, dtype=float)
        means = weights @ self._simulated / np.where(totals > 0, totals, 1)
        pooled = np.array(spreads) + np.eye(means.shape[1])  # the reference's part is white
        directions = np.linalg.solve(pooled, (trained - means)[..., None])[..., 0].astype(np.float32)
        thresholds = (directions * (trained + means)).sum(axis=1) / 2
        scores = directions @ self._simulated.T
        statistic = [
            self._metric(tested[b] @ directions[b], scores[b], held_out[b], thresholds[b])
            for b in range(len(batch))
        ]
        return Values(np.array(statistic)[:, None], 0.5, 1 / np.sqrt(np.maximum(batch.counts, 1))[:, None])

    def _metric(self, data: Array, simulated: Array, weights: Array, threshold: float) -> float:
        """The score of one classifier. With an empty class it is that of a guess."""
        total = weights.sum(dtype=float)
        if np.isnan(total):
            return np.nan
        if not len(data) or not total > 0:
            return 0.5
        if self.method.metric == "accuracy":
            cut = np.float32(threshold)
            return float((data > cut).mean() + weights @ (simulated <= cut) / total) / 2
        low, step = data.min(), max(np.ptp(data), 1e-4 * np.abs(data).max(), 1e-30) / _LEVELS

        def levels(scores: Array) -> Array:
            return ((scores - low) / step + 1.5).clip(0, _LEVELS + 2).astype(np.intp)

        shares = np.bincount(levels(simulated), weights, _LEVELS + 3) / total
        return float((shares.cumsum() - shares / 2)[levels(data)].mean())
