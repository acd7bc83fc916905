"""Tables as plain HTML for notebooks, and as text."""

from collections.abc import Iterable, Sequence
from html import escape


def html_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    """A table whose cells stay text. Its classes keep a notebook from typesetting names with $ in them."""

    def row(cells: Sequence[object], tag: str) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left">{escape(str(c))}</{tag}>' for c in cells)
            + "</tr>"
        )

    lines = [row(header, "th") if header else "", *(row(cells, "td") for cells in rows)]
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'


def text_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines whose first column is aligned to the left, and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]
