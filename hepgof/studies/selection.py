"""The selection of a network as a study of its own, which can be resumed and plotted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from hepgof.errors import HepgofError
from hepgof.inference.calibration import prepare, spare_toys
from hepgof.inference.result import FORMAT_VERSION, plain
from hepgof.inputs.reference import Reference
from hepgof.io import storage
from hepgof.search.networks.neural import NeuralNPLM
from hepgof.search.networks.selection import Steps, Trial, search_networks, selected
from hepgof.types import Progress

_FEWEST_TOYS = 10  # a step; fewer cannot show the shape of a χ²
_KIND = "network selection"


@dataclass(frozen=True, eq=False, repr=False)
class NetworkSelection:
    """What `select_network` tried, and what it chose.

    Attributes:
        trials: One for each architecture and clip, in the order in which they were first tried.
        chosen: The trial of the selected network, or None if no candidate has a compatible clip.
    """

    settings: NeuralNPLM
    trials: tuple[Trial, ...]
    chosen: Trial | None

    @property
    def method(self) -> NeuralNPLM:
        """The selected network, ready for `calibrate`."""
        return selected(self.settings, self.trials, self.chosen)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        trials = [vars(t) | {"pvalue": t.pvalue, "selected": t is self.chosen} for t in self.trials]
        return plain({"format_version": FORMAT_VERSION, "trials": trials})

    def __repr__(self) -> str:
        found = self.chosen and f"layers {self.chosen.layers}, weight clip {self.chosen.weight_clip:g}"
        return f"<NetworkSelection: {found or 'no compatible network'}>"

    def __str__(self) -> str:
        lines = ["layers           ndof    clip  toys  converged   mean t      KS p"]
        for t in sorted(self.trials, key=lambda trial: (-trial.ndof, trial.layers, trial.weight_clip)):
            lines.append(
                f"{t.layers!s:<16}{t.ndof:>5}{t.weight_clip:>8g}{len(t.statistic):>6}{t.converged.sum():>11}"
                f"{t.statistic.mean():>9.1f}{t.pvalue:>10.2g}{'  selected' if t is self.chosen else ''}"
            )
        return "\n".join(lines)


def select_network(
    reference: Reference,
    method: NeuralNPLM | None = None,
    *,
    candidates: Sequence[Sequence[int]] | None = None,
    toys: int | None = None,
    rng: Any = None,
    checkpoint: str | PathLike[str] | None = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> NetworkSelection:
    """Find the largest network, and its clip, whose null follows the χ² of its number of parameters.

    Args:
        method: Gives the optimiser and the device. Its layers, unless None, are the only candidate, and its
            clip, unless None, is tried first.
        candidates: Hidden layers to choose among, such as [(4,), (5, 5)].
        toys: For each step of the search: by default 200 for one feature, and 50 for more.
        checkpoint: A file that keeps every finished step. The same call again resumes from it.
        executor: A dask.distributed Client or a concurrent.futures executor.
        progress: Called with the toys done in the present step, and their total.
    """
    method = NeuralNPLM(None, None) if method is None else method
    if not isinstance(method, NeuralNPLM):
        raise HepgofError(f"the method to select must be a hepgof.NeuralNPLM, not {method!r}")
    stored = storage.load(checkpoint, _KIND) if checkpoint and Path(checkpoint).exists() else {}
    calibration = prepare(
        reference, method, 1 if toys is None else toys, stored.get("seed") if rng is None else rng
    )
    if toys is not None and (toys := calibration.toys) < _FEWEST_TOYS:
        raise HepgofError(f"selection needs at least {_FEWEST_TOYS} toys a step, not {toys}")
    steps = {key: Trial(**step) for key, step in stored.get("steps", {}).items()}
    fingerprint = storage.digest([reference, method.training, calibration.seed]) if checkpoint else None
    if stored and stored["fingerprint"] != fingerprint:
        raise HepgofError(
            f"{checkpoint} is the selection of another reference, optimiser or seed; "
            "delete it or name another file"
        )

    def keep() -> None:
        if checkpoint:
            done = {key: vars(step) for key, step in steps.items()}
            storage.save(
                checkpoint, _KIND, {"fingerprint": fingerprint, "seed": calibration.seed, "steps": done}
            )

    if not stored:
        keep()  # a path that cannot be written fails before any toy is thrown
    throw = partial(spare_toys, executor=executor, progress=progress)
    found = search_networks(calibration.model, method, Steps(throw, toys, steps, keep), candidates)
    return NetworkSelection(method, *found)
