"""What the page is made of."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hepgof.report.style import png

MOST_PLOTS = 12  # of one kind


@dataclass(frozen=True)
class Table:
    """With a header, all columns but the first `words` are numbers."""

    rows: Sequence[Sequence[Any]]
    header: Sequence[str] = ()
    caption: str = ""
    words: int = 1


@dataclass(frozen=True)
class Image:
    """A PNG file in base 64."""

    description: str
    content: str
    wide: bool

    @classmethod
    def of(cls, plot: Any, description: str) -> "Image":
        """A figure or axes, drawn."""
        return cls(description, base64.b64encode(png(plot)).decode(), plot.figure.get_figwidth() > 7)


@dataclass(frozen=True)
class Section:
    """A heading and what follows it. Plots that are `paired` stand two in a row."""

    title: str
    text: Sequence[str] = ()
    tables: Sequence[Table] = ()
    images: Sequence[Image] = ()
    plots_first: bool = False
    paired: bool = False
