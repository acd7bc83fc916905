"""What physics objects give together: masses, distances and sums, computed from an event's columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import comb
from typing import Any

import numpy as np

from hepgof.inputs.objects import LARGEST_PHI, Objects
from hepgof.types import Array

_MOST_GROUPS = 60  # larger groups are added while there are no more than this, so all of them for six objects
_FEW = 4  # visible objects, up to which each pair gives more than its mass and its distance
_LARGEST_ETA = 20  # far beyond any detector, so a larger value marks an absent object
_ROWS = 2**15  # at a time, so that the temporary arrays stay in the cache
_FORMULAS = {
    "mass": lambda total, parts: np.maximum(total(parts).mass, 0),
    "pT": lambda total, parts: total(parts).pt,
    "ΣpT": lambda total, parts: sum(total((part,)).pt for part in parts),
    "ΔR": lambda total, parts: total(parts[:1]).deltaR(total(parts[1:])),
    "Δη": lambda total, parts: np.abs(total(parts[:1]).deltaeta(total(parts[1:]))),
    "Δφ": lambda total, parts: np.abs(total(parts[:1]).deltaphi(total(parts[1:]))),
    "mT": lambda total, parts: _transverse_mass(total(parts[:-1]), total(parts[-1:])),
}


@dataclass(frozen=True)
class Quantity:
    """One formula of some objects. For mT, the missing momentum comes last."""

    kind: str
    parts: tuple[str, ...]

    @property
    def name(self) -> str:
        """Such as "mass(a, b)"."""
        return f"{self.kind}({', '.join(self.parts)})"

    @property
    def is_mass(self) -> bool:
        """Whether a resonance would be a peak or an edge in it."""
        return self.kind in ("mass", "mT")

    @property
    def is_angle(self) -> bool:
        """Whether it has no unit."""
        return self.kind.startswith("Δ")


@dataclass(frozen=True, eq=False)
class Invariants:
    """Takes events whose columns have these `labels` to (n, quantities), with NaN where an object is absent.

    An object is absent where its pT is not positive, or its η or φ is a placeholder such as -999.
    """

    objects: Objects
    labels: tuple[str, ...]
    quantities: tuple[Quantity, ...]

    @classmethod
    def of(cls, objects: Objects | None, labels: Sequence[str]) -> "Invariants":
        """Every quantity that a search tries. An object with neither η nor pz is missing momentum."""
        objects = objects or {}
        visible = tuple(name for name, own in objects.items() if own.keys() & {"eta", "pz"})
        missing = [name for name in objects if name not in visible]
        pairs: list[tuple[str, ...]] = list(combinations(visible, 2))
        few, groups = pairs * (len(visible) <= _FEW), list(pairs)
        for size in range(3, len(visible)):
            if len(groups) + comb(len(visible), size) > _MOST_GROUPS:
                break
            groups += combinations(visible, size)
        whole = [visible] * (len(visible) > 1)
        singles = [(name,) for name in visible]
        listed: dict[str, Sequence[tuple[str, ...]]] = {
            "mass": groups + whole,
            "mT": [(*seen, name) for name in missing for seen in singles + few + whole],
            "ΔR": pairs,
            "Δη": few,
            "Δφ": few
            + [(*seen, name) for name in missing for seen in singles]
            + list(combinations(missing, 2)),
            "pT": few + whole + [tuple(objects)] * bool(missing),
            "ΣpT": whole + [tuple(objects)] * bool(missing),
        }
        found = dict.fromkeys(Quantity(kind, parts) for kind, own in listed.items() for parts in own)
        return cls(objects, tuple(labels), tuple(found))

    def only(self, chosen: Iterable[int]) -> "Invariants":
        """Some of the quantities."""
        return Invariants(self.objects, self.labels, tuple(self.quantities[k] for k in chosen))

    def columns(self, quantity: Quantity) -> list[int]:
        """The columns on which a quantity depends."""
        used = set()
        for own in map(self.objects.__getitem__, quantity.parts):
            keys = {"pt", "px", "py"} if quantity.kind == "ΣpT" else set(own)
            if quantity.is_angle:
                keys -= {"mass", "energy"} | ({"pt"} if "pz" not in own else set())
            used |= {own[key] for key in keys & own.keys()}
        return [j for j, label in enumerate(self.labels) if label in used]

    def __call__(self, x: Array) -> Array:
        values = np.empty((len(self.quantities), len(x)))
        with np.errstate(all="ignore"):
            for start in range(0, len(x) if self.quantities else 0, _ROWS):
                values[:, start : start + _ROWS] = self._computed(x[start : start + _ROWS])
        values[np.isinf(values)] = np.nan
        return values.T

    def _computed(self, x: Array) -> list[Array]:
        @cache
        def total(parts: tuple[str, ...]) -> Any:
            return self._momentum(parts[0], x) if len(parts) == 1 else total(parts[:-1]) + total(parts[-1:])

        return [_FORMULAS[quantity.kind](total, quantity.parts) for quantity in self.quantities]

    def _momentum(self, name: str, x: Array) -> Any:
        """An object's four-vectors, in Cartesian components, in which sums are cheap."""
        import vector  # it is not needed without objects

        own = {
            key: x[:, self.labels.index(value)] if isinstance(value, str) else np.full(len(x), value)
            for key, value in self.objects[name].items()
        }
        absent = own["pt"] <= 0 if "pt" in own else (own["px"] == own["py"]) & (own["px"] % 1 == 0)
        absent |= (np.abs(own.get("eta", 0)) > _LARGEST_ETA) | (np.abs(own.get("phi", 0)) > LARGEST_PHI)
        own |= {} if own.keys() & {"eta", "pz"} else {"pz": np.zeros(len(x))}
        own |= {} if own.keys() & {"mass", "energy"} else {"mass": np.zeros(len(x))}
        return vector.array({key: np.where(absent, np.nan, part) for key, part in own.items()}).to_xyzt()


def _transverse_mass(seen: Any, missing: Any) -> Array:
    """sqrt((ET + pT of the missing)² - |pT of both|²), with ET² = m² + pT² of what is seen."""
    energy = np.sqrt(np.maximum(seen.Mt2, 0)) + missing.pt
    return np.sqrt(np.maximum(energy**2 - (seen + missing).pt2, 0))
