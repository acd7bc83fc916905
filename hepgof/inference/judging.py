"""The data's statistics and the toys' table, made into a Result."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy import special

from hepgof.errors import HepgofError
from hepgof.inference.pvalues import Rank, fit_chi_square, rank, rank_methods, shares_of
from hepgof.inference.result import Result
from hepgof.inference.toys import Table
from hepgof.method import Description, Statistic, Values
from hepgof.model.base import Observation
from hepgof.model.views.outside import Outside
from hepgof.numerics.likelihood import invert
from hepgof.types import Array

# A fit that a limit stops comes within a few thousandths of an error of it. A parameter that the data leave
# open has a vast error, so the distance must also be small beside its range.
_NEAR_IN_ERRORS, _NEAR_IN_RANGE = 0.01, 1e-3
_HOLE_SHARE = 0.02  # of the rate of false alarms
_MOST_CORRELATED = 1000  # parameters; the matrices of more would take over 40 MB of JSON


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after those that repeat."""
    return [
        f"{name} {names[: k + 1].count(name)}" if names.count(name) > 1 else name
        for k, name in enumerate(names)
    ]


def _with_axes(result: Result) -> Result:
    """A binned test under its histogram's name, to tell it from the same test of another."""
    axes = ", ".join(filter(None, result.details.get("axes", ())))
    return replace(result, method=f"{result.method} ({axes})") if axes else result


def columns_of(statistics: Sequence[Statistic]) -> list[slice]:
    """Where each method's channels are in a table."""
    return [slice(*ends) for ends in pairwise(accumulate((len(s.channels) for s in statistics), initial=0))]


def ranked(
    names: Sequence[str], statistics: Sequence[Statistic], observation: Observation, null: Table
) -> tuple[Result, Observation]:
    """Compute the data's statistics, and rank them: each channel, each method, and all together.

    The observation comes back with the parameters of the methods' own fits, if all have one.
    """
    batches = [observation.matched if statistic.matched else observation.batch for statistic in statistics]
    values = [statistic(batch) for statistic, batch in zip(statistics, batches, strict=True)]
    values = [v if v.delta is None else replace(v, delta=v.delta + observation.gain) for v in values]
    observed = Table.of(values).standard[0]
    columns, by_method = columns_of(statistics), {}
    for name, part in zip(names, columns, strict=True):
        if np.isnan(observed[part]).any():
            raise HepgofError(
                f"{name} has no value on these data: its fit failed; give it more events, above all in the "
                "reference, or use another method"
            )
    standing, own = rank_methods(observed, null.standard, columns)
    described = [statistic.describe(batches[k], values[k]) for k, statistic in enumerate(statistics)]
    estimates = [description.estimate for part in described for description in part]
    if all(estimates) and (estimate := estimates[standing.channel]):
        observation = replace(observation, fitted=estimate[0], covariance=estimate[1])
    for k, statistic in enumerate(statistics):
        tested = "rate and shape" if statistic.tests_rate and observation.model.tests_rate else "shape"
        local = {
            distinct(statistic.channels)[c]: _local(
                statistic, c, values[k], description, null, columns[k].start + c, tested
            )
            for c, description in enumerate(described[k])
        }
        if len(local) == 1 and sum(other.channels == statistic.channels for other in statistics) > 1:
            local = {part.method: part for part in map(_with_axes, local.values())}
        by_method[names[k]] = replace(_widened(list(local.values()), own[k], len(local)), by_channel=local)
    channels = [result for method in by_method.values() for result in method.by_channel.values()]
    fired = [(name, key) for name, part in by_method.items() for key in part.by_channel][standing.channel]
    result = replace(
        _widened(channels, standing, 1 / shares_of(columns)[standing.channel]),
        tested=max((result.tested for result in channels), key=len),
        by_method=by_method,
        by_channel=by_method[fired[0]].by_channel,
        fired=fired,
        notes=tuple(dict.fromkeys(note for result in channels for note in result.notes)),
    )
    return result, observation


def judge(
    names: Sequence[str], statistics: Sequence[Statistic], observation: Observation, null: Table
) -> Result:
    """The `ranked` result, with the fit of the nuisances and the checks of the model and of the toys."""
    result, observation = ranked(names, statistics, observation, null)
    model = observation.model
    health = model.health() | {
        "toy_scheme": model.scheme,
        "unconverged_toys": int((~null.converged).any(1).sum()),
        "unconverged_toy_numbers": np.flatnonzero(~null.converged.all(1)).tolist(),
    }
    if 0 < len(model.auxiliary.names) <= _MOST_CORRELATED:
        health["auxiliary_fit"] = model.auxiliary.to_dict()
        errors = np.sqrt(np.abs(np.diag(observation.covariance)))
        errors[errors == 0] = np.inf
        health["correlations"] = (observation.covariance / np.outer(errors, errors)).tolist()
    return replace(
        result,
        observed=observation.count,
        expected=model.expected,
        nuisances=_nuisances(observation),
        health=health,
        notes=tuple(dict.fromkeys([*model.notes, *result.notes])),
        seed=model.seed,
    )


