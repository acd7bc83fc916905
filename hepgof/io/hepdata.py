"""HEPData's CSV files: lines of description, then a table for each measured quantity."""

import re

from hepgof.errors import HepgofError
from hepgof.inputs.roles import listing
from hepgof.io.layout import COMMENT

_DESCRIBED = re.compile(r'(?m)^[ \t"]*#: (table_doi|name|description|data_file|keyword)')
_BETWEEN = re.compile(rf'(?m)((?:^"?{COMMENT}.*\n|^[ \t,;"]*\n)+)')  # comments and empty rows
_DESCRIPTION = re.compile(r"(?s)#: description.{,20000}?(?=#: data_file)")  # it may run over several lines
_DASH = re.compile(r'(?m)(?<=[,;\t])"?-"?(?=[,;\t]|$)')  # a bin without a value


def is_hepdata(text: str) -> bool:
    """Whether it has HEPData's lines of description."""
    return _DESCRIBED.search(text) is not None


def table_in(text: str, path: str, name: str | None) -> str:
    """The header and rows of the only table, or of the one with this number, qualifier or column."""
    text = text[text.index("#:") :]  # without a title, or a spreadsheet's line on its separator
    pieces = _BETWEEN.split(f"#:\n{_DESCRIPTION.sub('', text, 1)}\n")
    tables: list[tuple[str, list[str]]] = []
    for above, rows in zip(pieces[1::2], pieces[2::2], strict=True):
        if rows and ("#:" in above or _cells(rows)[0] == _cells(tables[-1][1][0])[0]):
            tables.append((above, [rows]))
        elif rows:
            tables[-1][1].append(rows)
    if len(tables) > 1 or name:
        names = [_names(k, above, rows[0]) for k, (above, rows) in enumerate(tables)]
        chosen = [k for k, own in enumerate(names) if name == own[0]]
        chosen = chosen or [k for k, own in enumerate(names) if name and name.lower() in map(str.lower, own)]
        if len(chosen) != 1:
            shared = set.intersection(*map(set, names)) if names else set()
            shown = [" ".join([item for item in own if item not in shared][:2]) for own in names]
            raise HepgofError(f"{path} has {len(tables)} tables ({listing(shown)}); name one, as in {path}:1")
        tables = [tables[chosen[0]]]
    return _DASH.sub("", "".join(tables[0][1] if tables else ()))


def _cells(rows: str) -> list[str]:
    return [cell.strip(' "') for cell in re.split("[,;\t]", rows.partition("\n")[0].rstrip(",;\t"))]


def _names(k: int, above: str, rows: str) -> list[str]:
    """A table's number, the values of the qualifiers just above it, and its columns."""
    qualifiers = [_cells(line) for line in above.splitlines() if not _DESCRIBED.match(line)]
    return [str(k + 1), *(cells[-1] for cells in qualifiers if len(cells) > 1), *_cells(rows)]
