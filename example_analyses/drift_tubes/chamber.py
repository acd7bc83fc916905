"""A toy drift-tube chamber with four staggered layers, crossed by cosmic muons. It is a stand-in."""

from dataclasses import dataclass, replace
from typing import Any

import awkward as ak
import numpy as np

from hepgof.types import Array
from processors.drift_tubes import MISSING

_WIDTH, _HEIGHT = 42.0, 13.0  # mm, of a cell
_LAYERS = np.arange(4)


@dataclass(frozen=True)
class Chamber:
    """The conditions of one run. `cathode` and `threshold` are shares of their nominal voltages."""

    cathode: float = 1.0
    threshold: float = 1.0
    velocity: float = 0.054  # mm/ns
    delay: float = 0.0  # ns
    noise: float = 1.0  # hits per event

    def on_another_day(self, rng: np.random.Generator) -> "Chamber":
        """The harmless changes between good runs: gas pressure, timing and noise."""
        pressure, timing, noise = rng.standard_normal(3)
        return replace(
            self,
            velocity=self.velocity * (1 + 0.004 * pressure),
            delay=self.delay + 0.5 * timing,
            noise=self.noise * (1 + 0.02 * noise),
        )

    def tracks(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        """The six features of tracks with a hit in at least three layers."""
        angle = np.clip(rng.normal(0, 0.3, count), -1, 1)
        x = rng.uniform(0, _WIDTH, (count, 1)) + np.tan(angle)[:, None] * _HEIGHT * _LAYERS
        reach = np.abs(2 * ((x / _WIDTH + _LAYERS / 2) % 1) - 1)  # 0 at the wire, 1 at the cathode
        weak = (1 - self.cathode) * reach**3  # a low cathode voltage weakens the field far from the wire
        time = reach * _WIDTH / 2 / self.velocity * (1 + 0.5 * weak)
        time += self.delay - 6 * (1 - self.threshold) + rng.normal(0, 4, time.shape)
        lost = rng.random(time.shape) < 0.03 + 0.3 * weak
        lost &= lost.cumsum(axis=1) == 1
        time[lost] = MISSING
        features = {f"t{layer + 1}": time[:, layer] for layer in _LAYERS}
        features["theta"] = angle + rng.normal(0, 0.01, count)
        features["n_hits"] = (~lost).sum(axis=1) + rng.poisson(self.noise / self.threshold, count)
        return features

    def hits(self, count: int, rng: np.random.Generator) -> dict[str, Any]:
        """Such tracks as an ntuple's branches: every hit of the event, and the track's slope and time."""
        tracks = self.tracks(count, rng)
        times, start = np.column_stack([tracks[f"t{k + 1}"] for k in _LAYERS]), rng.uniform(0, 25, count)
        event, layer = np.nonzero(times != MISSING)
        stray = np.repeat(np.arange(count), tracks["n_hits"] - np.bincount(event, minlength=count))
        columns = {
            "layer": np.append(layer, rng.integers(4, size=len(stray))).astype(np.int8) + 1,
            "time": np.append(times[event, layer] + start[event], rng.uniform(0, 500, len(stray))),
            "onTrack": np.arange(len(event) + len(stray)) < len(event),
        }
        order = np.argsort(np.append(event, stray), kind="stable")
        hits = ak.unflatten(ak.zip(columns)[order], tracks["n_hits"])
        return {"Hit": hits, "Track_slope": np.tan(tracks["theta"]), "Track_time": start}
