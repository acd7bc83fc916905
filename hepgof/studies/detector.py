"""Whether the discrepant events gather in some runs, lumi blocks or values of what only the data record."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hepgof.inputs.roles import lumi_among, run_among
from hepgof.types import Array

LEVEL = 0.01  # the p-value below which a gathering is named
_MOST_LEVELS = 64  # of a spectator; one with more values is cut at its quantiles
_EXACT = 30  # of the likeliest windows get an exact p-value. Leaving the others out can only raise it
_MOST_NAMED = 10  # for each quantity


@dataclass(frozen=True)
class Gathering:
    """Events with `low` ≤ `quantity` ≤ `high`, among which the discrepant ones are too many or too few.

    Attributes:
        run: For lumi blocks, their run.
        observed: The discrepant events among them.
        expected: How many there would be if those were spread like all events.
        pvalue: With the trials factor of all runs, blocks, spectators and ranges of them.
    """

    quantity: str
    low: float
    high: float
    run: int | None
    observed: int
    expected: float
    pvalue: float

    @property
    def runs(self) -> tuple[int, int] | None:
        """The first and the last run, where it is one of runs or of their lumi blocks."""
        if self.run is not None:
            return self.run, self.run
        return (int(self.low), int(self.high)) if self.quantity == "run" else None

    @property
    def due(self) -> str:
        """`expected`, as text."""
        return f"{self.expected:,.1f}" if self.expected >= 1 else f"{self.expected:.2g}"

    @property
    def selection(self) -> str:
        """Which events, in words."""
        low, high = (f"{end:.12g}" if end % 1 == 0 else f"{end:.4g}" for end in (self.low, self.high))
        span = "undefined" if np.isnan(self.low) else low if self.low == self.high else f"{low} to {high}"
        return ("" if self.run is None else f"run {self.run}, ") + f"{self.quantity} {span}"

    def __str__(self) -> str:
        return f"{self.selection}: {self.observed:,} where {self.due} are due, p = {self.pvalue:.2g}"


@dataclass(frozen=True)
class DetectorCheck:
    """A test of whether being discrepant is independent of when, or under what conditions, data were taken.

    Attributes:
        pvalue: Of all quantities together.
        events: The data events in the discrepant place.
        tried: The number of runs, of lumi blocks, and of each spectator's values or bins.
        gatherings: Those with p ≤ 0.01, the most significant first.
    """

    pvalue: float
    events: int
    tried: Mapping[str, int]
    gatherings: tuple[Gathering, ...]

    @property
    def lines(self) -> list[str]:
        """The outcome, then each gathering."""
        tried = ", ".join(f"{name} ({count:,} values)" for name, count in self.tried.items())
        events = f"The {self.events:,} events there"
        if not self.gatherings:
            return [f"No sign of it. {events} are spread like all others in {tried}; p = {self.pvalue:.2g}."]
        first = self.gatherings[0]
        doubt = (
            ""
            if first.runs or first.quantity == "lumi block"
            else f", unless {first.quantity} follows the physics"
        )
        return [
            f"It may be{doubt}. {events} are spread unevenly; p pays for {tried}.",
            *map(str, self.gatherings),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain values."""
        found = [vars(item) | {"selection": item.selection} for item in self.gatherings]
        return vars(self) | {"gatherings": found}


@dataclass(frozen=True, eq=False)
class _Axis:
    """The events on L ordered levels. A window stays within one group of them, such as a run's blocks."""

    name: str
    level: Array  # of each event
    low: Array  # (L,): each level's values
    high: Array
    group: Array
    in_runs: bool = False


def check_detector(
    discrepant: Array, excess: bool, identities: Mapping[str, Array], spectators: Mapping[str, Array]
) -> DetectorCheck | None:
    """Test the marked events against all others; None where there is nothing to tell them apart by.

    If the mark is independent of the run, the k marked events among the n of some runs are hypergeometric,
    given all totals (Fisher's exact test). That holds however the mark was chosen, provided that run numbers
    had no part in it, and it needs no luminosities. The tail is the upper one for an `excess`, and else the
    lower. Each window's p is divided by its share of the trials, and the shares sum to 1 (Bonferroni).
    """
    axes = [axis for axis in _axes(identities, spectators) if len(axis.low) > 1]
    if not axes or discrepant.all() or not discrepant.any():
        return None
    found = [item for axis in axes for item in _gatherings(axis, discrepant, excess, len(axes))]
    found.sort(key=lambda item: item.pvalue)
    tried = {axis.name: len(axis.low) for axis in axes}
    named = tuple(item for item in found if item.pvalue <= LEVEL)
    return DetectorCheck(found[0].pvalue, int(discrepant.sum()), tried, named)


