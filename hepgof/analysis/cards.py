"""An analysis whose model and data are those of a datacard or a workspace."""

from functools import cached_property
from typing import Any, Self

from pydantic import Field, model_validator

from hepgof.analysis.config import Config, Ntuples, Simulated
from hepgof.analysis.sections import Names, Section, Text
from hepgof.errors import HepgofError

SHARED = ("title", "methods", "mask", "toys", "max_significance", "seed", "output")


class Parted(Section):
    """The keys that give each region of some histograms its part."""

    fit_in: Names | None = None
    """The regions whose data determine the nuisances; all by default. The others are predicted."""
    test_in: Names | None = None
    """The regions that count in the global p-value; all by default."""
    masked: Names = Field([])
    """Regions that are left out altogether."""

    @property
    def roles(self) -> dict[str, Any]:
        """Those keys, as a `Reference` takes them."""
        return {key: getattr(self, key) for key in Parted.model_fields}


class Card(Parted):
    """A Combine datacard or a pyhf workspace, in place of `data`, `simulation` and all that describes them.
    Beside it go only `title`, `methods`, `mask`, `toys`, `max_significance`, `seed` and `output`. A bare path
    is `file`."""

    file: Text
    """A path from the config's folder, or a URL. A workspace's ends in `.json`."""
    mass: float | None = None
    """What `$MASS` stands for."""
    signal: float | tuple[float, float] | None = None
    """A number fixes the signal strength, and `[low, high]` is its range."""
    freeze: Names = Field([])
    """Nuisances to fix: names, regular expressions, the card's groups, or `autoMCStats`."""
    keywords: dict[Text, Text] = Field({})
    """What other `$WORD`s stand for."""

    @classmethod
    def spelled_out(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"file": value}


class CardConfig(Config):
    """The top level, with `datacard` or `workspace`."""

    datacard: Card | None = None
    workspace: Card | None = None
    data: Ntuples | None = None  # type: ignore[assignment]
    simulation: dict[Text, Simulated] = Field({})

    @staticmethod
    def is_meant(document: dict[Any, Any]) -> bool:
        """Whether a config names a card."""
        return any(str(key).strip().lower() in ("datacard", "workspace") for key in document)

    @cached_property
    def card(self) -> Card:
        """The one that is given."""
        if (card := self.datacard or self.workspace) is None or (self.datacard and self.workspace):
            raise HepgofError("give the file of either a datacard or a workspace")
        return card

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in sorted(self.model_fields_set - {"datacard", "workspace", *SHARED}):
            raise HepgofError(f"{self.card.file} states its own model and data; leave out {key}")
        _ = self.card
        return self
