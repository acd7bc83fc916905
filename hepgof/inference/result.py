"""What a test found."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np

from hepgof.inference.display import html_table
from hepgof.inference.pvalues import significance
from hepgof.types import Array

FORMAT_VERSION = 1
_MOST_PRINTED = 30  # nuisances, so that the verdict stays on the screen
_MOST_REGIONS = 12


@dataclass(frozen=True)
class Tail:
    """How the most extreme channel was followed beyond the toys.

    Attributes:
        channel: Its name. Toys of its own choose it, so it can differ from the result's `method`.
        local_pvalue: The chance of its statistic reaching the data's, before the trials factor.
        error: That of the chance's logarithm, from independent chains.
        trials: The trials factor: 1 / the channel's share of the search.
        toys: How many the chains threw.
        bound_because: Why the chance is only an upper bound, if it is.
        statistic: The data's value in that channel.
        curve: Values of the statistic on the way, each with the chance of exceeding it.
        toy_curve: The same from the plain toys with which the chains began.
    """

    channel: str
    local_pvalue: float
    error: float
    trials: float
    toys: int
    bound_because: str | None = None
    statistic: float = math.nan
    curve: Sequence[tuple[float, float]] = ()
    toy_curve: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outcome of a test. With several methods or channels, `pvalue` is global, and the statistic and
    what describes it are those of the one that fired.

    Attributes:
        method: The method, or its channel, that fired.
        statistic: Its value on the data; for NPLM, t = τ - Δ.
        pvalue: (1 + the toys at least as extreme as the data) / (1 + the toys) or, where none is, the chance
            found by following the tail. It is never 0.
        pvalue_interval: The 68% interval for the p-value that endless toys would give.
        is_bound: `pvalue` is an upper bound: the toys ran out, and the tail was not followed to the data.
        toys: How many were thrown.
        failed_toys: Those without a statistic. They count as more extreme than the data.
        null_distribution: The statistic of each toy.
        tested: "rate and shape", or "shape".
        asymptotic_pvalue: From a χ² or another limiting law, and None where that does not hold. With
            several channels it includes their trials factor.
        ndof: The degrees of freedom of that χ².
        tau: NPLM's fit with the alternative and the nuisances.
        delta: NPLM's fit with the nuisances alone.
        details: What the method adds, such as residuals.
        by_method: Each method's own result, from the same toys.
        by_channel: The local result of each channel of the method that fired, such as a kernel's widths.
        observed: The number of data events.
        expected: The number predicted, before any fit.
        nuisances: Each parameter's value and error from the auxiliary measurements, and with the data too.
            One that the fit leaves on a limit has `at_limit` true, that `limit`, and no error. A
            datacard's `r` has an `interval`: the signed distances at which the profiled G² has risen by 1.
            A free rate has its `norm` and the fitted `factor`, exp(norm × value), and is printed as that.
        health: Checks of the reference, the auxiliary fit and the toys.
        notes: What a reader of the result should know.
        seed: Pass it as `rng=` to repeat the test.
        alternative: NPLM's fitted f = log(data / prediction), on an array with the reference's columns.
        fired: The keys of the method in `by_method`, and of its channel in `by_channel`.
        tail: How the p-value was followed beyond the toys, if it was.
        by_region: Each region's own result, from the same toys and fit, without the other regions' trials.
        region: The tested region that stands out most or, in one of `by_region`, its name.
        role: In one of `by_region`: "search" (fitted and tested), "control" (only fitted), "predicted"
            (only tested) or "validation" (neither).
    """

    method: str
    statistic: float
    pvalue: float
    pvalue_interval: tuple[float, float]
    is_bound: bool
    toys: int
    failed_toys: int
    null_distribution: Array
    tested: str
    asymptotic_pvalue: float | None = None
    ndof: float | None = None
    tau: float | None = None
    delta: float | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    by_method: Mapping[str, "Result"] = field(default_factory=dict)
    by_channel: Mapping[str, "Result"] = field(default_factory=dict)
    observed: int | None = None
    expected: float | None = None
    nuisances: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    health: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    seed: int | None = None
    alternative: Callable[[Array], Array] | None = None
    fired: tuple[str, str] | None = None
    tail: Tail | None = None
    by_region: Mapping[str, "Result"] = field(default_factory=dict)
    region: str | None = None
    role: str | None = None

    @property
    def significance(self) -> float:
        """The one-sided Z of `pvalue`."""
        return significance(self.pvalue, self.toys)

    @property
    def significance_error(self) -> float | None:
        """The standard error of Z, from the toys' count or independent chains. A plain bound has none."""
        low, high = self.pvalue_interval
        if tail := self.deciding_tail:
            low, high = (min(self.pvalue * math.exp(sign * tail.error), 1) for sign in (-1, 1))
        return (significance(low, self.toys) - significance(high, self.toys)) / 2 if low else None

    @property
    def local_pvalue(self) -> float:
        """That of the channel that fired, before any trials factor."""
        if tail := self.deciding_tail:
            return tail.local_pvalue
        own = [part.pvalue for part in self.by_channel.values() if part.method == self.method]
        return min(own, default=self.pvalue)

    @property
    def followed(self) -> bool:
        """Whether the p-value lies beyond the toys."""
        return self.pvalue * (self.toys + 1) < 1 - 1e-9

    @property
    def deciding_tail(self) -> Tail | None:
        """The tail, if the p-value is its own and not that of the toys or of a hole."""
        own = self.tail is not None and self.tail.trials * self.tail.local_pvalue <= self.pvalue
        return self.tail if own and self.followed else None

    @property
    def verdict(self) -> str:
        """The outcome in one sentence."""
        if self.significance >= 3:
            return "The data disagree with the prediction."
        if self.is_bound and not self.followed:
            return "The data are more extreme than every toy; throw more toys to see by how much."
        if self.significance >= 2:
            return "The data are in some tension with the prediction."
        return "The data are compatible with the prediction."

    @property
    def headline(self) -> str:
        """The p-value and Z, marked as bounds where the toys ran out."""
        below, above = ("≤", "≥") if self.is_bound else ("=", "=")
        error = f" ± {self.significance_error:.2f}" if self.followed and not self.is_bound else ""
        return f"p {below} {self.pvalue:.3g}, Z {above} {self.significance:.2f}{error}"

    @property
    def summary(self) -> list[str]:
        """The lines below the verdict: how sure it is, and what was tested."""
        low, high = self.pvalue_interval
        count = f"{self.toys:,} toys" + (f", of which {self.failed_toys} failed" if self.failed_toys else "")
        spread = (
            "none as extreme as the data"
            if self.is_bound or self.followed
            else f"68% interval {low:.2g} to {high:.2g}"
        )
        lines = [f"{self.headline}  ({count}; {spread})"]
        if tail := self.deciding_tail:
            below, above = ("≤", "≥") if tail.bound_because else ("=", "=")
            local = (
                f"local p {below} {tail.local_pvalue:.3g} (Z {above} {significance(tail.local_pvalue):.2f})"
            )
            lines.append(f"followed {tail.channel} into the tail, with {tail.toys:,} more toys")
            lines += [f"{local}, times {tail.trials:g} for the whole search"] * (tail.trials > 1)
        value = f"{self.statistic:.5g}"
        if self.tau is not None and self.delta is not None:
            value = f"t = τ - Δ = {self.tau:.2f} - {self.delta:.2f} = {self.statistic:.2f}"
        lines.append(f"{self.method}: {value}")
        lines += [self.details["found"]] if "found" in self.details else []
        if self.asymptotic_pvalue is not None:
            lines.append(self._asymptotic(self.asymptotic_pvalue))
        events = "" if self.observed is None else f": {self.observed:,} events, {self.expected:,.1f} expected"
        lines.append(f"tested the {self.tested}{events if 'rate' in self.tested else ''}")
        return lines

    def _asymptotic(self, overall: float) -> str:
        """The channel's own asymptotic p-value and, where it says anything, the bound for all channels."""
        law = "" if self.ndof is None else f" (χ², {self.ndof:.4g} degrees of freedom)"
        own = self.by_channel.get(self.method, self).asymptotic_pvalue
        if own is None or own == overall:
            return f"asymptotic p = {overall:.3g}{law}"
        bound = f", and at most {overall:.3g} after it" if overall < 1 else ""
        return f"asymptotic p = {own:.3g}{law} before the trials factor{bound}"

    def to_dict(self, *, null: bool = True) -> dict[str, Any]:
        """Plain values for strict JSON. The toys of the channel that fired are in it if `null`."""
        record: dict[str, Any] = {"format_version": FORMAT_VERSION, "significance": self.significance}
        record |= {"significance_error": self.significance_error, "local_pvalue": self.local_pvalue}
        left_out = {"alternative"} if null else {"alternative", "null_distribution"}
        record |= {f.name: getattr(self, f.name) for f in fields(self) if f.name not in left_out}
        return plain(record | {"by_region": {name: _brief(own) for name, own in self.by_region.items()}})

    def __repr__(self) -> str:
        return f"<Result: {self.method} = {self.statistic:.4g}, {self.headline}>"

    def __str__(self) -> str:
        lines = [self.verdict, *(f"  {line}" for line in self.summary)]
        if len(self.by_method) > 1:
            width = max(len(part.method) for part in self.by_method.values())
            lines.append("Each method alone:")
            lines += [
                f"  {part.method:<{width}}  {part.statistic:>10.5g}  {part.headline}"
                for part in self.by_method.values()
            ]
        if len(self.by_region) > 1:
            rows = self.region_rows[:_MOST_REGIONS]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines.append("Each region alone (observed, expected):")
            lines += [f"  {n:<{widths[0]}}  {y:>{widths[1]}}  {m:>{widths[2]}}  {p}" for n, y, m, p in rows]
            lines += [f"  and {len(self.by_region) - len(rows):,} more"] * (len(rows) < len(self.by_region))
        if self.nuisances:
            shown = sorted(self.nuisances, key=lambda name: -_pull(self.nuisances[name]))[:_MOST_PRINTED]
            width, more = max(map(len, shown)), len(self.nuisances) - len(shown)
            lines.append("Nuisances (auxiliary → with the data):")
            lines += [
                f"  {n:<{width}}  {before} → {after}" for n, before, after in self.nuisance_rows if n in shown
            ]
            lines += [f"  and {more:,} more, which are pulled no further"] * (more > 0)
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        parts = [html_table([[line] for line in (*self.summary, *self.notes)], [self.verdict])]
        if len(self.by_method) > 1:
            rows = [(part.method, f"{part.statistic:.5g}", part.headline) for part in self.by_method.values()]
            parts.append(html_table(rows, ["Method", "Statistic", "Alone"]))
        if len(self.by_region) > 1:
            parts.append(
                html_table(self.region_rows[:_MOST_REGIONS], ["Region", "Observed", "Expected", "Alone"])
            )
        if self.nuisances:
            parts.append(html_table(self.nuisance_rows, ["Nuisance", "Auxiliary", "With the data"]))
        return "".join(parts)

    @property
    def region_rows(self) -> list[tuple[str, str, str, str]]:
        """Each region's name, its observed and expected counts and its own p-value, the smallest first."""
        parts = sorted(self.by_region.items(), key=lambda item: (item[0] != self.region, item[1].pvalue))
        return [
            (
                name if own.role == "search" else f"{name} ({own.role})",
                f"{own.observed:,}",
                f"{own.expected:,.{_decimals(own.expected or 0) if (own.expected or 0) < 1 else 1}f}",
                own.headline,
            )
            for name, own in parts
        ]

    @property
    def nuisance_rows(self) -> list[tuple[str, str, str]]:
        """Each parameter's name, and its estimates without and with the data, as text."""
        return [
            (name, _estimate(fit["auxiliary"], fit["auxiliary_error"], fit.get("norm")), _with_data(fit))
            for name, fit in self.nuisances.items()
        ]


