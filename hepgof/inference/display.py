"""Results as plain HTML, for notebooks."""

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
