"""The one feature of the Expo-1D benchmark: the smallest processor that hepgof can use."""

from typing import Any

from coffea.processor import ProcessorABC

from hepgof.processors import Collected, collect


class Expo1D(ProcessorABC):
    """Every event's x."""

    def process(self, events: Any) -> Collected:
        return collect(events, {"x": events.x})

    def postprocess(self, accumulator: Any) -> None:
        pass
