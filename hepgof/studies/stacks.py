"""Each process's yields before and after the fit: as stacked histograms, and as a table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.model.auxiliary.composition import controls
from hepgof.model.base import Model
from hepgof.model.regions.naming import columns_in
from hepgof.model.views.composition import Binner, Composition
from hepgof.model.views.projections import plot_edges
from hepgof.numerics.likelihood import invert
from hepgof.numerics.randomness import fixed_stream
from hepgof.types import Array

UNNAMED = "prediction"  # what a sample without processes is called
_MOST_COLUMNS = 2  # of a region, that get stacks unasked
_MOST_SEARCHED = 8  # of a counted region, among which its place is sought
_MOST_BLIND = 10
_MOST_REGIONS = 30  # that get them; the others are one bin each
_STEP = 1e-3  # of an error, for derivatives
_MOST_DIRECTIONS = 200  # beyond so many parameters, as many random ones give each error to 5%


@dataclass(frozen=True, eq=False)
class Estimate:
    """Values of the parameters, with their covariance."""

    values: Array
    covariance: Array

    @cached_property
    def directions(self) -> Array:
        """Rows d with Σ d dᵀ = the covariance, or with that mean for very many parameters."""
        errors = np.sqrt(np.abs(np.diag(self.covariance)))
        units = np.where(errors > 0, errors, 1)
        variances, axes = np.linalg.eigh(self.covariance / np.outer(units, units))
        rows = (axes * np.sqrt(variances.clip(0))).T[variances > 1e-9] * errors
        if len(rows) <= _MOST_DIRECTIONS:
            return rows
        signs = fixed_stream("bands").choice([-1.0, 1.0], (_MOST_DIRECTIONS, len(rows)))
        return signs @ rows / np.sqrt(_MOST_DIRECTIONS)


@dataclass(frozen=True, eq=False)
class Stack:
    """One quantity in one region. Each array has the underflow first and the overflow last.

    Attributes:
        role: "search", "predicted", "control" or "validation".
        fitted: Whether the nuisances are fitted to the data, or as they were stated.
        name: The quantity's. Several axes are unrolled into one, named "Bin".
        labels: A text for each bin, if they have any.
        processes: Each one's yields.
        error: Of their sum, from the nuisances to first order and from the simulation's size.
        data: NaN in bins that are not tested; None before the data are opened.
        yields: Each process's yield in the tested bins, with its error.
        total: The same of their sum.
        bins: The sum in the histogram's own shape, with its statistical variance.
        counts: The data there.
    """

    region: str
    role: str
    fitted: bool
    name: str
    edges: Array
    labels: tuple[str, ...] | None
    processes: Mapping[str, Array]
    error: Array
    data: Array | None
    yields: Mapping[str, tuple[float, float]]
    total: tuple[float, float]
    bins: Histogram
    counts: Array | None

    @property
    def expected(self) -> Array:
        """The sum of the processes."""
        return np.sum([np.zeros(len(self.error)), *self.processes.values()], axis=0)

    @property
    def tested(self) -> bool:
        """Whether its region counts in the global p-value."""
        return self.role in ("search", "predicted")

    @property
    def observed(self) -> int | None:
        """The number of data events."""
        return None if self.data is None else round(np.nansum(self.data))

    def to_dict(self) -> dict[str, Any]:
        """Its region and yields, without the bins."""
        processes = {name: {"yield": value, "error": error} for name, (value, error) in self.yields.items()}
        about = {"region": self.region, "role": self.role, "fitted": self.fitted, "observed": self.observed}
        return about | {"expected": self.total[0], "expected_error": self.total[1], "processes": processes}


def stacks_for(model: Model, binner: Binner, data: Any = None, fitted: Estimate | None = None) -> list[Stack]:
    """Every region's stacks before the fit and, given one, after it. Without data, only control data show."""
    center, precision = model.auxiliary.stated()
    estimates = {False: Estimate(center, invert(precision))} | ({True: fitted} if fitted else {})

    def each(parts: Iterable[Composition]) -> Iterator[Stack]:
        return (
            stack
            for part in parts
            for after, own in estimates.items()
            for stack in stacks_of(part, own, after)
        )

    found = [
        replace(stack, role=model.roles[stack.region].name) if stack.region in model.roles else stack
        for stack in each(model.compositions(data, binner))
        if stack.region not in model.reference.masked
    ]
    return [*found, *each(controls(model.auxiliary))]


def blind_stacks(model: Model, bins: Mapping[str, Any] | None = None) -> list[Stack]:
    """The prediction before any fit, and the data of control regions."""
    return stacks_for(model, plot_bins(model, dict.fromkeys(model.labels[:_MOST_BLIND]) | dict(bins or {})))


