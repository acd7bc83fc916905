"""How a text table is laid out: its separator, its decimal mark, and where its header is."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hepgof.errors import HepgofError
from hepgof.io.columns import require_width

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "none")
NUMBER = r"(?i)[-+−]?(?:(?:\d[\d.,]*|[.,]\d+)(?:e[-+−]?\d+)?|nan|inf|infinity)|true|false"
COMMENT = r"[ \t]*#(?!N/A|[A-Z/0]+[!?])"  # and not a spreadsheet's error, such as #DIV/0!
_SEPARATORS = ("\t", ";", "|", ",", " ")  # a comma may also be a decimal mark, so the others go first
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


@dataclass(frozen=True)
class Layout:
    """`start` lines precede the first event. The separator " " stands for any run of blanks."""

    separator: str
    decimal: str
    start: int
    width: int
    names: tuple[str, ...] | None = None
    header: str | None = None  # its line, which recurs where files were joined end to end


def find_layout(lines: Sequence[str], label: str) -> Layout:
    """The layout of a file, from its first lines."""
    filled = {
        k: line for k, line in enumerate(lines) if line.strip(' \t,;|"') and not re.match(COMMENT, line)
    }
    if not filled:
        raise HepgofError(f"{label} is empty")
    separator = next((sign for sign in _SEPARATORS if _splits(list(filled.values()), sign)), ";")
    rows = {k: _cells(line, separator) for k, line in filled.items()}
    counted = Counter(len(row) for row in rows.values() if any(map(_is_number, row)))
    if not counted:
        raise HepgofError(f"{label} has no rows of numbers; its last line read is {lines[max(rows)][:60]!r}")
    width = counted.most_common(1)[0][0]
    require_width(width, label)
    full = {k: row for k, row in rows.items() if len(row) == width}
    shares = [
        sum(map(_is_number, cells)) / max(sum(map(bool, cells)), 1)
        for cells in zip(*full.values(), strict=True)
    ]
    numeric = [j for j, share in enumerate(shares) if share > 0 and share >= max(shares) / 2]

    def mostly(row: list[str], numbers: bool) -> bool:
        return 2 * sum(row[j] not in MISSING and _is_number(row[j]) == numbers for j in numeric) > len(
            numeric
        )

    first = next((k for k, row in full.items() if mostly(row, True)), max(full) + 1)
    headers = [k for k, row in full.items() if k < first and mostly(row, False)]
    if width > 1 and len(headers) > 1 and headers[-2] == headers[-1] - 1 and all(full[headers[-2]][1:]):
        raise HepgofError(
            f"lines {headers[-2] + 1} and {headers[-1] + 1} of {label} could each be the header; "
            "start the other with #"
        )
    decimal = _decimal([row[j] for k, row in full.items() if k >= first for j in numeric], label)
    if headers:
        return Layout(
            separator, decimal, headers[-1] + 1, width, _names(full[headers[-1]], label), lines[headers[-1]]
        )
    if (above := min(rows)) < first and (len(rows[above]) != width or not any(map(_is_number, rows[above]))):
        above = max(k for k in rows if k < first)
        raise HepgofError(
            f"line {above + 1} of {label} ({lines[above][:40]!r}) is no header for the {width} columns "
            "below it; name each column, or start the line with #"
        )
    start = min(rows)
    comment = _cells(lines[start - 1].strip().lstrip("#"), separator) if start else []
    if (
        len(comment) == width and all(comment) and not any(map(_is_number, comment))
    ):  # as numpy.savetxt writes it
        return Layout(separator, decimal, start, width, _names(comment, label))
    return _numbered(rows, Layout(separator, decimal, start, width))


def _numbered(rows: dict[int, list[str]], layout: Layout) -> Layout:
    """pandas heads unnamed columns 0, 1, 2, ..., which is no event."""
    top, *below = rows.values()
    indexed = top[0] == ""
    if top[indexed:] != [str(j) for j in range(layout.width - indexed)]:
        return layout
    if not indexed and layout.width < 4 and all(cell.isdigit() for row in below for cell in row):
        return layout
    names = ("unnamed 1", *(f"x{j}" for j in top[1:])) if indexed else None
    return Layout(layout.separator, layout.decimal, layout.start + 1, layout.width, names)


def _splits(lines: Sequence[str], separator: str) -> bool:
    """Whether this separator cuts most of the lines that have digits into cells, some of them numbers."""
    rows = [_cells(line, separator) for line in lines if re.search(r"\d", line)]
    return 2 * sum(len(row) > 1 and any(map(_is_number, row)) for row in rows) >= max(len(rows), 1)


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def _decimal(cells: Sequence[str], label: str) -> str:
    commas = [cell for cell in cells if "," in cell and _is_number(cell)]
    if commas and all(_GROUPED.fullmatch(cell) for cell in commas):
        raise HepgofError(
            f"the comma of {commas[0]!r} in {label} could mark decimals or thousands; "
            "save the numbers with a decimal point and no grouping"
        )
    return "," if 2 * len(commas) > sum("." in cell for cell in cells) else "."


def _names(cells: Sequence[str], label: str) -> tuple[str, ...]:
    names = tuple(" ".join(cell.split()) or f"unnamed {j + 1}" for j, cell in enumerate(cells))
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise HepgofError(f"{count} columns of {label} are named {name!r}; give each its own name")
    return names
