"""Figures in mplhep's style that need no display, and leave pyplot and matplotlib's settings alone."""

import functools
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import mplhep
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

BLUE, PALE, RED, ORANGE, GREY = "#5790fc", "#c5d8fb", "#e42536", "#f89c20", "#9c9ca1"
_LONGEST = 48  # characters of a user's name

_STYLE: Any = dict(mplhep.style.ROOT) | {
    "font.family": ["TeX Gyre Heros", "DejaVu Sans"],
    "font.size": 12,
    "text.usetex": False,
    "text.parse_math": True,
    "axes.linewidth": 1,
    "axes.titlesize": "small",
    "axes.titley": 1.0,  # to find a place for it takes a tenth of a plot's time
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "figure.facecolor": "white",
    **{f"{axis}tick.{kind}.size": size for axis in "xy" for kind, size in (("major", 6), ("minor", 3))},
}


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def styled[**P, T](plot: Callable[P, T]) -> Callable[P, T]:
    """Run a plotting function in the style."""

    @functools.wraps(plot)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with _style():
            return plot(*args, **kwargs)

    return wrapper


class StyledFigure(Figure):
    """A figure that keeps its style whenever it is drawn, and shows itself in Jupyter."""

    def draw(self, renderer: Any) -> None:
        with _style():
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return png(self)


class StyledAxes(Axes):
    """Axes that show their figure in Jupyter."""

    def _repr_png_(self) -> bytes:
        return png(self)


def new_axes(ax: Axes | None = None, size: tuple[float, float] = (5.6, 4.2)) -> Axes:
    """The caller's axes, or else those of a new figure."""
    return ax or StyledFigure(size, layout="constrained").add_subplot(axes_class=StyledAxes)


def two_panels() -> tuple[Figure, Axes, Axes]:
    """A figure with a main panel above a small one, which share their x axis."""
    figure = StyledFigure((5.6, 4.9))
    figure.set_layout_engine("none")  # fixed margins halve the time to draw it
    margins = {"left": 0.14, "right": 0.97, "bottom": 0.11, "top": 0.94, "hspace": 0.07}
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1), gridspec_kw=margins)
    for ax, height in ((top, 1.0), (bottom, 0.5)):
        ax.yaxis.set_label_coords(-0.105, height)
        ax.minorticks_off()  # they take about half of the time to draw it
    return figure, top, bottom


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis 50, 100, 200, 500 where it spans few decades."""
    low, high = axis.get_data_interval()
    if high < 1000 * low:
        axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 4, 6) if high < 12 * low else (1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def png(plot: Figure | Axes, dpi: int = 110) -> bytes:
    """The whole figure, as a PNG file."""
    buffer = io.BytesIO()
    figure: Any = plot.figure
    with _style():
        figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()


def literal(name: object) -> str:
    """A user's name, on one line and of bounded length, as matplotlib prints it unchanged."""
    text = " ".join(str(name).split())
    return (text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…").replace("$", r"\$")
