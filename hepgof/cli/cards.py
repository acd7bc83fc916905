"""The options of `hepgof test` for a datacard or a workspace that is given alone."""

from typing import Annotated, Any

from typer import Option

from hepgof.errors import HepgofError

Mass = Annotated[
    float | None, Option("--mass", "-m", metavar="M", help="What $MASS stands for in a datacard.")
]
Signal = Annotated[
    str | None,
    Option(metavar="R|A,B", help="Fix the signal strength of a datacard or workspace, or give its range."),
]
Freeze = Annotated[
    str | None,
    Option(metavar="A,B", help="Fix these of its nuisances: names, regular expressions or groups."),
]
Keywords = Annotated[
    list[str] | None,
    Option("--keyword", metavar="WORD=TEXT", help="What $WORD stands for in a datacard. Repeat it for more."),
]
FitIn = Annotated[str | None, Option(metavar="A,B", help="Fit only these regions, and predict the others.")]
TestIn = Annotated[str | None, Option(metavar="A,B", help="Count only these regions in the global p-value.")]


def card_settings(
    mass: float | None, signal: str | None, freeze: tuple[str, ...], keywords: list[str] | None
) -> dict[str, Any]:
    """Those that are given, as the arguments of `read_stated`."""
    try:
        ends = [] if signal is None else [float(end) for end in signal.strip("[]").split(",")]
    except ValueError:
        raise HepgofError(f"--signal takes a number or a range such as -5,5, not {signal!r}") from None
    for keyword in keywords or ():
        if "=" not in keyword[1:]:
            raise HepgofError(f"--keyword takes WORD=TEXT, not {keyword!r}")
    given = {
        "mass": mass,
        "signal": ends[0] if len(ends) == 1 else ends or None,
        "freeze": freeze or None,
        "keywords": dict(keyword.split("=", 1) for keyword in keywords or ()) or None,
    }
    return {key: value for key, value in given.items() if value is not None}
