"""The options that leave out a window or some runs."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from hepgof.errors import HepgofError

if TYPE_CHECKING:
    from hepgof.model.masking import Mask

Window = Annotated[
    list[str] | None,
    Option(metavar="NAME=A,B", help="Leave out A ≤ NAME < B. Repeat it for a box in several columns."),
]
Region = Annotated[
    str | None,
    Option(metavar="NAME", help="The only region in which the window acts, or all of that region."),
]
Runs = Annotated[str | None, Option(metavar="A,B-C", help="Leave out the data of these runs.")]
Luminosity = Annotated[
    float | None,
    Option(
        metavar="SHARE", help="The share of the luminosity in the other runs. Without it, the rate floats."
    ),
]


def mask_from(
    window: list[str] | None, region: str | None, runs: str | None, share: float | None
) -> "Mask | None":
    """None if no option is given."""
    from hepgof.model.masking import Mask

    bounds = {}
    for text in window or ():
        name, _, ends = text.rpartition("=")
        if not name.strip() or name.strip() in bounds:
            raise HepgofError(f"--mask-window takes NAME=LOW,HIGH, once for each name, not {text!r}")
        bounds[name.strip()] = [end.strip() or None for end in ends.strip(" []()").split(",")]
    if not bounds and region is None and runs is None and share is None:
        return None
    return Mask.of(bounds, region, runs or (), share)