def plot_bins(
    model: Model,
    stated: Mapping[str, Any],
    order: Sequence[str] = (),
    leading: Mapping[str, Sequence[str]] | None = None,
) -> Binner:
    """Bins for the `stated` columns and for the first few, in the first regions of an `order`.

    Args:
        leading: For some regions, the columns that go before the features. One with none gets more features.
    """
    roles, names = model.roles, list(order or model.roles) or [""]
    leading = leading or {}
    others = [name for name in names if name in roles and not roles[name].tested]
    columns = {
        name: columns_in(model.reference, name) for name in (*names[:_MOST_REGIONS], *others[:_MOST_REGIONS])
    }
    known = dict.fromkeys(name for own in columns.values() for name in own)
    for name in stated.keys() - known if known and len(names) <= _MOST_REGIONS else ():
        raise HepgofError(f"bins names the unknown column {name!r}; {suggest(name, known)}")
    for region, own in columns.items():
        first = list(dict.fromkeys([*leading.get(region, ()), *own]))
        most = _MOST_SEARCHED if region in leading and not leading[region] else _MOST_COLUMNS
        columns[region] = [*first[:most], *stated]

    def edges(region: str, name: str, data: Array, simulated: Array, expected: float) -> Array | None:
        if name not in columns.get(region, ()):
            return None
        found = plot_edges(data, simulated, expected, stated.get(name))
        digits = 1 - int(np.floor(np.log10(np.diff(found).min() / 2)))  # a place is named by these edges
        return found if np.ndim(stated.get(name, 0)) else np.round(found, digits)

    return edges


def stacks_of(composition: Composition, estimate: Estimate, fitted: bool) -> Iterator[Stack]:
    """A stack for each of a composition's histograms."""
    data, nu, regions = composition.data, estimate.values, composition.regions
    tested = np.ones(len(regions), bool) if data is None else np.isfinite(data)
    starts = [rows.start for _, _, rows in regions]

    def scaled(values: Array) -> Array:
        return values * composition.size / values[:, tested].sum() if composition.size else values

    def totals(values: Array) -> Array:
        """(P + 1, regions): each process, then their sum."""
        sums = np.add.reduceat(values * tested, starts, axis=1)
        return np.vstack([sums, sums.sum(axis=0)])

    middle = scaled(composition.contents(nu))
    contents = middle if composition.refined is None else scaled(composition.refined(nu))
    noise = composition.variances
    if noise.any():
        nominal = composition.contents(0 * nu)
        noise = noise * np.divide(contents, nominal, out=np.ones(noise.shape), where=nominal > 0) ** 2
    in_bins, in_totals = noise.sum(axis=0), totals(noise)
    in_totals[-1] *= not (composition.normalised and len(starts) == 1)
    for direction in estimate.directions:
        change = np.nan_to_num(scaled(composition.contents(nu + _STEP * direction)) - middle) / _STEP
        in_bins, in_totals = in_bins + change.sum(axis=0) ** 2, in_totals + totals(change) ** 2
    sums = np.stack([totals(contents), np.sqrt(in_totals)], axis=-1)
    names = [name or UNNAMED for name in composition.processes]
    for k, (own, histogram, rows) in enumerate(regions):
        name, edges, labels, slots = _axis(histogram)

        def folded(
            values: Array, rows: slice = rows, slots: Array = slots, size: int = len(edges) + 1
        ) -> Array:
            return np.bincount(slots, values[rows], size)

        expected, variances = (
            part[:, rows].sum(axis=0).reshape(histogram.values.shape) for part in (contents, noise)
        )
        present = [p for p in range(len(names)) if np.abs(contents[p, rows]).max() > 1e-30]
        yield Stack(
            region=own,
            role=composition.role,
            fitted=fitted,
            name=name,
            edges=edges,
            labels=labels,
            processes={names[p]: folded(contents[p]) for p in present},
            error=np.sqrt(folded(in_bins)),
            data=None if data is None else folded(data),
            yields={names[p]: tuple(sums[p, k].tolist()) for p in present},
            total=tuple(sums[-1, k].tolist()),
            bins=replace(histogram, values=expected, variances=variances, masked=None),
            counts=None if data is None else data[rows].reshape(expected.shape),
        )


def _axis(histogram: Histogram) -> tuple[str, Array, tuple[str, ...] | None, Array]:
    """The name, edges and bin labels to plot, and each bin's slot between the flow slots."""
    inner = np.zeros(histogram.values.shape, bool)
    inner[histogram.inner] = True
    inner = inner.ravel()
    slots = np.where(inner, inner.cumsum(), np.where(inner.cumsum() > 0, inner.sum() + 1, 0))
    described, numbered = histogram.description, np.arange(inner.sum() + 1) - 0.5
    if histogram.values.ndim > 1:
        return "Bin", numbered, None, slots
    (edges,), (name,), (labels,) = (described[key] for key in ("edges", "labels", "bin_labels"))
    if isinstance(edges, np.ndarray) and np.isfinite(edges).all():
        return name or "x0", edges, labels, slots
    return name if labels else "Bin", numbered, labels, slots
