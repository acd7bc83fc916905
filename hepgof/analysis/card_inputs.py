"""What a config with a datacard or a workspace hands to the engine."""

from functools import cached_property
from pathlib import Path
from typing import Any

from hepgof.analysis.cards import CardConfig
from hepgof.analysis.inputs import Inputs
from hepgof.analysis.named import entries_of
from hepgof.analysis.sources import Source
from hepgof.inference.recommended import card_methods, recommended_methods
from hepgof.inputs.reference import Reference
from hepgof.io.locations import is_url
from hepgof.io.stated import read_stated
from hepgof.method import Method


class StatedInputs(Inputs):
    """Histograms that are there already, so that there are no ntuples to extract."""

    def __post_init__(self) -> None:
        pass

    def sources(self, blind: bool = False) -> list[Source]:
        return []

    @cached_property
    def stated_methods(self) -> list[Method]:
        stated = [build(**settings) for build, settings in entries_of(self.config.methods, "method")]
        return stated or list(self.default_methods)

    @property
    def default_methods(self) -> tuple[Method, ...]:
        """Those that run where the config names none."""
        return recommended_methods(self.reference)

    @property
    def notes(self) -> list[str]:
        return []

    @property
    def data_notes(self) -> list[str]:
        return []

    @property
    def about_data(self) -> dict[str, Any]:
        return {}

    def cutflow(self, blind: bool) -> dict[str, Any]:
        return {}

    @property
    def extent(self) -> str:
        """The size of the model, which is checked on the way."""
        from hepgof.model.build import build_model

        model = build_model(self.reference, self.config.seed)
        layout, names = model.bins().regions, model.auxiliary.names
        return f"{len(layout):,} bins and {len(names):,} parameters"


class CardInputs(StatedInputs):
    """One file is both the reference and the data."""

    config: CardConfig

    @cached_property
    def data(self) -> Any:
        card = self.config.card
        path = card.file if is_url(card.file) else str(self.extraction.folder / Path(card.file).expanduser())
        return read_stated(path, **card.model_dump(exclude={"file", *card.roles}))

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.data, **self.config.card.roles)

    @property
    def default_methods(self) -> tuple[Method, ...]:
        return card_methods(self.reference)

    def described(self) -> list[str]:
        return [f"{self.config.card.file}: {self.extent}"]
