"""Whether the toys run on other machines than this one, which decides what a missing GPU means."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

TOYS_ELSEWHERE = ContextVar("toys_elsewhere", default=False)


@contextmanager
def elsewhere(remote: bool) -> Iterator[None]:
    """Within it, a GPU that was asked for need only be on the workers, if they are `remote`."""
    token = TOYS_ELSEWHERE.set(remote or TOYS_ELSEWHERE.get())
    try:
        yield
    finally:
        TOYS_ELSEWHERE.reset(token)
