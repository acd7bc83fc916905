"""A table of values with their bins and named errors: HEPData's YAML, JSON or CSV, or any other file."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.roles import listing
from hepgof.io import hepdata, locations
from hepgof.io.columns import Table
from hepgof.io.opening import readable
from hepgof.io.tables import opened
from hepgof.types import Array

MAX_BYTES = 50_000_000
_TEXT = re.compile(r"(?is)(.*\.(ya?ml|json|csv))(?::(.*))?")
_SIDE = re.compile(r"(?s)(.*?)\s*([-+])")
_ERROR = re.compile(r"(?i)(?<![a-z])(err|error|unc|uncertainty|stat|syst?)s?(?![a-z])")


@dataclass(frozen=True, eq=False)
class Values:
    """The rows of a table. `values` has several columns where the file is a bare matrix."""

    values: Array
    bins: list[tuple[Any, ...]] | None = None
    errors: dict[str, Array] = field(default_factory=dict)  # by source; signed, with both sides averaged


def read_values(spec: str) -> Values:
    """A file's values. `:name` after its path picks a variable by number, name or qualifier."""
    if match := _TEXT.fullmatch(spec):
        path, ending, name = match[1], match[2].lower(), match[3]
        with readable(path, f".{ending}"):
            with locations.open_file(path if "://" in path else str(Path(path).expanduser()), True) as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise HepgofError(
                    f"{path} is larger than {MAX_BYTES:,} bytes, the limit for a table of values"
                )
            text = re.sub(r"\r\n?", "\n", content.decode("utf-8-sig"))
            if ending != "csv":
                return _of_document(json.loads(text) if ending == "json" else _yaml(text), path, name)
            if hepdata.is_hepdata(text):
                return _of_csv(hepdata.table_in(text, path, name), path)
    with opened(spec) as found:
        return _of_table(found) if isinstance(found, Table) else _of_histogram(Histogram.of(found))


def _yaml(text: str) -> Any:
    from ruamel.yaml import YAML

    return YAML(typ="safe").load(text)


def _of_document(document: Any, path: str, name: str | None) -> Values:
    """HEPData's data file, or the JSON that its pages give for one table."""
    if isinstance(document, dict) and "dependent_variables" in document:
        axes = [axis["values"] for axis in document.get("independent_variables") or ()]
        places, variables = list(zip(*axes, strict=True)), document["dependent_variables"]
        names = [[v["header"]["name"], *(q["value"] for q in v.get("qualifiers") or ())] for v in variables]
        rows = variables[_chosen(names, path, name)]["values"]
    elif isinstance(document, dict) and {"headers", "values", "x_count"} <= set(document):
        headers = document["headers"][document["x_count"] :]
        k = _chosen(
            [[header["name"]] for header in headers for _ in range(header.get("colspan", 1))], path, name
        )
        places, rows = [row["x"] for row in document["values"]], [row["y"][k] for row in document["values"]]
    else:
        raise HepgofError(f"{path} is no HEPData table: it has no dependent_variables")
    values, errors = np.array([_number(row["value"], path) for row in rows]), dict[str, Array]()
    for i, row in enumerate(rows):
        labels = [str(error.get("label", "error")) for error in row.get("errors") or ()]
        for j, error in enumerate(row.get("errors") or ()):
            sides = error.get("asymerror") or {"plus": error["symerror"]}
            ends = [_error(sides[side], values[i], path) for side in ("plus", "minus") if side in sides]
            label = labels[j] + "'" * labels[:j].count(labels[j])
            errors.setdefault(label, np.zeros(len(rows)))[i] = _averaged(*ends)
    keys = [
        [axis[key] for axis in place for key in (("low", "high") if "low" in axis else ("value",))]
        for place in places
    ]
    return Values(values, [tuple(map(_label, key)) for key in keys] or None, errors)


def _chosen(names: Sequence[Sequence[Any]], path: str, name: str | None) -> int:
    words = [[str(word).lower() for word in own] for own in names]
    found = [k for k in range(len(names)) if name == str(k + 1)]
    found = found or [k for k, own in enumerate(words) if name is None or name.lower() in own]
    if len(found) != 1:
        shown = listing([str(own[0]) for own in names])
        raise HepgofError(f"{path} has {len(names)} variables ({shown}); name one, as in {path}:1")
    return found[0]


