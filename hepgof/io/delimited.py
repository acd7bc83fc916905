"""CSV, TSV and other text tables."""

import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram
from hepgof.io import hepdata
from hepgof.io.bin_table import as_histogram
from hepgof.io.columns import Kind, Table, require_size
from hepgof.io.layout import COMMENT, MISSING, NUMBER, Layout, find_layout
from hepgof.types import Array

MAX_LINE = 1_000_000  # characters
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|mean|average):?")
_BLOCK = 1 << 22  # characters
_HEAD = 300, 200_000  # the lines, and the characters, that decide the layout


def read_delimited(file: IO[bytes], label: str, name: str | None = None) -> Table | Histogram:
    """A text table in UTF-8, of events or of bins. `name` picks one of several histograms in it."""
    path = label.removesuffix(f":{name}")
    try:
        with io.TextIOWrapper(file, "utf-8-sig") as text:
            blocks = _blocks(text, label)
            first = next(blocks, "")
            if described := hepdata.is_hepdata(first[: _HEAD[1]]):
                first = hepdata.table_in(first + "".join(blocks), path, name)
            table = _table(first, blocks, path)
    except UnicodeDecodeError:
        raise HepgofError(f"{label} is not UTF-8 text; save it again with that encoding") from None
    column = None if described and not table.match(name or "") else name
    if (histogram := as_histogram(table, column, described)) is not None:
        return histogram
    if name:
        raise HepgofError(f"{path} holds one table, so leave out :{name}")
    return table


def _table(first: str, blocks: Iterator[str], label: str) -> Table:
    head = first[: first.find("\n", _HEAD[1]) + 1 or None].split("\n")[: _HEAD[0]]
    layout = find_layout(head, label)
    parts = [_parsed(first.split("\n", layout.start)[layout.start], layout, label)]
    for block in blocks:
        parts.append(_parsed(block, layout, label))
        require_size(layout.width * sum(len(part[0]) for part in parts), label)
    names = layout.names or tuple(f"x{j}" for j in range(layout.width))
    columns = {name: [part[j] for part in parts] for j, name in enumerate(names)}
    unnamed = layout.names is None or names[-1].startswith("unnamed ")
    if unnamed and all(chunk.null_count == len(chunk) for chunk in columns[names[-1]]):
        del columns[names[-1]]  # a separator ends every line
    for chunks in columns.values():
        _refuse_totals(chunks, label)
    kinds: dict[str, Kind] = {
        name: "text" if _is_text(chunks) else "number" for name, chunks in columns.items()
    }

    def fetch(name: str) -> Array:
        if kinds[name] == "text":
            return np.array(
                [cell or "" for chunk in columns[name] for cell in chunk.cast(pa.string()).to_pylist()]
            )
        return _numbers(columns[name], layout.decimal, f"column {name!r} of {label}")

    return Table(label, sum(len(part[0]) for part in parts), kinds, fetch, layout.names is not None)


def _blocks(text: IO[str], label: str) -> Iterator[str]:
    while block := text.read(_BLOCK):
        block += text.readline(MAX_LINE + 1)
        if max(map(len, block.split("\n"))) > MAX_LINE:
            raise HepgofError(
                f"{label} has a line of more than {MAX_LINE:,} characters; is each event one line?"
            )
        if "\0" in block:
            raise UnicodeDecodeError("utf-8", b"", 0, 0, "binary")
        yield block if block.endswith("\n") else block + "\n"


def _parsed(block: str, layout: Layout, label: str) -> list[Any]:
    """A block's columns, without its comments, its empty rows and any copy of the header."""
    again = "" if layout.header is None else "|\ufeff?" + re.escape(layout.header)
    block = re.sub(rf'\n(?:[ \t,;|"\x1a]*|{COMMENT}[^\n]*{again})(?=\n)', "", "\n" + block)
    if layout.separator == " ":
        block = "\n".join(" ".join(line.split()) for line in block.split("\n"))
    if not block.strip():
        return [pa.nulls(0)] * layout.width
    ragged = []

    def refuse(row: Any) -> str:
        ragged.append(
            f"has {row.actual_columns} values where the others have {layout.width}: {row.text[:80]!r}"
        )
        return "error"

    content = block.encode()
    try:
        table = csv.read_csv(
            pa.BufferReader(content),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(content) + 1,
                column_names=list(map(str, range(layout.width))),
            ),
            csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=refuse),
            csv.ConvertOptions(null_values=MISSING, strings_can_be_null=True, decimal_point=layout.decimal),
        )
    except pa.ArrowInvalid as error:
        raise HepgofError(f"a row of {label} {ragged[0] if ragged else f'cannot be read: {error}'}") from None
    columns = [column.combine_chunks() for column in table.columns]
    return [column if _is_numeric(column) else _trimmed(column) for column in columns]


def _is_numeric(chunk: Any) -> bool:
    return chunk.type in (pa.int64(), pa.float64(), pa.bool_(), pa.null())


def _trimmed(chunk: Any) -> Any:
    cells = pc.utf8_trim(chunk.cast(pa.string()), ' \t"\xa0')
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)


def _refuse_totals(chunks: list[Any], label: str) -> None:
    """A spreadsheet's last row may sum up the others, and would count as an event."""
    last = next((chunk for chunk in reversed(chunks) if len(chunk)), None)
    if last is None or _is_numeric(last) or not _TOTAL.fullmatch(word := last[-1].as_py() or ""):
        return
    if pc.equal(last, word).true_count == 1:
        raise HepgofError(f"the last row of {label} says {word!r}, so it seems to be no event; remove it")


def _is_text(chunks: list[Any]) -> bool:
    """Whether most cells are no numbers. A few such cells are mistakes in a column of numbers."""
    filled = numbers = 0
    for chunk in chunks:
        filled += (count := len(chunk) - chunk.null_count)
        numbers += (
            count if _is_numeric(chunk) else pc.match_substring_regex(chunk, f"^(?:{NUMBER})$").true_count
        )
    return 2 * numbers < filled


def _numbers(chunks: list[Any], decimal: str, what: str) -> Array:
    parts: list[Array] = []
    for chunk in chunks:
        if not _is_numeric(chunk):
            chunk = _converted(chunk, decimal, what, sum(map(len, parts)))
        whole = chunk.type == pa.int64() and not chunk.null_count
        parts.append(
            (chunk if whole else chunk.cast(pa.float64(), safe=False)).to_numpy(zero_copy_only=False)
        )
    return np.concatenate([part for part in parts if len(part)] or [np.empty(0)])


def _converted(chunk: Any, decimal: str, what: str, before: int) -> Any:
    """Numbers that the parser left as text, such as a flag after a blank or a typographic minus."""
    cells = pc.replace_substring(chunk, "−", "-")
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.replace_substring_regex(cells, f"(?i)^{word}$", digit)
    mark = re.escape(decimal)
    valid = rf"(?i)^[-+]?((\d+{mark}?\d*|{mark}\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
    if (row := pc.index(pc.match_substring_regex(cells, valid), False).as_py()) >= 0:
        raise HepgofError(
            f"{what} has {chunk[row].as_py()[:40]!r} in row {before + row + 1:,} of the events, which is no "
            "plain number; correct it or remove that row"
        )
    return pc.replace_substring(cells, decimal, ".").cast(pa.float64())
