"""The binned model as a pyhf workspace, so that limits can be set there."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inference.calibration import Calibration
from hepgof.inputs.sorting import as_reference
from hepgof.model.auxiliary.composition import controls
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.bins.binning import checked
from hepgof.model.build import build_model
from hepgof.model.views.composition import Binner, Composition
from hepgof.numerics.likelihood import invert
from hepgof.studies.stacks import UNNAMED
from hepgof.types import Array

_SAME = 1e-7  # relative; a smaller change is rounding
_EMPTY = 1e-9  # events, in a bin that the prediction leaves empty, since pyhf takes the logarithm
_LARGEST_FACTOR = 100  # of a free rate; pyhf needs a bound
Modifier = dict[str, Any]


def to_workspace(
    reference: Any, data: Any = None, *, bins: Mapping[str, Any] | None = None, signal: str | None = None
) -> dict[str, Any]:
    """HistFactory JSON, with a channel for each histogram and control region, and a sample for each process.

    Validation regions are left out. A workspace comes back as it was given, with these observations.

    Each nuisance has its exact effect at ±1σ, and pyhf's interpolation elsewhere. The simulation's own error
    is a `staterror`, whose Gaussian is right for bins of many simulated events. A datacard's Poisson
    constraints become Gaussian too.

    Args:
        reference: A `Reference`, or a `Calibration` of one.
        data: The observations. Without them they are the prediction before the fit, with no `signal`.
        bins: For events: one column's name and its edges. A region that lacks the column is one bin.
        signal: The process that the parameter of interest `mu` scales. A datacard has its own `r`.
    """
    model = reference.model if isinstance(reference, Calibration) else None
    model = model or build_model(as_reference(reference, data), 0)
    used: list[str] = []
    parts = list(model.compositions(data, _binner(bins, used)))
    described = {name for part in parts for name in part.regions.parts}
    if not parts or model.roles.keys() - described:
        raise HepgofError("a distribution has no binned model; give its bin contents as a histogram")
    if bins and not used:
        raise HepgofError(f"bins names {next(iter(bins))!r}, which is no column of simulated events")
    if parts[0].workspace is not None:
        return _observed(copy.deepcopy(dict(parts[0].workspace)), parts[0])
    unfitted = {name for name, role in model.roles.items() if not (role.fitted or role.tested)}
    parts = [
        *(_without(part, unfitted | set(model.reference.masked)) for part in parts),
        *controls(model.auxiliary),
    ]
    processes = {name for part in parts for name in part.processes}
    if signal is not None and signal not in processes:
        raise HepgofError(f"there is no process {signal!r}; {suggest(signal, filter(None, processes))}")
    writer = _Writer(model.auxiliary, model.limits, signal)
    channels, observations = zip(*(pair for part in parts for pair in writer.channels(part)), strict=True)
    config = {"poi": "mu" if signal else parts[0].poi, "parameters": list(writer.settings.values())}
    return {
        "channels": list(channels),
        "observations": list(observations),
        "measurements": [{"name": "hepgof", "config": config}],
        "version": "1.0.0",
    }


def _binner(bins: Mapping[str, Any] | None, used: list[str]) -> Binner:
    stated = checked(bins) or {}
    if (
        not isinstance(stated, dict)
        or len(stated) > 1
        or not all(isinstance(e, tuple) for e in stated.values())
    ):
        raise HepgofError(f"bins must map one column's name to its edges, not {bins!r}")

    def edges(region: str, name: str, *_: Any) -> Array | None:
        used.extend([name] * (name in stated))
        return np.array(stated[name], float) if name in stated else None

    return edges


def _without(part: Composition, regions: set[str]) -> Composition:
    """With nothing in those regions, which then get no channel."""
    kept = np.concatenate([np.full(own.values.size, name not in regions) for name, own, _ in part.regions])
    data = None if part.data is None else np.where(kept, part.data, np.nan)
    return replace(part, contents=lambda nu: part.contents(nu) * kept, data=data)


def _observed(workspace: dict[str, Any], part: Composition) -> dict[str, Any]:
    if part.data is not None:
        workspace["observations"] = [
            {"name": n, "data": part.data[rows].tolist()} for n, _, rows in part.regions
        ]
    return workspace


class _Writer:
    """Correlated constraints become independent ones along the columns of their Cholesky factor."""

    def __init__(self, auxiliary: Auxiliary, limits: Any, signal: str | None) -> None:
        names, (self.center, precision) = auxiliary.names, auxiliary.stated()
        self.names, self.rates, self.limits, self.signal = names, auxiliary.rates, limits, signal
        self.free = np.diag(precision) == 0
        covariance = invert(precision) + np.diag(1.0 * self.free)
        self.steps = np.linalg.cholesky(covariance).T if len(names) else covariance
        self.settings: dict[str, dict[str, Any]] = {}
        self.sizes: dict[str, float] = {}  # of each free parameter's step

    def channels(self, part: Composition) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Each histogram's channel and observation, without the bins that are masked or always empty."""
        origin = self._origin(part)
        nominal = part.contents(origin)
        nominal = np.where(np.abs(nominal) > 1e-30, nominal, 0)
        kept = (
            nominal.any(axis=0)
            if part.data is None
            else (nominal.any(axis=0) | (part.data > 0)) & np.isfinite(part.data)
        )
        places = {
            name or part.role: np.flatnonzero(kept[rows]) + rows.start
            for name, _, rows in part.regions
            if kept[rows].any()
        }
        modifiers: dict[tuple[str, int], list[Modifier]] = {
            (name, p): []
            for name, rows in places.items()
            for p in np.flatnonzero(nominal[:, rows].any(axis=1)).tolist()
        }
        slopes: dict[tuple[str, int], Array] = {}
        for k, step in enumerate(self.steps):
            up, down = (
                part.contents(origin + sign * step * (0.5 if self.free[k] else 1)) for sign in (1, -1)
            )
            changed = (np.abs(up - nominal) + np.abs(down - nominal) > _SAME * np.abs(nominal) + 1e-20).any(
                axis=1
            )
            for (name, p), own in modifiers.items():
                if changed[p] and self.free[k] and self.names[k] in self.rates:
                    slope = self._rate(k, own, *(v[p, places[name]] for v in (nominal, up, down)))
                    slopes[name, k] = slopes.get((name, k), 0) + slope
                elif changed[p]:
                    own += self._modifiers(k, origin[k], *(v[p, places[name]] for v in (nominal, up, down)))
        background = [name != self.signal for name in part.processes]
        asimov = part.contents(self.center)[background].sum(axis=0).clip(0)
        for name, rows in places.items():
            samples = [
                self._sample(part, name, p, nominal[p, rows], part.variances[p, rows], own)
                for (region, p), own in modifiers.items()
                if region == name
            ]
            for (region, k), slope in slopes.items():
                if region == name and np.abs(slope).max() > _SAME * nominal[:, rows].max():
                    rate = self.names[k]
                    factor = {"name": rate, "type": "normfactor", "data": None}
                    samples.append(
                        {"name": f"change with {rate}", "data": slope.tolist(), "modifiers": [factor]}
                    )
                    samples.append({"name": f"offset of {rate}", "data": (-slope).tolist(), "modifiers": []})
            if (empty := nominal[background][:, rows].sum(axis=0) <= 0).any():
                lacking = _EMPTY - nominal[background][:, rows].sum(axis=0)
                samples.append({"name": "floor", "data": (lacking * empty).tolist(), "modifiers": []})
            counts = asimov if part.data is None else part.data
            yield {"name": name, "samples": samples}, {"name": name, "data": counts[rows].tolist()}

    def _origin(self, part: Composition) -> Array:
        """The centre, with each free parameter that is itself a factor at 1."""
        origin = self.center.copy()
        for k in np.flatnonzero(self.free) if self.limits is not None else ():
            zero, one, two = (
                part.contents(np.where(np.arange(len(origin)) == k, x, origin)) for x in (0.0, 1.0, 2.0)
            )
            if np.allclose(zero + two, 2 * one) and not np.allclose(zero, one):
                origin[k] = 1
        return origin

    def _modifiers(self, k: int, origin: float, nominal: Array, up: Array, down: Array) -> list[Modifier]:
        name, tolerance = self.names[k], _SAME * np.abs(nominal).max()
        if max(np.abs(up - nominal).max(), np.abs(down - nominal).max()) <= tolerance:
            return []
        high, low = (float(end.sum() / nominal.sum()) if nominal.sum() else 0.0 for end in (up, down))
        reshaped = max(np.abs(up - high * nominal).max(), np.abs(down - low * nominal).max()) > tolerance
        if self.free[k]:
            return [self._factor(k, origin, high, low, reshaped)]
        found: list[Modifier] = []
        if min(high, low) > 0 and max(abs(high - 1), abs(low - 1)) > _SAME:
            found.append({"name": name, "type": "normsys", "data": {"hi": high, "lo": low}})
            up, down = up / high, down / low
        if reshaped or not found:
            data = {"hi_data": up.tolist(), "lo_data": down.tolist()}
            found.append({"name": name, "type": "histosys", "data": data})
        return found

    def _rate(self, k: int, modifiers: list[Modifier], nominal: Array, up: Array, down: Array) -> Array:
        """Give a process the factor of a free rate, if it follows that, and return the rest of its slope.

        A background from data has such a rest, where the rate scales what is subtracted from it.
        """
        high = float(np.exp(self.rates[self.names[k]] / 2))
        slope, factor = (up - down) / (high - 1 / high), self._factor(k, 0, high, 1 / high, False)
        if follows := np.abs(slope - nominal).sum() < np.abs(slope).sum():
            modifiers.append(factor)
        return slope - follows * nominal

    def _factor(self, k: int, origin: float, high: float, low: float, reshaped: bool) -> Modifier:
        """A free parameter must be one factor, or its logarithm, wherever it acts."""
        name, start, bounds = self.names[k], 1.0, [0.0, float(_LARGEST_FACTOR)]
        if linear := origin == 1 and np.allclose([high, low], [1.5, 0.5]):
            start = float(self.center[k])
            reach = _LARGEST_FACTOR * max(abs(start), 1)
            bounds = np.clip([ends[k] for ends in self.limits], -reach, reach).tolist()
        elif self.limits is not None and np.isfinite(ends := [end[k] for end in self.limits]).all():
            bounds = sorted((high ** (2 * (np.array(ends) - origin))).tolist())
        first = self.sizes.setdefault(name, high)
        if reshaped or not (linear or np.isclose(high * low, 1)) or not np.isclose(first, high):
            raise HepgofError(
                f"the free parameter {name!r} is not one factor on whole processes, so pyhf cannot "
                "express it; constrain it or fix it"
            )
        self.settings[name] = {"name": name, "inits": [start], "bounds": [bounds]}
        return {"name": name, "type": "normfactor", "data": None}

    def _sample(
        self,
        part: Composition,
        region: str,
        p: int,
        values: Array,
        variances: Array,
        modifiers: list[Modifier],
    ) -> dict[str, Any]:
        process = part.processes[p]
        if process == self.signal:
            modifiers.append({"name": "mu", "type": "normfactor", "data": None})
        elif variances.any():
            modifiers.append(
                {"name": f"staterror_{region}", "type": "staterror", "data": np.sqrt(variances).tolist()}
            )
        if part.size:
            modifiers.append(
                {
                    "name": f"normalisation_{next(iter(part.regions.parts)) or part.role}",
                    "type": "normfactor",
                    "data": None,
                }
            )
        return {"name": process or UNNAMED, "data": values.tolist(), "modifiers": modifiers}
