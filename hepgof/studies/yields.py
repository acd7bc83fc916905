"""The yields of stacks, in words and as a table."""

from collections.abc import Sequence

import numpy as np

from hepgof.studies.stacks import UNNAMED, Stack


def one_of_each(stacks: Sequence[Stack]) -> list[Stack]:
    """For each region in turn, a stack before the fit and any after it."""
    found: dict[tuple[str, str], dict[bool, Stack]] = {}
    for stack in stacks:
        found.setdefault((stack.role, stack.region), {}).setdefault(stack.fitted, stack)
    return [stack for pair in found.values() for stack in pair.values()]


def latest(stacks: Sequence[Stack]) -> list[Stack]:
    """Those after the fit or, if nothing was fitted, all."""
    return [stack for stack in stacks if stack.fitted] or list(stacks)


def largest(stacks: Sequence[Stack]) -> list[str]:
    """The processes, by falling yield."""
    sizes: dict[str, float] = {}
    for stack in stacks:
        for name, (value, _) in stack.yields.items():
            sizes[name] = sizes.get(name, 0) + abs(value)
    return sorted(sizes, key=lambda name: -sizes[name])


def yield_table(stacks: Sequence[Stack], most: int = 12) -> list[list[str]]:
    """A header, and a row for each stack: its `most` largest processes, their total and the data."""
    names = [name for name in largest(stacks) if name != UNNAMED][:most]
    blind = all(stack.data is None for stack in stacks)
    rows = [["Region", "", *names, "Total", *["Data"] * (not blind)]]
    for stack in stacks:
        cells = [with_error(*stack.yields[name]) if name in stack.yields else "" for name in names]
        data = ["" if stack.observed is None else f"{stack.observed:,}"] * (not blind)
        rows.append([region_title(stack), when(stack), *cells, with_error(*stack.total), *data])
    return rows


def region_title(stack: Stack) -> str:
    """A stack's region, with its role unless that is the search."""
    if not stack.region:
        return f"{stack.role} region"
    return stack.region if stack.role == "search" else f"{stack.region} ({stack.role})"


def when(stack: Stack) -> str:
    """Whether it is before or after the fit, in words."""
    return "after the fit" if stack.fitted else "before the fit"


def with_error(value: float, error: float) -> str:
    """To two digits of the error, but with no more than three of a small value."""
    size = max(error, min(abs(value) / 10, 1), 1e-3)
    digits = max(0, 1 - int(np.floor(np.log10(size))))
    return f"{value:z,.{digits}f}" + (f" ± {error:,.{digits}f}" if error > 1e-6 * abs(value) else "")
