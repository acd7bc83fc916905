"""Validation of generative models: can a test tell their events from true ones, and from how many?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration, calibrate, count_of
from hepgof.inference.result import FORMAT_VERSION
from hepgof.inputs.owning import own_events
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample, weights_of
from hepgof.method import Method
from hepgof.numerics.neighbourhoods import effective_size
from hepgof.numerics.randomness import seed_from
from hepgof.studies.sensitivity import Outcome, sensitivity

_LARGEST = 10_000  # by default
_SPARE = 5  # true events needed for each one tested
_FEWEST = 10  # events in a sample; fewer have no shape to test


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """One generator's significance at each sample size.

    Attributes:
        by_size: The outcome at each size: its `median` Z, its 68% `band`, and `by_method`.
        events: How many generated events the trials were drawn from.
    """

    by_size: Mapping[int, Outcome]
    events: int

    @property
    def significance(self) -> float:
        """The median Z at the largest size."""
        return self.by_size[max(self.by_size)].median

    def seen_from(self, threshold: float = 2.0) -> int | None:
        """The smallest size with a median Z above the threshold. It ranks models whose Z is only a bound."""
        return next((size for size, outcome in self.by_size.items() if outcome.median > threshold), None)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for strict JSON."""
        by_size = {str(size): outcome.to_dict() for size, outcome in self.by_size.items()}
        head = {"format_version": FORMAT_VERSION, "significance": self.significance}
        return head | {"events": self.events, "by_size": by_size}

    def cell(self, size: int) -> str:
        """The median Z and its band as text, with * where the trials share most of their events."""
        outcome = self.by_size[size]
        low, high = outcome.band
        band = "" if low >= outcome.highest - 1e-9 else f" ({low:.1f} to {high:.1f})"
        return f"{'≥ ' * outcome.is_bound}{outcome.median:.1f}{band}{'*' * (self.events < _SPARE * size)}"

    def __repr__(self) -> str:
        return repr(Comparison({"median Z (68%)": self}))


class Comparison(dict[str, Validation]):
    """Each generator's validation by name. It prints as a table of median Z against size."""

    def __repr__(self) -> str:
        sizes = sorted({size for validation in self.values() for size in validation.by_size})
        rows = [["events tested", *(f"{size:,}" for size in sizes)]]
        for name, validation in self.items():
            rows.append([str(name), *(validation.cell(n) if n in validation.by_size else "" for n in sizes)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if any(cell.endswith("*") for row in rows[1:] for cell in row[1:]):
            lines.append("* The trials share most of their events, so the band is too narrow; generate more.")
        return "\n".join(lines)


class GeneratorValidator:
    """Tests generated events against true ones, for the shape alone. Each size's toys serve every model.

    Args:
        truth: True events that the generators were not trained on.
        sizes: How many generated events each test sees; at most a fifth of the true ones. By default three
            sizes, up to 10,000.
        methods: By default the recommended search.
        trials: How many subsets of a generator's events are tested at each size.
    """

    def __init__(
        self,
        truth: Any,
        sizes: int | Sequence[int] | None = None,
        methods: Method | Sequence[Method] | None = None,
        *,
        toys: int = 1000,
        trials: int = 100,
        rng: Any = None,
        executor: Any = None,
    ) -> None:
        self.truth, self.methods, self.seed = own_events(Sample(truth).weighted()), methods, seed_from(rng)
        self.toys, self.trials, self.executor = count_of(toys), count_of(trials, "trials"), executor
        self._calibrations: dict[int, Calibration] = {}
        most = int(effective_size(np.abs(weights_of(self.truth)))) // _SPARE
        if most < 4 * _FEWEST:
            raise HepgofError(f"a validation needs {4 * _FEWEST * _SPARE} true events, not {most * _SPARE}")
        if sizes is None:
            sizes = [max(min(most, _LARGEST) // step, _FEWEST) for step in (16, 4, 1)]
        chosen = np.ravel(sizes).tolist()
        if not chosen or not all(
            isinstance(n, int | float) and _FEWEST <= n <= most and n % 1 == 0 for n in chosen
        ):
            raise HepgofError(
                f"sizes must be whole numbers from {_FEWEST} to {most:,}, a fifth of the true events, "
                f"not {sizes}"
            )
        self.sizes = tuple(sorted({int(size) for size in chosen}))

    def calibration(self, size: int) -> Calibration:
        """The toys for one size, thrown on first use. Its `evaluate` gives a full Result for one sample."""
        if size not in self._calibrations:
            self._calibrations[size] = calibrate(
                Reference(self.truth, size=size),
                self.methods,
                toys=self.toys,
                rng=self.seed,
                executor=self.executor,
            )
        return self._calibrations[size]

    def test(self, generated: Any) -> Validation:
        """Z against size for one generator's events. A size beyond their number is lowered to it."""
        return self._test(self._read(generated, "the generated sample"))

    def compare(self, generators: Mapping[str, Any]) -> Comparison:
        """The same for each of several generators' events, by name."""
        if not isinstance(generators, Mapping):
            raise HepgofError("compare takes a mapping from each generator's name to its events")
        samples = {name: self._read(events, f"generator {name!r}") for name, events in generators.items()}
        return Comparison({name: self._test(sample) for name, sample in samples.items()})

    def _read(self, events: Any, what: str) -> Sample:
        try:
            sample = Sample(events).observed(self.truth.labels)
        except HepgofError as error:
            raise HepgofError(f"in {what}, {error}") from None
        if len(sample) < _FEWEST:
            raise HepgofError(f"{what} has {len(sample)} events, and a test needs {_FEWEST}")
        if np.ptp(weights_of(sample)):
            raise HepgofError(f"{what} has unequal weights; unweight it first")
        return sample.aligned(self.truth, what)

    def _test(self, sample: Sample) -> Validation:
        by_size = {}
        for size in sorted({min(size, len(sample)) for size in self.sizes}):  # no event may stand twice
            study = sensitivity(
                self.calibration(size), alternative=sample, trials=self.trials, executor=self.executor
            )
            by_size[size] = study.outcomes[0]
        return Validation(by_size, len(sample))
