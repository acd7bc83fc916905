"""Cosmic muons in a drift-tube chamber: four drift times, the track's angle and the number of hits."""

from typing import Any

import awkward as ak
import numpy as np
from coffea.processor import ProcessorABC

from hepgof.processors import Collected, collect

MISSING = -100.0  # ns: the drift time of a layer without a hit


class DriftTubes(ProcessorABC):
    """Reads Hit_layer (1 to 4), Hit_time, Hit_onTrack, Track_time and Track_slope."""

    def process(self, events: Any) -> Collected:
        drift, on_track = events.Hit_time - events.Track_time, events.Hit_onTrack
        columns = {
            f"t{layer}": ak.fill_none(ak.firsts(drift[on_track & (events.Hit_layer == layer)]), MISSING)
            for layer in (1, 2, 3, 4)
        }
        columns |= {"theta": np.arctan(events.Track_slope), "n_hits": ak.num(drift)}
        return collect(events, columns, selection={"three layers": ak.sum(on_track, axis=1) >= 3})

    def postprocess(self, accumulator: Any) -> None:
        pass
