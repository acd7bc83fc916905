"""A reference in bins, and toys that redraw both the data and the prediction's own fluctuation."""

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import events_on_ends
from hepgof.inputs.reference import Reference, is_workspace
from hepgof.inputs.regions import Role, roles_of
from hepgof.lazy import DropsCaches
from hepgof.model.auxiliary.measurements import Auxiliary, fit_auxiliary
from hepgof.model.base import Model, Observation
from hepgof.model.bins.counts import Counts
from hepgof.model.bins.effects import Floating
from hepgof.model.bins.error_at_fit import with_error_at_fit
from hepgof.model.bins.partial_fit import only
from hepgof.model.bins.prediction import FEW, Prediction, require_expected
from hepgof.model.bins.reading import from_histograms
from hepgof.model.histograms.batch import BinnedBatch
from hepgof.model.histograms.bins import HistogramBins
from hepgof.model.histograms.cdf import HistogramCdf
from hepgof.model.histograms.comparison import BinComparison
from hepgof.model.histograms.points import BinPoints
from hepgof.model.histograms.regions import at_fit, fitted_bins, region_totals, regions_of, require_determined
from hepgof.model.histograms.sharing import BinSharing
from hepgof.model.histograms.workspace import WithCounts, Workspace
from hepgof.model.views.composing import of_prediction, of_templates, with_counts
from hepgof.model.views.composition import Binner, Composition
from hepgof.model.views.injection import Injection
from hepgof.model.views.regions import Region
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import invert
from hepgof.numerics.randomness import per_toy
from hepgof.types import Array

_LOW = 30  # expected events, below which the null depends on a bin's content
_SHIFTS = 0.03, 0.2  # in log r, that change the null at low and at high counts
_MOST_SIMULATED = 1e12  # events in a bin; more do not fluctuate


