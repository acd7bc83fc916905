"""A measurement and its covariance, put together from published tables."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.measurement import MAX_VALUES, Measurement
from hepgof.inputs.roles import listing
from hepgof.io.value_tables import Values, read_values
from hepgof.types import Array

Location = str | os.PathLike[str]
_INDEPENDENT = re.compile(r"(?i)(?<![a-z])(stat|uncor)")
_TOTAL = re.compile(r"(?i)\W*(total|tot|full)\W*(unc\w*|err\w*)?\W*")
_SYSTEMATIC_TOTAL = re.compile(r"(?i)(?=.*(?<![a-z])tot)(?=.*(?<![a-z])sys)")
_AGREE = 1.15  # the ratio of two errors that may be one error, rounded


def read_measurement(
    path: Location, covariance: Location | Sequence[Location] = (), *, systematics: str | None = None
) -> Measurement:
    """Values and their covariance, from HEPData's YAML, JSON or CSV, or from a histogram or an array.

    Args:
        path: The values, with `:name` after it to pick one of several variables or histograms.
        covariance: Covariance matrices, which add up, or one correlation matrix for the table's errors.
            Each is a table with a row for each pair of bins, a TH2 or a bare matrix.
        systematics: How the table's other errors than statistical ones act, where no matrix covers them:
            each is "correlated" between all bins, or "independent" in each.
    """
    if systematics not in (None, "correlated", "independent"):
        raise HepgofError(f"systematics is 'correlated' or 'independent', not {systematics!r}")
    label = os.fspath(path)
    table = read_values(label)
    if sum(size > 1 for size in table.values.shape) > 1 or table.values.size > MAX_VALUES:
        raise HepgofError(f"{label} must hold one column of at most {MAX_VALUES:,} values, beside its errors")
    sources, notes = _sources(table.errors), list[str]()
    own = {name: error for name, error in sources.items() if _INDEPENDENT.search(name)}
    stat, total = (sum((e**2 for e in part.values()), np.zeros(table.values.size)) for part in (own, sources))
    paths = [covariance] if isinstance(covariance, str | os.PathLike) else covariance
    matrices = [_matrix(os.fspath(one), table) for one in paths]
    if any(units := [unit for m in matrices for unit in (1, 100) if _is_correlation(m, unit, total)]):
        if len(matrices) > 1 or not total.all():
            raise HepgofError(f"a correlation matrix must come alone, and {label} must have its errors")
        which, errors = ("statistical", np.sqrt(stat)) if systematics and own else ("total", np.sqrt(total))
        matrices = [matrices[0] / units[0] * np.outer(errors, errors)]
        notes.append(f"The correlation matrix is taken for the {which} errors.")
    matrix = sum(matrices[1:], matrices[0]) if matrices else np.diag(stat)
    if matrices and not _below(np.diag(matrix), total):
        return Measurement(table.values, matrix, bins=table.bins, notes=notes)
    if matrices and (not own or _below(np.diag(matrix), stat)):
        raise HepgofError(
            f"the covariance has smaller errors than {label} states; give all of it, in the same units"
        )
    if not matrices and own and len(table.values) > 1:
        notes.append(f"The statistical errors in {label} are taken as independent between its bins.")
    if others := [name for name in sources if name not in own]:
        if systematics is None:
            raise HepgofError(
                f"no covariance covers the errors {listing(others)} of {label}; give their matrix, or say "
                "the systematics are correlated or independent between bins"
            )
        shifts = np.array([sources[name] for name in others])
        matrix = matrix + (
            shifts.T @ shifts if systematics == "correlated" else np.diag((shifts**2).sum(axis=0))
        )
    return Measurement(table.values, matrix, bins=table.bins, notes=notes)


def _sources(errors: dict[str, Array]) -> dict[str, Array]:
    """The errors, without totals whose parts are listed too."""
    parts = {name: error for name, error in errors.items() if not _TOTAL.fullmatch(name)} or errors
    if len(parts) < len(errors):
        total = next(error for name, error in errors.items() if name not in parts) ** 2
        listed = np.square(list(parts.values())).sum(axis=0)
        if _below(listed, total):
            return parts | {"the rest of the total": np.sqrt(np.maximum(total - listed, 0))}
    single = [name for name in parts if not (_SYSTEMATIC_TOTAL.match(name) or _INDEPENDENT.search(name))]
    return {name: error for name, error in parts.items() if not (single and _SYSTEMATIC_TOTAL.match(name))}


def _below(variances: Array, stated: Array) -> bool:
    """Whether they are below the stated ones, beyond rounding: a little in most bins, or much in one."""
    ratios = np.sqrt(stated / np.maximum(variances, 1e-300))
    return bool(np.median(ratios) > _AGREE**0.25 or ratios.max() > _AGREE**2)


def _is_correlation(matrix: Array, unit: float, stated: Array) -> bool:
    return np.allclose(np.diag(matrix), unit, rtol=1e-3) and not np.allclose(stated, unit, rtol=0.05)


def _matrix(label: str, table: Values) -> Array:
    """A matrix in the order of the table's bins. One triangle of it is enough."""
    found, size = read_values(label), table.values.size
    values, bins = found.values, found.bins
    if bins is None and values.shape[1:] == (3,) and len(values) > 3:  # rows of i, j and the entry
        values, bins = values[:, 2], [tuple(row) for row in values[:, :2].tolist()]
    if bins is None:
        if values.size != size**2:
            raise HepgofError(f"{label} has {values.size} entries, and {size} values need {size} by {size}")
        return values.reshape(size, size)
    half = len(bins[0]) // 2
    pairs = [(place[:half], place[half:]) for place in bins]
    order = _order(list(dict.fromkeys(place for pair in pairs for place in pair)), table.bins)
    if len(order) != size or len(set(pairs)) < len(pairs):
        raise HepgofError(
            f"{label} must have one row for each pair of the {size} bins, but has {len(order)} bins"
        )
    matrix = np.full((size, size), np.nan)
    matrix[tuple(np.array([[order[place] for place in pair] for pair in pairs]).T)] = values
    return np.where(np.isnan(matrix), matrix.T, matrix)


def _order(places: list[tuple[Any, ...]], bins: list[tuple[Any, ...]] | None) -> dict[tuple[Any, ...], int]:
    """Each of a matrix's bins as a row of the table: the one of its name, or else by their numbers."""
    if bins is not None and set(bins) == set(places):
        places = bins
    elif not any(isinstance(part, str) for place in places for part in place):
        places = sorted(places)
    return {place: k for k, place in enumerate(places)}
