"""Text tables whose rows are bins, as HEPData writes them. Taken for events, they would test nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import MAX_BINS, Histogram, is_whole
from hepgof.inputs.roles import listing, role_of
from hepgof.io.columns import Table
from hepgof.types import Array

_MOST_COLUMNS = 200
_MOST_BESIDE = 4  # further columns, for edges to be known by their values alone
_EDGE_WORDS = {"low": "high up", "lower": "upper", "lo": "hi", "min": "max", "left": "right", "from": "to"}
_LOW = re.compile(rf"(?i)(.*?)({'|'.join(_EDGE_WORDS)})([^a-z]*(?:edges?)?(?:\W*\[.*\])?)")
_PLACE = re.compile(
    r"(?i).*(?<![a-z])(bins?|cent(er|re)s?|edges?|mid(point)?)(?![a-z]).*|bin(cent|edge|low|num)\w*"
)
_CONTENT = re.compile(
    r"(?i)(bin|n|number of|observed|expected)?[\W_]*(counts?|entries|events|contents?|yields?|sumw)\b.*"
)
_ERROR = re.compile(
    r"(?i).*(\s[-+]|(?<![a-z])(err|error|unc|uncertainty|stat|syst?|err(plus|minus))s?(?![a-z]).*)"
)
_VARIANCE = re.compile(r"(?i)variances?|sumw2")
_STATISTICAL = re.compile(r"(?i).*(?<![a-z])(stat|poisson|uncor).*")
_SYSTEMATIC = re.compile(r"(?i).*(?<![a-z])sys.*")


@dataclass(frozen=True, eq=False)
class _Axis:
    label: str
    edges: Array | tuple[str, ...]
    rows: Array  # each row's bin
    columns: tuple[str, ...]


def as_histogram(table: Table, name: str | None, hepdata: bool) -> Histogram | None:
    """The table's bins, or None if its rows are events. `name` picks one of several columns of contents."""
    if len(table.kinds) > _MOST_COLUMNS or not (1 if hepdata else 2) <= table.size <= MAX_BINS:
        return None
    axes = _named_axes(table, hepdata) or _touching_axis(table) or _listed_axis(table, hepdata)
    if not axes:
        return None
    shape = tuple(len(axis.edges) - isinstance(axis.edges, np.ndarray) for axis in axes)
    if np.prod(shape, dtype=float) > MAX_BINS:
        raise HepgofError(f"the edges in {table.label} make more than {MAX_BINS:,} bins")
    cells = np.ravel_multi_index([axis.rows for axis in axes], shape)
    if len(np.unique(cells)) < len(cells):
        if (
            2 * len(np.unique(cells)) < len(cells)
            and not hepdata
            and not any(map(_CONTENT.fullmatch, table.kinds))
        ):
            return None  # events, each with the edges of its bin
        raise HepgofError(f"{table.label} lists a bin twice; give one row for each bin, and one table a file")
    taken = {column for axis in axes for column in axis.columns}
    column, errors = _contents(table, [key for key in table.kinds if key not in taken], name)
    values = table.numbers(column).astype(float)
    variances = _variances(table, values, errors)

    def spread(rows: Array) -> Array:
        grid = np.full(shape, np.nan)
        grid.flat[cells] = rows
        return grid

    return Histogram(
        np.ma.array(spread(values), mask=np.isnan(spread(values))),
        None if variances is None else spread(variances),
        edges=[axis.edges for axis in axes],
        labels=[axis.label * table.named for axis in axes],
        title=column * table.named,
    )


def _named_axes(table: Table, hepdata: bool) -> list[_Axis]:
    """An axis for each pair of columns such as `M LOW` and `M HIGH`, if their values can be bins."""
    axes = []
    for low in table.kinds:
        if not (match := _LOW.fullmatch(low)) or _is_error(low):
            continue
        twins = (table.match(match[1] + word + match[3]) for word in _EDGE_WORDS[match[2].lower()].split())
        if not (high := next(filter(None, twins), None)) or {table.kinds[low], table.kinds[high]} != {
            "number"
        }:
            continue
        stated = hepdata or low.endswith(" LOW")
        if axis := _between(table, low, high, match[1].strip(" _-."), touching=not stated):
            axes.append(axis)
        elif stated:
            raise HepgofError(
                f"the bins from {low!r} to {high!r} in {table.label} overlap or lack an edge; "
                "each event must have one bin"
            )
    return axes


def _touching_axis(table: Table) -> list[_Axis]:
    """Two neighbouring columns of any name, where each row starts as the one before ends."""
    if table.size < 3 or not 0 < len(table.kinds) - 2 <= _MOST_BESIDE:
        return []
    for low, high in pairwise(table.having("feature")):
        starts, ends = _numbers(table, low), _numbers(table, high)
        touch = np.array_equal(starts[1:], ends[:-1]) or np.array_equal(starts[:-1], ends[1:])
        if touch and (axis := _between(table, low, high, "", touching=True)):
            return [axis]
    return []


def _between(table: Table, low: str, high: str, label: str, touching: bool) -> _Axis | None:
    read = _numbers if touching else Table.numbers
    starts, ends = read(table, low), read(table, high)
    edges = np.unique(np.append(starts, ends))
    rows = np.searchsorted(edges, starts)
    if not ((starts < ends) & (np.searchsorted(edges, ends) == rows + 1)).all():
        return None
    if touching and not np.isin(ends, starts).any():
        return None
    names = list(table.kinds)
    near = names[max(names.index(low) - 1, 0) : names.index(high) + 2]
    centres = [  # beside the edges, and no contents
        name
        for name in near
        if table.kinds[name] == "number"
        and len(names) > 3
        and np.allclose(_numbers(table, name), (starts + ends) / 2)
    ]
    return _Axis(label, edges, rows, (low, high, table.match(label) or "", *centres))


