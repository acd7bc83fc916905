"""When a p-value is followed beyond the toys, and what the tail then makes of the result."""

from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from hepgof.errors import HepgofError
from hepgof.inference.judging import with_hole_bound
from hepgof.inference.result import Result, Tail

MAX_SIGNIFICANCE = 20  # the time grows as its square, so this takes about ten times as long as 6
INTERRUPTED = "it was interrupted"


def checked_significance(limit: Any) -> float | None:
    """A `max_significance`, checked."""
    if limit is None:
        return None
    if isinstance(limit, bool) or not isinstance(limit, Real) or not 0 < float(limit) <= MAX_SIGNIFICANCE:
        raise HepgofError(
            f"max_significance must be above 0 and at most {MAX_SIGNIFICANCE}, or None for plain toys, "
            f"not {limit!r}"
        )
    return float(limit)


def stated_significance(text: Any) -> float | None:
    """A `max_significance` as a config or the command line gives it: a number, or `none`."""
    if isinstance(text, str):
        if text.strip().lower() == "none":
            return None
        with suppress(ValueError):
            text = float(text)
    return checked_significance(text)


def needs_following(result: Result, limit: float | None) -> bool:
    """Whether the toys of this result ran out below the significance `limit`."""
    return limit is not None and result.is_bound and with_hole_bound(result, limit).significance < limit


def announcement(result: Result) -> str:
    """What to show of a plain result while its tail is followed."""
    return f"{result.summary[0]}\nFollowing the tail; Ctrl-C keeps the bound reached."


def with_tail(result: Result, tail: Tail, limit: float) -> Result:
    """The result with the global p-value of this tail, if that says more than the toys did.

    The channels' shares of the search add to 1, so `trials` times the local p-value is a valid global one,
    whichever channel is followed (Bonferroni's inequality). Both are reported only below the toys' own bound,
    so no level above it gains a false alarm.
    """
    smallest, pvalue = float(special.ndtr(-limit)), tail.trials * tail.local_pvalue
    notes = result.notes
    if tail.bound_because and pvalue > smallest:
        notes = (*notes, f"The p-value is only a bound, because {tail.bound_because}.")
    if pvalue >= result.pvalue:
        if not tail.bound_because:
            notes = (*notes, f"Following the tail gave no smaller p-value: {min(pvalue, 1):.2g}.")
        return replace(result, tail=tail, notes=notes)
    bound, pvalue, spread = (
        bool(tail.bound_because) or pvalue <= smallest,
        max(pvalue, smallest),
        np.exp(tail.error),
    )
    interval = (0.0, pvalue) if bound else (float(pvalue / spread), float(min(pvalue * spread, 1)))
    return replace(result, pvalue=pvalue, pvalue_interval=interval, is_bound=bound, tail=tail, notes=notes)
