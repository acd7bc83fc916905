"""The sums of each process in bins, nominal and varied, from histograms or from simulated events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram, is_whole
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import weights_of
from hepgof.inputs.simulation import Simulation, scaled_processes
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.variations import Sums, Varied
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class Shape:
    """One variation at ν = ±`at`: by sign, the sums of each process that it changes."""

    name: str
    parameter: int
    at: float
    ends: dict[int, dict[int, Sums]]


@dataclass(frozen=True, eq=False)
class ByProcess:
    """P processes in n bins, with what K parameters do to them. A lone sample is the process ""."""

    regions: BinLayout
    processes: tuple[str, ...]
    nominal: Sums  # (P, n)
    norms: Array  # (K, n): log r at ν = 1 of what scales whole bins
    rates: Array  # (K, P): the same of what scales some processes
    shapes: Sequence[Shape]

    @property
    def total(self) -> Sums:
        """The nominal of all processes together."""
        return Sums(self.nominal.values.sum(axis=0), self.nominal.variances.sum(axis=0))

    def varied(self, shape: Shape) -> Varied:
        """A variation of all processes together."""
        ends = {}
        for sign, changed in shape.ends.items():
            values, variances = self.nominal.values.copy(), self.nominal.variances.copy()
            for p, sums in changed.items():
                values[p], variances[p] = sums.values, sums.variances
            ends[sign] = Sums(values.sum(axis=0), variances.sum(axis=0))
        return Varied(shape.name, shape.parameter, shape.at, ends)

    def contents(self, nu: Array) -> Array:
        """(P, n) at these K values: a parabola between the varied sums, and its tangents beyond them."""
        nominal = self.nominal.values
        values = nominal.copy()
        for shape in self.shapes:
            if x := nu[shape.parameter] / shape.at:
                even = x * x if abs(x) < 1 else 2 * abs(x) - 1
                for sign, changed in shape.ends.items():
                    factor = sign * x if len(shape.ends) == 1 else (even + sign * x) / 2
                    for p, sums in changed.items():
                        values[p] += factor * (sums.values - nominal[p])
        return np.maximum(values, nominal.clip(max=0)) * np.exp((nu @ self.rates)[:, None] + nu @ self.norms)


def of_histograms(reference: Reference, names: Sequence[str]) -> ByProcess:
    """The processes of a reference of histograms, before any stated yield, for the parameters `names`."""
    named = isinstance(reference.source, tuple)
    sources = (
        {p.name: (p.events, p.scale) for p in reference.source} if named else {"": (reference.source, 1)}
    )
    processes, parts = tuple(sources), dict[str, Histogram]()
    for source, _ in sources.values():
        parts |= {name: part for name, part in BinLayout.of(source).parts.items() if name not in parts}
    regions = BinLayout(parts)
    own = [_nominal(regions, source, reference.exact, name) for name, (source, _) in sources.items()]

    def scaled(sums: Sums, p: int) -> Sums:
        scale = sources[processes[p]][1]
        return Sums(sums.values * scale, sums.variances * scale**2)

    def end(varied: Any, what: str) -> dict[int, Sums]:
        changed = {
            processes.index(name): source for name, source in (varied if named else {"": varied}).items()
        }
        return {
            p: scaled(_varied(regions, source, own[p], reference.exact, what + _of(processes[p])), p)
            for p, source in changed.items()
        }

    norms, rates, shapes = np.zeros((len(names), len(regions))), np.zeros((len(names), len(own))), []
    for nuisance in reference.nuisances:
        k, norm = names.index(nuisance.name), nuisance.norm or 0
        if not named:
            for region in nuisance.processes or regions.parts:
                norms[k, regions.rows(region, f"nuisance {nuisance.name!r}")] += norm
        elif (chosen := scaled_processes(nuisance, processes)).all():
            norms[k] += norm
        else:
            rates[k] += norm * chosen
        if nuisance.has_shape:
            ends = {
                sign: end(varied, f"the {word} variation of {nuisance.name!r}")
                for sign, word, varied in ((1, "up", nuisance.up), (-1, "down", nuisance.down))
                if varied is not None
            }
            shapes.append(Shape(nuisance.name, k, nuisance.at, ends))
    each = [scaled(sums, p) for p, sums in enumerate(own)]
    nominal = Sums(np.stack([s.values for s in each]), np.stack([s.variances for s in each]))
    return ByProcess(regions, processes, nominal, norms, rates, shapes)


def _of(process: str) -> str:
    return f" of the process {process!r}" if process else ""


def _nominal(regions: BinLayout, source: Any, exact: bool, process: str) -> Sums:
    """A process need not be in every region."""
    what = f"the process {process!r}" if process else "the prediction"
    found = regions.read(source, what, every=not process)
    values, variances = found.values, np.where(found.covered | found.masked, found.variances, 0)
    for name, part in BinLayout.of(source).parts.items():
        rows, lost = regions.rows(name, what), part.variances is not None and np.isnan(part.variances).all()
        if exact or lost or part.variances is None:
            if not exact and (lost or not is_whole(values[rows]).all()):
                raise HepgofError(
                    f"{what}{f' of region {name!r}' if name else ''} is "
                    f"{'weighted or scaled' if lost else 'not whole counts'} and "
                    "stores no variances: give them (hist's Weight storage, or Histogram(values, variances))"
                    ", or say that it has no statistical error with Reference(..., exact=True)"
                )
            variances[rows] = 0 if exact else values[rows].clip(0)
    message = f"the variance{_of(process)} is {{value}} in {{bin}}"
    regions.refuse(~(variances >= 0) | np.isinf(variances), message, variances)
    return Sums(values, variances)


def _varied(regions: BinLayout, source: Any, nominal: Sums, exact: bool, what: str) -> Sums:
    found = regions.read(source, what, every=False)
    values, variances = np.where(found.covered, found.values, nominal.values), found.variances
    for _, _, rows in regions:
        if np.isnan(variances[rows]).all() and is_whole(values[rows]).all():
            variances[rows] = values[rows]
    return Sums(values, np.where(found.covered, variances, nominal.variances) * (not exact))


def normalised(parts: ByProcess, total: float | None) -> ByProcess:
    """With this nominal yield, if one is stated."""
    if total is None:
        return parts
    scale = total / parts.nominal.values.sum()

    def scaled(changed: Mapping[int, Sums]) -> dict[int, Sums]:
        return {p: Sums(sums.values * scale, sums.variances * scale**2) for p, sums in changed.items()}

    shapes = [replace(s, ends={sign: scaled(end) for sign, end in s.ends.items()}) for s in parts.shapes]
    return replace(parts, nominal=scaled({0: parts.nominal})[0], shapes=shapes)


def of_simulation(
    simulation: Simulation, names: Sequence[str], regions: BinLayout, locate: Callable[[Array], Array]
) -> ByProcess:
    """The processes of simulated events, in the bins that `locate` puts them in."""
    size, count = len(regions), len(simulation.processes)
    cell = simulation.process * size + locate(simulation.sample.values)

    def sums(cells: Array, weights: Array) -> Array:
        return np.stack(
            [np.bincount(cells, w, count * size).reshape(count, size) for w in (weights, weights**2)]
        )

    nominal, shapes = sums(cell, simulation.weights), []
    norms, rates = np.zeros((len(names), size)), np.zeros((len(names), count))
    for name, norm in simulation.norms:
        norms[names.index(name)] += norm
    for variation in simulation.variations:
        k = names.index(variation.name)
        if variation.exponent is not None:
            rates[k, simulation.process] += variation.exponent
            continue
        shapes.append(shape := Shape(variation.name, k, variation.at, {}))
        for sign, side in variation.sides.items():
            end = sums(cell, side.weights)
            if side.added is not None and side.process is not None:
                end += sums(side.process * size + locate(side.added.values), weights_of(side.added))
            shape.ends[sign] = {
                p: Sums(*end[:, p]) for p in range(count) if (end[0, p] != nominal[0, p]).any()
            }
    return ByProcess(regions, simulation.processes, Sums(*nominal), norms, rates, shapes)