def with_holes(result: Result, outside: Outside) -> Result:
    """The result, given data events where the simulation has none.

    A hole decides it only if its chance is a fiftieth of the smallest p-value, so that the rate of false
    alarms at any level rises by at most a fiftieth of itself.
    """
    count, features, hole = outside.events, outside.features, outside.hole
    if count:
        note = f"{count} data events lie outside the simulation's range in {', '.join(features)}."
        result = replace(
            result, notes=(*result.notes, note), health={**result.health, "events_outside": count}
        )
    if hole is None or hole.chance > _HOLE_SHARE / (result.toys + 1):
        return result
    note = (
        f"{hole.events} data events have {hole.feature} between {hole.low:.6g} and {hole.high:.6g}, where "
        f"the simulation has none; the chance of that is at most {hole.chance:.2g}."
    )
    result = replace(
        result, notes=(*result.notes, note), health={**result.health, "hole_chance": hole.chance}
    )
    if result.is_bound:
        return result
    return replace(
        result,
        method="events where the simulation has none",
        fired=None,
        region=hole.region,
        statistic=float(hole.events),
        null_distribution=np.zeros(result.toys),
        **standing_of(Rank(result.toys, 0, result.failed_toys, 0)),
        asymptotic_pvalue=None,
        ndof=None,
        tau=None,
        delta=None,
        details={"chance_at_most": hole.chance, "features": [hole.feature], "between": [hole.low, hole.high]},
    )


def with_hole_bound(result: Result, limit: float) -> Result:
    """The result with the bound that its hole sets, if it has one, up to the significance `limit`."""
    pvalue = max(result.health.get("hole_chance", 1) / _HOLE_SHARE, float(special.ndtr(-limit)))
    return replace(result, pvalue=pvalue, pvalue_interval=(0.0, pvalue)) if pvalue < result.pvalue else result


def _local(
    statistic: Statistic,
    c: int,
    values: Values,
    description: Description,
    null: Table,
    column: int,
    tested: str,
) -> Result:
    """One channel's result. Its toys are shown on the data's own offset and scale."""
    value, offset, scale = (
        float(np.broadcast_to(part, values.statistic.shape)[0, c])
        for part in (values.statistic, values.offset, values.scale)
    )
    standard = null.standard[:, column]
    toys = offset + scale * standard if np.isfinite(scale) else null.statistic[:, column]
    asymptotic, ndof, details = description.asymptotic_pvalue, description.ndof, description.details
    if statistic.extrapolate and (curve := fit_chi_square(toys)):
        asymptotic, ndof = float(curve.sf(value)), curve.ndof
        details = details | {"chi2": {"ndof": curve.ndof, "scale": curve.scale, "offset": curve.offset}}
    delta = (
        None if values.delta is None else float(np.broadcast_to(values.delta, values.statistic.shape)[0, c])
    )
    return Result(
        method=statistic.channels[c],
        statistic=value,
        **standing_of(rank(Table.of([values]).standard[0, c : c + 1], standard[:, None])),
        null_distribution=toys,
        tested=tested,
        asymptotic_pvalue=asymptotic,
        ndof=ndof,
        tau=None if delta is None else value + delta,
        delta=delta,
        details=details,
        notes=description.notes,
        alternative=description.alternative,
    )


def _widened(local: Sequence[Result], standing: Rank, trials: float) -> Result:
    """The channel that fired, with the global p-value."""
    fired = local[standing.channel]
    asymptotic = None if fired.asymptotic_pvalue is None else min(1.0, trials * fired.asymptotic_pvalue)
    return replace(fired, **standing_of(standing), asymptotic_pvalue=asymptotic)


def standing_of(standing: Rank) -> dict[str, Any]:
    """The fields of a Result that a rank gives."""
    return {
        "pvalue": standing.pvalue,
        "pvalue_interval": standing.interval,
        "is_bound": standing.exceeding == 0,
        "toys": standing.toys,
        "failed_toys": standing.failed,
    }


def _nuisances(observation: Observation) -> dict[str, dict[str, float | None]]:
    auxiliary = observation.model.auxiliary
    before, after = (
        np.sqrt(np.diag(invert(auxiliary.precision))),
        np.sqrt(np.abs(np.diag(observation.covariance))),
    )
    held = _at_limit(observation.fitted, after, observation.model.limits)
    intervals = observation.model.health().get("fit", {}).get("intervals", {})
    return {
        name: {
            "auxiliary": float(auxiliary.values[k]) if before[k] else None,
            "auxiliary_error": float(before[k]) or None,
            "value": float(observation.fitted[k]),
            "error": None if k in held else float(after[k]) or None,
        }
        | ({"at_limit": True, "limit": held[k]} if k in held else {"at_limit": False})
        | ({"interval": intervals[name]} if name in intervals else {})
        | (
            {"norm": norm, "factor": float(np.exp(norm * observation.fitted[k]))}
            if (norm := auxiliary.rates.get(name))
            else {}
        )
        for k, name in enumerate(auxiliary.names)
    }


def _at_limit(values: Array, errors: Array, limits: Any) -> dict[int, float]:
    """The limit of each value that is on one, as nearly as a fit gets there."""
    if limits is None:
        return {}
    low, high = (ends[: len(values)] for ends in limits)
    room = np.minimum(values - low, high - values)
    extent = np.where(np.isfinite(high - low), high - low, np.maximum(np.abs(values), 1))
    near = (room <= _NEAR_IN_RANGE * extent) & ((room <= _NEAR_IN_ERRORS * errors) | (errors == 0))
    ends = np.where(values - low < high - values, low, high)
    return {int(k): float(ends[k]) for k in np.flatnonzero(near)}
