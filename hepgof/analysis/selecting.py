"""The step that selects a network. Its toys are kept in the output folder, so it resumes."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import hepgof
from hepgof.analysis import outputs
from hepgof.analysis.inputs import Inputs
from hepgof.io import storage
from hepgof.method import Method

if TYPE_CHECKING:
    from hepgof.studies.selection import NetworkSelection


def select(
    inputs: Inputs,
    output: Path,
    method: Method | None = None,
    candidates: Sequence[Sequence[int]] | None = None,
    toys: int | None = None,
) -> "NetworkSelection":
    """Select for a method, by default the config's first network, and write the table and its plot."""
    reference, seed = inputs.reference, inputs.config.seed
    stated = (m for m in inputs.stated_methods if isinstance(m, hepgof.NeuralNPLM))
    method = method or next(stated, hepgof.NeuralNPLM(None, None))
    name = storage.digest([reference, method.training, seed])[:16]  # type: ignore[union-attr]
    with inputs.extraction.bars("Selecting the network") as progress:
        selection = hepgof.select_network(
            reference,
            method,
            candidates=candidates,
            toys=toys,
            rng=seed,
            checkpoint=output / "selection" / f"{name}.npz",
            executor=inputs.extraction.executor,
            progress=progress,
        )
    outputs.save_selection(output, selection)
    return selection


def selected_methods(inputs: Inputs, output: Path) -> list[Method]:
    """The config's methods, with the networks that it leaves open selected."""
    return [
        select(inputs, output, method).method if getattr(method, "needs_selection", False) else method
        for method in inputs.methods
    ]