def _listed_axis(table: Table, hepdata: bool) -> list[_Axis]:
    """One column of centres, lower edges or categories, where the others can only be contents."""
    names = [name for name in table.kinds if not name.startswith("unnamed") and not _is_error(name)]
    if len(names) < 2:
        return []
    place, contents = names[0], names[1:]
    text, counted = table.kinds[place] == "text", all(map(_CONTENT.fullmatch, contents))
    if not (hepdata or counted or _PLACE.fullmatch(place)):
        return []
    values = table.fetch(place) if text else table.numbers(place)
    steps = np.empty(0) if text else np.diff(values)
    even = len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0)
    if not hepdata:
        known = _PLACE.fullmatch(place) or (counted and role_of(place) == "feature" and (even or text))
        if not known or len(np.unique(values)) < len(values) or not (counted or text or (steps > 0).all()):
            return []
    elif len(contents) > 1:
        raise HepgofError(
            f"{table.label} has no LOW and HIGH edges for its several axes; give it edges, or one axis"
        )
    if not even:
        labels = [value if text else f"{value:g}" for value in values]
        known_labels = {label: k for k, label in enumerate(dict.fromkeys(labels))}
        return [
            _Axis(place, tuple(known_labels), np.array([known_labels[label] for label in labels]), (place,))
        ]
    edges = np.linspace(values[0], values[-1] + steps.mean(), len(values) + 1)
    centred = not re.search(r"(?i)edge|low|left", place)
    return [_Axis(place, edges - centred * steps.mean() / 2, np.arange(len(values)), (place,))]


def _numbers(table: Table, name: str) -> Array:
    """A column that may be edges. A bad cell is no fault yet, since no test may need the column."""
    try:
        return table.numbers(name)
    except HepgofError:
        return np.full(table.size, np.nan)


def _is_error(name: str) -> bool:
    return bool(_ERROR.fullmatch(name) or _VARIANCE.fullmatch(name))


def _describes_bins(name: str) -> bool:
    return role_of(name) == "identity" or bool(_PLACE.fullmatch(name)) or "width" in name.lower()


def _contents(table: Table, names: Sequence[str], name: str | None) -> tuple[str, list[str]]:
    """The column of contents, and the columns of errors that follow it."""
    numbers = [key for key in names if table.kinds[key] == "number" and not _is_error(key)]
    numbers = [key for key in numbers if not key.startswith("unnamed")]
    plain = [key for key in numbers if _CONTENT.fullmatch(key) or not _describes_bins(key)]
    groups: dict[str, list[str]] = {key: [] for key in plain or numbers[-1:]}
    owner = next(iter(groups), "")
    for key in names:
        owner = key if key in groups else owner
        if _is_error(key) and groups:
            groups[owner].append(key)
    path = table.label
    if not groups:
        raise HepgofError(f"{path} has bins, but no column of their contents")
    if name is None and len(groups) > 1:
        raise HepgofError(
            f"{path} is a table of bins with {len(groups)} columns of contents ({listing(list(groups))}); "
            f"name one, as in {path}:{next(iter(groups))}"
        )
    column = next(iter(groups)) if name is None else table.match(name)
    if column not in groups:
        raise HepgofError(f"{path} has no contents {name!r}; {suggest(name or '', groups)}")
    return column, groups[column]


def _variances(table: Table, values: Array, columns: Sequence[str]) -> Array | None:
    """The squares of the errors, with both sides averaged. None where they are just those of counts."""
    parts: dict[str, list[Array]] = {}
    for column in columns:
        error = np.abs(_errors(table, column, values))
        source = re.sub(r"(?i)[\W_]*([-+]|plus|minus|up|down|low|high|lo|hi)$", "", column.lower())
        if not np.isnan(error).all():
            parts.setdefault(source, []).append(np.sqrt(error) if _VARIANCE.fullmatch(column) else error)
    for source in parts:
        if _SYSTEMATIC.fullmatch(source) or (len(parts) > 1 and not _STATISTICAL.fullmatch(source)):
            raise HepgofError(
                f"{table.label} has the error {source!r}, and does not say how it is correlated between "
                "bins; keep only the statistical error, and give the others as hepgof.Nuisance in Python"
            )
    if not parts:
        return None
    variances = sum(np.ma.masked_invalid(sides).mean(axis=0).filled(0) ** 2 for sides in parts.values())
    known = ~np.isnan(values)
    counts, errors = values[known], np.sqrt(variances)[known]
    # Rounded roots, or Garwood's intervals, whose sides average at most 0.92 above the root.
    counted = (counts >= 0).all() and is_whole(counts).all()
    if counted and (np.abs(errors - np.sqrt(counts)) <= 0.05 * np.sqrt(counts) + 1).all():
        return None
    return np.asarray(variances)


def _errors(table: Table, column: str, values: Array) -> Array:
    """A column of errors, in which some may be percentages."""
    if table.kinds[column] == "number":
        return table.numbers(column).astype(float)
    cells = table.fetch(column)
    try:
        errors = np.array([float(cell.rstrip("%").replace(",", ".") or "nan") for cell in cells])
    except ValueError as error:
        raise HepgofError(
            f"column {column!r} of {table.label} has an error that is no number: {error}"
        ) from None
    return np.where(np.char.endswith(cells, "%"), errors * values / 100, errors)
