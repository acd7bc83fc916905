"""The step that selects a network. Its toys are kept in the output folder, so it resumes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import hepgof
from hepgof.analysis import outputs
from hepgof.io import storage
from hepgof.method import Method

if TYPE_CHECKING:
    from hepgof.analysis.steps import Analysis
    from hepgof.studies.selection import NetworkSelection


def select(
    analysis: "Analysis",
    method: Method | None = None,
    candidates: Sequence[Sequence[int]] | None = None,
    toys: int | None = None,
) -> "NetworkSelection":
    """Select for a method, by default the config's first network, and write the table and its plot."""
    reference, seed = analysis.inputs.reference, analysis.config.seed
    stated = (m for m in analysis.inputs.stated_methods if isinstance(m, hepgof.NeuralNPLM))
    method = method or next(stated, hepgof.NeuralNPLM(None, None))
    name = storage.digest([reference, method.training, seed])[:16]  # type: ignore[union-attr]
    with analysis.bars("Selecting the network") as progress:
        selection = hepgof.select_network(
            reference,
            method,
            candidates=candidates,
            toys=toys,
            rng=seed,
            checkpoint=analysis.output / "selection" / f"{name}.npz",
            executor=analysis.extraction.executor,
            progress=progress,
        )
    outputs.save_selection(analysis.output, selection)
    return selection


def selected_methods(analysis: "Analysis") -> list[Method]:
    """The config's methods, with the networks that it leaves open selected."""
    return [
        select(analysis, method).method if getattr(method, "needs_selection", False) else method
        for method in analysis.inputs.methods
    ]