def _brief(result: Result) -> Result:
    """A region's result without what would be repeated hundreds of times in a record."""
    methods = {name: replace(own, by_channel={}, details={}) for name, own in result.by_method.items()}
    return replace(result, by_method=methods, by_channel={})


def _pull(fit: Mapping[str, Any]) -> float:
    """How far the data move a parameter, in its errors; infinite for a free one."""
    return (
        abs(fit["value"] - fit["auxiliary"]) / fit["auxiliary_error"] if fit["auxiliary_error"] else math.inf
    )


def _with_data(fit: Mapping[str, Any]) -> str:
    if (ends := fit.get("interval")) and None not in ends:
        digits = _decimals(max(-ends[0], ends[1])) + 1
        return f"{fit['value']:+z.{digits}f} -{abs(ends[0]):.{digits}f}/+{ends[1]:.{digits}f}"
    if fit.get("at_limit"):
        return f"at its limit of {fit['limit']:zg}"
    return "undetermined" if fit["error"] is None else _estimate(fit["value"], fit["error"], fit.get("norm"))


def _estimate(value: float | None, error: float | None, norm: float | None) -> str:
    """With a `norm`, as the factor that it puts on a rate."""
    if value is None or error is None:
        return "free".rjust(12)
    if norm is not None:
        factor = math.exp(norm * value)
        digits = _decimals(error := factor * abs(norm) * error)
        return f"×{factor:.{digits}f} ± {error:.{digits}f}"
    return f"{value:+z.{_decimals(error)}f} ± {error:.{_decimals(error)}f}"


def _decimals(size: float) -> int:
    """Two, or as many as show two digits of a smaller number."""
    return 1 - math.floor(math.log10(size)) if 0 < size < 0.01 else 2


def plain(value: Any) -> Any:
    """Nested results, mappings, arrays and numbers as JSON values. What is not finite becomes None."""
    if isinstance(value, Result):
        return value.to_dict(null=False)
    if isinstance(value, Tail):
        return plain(asdict(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
