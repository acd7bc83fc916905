"""hepgof select."""

import re
from typing import Annotated

import typer

from hepgof.cli.analysis import Config, Output, opened
from hepgof.cli.console import say
from hepgof.cli.workers import Scheduler, Workers
from hepgof.errors import HepgofError


def select(
    config: Config,
    output: Output = None,
    layers: Annotated[
        list[str] | None,
        typer.Option(metavar="5,5,5", help="A candidate's hidden layers. Repeat it for more."),
    ] = None,
    toys: Annotated[int | None, typer.Option(min=10, help="Toys for each step of the search.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Select a neural network's layers and weight clip, from the reference alone. It resumes."""
    from hepgof.analysis import selecting

    candidates = [_widths(text) for text in layers] if layers else None
    with opened(config, output, None, workers, scheduler) as analysis:
        selection = selecting.select(analysis.inputs, analysis.output, candidates=candidates, toys=toys)
    print(selection)
    say(f"Wrote {analysis.output / 'selection.json'} and its plot.")
    method = selection.method
    settings = f"layers: {list(method.layers or ())}, weight_clip: {method.weight_clip:g}"
    print(f"For the config's methods:\n  - NeuralNPLM: {{{settings}}}")


def _widths(text: str) -> list[int]:
    words = re.findall(r"[^\s,;()\[\]]+", text)
    if not words or not all(re.fullmatch(r"[0-9]{1,6}", word) for word in words):
        raise HepgofError(f"--layers takes the hidden layers' widths, such as 5,5,5, not {text!r}")
    return list(map(int, words))
