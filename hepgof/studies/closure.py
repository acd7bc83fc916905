"""Closure: toys with each nuisance truly off centre, where τ should move and t should not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.calibration import prepare
from hepgof.inference.judging import columns_of
from hepgof.inference.pvalues import rank_methods
from hepgof.inference.result import FORMAT_VERSION, plain
from hepgof.inference.toys import Table, part_of_progress, throw
from hepgof.inputs.reference import Reference
from hepgof.method import Method
from hepgof.numerics.likelihood import invert
from hepgof.types import Array, Progress


@dataclass(frozen=True, eq=False)
class ClosureCase:
    """Toys at one true value of the nuisances. `t` and `tau` are (toys, channels).

    Attributes:
        nuisance: The one that is off centre; None for the nominal toys.
        shift: By how many of its sigmas.
        tau: NaN for methods that have none.
        t_shift: How far each channel's mean t moved, in widths of the nominal t.
        tau_shift: The same for τ, in the same unit.
        false_alarms: The share of these toys that the nominal ones would reject at the 5% level. A real
            test does better where this is off, since it throws its toys at the fitted nuisances.
    """

    nuisance: str | None
    shift: float
    t: Array
    tau: Array
    t_shift: Array
    tau_shift: Array
    false_alarms: float


@dataclass(frozen=True, eq=False, repr=False)
class Closure:
    """The nominal toys, and those with each nuisance at +1σ and -1σ."""

    channels: tuple[str, ...]
    nominal: ClosureCase
    cases: tuple[ClosureCase, ...]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        cases = {"nominal": vars(self.nominal), "cases": [vars(case) for case in self.cases]}
        return plain({"format_version": FORMAT_VERSION, "channels": self.channels} | cases)

    def __repr__(self) -> str:
        width, toys = max(len(case.nuisance or "") for case in self.cases), len(self.nominal.t)
        lines = [
            f"Closure with {toys} toys a case. Shifts are the largest of any channel, in widths of t "
            f"(noise: ±{np.sqrt(2 / toys):.2f} each).",
            f"  {'':<{width}}       τ moves  t moves  rejected at 5%",
        ]
        for case in self.cases:
            tau, t = (
                max(shifts, key=abs, default=np.nan)
                for shifts in map(_finite, (case.tau_shift, case.t_shift))
            )
            moves = f"{tau:+8.2f} {t:+8.2f}" if np.isfinite(tau) else f"{t:+17.2f}"
            lines.append(f"  {case.nuisance:<{width}}  {case.shift:+.0f}σ {moves}  {case.false_alarms:14.1%}")
        return "\n".join(lines)


def closure(
    reference: Reference,
    methods: Method | Sequence[Method] | None = None,
    *,
    toys: int = 200,
    rng: Any = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> Closure:
    """Throw toys at the auxiliary fit, and with each nuisance truly 1σ above and below it.

    A free nuisance moves by one of its own units. The arguments are those of `calibrate`.
    """
    calibration = prepare(reference, methods, toys, rng)
    auxiliary, toys = calibration.model.auxiliary, calibration.toys
    stated = {nuisance.name for nuisance in calibration.reference.nuisances}
    varied = [
        (k, name)
        for k, name in enumerate(auxiliary.names)
        if name in stated or auxiliary.precision[k, k] or calibration.model.blind
    ]  # a model's own free parameters have no sigma
    if not varied:
        raise HepgofError("closure varies the nuisances, and this reference has none")
    job = calibration.blind_job
    errors = np.sqrt(np.diag(invert(auxiliary.precision)))
    steps = np.diag(np.where(errors > 0, errors, 1))
    moves: list[tuple[str | None, float, Array]] = [(None, 0.0, job.at)]
    moves += [(name, sign, job.at + sign * steps[k]) for k, name in varied for sign in (1.0, -1.0)]
    tables = []
    for k, (_, _, at) in enumerate(moves):
        numbers = range(k * toys, (k + 1) * toys)
        tables.append(
            throw(replace(job, at=at), numbers, executor, part_of_progress(progress, k, len(moves)))
        )
    nominal, columns = tables[0], columns_of(job.statistics)
    width = np.nanstd(nominal.statistic, axis=0)
    width = np.where(width > 0, width, 1)

    def case(name: str | None, shift: float, table: Table) -> ClosureCase:
        t, tau = table.statistic, table.statistic + table.delta
        t_shift = (np.nanmean(t, axis=0) - np.nanmean(nominal.statistic, axis=0)) / width
        delta_shift = np.ma.masked_invalid(table.delta).mean(0) - np.ma.masked_invalid(nominal.delta).mean(0)
        pvalues = [
            rank_methods(row, nominal.standard, columns)[0].pvalue
            for row in table.standard
            if not np.isnan(row).any()
        ]
        tau_shift = t_shift + np.ma.filled(delta_shift, np.nan) / width
        return ClosureCase(name, shift, t, tau, t_shift, tau_shift, float(np.mean(np.array(pvalues) <= 0.05)))

    cases = [case(name, shift, table) for (name, shift, _), table in zip(moves, tables, strict=True)]
    return Closure(tuple(name for s in job.statistics for name in s.channels), cases[0], tuple(cases[1:]))


def _finite(values: Array) -> Array:
    return values[np.isfinite(values)]