def _axes(identities: Mapping[str, Array], spectators: Mapping[str, Array]) -> Iterator[_Axis]:
    run, lumi = run_among(identities), lumi_among(identities)
    if run is not None:
        runs, in_run = np.unique(identities[run], return_inverse=True)
        yield _Axis("run", in_run, runs, runs, 0 * runs)
    if lumi is not None:
        numbers, number = np.unique(identities[lumi], return_inverse=True)
        keys, level = np.unique(number + (0 if run is None else len(numbers) * in_run), return_inverse=True)
        blocks, groups = numbers[keys % len(numbers)], 0 * keys if run is None else runs[keys // len(numbers)]
        yield _Axis("lumi block", level, blocks, blocks, groups, run is not None)
    for name, values in spectators.items():
        known = np.sort(values[~np.isnan(values)])
        low = np.unique(known)
        if len(low) > _MOST_LEVELS:
            low = np.unique(known[np.arange(_MOST_LEVELS) * len(known) // _MOST_LEVELS])
        high = known[np.append(np.searchsorted(known, low[1:]), len(known))[: len(low)] - 1]
        if len(known) < len(values):
            low, high = np.append(low, np.nan), np.append(high, np.nan)
        yield _Axis(name, np.searchsorted(low, values, "right") - 1, low, high, np.isnan(low))


def _windows(group: Array) -> tuple[Array, Array, Array]:
    """The starts, ends and shares of single levels, and of ranges of 2, 3, 4, 6, 8, 12, ... of them.

    Single levels get half of the trials, and the widths share the rest. Ranges step by a quarter of theirs.
    """
    levels, firsts = np.arange(len(group)), np.flatnonzero(np.r_[True, group[1:] != group[:-1]])
    sizes = np.diff(firsts, append=len(group))
    first, size = np.repeat(firsts, sizes), np.repeat(sizes, sizes)
    widths = [
        base << k for k in range(int(np.log2(sizes.max()))) for base in (2, 3) if base << k < sizes.max()
    ]
    parts = [(levels, levels + 1, np.full(len(levels), (0.5 if widths else 1) / len(levels)))]
    for width in widths:
        room = first + size - levels - width
        starts = levels[(room == 0) | ((room > 0) & ((levels - first) % max(width // 4, 1) == 0))]
        parts.append((starts, starts + width, np.full(len(starts), 0.5 / len(widths) / len(starts))))
    starts, ends, shares = map(np.concatenate, zip(*parts, strict=True))
    return starts, ends, shares


def _gatherings(axis: _Axis, marked: Array, excess: bool, trials: int) -> Iterator[Gathering]:
    """The most significant window, then that of the events left, for as long as they are significant."""
    from scipy import stats

    events, hits = (np.bincount(axis.level, terms, len(axis.low)) for terms in (np.ones(len(marked)), marked))
    starts, ends, shares = _windows(axis.group)
    least = 0.0
    for _ in range(_MOST_NAMED):
        total, all_hits = events.sum(), hits.sum()
        n, k = (sums[ends] - sums[starts] for sums in (np.append(0, c.cumsum()) for c in (events, hits)))
        due, rate = n * all_hits / total, all_hits / total
        cells = ((k, due), (n - k, n - due), (all_hits - k, all_hits - due))
        rest = special.rel_entr(total - n - all_hits + k, (total - n) * (1 - rate))
        half_deviance = rest + sum(special.rel_entr(seen, np.maximum(mean, 0)) for seen, mean in cells)
        score = np.where((k > due) if excess else (k < due), half_deviance, 0) + np.log(shares)
        best = np.argsort(-score, kind="stable")[:_EXACT]
        law = stats.hypergeom(round(total), round(all_hits), n[best].astype(np.int64))
        pvalues = (law.sf(k[best] - 1) if excess else law.cdf(k[best])).clip(1e-300) * trials / shares[best]
        w = best[0 if pvalues[0] < 1e-280 else pvalues.argmin()]
        least, first, last = max(least, min(float(pvalues.min()), 1.0)), starts[w], ends[w] - 1
        run = int(axis.group[first]) if axis.in_runs else None
        if total > n[w]:  # what the other events say, which a fault here has not touched
            due[w] = n[w] * (all_hits - k[w]) / (total - n[w])
        low, high = axis.low[first].item(), axis.high[last].item()
        yield Gathering(axis.name, low, high, run, round(k[w]), float(due[w]), least)
        events[first : last + 1] = hits[first : last + 1] = 0
        if least > LEVEL or not 0 < hits.sum() < events.sum():
            return
