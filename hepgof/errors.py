"""The error that bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class HepgofError(ValueError):
    """Bad input. The message is one line that names the cause and, where there is one, the remedy."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: its likely spelling, or else the choices."""
    by_lower = {choice.lower(): choice for choice in known}
    if close := get_close_matches(name.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    choices = [repr(choice) for choice in by_lower.values()]
    if not choices:
        return "there are none"
    return "the choices are " + ", ".join(choices[:12]) + (", ..." if len(choices) > 12 else "")