class HistogramModel(Model, DropsCaches):
    """Toys of histograms, of a pyhf workspace or of a function in bins.

    Args:
        source: The prediction and its parameters, where they do not come from `reference.source`.
        roles: Those of that prediction's regions.
    """

    lone = True  # it is not one of another model's regions

    def __init__(
        self,
        reference: Reference,
        seed: int,
        source: tuple[Prediction, Auxiliary] | None = None,
        roles: Mapping[str, Role] | None = None,
    ) -> None:
        self.reference, self.seed = reference, seed
        given = Workspace(reference.source) if is_workspace(reference.source) else reference.source
        self._compose = getattr(given, "compose", of_prediction)
        if source is None and hasattr(type(given), "predict"):
            source = given.predict(reference)
        elif source is None:
            auxiliary = fit_auxiliary(reference)
            source = from_histograms(reference, auxiliary.names), auxiliary
            self._compose = partial(of_templates, auxiliary.names)
        self.prediction: Prediction = source[0]
        self.auxiliary, self.notes = source[1], source[0].notes
        self.stated = source[0].regions  # without the edges that the data may bring
        self.roles = (
            roles_of(reference, {name: name for name in self.stated.parts}) if roles is None else roles
        )
        self.has_regions, self.states_constraints = (
            len(self.stated.parts) > 1,
            isinstance(source[1], WithCounts),
        )
        for name in reference.masked:
            base = self.prediction.base.copy()
            base[self.stated.rows(name, "masked")] = 0
            self.prediction = replace(self.prediction, base=base)
        self.fitted_bins = fitted_bins(self)
        self.center = self.auxiliary.values  # the parameters at which its toys are thrown
        self.blind = not self.auxiliary.starts
        self.totals: Array | None = None  # data plus simulated events in each bin, where toys keep them
        self.fit_health: dict[str, Any] = {}
        self.scheme = "Poisson draws" if self.tests_rate else "multinomial draws"
        self.expected = self._yield(self.auxiliary.values) if not self.blind else self._yield(None)
        size = len(self.auxiliary.names)
        self.batch_size = int(np.clip(2**16 // max(len(self.prediction.base), size**2 // 64), 1, 4096))
        self.batch_size = getattr(self.prediction.effect, "batch_size", self.batch_size)
        if self.fitted_bins is not None and roles is None:
            require_determined(self)

    @property
    def limits(self) -> Array | None:
        return self.prediction.effect.bounds

    def health(self) -> dict[str, Any]:
        return {"fit": self.fit_health} if self.fit_health else {}

    def bins(self, bins: Any = None) -> HistogramBins:
        if bins is not None:
            raise HepgofError("histograms are tested in their own bins; leave out bins=, or rebin both sides")
        view = HistogramBins(self.reference, self.prediction.regions)
        view.roles = self.roles if self.has_regions else {}
        return view

    def cdf(self) -> HistogramCdf:
        return HistogramCdf(self.prediction.regions, self.lone)

    def regions(self) -> Mapping[str, Region]:
        return self._regions

    @cached_property
    def _regions(self) -> dict[str, Region]:
        return dict(regions_of(self)) if self.has_regions else {}

    def alone(self, region: str, data: Any) -> tuple[Model, Any]:
        return at_fit(self.observe(data), region) if self.has_regions else (self, data)

    def sharing(self) -> BinSharing:
        return BinSharing(self)

    def points(self) -> BinPoints:
        return self._points

    @cached_property
    def _points(self) -> BinPoints:
        return BinPoints(self, self.prediction, self.stated, self.center)

    def injection(self, source: Any, events: float, instead: bool) -> Injection:
        from hepgof.model.histograms.injection import BinnedInjection  # a plain χ² starts without scipy

        return BinnedInjection.of(source, self.prediction.regions, events, instead)

    def comparison(self, data: Any) -> BinComparison:
        return BinComparison(self.observe(data))

    def compositions(self, data: Any, binner: Binner) -> Iterator[Composition]:
        yield with_counts(self._compose(self.reference, self.prediction), data, self.reference.masked)

    def draw(self, toys: Sequence[int], at: Array) -> BinnedBatch:
        prediction, bins = self.prediction, len(self.prediction.base)
        base, weight, ratio = prediction.base, prediction.weight, prediction.ratio(at)
        random = weight * _MOST_SIMULATED > base
        simulated = np.divide(base, weight, out=np.zeros(bins), where=random)
        mean, size = base * ratio, self.reference.size
        if size is not None:
            ratio, mean = ratio * size / mean.sum(), mean * size / mean.sum()

        def contents(rng: np.random.Generator, n: int) -> Array:
            if self.totals is None:
                data = rng.poisson(mean, (n, bins)) if size is None else rng.multinomial(size, mean / size, n)
                return np.hstack([data, rng.poisson(simulated, (n, bins))]) if random.any() else data
            totals = np.floor(self.totals * random + rng.random((n, bins))).astype(np.int64)
            data = rng.binomial(totals, weight * ratio / (1 + weight * ratio))
            return np.hstack([data + rng.poisson(mean * ~random, (n, bins)), totals - data])

        drawn = per_toy(self.seed, "bins", toys, contents, int(np.clip(2**13 // bins, 1, 256))).astype(float)
        bases, weights = base[None], weight[None]
        if drawn.shape[1] > bins:
            bases = np.where(random, drawn[:, bins:] * weight, base)
            if self.reference.expected is not None and self.totals is None:
                total = bases.sum(axis=1, keepdims=True)
                scale = base.sum() / np.where(total > 0, total, base.sum())
                bases, weights = bases * scale, weights * scale
        counts = Counts(np.ascontiguousarray(drawn[:, :bins]), bases, weights)
        return self._batch(self.auxiliary.draw(self.seed, toys, at), toys, counts, at)

    def observe(self, data: Any, start: Array | None = None) -> Observation:
        """The fit begins at `start`, where the caller knows better than the auxiliary fit."""
        model, prediction, regions = copy.copy(self), self.prediction, self.prediction.regions
        found = regions.read_counts(data, unread=self.reference.masked)
        model.notes += found.notes
        count, reason = round(found.values.sum()), None
        if self.reference.size not in (None, count):
            raise HepgofError(
                f"the data have {count} events, but the reference has size={self.reference.size}; "
                "size counts the flow bins that both sides have, and no others"
            )
        if (ends := events_on_ends(data)) is not None:
            found, count = regions.read_counts((data[0] - ends, data[1])), count - int(ends.sum())
            model.notes += (
                "Each event that is an end of numpy's range is left out, as its bin cannot be empty.",
            )
            if not self.tests_rate:
                model.reference, reason = replace(self.reference, size=count), "the data's size has changed"
        if abs(found.beyond) > 0.5:
            model.notes += (
                f"{found.beyond:.0f} data events are in flow bins that the prediction lacks, "
                "and are not tested.",
            )
        if prediction.base[untested := np.flatnonzero(~found.covered)].any():
            reason, base = "some of the data's bins are masked", prediction.base.copy()
            if lost := base[np.flatnonzero(~found.covered & ~found.masked)].sum():
                reason = "the data have no flow bins"
                model.notes += (
                    f"The data have no flow bins, so {lost:.4g} events predicted there are not tested.",
                )
            base[untested] = 0
            model.prediction = prediction = replace(prediction, base=base)
            model.expected = model._yield(None)
        counts, at = prediction.against(found.values), self.auxiliary.values
        start = at if start is None else start
        if not self.blind:
            from hepgof.model.bins.minuit import fit_counts

            batch = model._batch(self.auxiliary.observed(), None, only(counts, self.fitted_bins), start)
            start, model.fit_health = fit_counts(batch, self.auxiliary.names)
        constraint = self.auxiliary.observed()
        model.prediction, start = with_error_at_fit(
            prediction, found.values, constraint, start, not self.tests_rate, self.fitted_bins
        )
        if model.prediction is not prediction:
            counts, reason = model.prediction.against(found.values), "the variations add an error there"
        batch = model._batch(constraint, None, counts, start)
        size, result = len(at), batch.fit
        require_expected(regions, counts, result.ratio[0])
        result.require_converged()
        fitted, pooled = result.nu[0, :size], counts.pooled(result.ratio)[0]
        if not self.blind:
            at, reason, model.expected = fitted, "the model has free parameters", self._yield(fitted)
        elif model.prediction.weight is not prediction.weight:
            at = fitted
        elif size and model._moves_null(fitted):
            at, reason = fitted, "the data pull the nuisances far enough to change the null"
        empty = (counts.base[0] == 0) & (counts.data[0] > 0)
        if empty.any():
            model.notes += (
                f"The data have events where the simulation has none, in "
                f"{regions.bin_name(int(empty.argmax()))}"
                f"{f' and {empty.sum() - 1} more' if empty.sum() > 1 else ''}.",
            )
        if empty.any() or pooled[pooled < FEW * counts.weight[0] * result.ratio[0]].sum() > 0.1:
            model._redivide(counts)
            at, reason = fitted, "some bins hold too few simulated events to know their content"
        if (
            model.prediction is not self.prediction
            or model.reference is not self.reference
            or model.totals is not None
        ):
            model.data_digest = hashlib.sha256(found.values.tobytes() + found.covered.tobytes()).hexdigest()
        model.prediction, model.center = replace(model.prediction, regions=found.layout), at
        covariance = invert(result.precision[0])[:size, :size] if size else np.empty((0, 0))
        totals = region_totals(model, found.values, self.auxiliary.values if self.blind else fitted)
        return Observation(model, at, reason, batch, batch, count, fitted, covariance, regions=totals)

    def observe_pooled(self, data: Any, same_choices: bool = False) -> Observation:
        observation = self.observe(data)
        model, batch = observation.model, observation.batch
        assert isinstance(model, HistogramModel) and isinstance(batch, BinnedBatch)
        if not batch.counts.exact:
            model._redivide(batch.counts)
        return replace(observation, at=observation.fitted)

    def _redivide(self, counts: Counts) -> None:
        self.totals, self.scheme = (counts.data + counts.simulated)[0], "redivisions of each bin's events"

    def _batch(
        self, constraint: GaussianTerm, toys: Sequence[int] | None, counts: Counts, at: Array
    ) -> BinnedBatch:
        effect = self.prediction.effect if self.tests_rate else Floating(self.prediction.effect)
        return BinnedBatch(constraint, toys, counts, effect, at, self.fitted_bins)

    def _yield(self, at: Array | None) -> float:
        if at is None and self.prediction.effect.bounds is not None:
            at = self.auxiliary.values
        mean = self.prediction.base * (1 if at is None else self.prediction.ratio(at))
        return float(self.reference.size or mean[: len(self.prediction.regions)].sum())

    def _moves_null(self, fitted: Array) -> bool:
        ratios = np.stack([self.prediction.ratio(at) for at in (self.auxiliary.values, fitted)])
        means = (self.prediction.base * ratios)[:, self.prediction.base > 0]
        shift = np.log(means[1] / means[0])
        low = means.min(axis=0) < _LOW
        return bool(np.sqrt(np.mean((shift / np.where(low, *_SHIFTS)) ** 2)) > 1)
