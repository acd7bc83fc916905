"""A Combine datacard as plain arrays: a prediction in bins, with its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.reference import Reference
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.prediction import Prediction
from hepgof.model.histograms.datacard_counts import CardCounts
from hepgof.model.histograms.datacard_effect import CardEffect
from hepgof.model.histograms.workspace import WithCounts
from hepgof.model.views.composing import of_cells
from hepgof.model.views.composition import Composition
from hepgof.types import Array

MAX_PARAMETERS = 6000  # with those of autoMCStats; a result's Hessian then takes 0.3 GB
SIGNAL = "r"


@dataclass(frozen=True, eq=False, repr=False)
class Datacard:
    """The model and the data of a Combine datacard. `read_datacard` makes one.

    Attributes:
        observations: Each channel's observed histogram.
        columns: The (channel, process) of each of the C columns.
        signals: Which columns are signal.
        templates: Each column's yields, before any parameter acts.
        variances: Their statistical variances.
        normalised: Which columns keep their sum when a negative bin is set to 0.
        names: The K parameters, without those of autoMCStats.
        values: Their measured or starting values.
        sigmas: The widths of their Gaussian constraints, or 0.
        sidebands: The count of each gmN, or -1.
        bounds: (2, K). A frozen parameter has equal ends.
        log_kappas: (2, K, C): the logarithm of each column's scale at -1 and at +1.
        formulas: Each is its text, its arguments' names, and their places among the parameters and formulas.
        factors: Pairs of such a place and a column that it multiplies.
        morphs: Each is a column, its S shape nuisances, their scale factors, the (2, S, bins) templates at
            down and up, and whether they act on the logarithm.
        mc_stats: By channel, the threshold of autoMCStats and whether the signal counts towards it.
        notes: What a reader of the result should know.
    """

    source_kind: ClassVar[str] = "histogram"

    observations: Mapping[str, Histogram]
    columns: Sequence[tuple[str, str]]
    signals: Array
    templates: Sequence[Array]
    variances: Sequence[Array]
    normalised: Array
    names: Sequence[str]
    values: Array
    sigmas: Array
    sidebands: Array
    bounds: Array
    log_kappas: Array
    formulas: Sequence[tuple[str, Sequence[str], Sequence[int]]]
    factors: Array
    morphs: Sequence[tuple[int, Array, Array, Array, bool]]
    mc_stats: Mapping[str, tuple[float, bool]] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def yields(self, parameters: Mapping[str, Any] | None = None) -> dict[str, dict[str, Array]]:
        """Each channel's expected counts by process.

        Args:
            parameters: Values by name, or a result's `nuisances`. The others keep their starting values.
                A bin's autoMCStats shift is shared among its processes as their variances are.
        """
        counts, names = self._counts, self._names
        nu, places = self._start[None].copy(), {name: k for k, name in enumerate(names)}
        for name, value in (parameters or {}).items():
            if name not in places:
                raise HepgofError(f"no parameter {name!r} floats in the datacard; {suggest(name, names)}")
            nu[0, places[name]] = value["value"] if isinstance(value, Mapping) else value
        found: dict[str, dict[str, Array]] = {channel: {} for channel in self.observations}
        columns = counts.yields.by_column(self._cells(nu[0]))
        for (channel, process), values in zip(self.columns, columns, strict=True):
            found[channel][process] = values
        return found

    def compose(self, reference: Reference, prediction: Prediction) -> Composition:
        """The processes of its prediction."""
        processes = [self.columns[column][1] for column in self._counts.yields.column.tolist()]
        poi = SIGNAL if SIGNAL in self._names else ""
        return of_cells(prediction.regions, processes, self._counts.bins, self._cells, poi=poi)

    def _cells(self, values: Array) -> Array:
        counts, nu = self._counts, values[None]
        point = counts.yields.at(nu[:, : counts.own])
        sigma, variances = (
            counts.sigma(point)[0],
            counts.noise.variances * point.scales[0, counts.yields.column] ** 2,
        )
        shifts = counts.in_bins(nu[:, counts.x])[0] / np.where(sigma > 0, sigma, np.inf)
        return counts.cells(point, nu[:, counts.gammas])[0] + shifts[counts.bins] * variances

    def predict(self, reference: Reference) -> tuple[Prediction, Auxiliary]:
        """The prediction, with a further bin for each Poisson constraint, and the floating parameters."""
        if reference.nuisances or reference.auxiliary or reference.expected or reference.size:
            raise HepgofError("a datacard states its own yields and nuisances; give Reference nothing else")
        counts, names = self._counts, self._names
        if len(names) > MAX_PARAMETERS:
            raise HepgofError(
                f"the datacard has {len(names):,} parameters, with those of autoMCStats, and the limit is "
                f"{MAX_PARAMETERS:,}; test its channels in groups, or merge bins"
            )
        floating, events = counts.yields.floating, counts.noise.events
        sigmas, sidebands = self.sigmas[floating], self.sidebands[floating]
        variances = np.where(
            sidebands >= 0, np.maximum(sidebands, 1), np.where(sigmas > 0, sigmas**2, np.inf)
        )
        precision = np.concatenate([1 / variances, np.ones(len(counts.noise.gaussian)), events])
        gaussian = np.concatenate([sidebands < 0, np.ones(len(counts.noise.gaussian), bool), events < 0])
        followed = {SIGNAL: names.index(SIGNAL)} if SIGNAL in names else {}
        layout = BinLayout(
            {
                name: Histogram(0 * part.values, edges=part.edges, labels=part.labels)
                for name, part in self.observations.items()
            }
        )
        measured = np.append(sidebands[counts.sidebands], events)
        size = len(layout) + len(measured)
        effect = CardEffect(counts, self.bounds[:, floating], followed)
        notes = tuple(self.notes)
        if SIGNAL in names and len(layout) <= np.count_nonzero(precision == 0):
            notes += (
                "The free parameters can fit almost any such data; fix the signal strength to test more.",
            )
        prediction = Prediction(layout, np.ones(size), np.zeros(size), effect, measured, notes=notes)
        layout.refuse(~np.isfinite(counts(self._start[None])[0, : len(layout)]), _NOT_FINITE)
        return prediction, WithCounts(
            names,
            self._start.copy(),
            np.diag(precision),
            starts=bool(names),
            unranked=frozenset(names[counts.own :]),
            gaussian=gaussian,
        )

    @cached_property
    def _counts(self) -> CardCounts:
        return CardCounts(self)

    @cached_property
    def _start(self) -> Array:
        noise = self._counts.noise
        return np.concatenate(
            [self._counts.start, np.zeros(len(noise.gaussian)), np.ones(len(noise.counted))]
        )

    @cached_property
    def _names(self) -> tuple[str, ...]:
        """The parameters that float. Those of autoMCStats are named as in Combine."""
        counts, noise = self._counts, self._counts.noise
        bins = [
            f"prop_bin{name}_bin{j}"
            for name, part in self.observations.items()
            for j in range(part.values.size)
        ]
        processes = (self.columns[column][1] for column in counts.yields.column[noise.counted])
        return (
            *(self.names[k] for k in counts.yields.floating.tolist()),
            *(bins[j] for j in noise.gaussian),
            *(f"{bins[j]}_{process}" for j, process in zip(noise.bins, processes, strict=True)),
        )

    def __repr__(self) -> str:
        bins = sum(part.values.size for part in self.observations.values())
        return f"<Datacard: {len(self.observations)} channels, {bins} bins, {len(self._names)} parameters>"


_NOT_FINITE = (
    "the datacard's yield is not finite at its starting values, in {bin}; check its rateParam formulas"
)