def _of_csv(text: str, path: str) -> Values:
    """The axes' columns, the values, then a + and a - column for each source of error."""
    lines = text.replace("−", "-").splitlines() or [""]
    separator = max(",;\t", key=lines[-1].count) if ";" not in lines[-1] else ";"
    header, *rows = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator))
    rows = (
        rows if separator == "," else [[re.sub(r"(?<=\d),(?=\d)", ".", cell) for cell in row] for row in rows]
    )
    if header[-1:] == [""]:  # a separator ends every line
        header, rows = header[:-1], [row[: len(header) - 1] for row in rows]
    sides = [_SIDE.fullmatch(name) for name in header]
    paired = [
        k for k, (a, b) in enumerate(pairwise(sides)) if a and b and (a[1], a[2], b[2]) == (b[1], "+", "-")
    ]
    last = min(paired, default=len(header)) - 1
    in_order = last >= 0 and paired == list(range(last + 1, len(header), 2))
    if (
        not in_order
        or f"{header[last]} LOW" in header
        or header[last].endswith((" LOW", " HIGH", " +", " -"))
    ):
        raise HepgofError(
            f"{path} must keep HEPData's header: the bins, the values, then a + and a - column for each error"
        )
    for row in (row for row in rows if len(row) != len(header)):
        raise HepgofError(f"a row of {path} has {len(row)} cells for {len(header)} columns: {row[:3]}")
    values, errors = np.array([_number(row[last], path) for row in rows]), dict[str, Array]()
    for k in paired:
        ends = (
            [_error(cell, value, path) for cell in row[k : k + 2]]
            for row, value in zip(rows, values, strict=True)
        )
        label = header[k][:-1].strip() or "error"
        errors[label + "'" * len(errors) * (label in errors)] = np.array(
            [_averaged(*pair or [0]) for pair in ends]
        )
    axes = [k for k in range(last) if header[k + 1] != f"{header[k]} LOW"]
    return Values(values, [tuple(_label(row[k]) for k in axes) for row in rows] if axes else None, errors)


def _of_table(table: Table) -> Values:
    names = [name for name, kind in table.kinds.items() if kind == "number"]
    errors = {name: table.numbers(name).astype(float) for name in names if _ERROR.search(name)}
    if not (columns := [table.numbers(name) for name in names if name not in errors]):
        raise HepgofError(f"{table.label} has no column of values")
    return Values(np.column_stack(columns).astype(float), None, errors)


def _of_histogram(histogram: Histogram) -> Values:
    values = (
        histogram.values if histogram.masked is None else np.where(histogram.masked, np.nan, histogram.values)
    )
    axes = [
        list(pairwise(edges.tolist()))
        if isinstance(edges, np.ndarray)
        else [(_label(b),) for b in edges or range(size)]
        for edges, size in zip(histogram.edges, histogram.shape, strict=True)
    ]
    bins = [tuple(part for axis in place for part in axis) for place in product(*axes)]
    variances = histogram.variances
    errors = {} if variances is None else {"stat": np.sqrt(variances[histogram.inner].ravel())}
    return Values(values[histogram.inner].ravel(), bins, errors)


def _label(cell: Any) -> float | str:
    try:
        return float(cell)
    except ValueError:
        return str(cell)


def _number(cell: Any, path: str) -> float:
    """A value; NaN where the table has a dash."""
    if isinstance(number := _label(str(cell).strip()), float) or number in ("", "-"):
        return number if isinstance(number, float) else np.nan
    raise HepgofError(f"{path} has {number!r} where a number should be")


def _error(cell: Any, value: float, path: str) -> float:
    text = str(cell).strip()
    return float(
        np.nan_to_num(_number(text.removesuffix("%"), path) * (value / 100 if text.endswith("%") else 1))
    )


def _averaged(plus: float, minus: float = 0.0) -> float:
    """The mean size of the sides that are not 0, with the sign of their difference."""
    return float(np.copysign((abs(plus) + abs(minus)) / (2 if plus and minus else 1), plus - minus))
