"""The progress of set-ups that lie deep below the call that shows it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command line starts without numpy
    from hepgof.types import Progress

# From a step's title to its progress callback.
type Bars = Callable[[str], AbstractContextManager[Progress | None]]


@dataclass
class _Stage:
    progress: "Progress"
    total: int
    done: int = 0


_BARS: ContextVar[Bars | None] = ContextVar("bars", default=None)
_STAGE: ContextVar[_Stage | None] = ContextVar("stage", default=None)


def no_bars(title: str) -> AbstractContextManager[None]:
    """Show no progress."""
    return nullcontext()


@contextmanager
def shown_on(bars: Bars) -> Iterator[None]:
    """Show each stage within the block on a bar of its own, unless a caller already does."""
    token = _BARS.set(_BARS.get() or bars)
    try:
        yield
    finally:
        _BARS.reset(token)


@contextmanager
def bar_after_stages(bars: Bars, title: str) -> Iterator["Progress | None"]:
    """The bar of that title, for a block whose stages get their own."""
    with shown_on(bars), bars(title) as progress:
        yield progress


def reported_to(progress: "Progress | None") -> AbstractContextManager[None]:
    """Report each stage within the block to one callback."""
    return nullcontext() if progress is None else shown_on(lambda _: nullcontext(progress))


@contextmanager
def stage(title: str, steps: int) -> Iterator[None]:
    """Work that calls `step_done` at most so many times."""
    with ((steps and _BARS.get()) or no_bars)(title) as progress:
        current = _Stage(progress, steps) if progress else None
        token = _STAGE.set(current)
        try:
            if current:
                current.progress(0, steps)
            yield
            if current:
                current.progress(steps, steps)
        finally:
            _STAGE.reset(token)


def step_done() -> None:
    """Advance the present stage, if one is shown. Only its end completes it."""
    if (current := _STAGE.get()) and current.done + 1 < current.total:
        current.done += 1
        current.progress(current.done, current.total)
