"""Physics objects, as the user states them: the columns that are a particle's or a jet's momentum."""

from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.sample import Sample

Objects = Mapping[str, Mapping[str, Any]]  # a component is a column's name or a number

MAX_OBJECTS = 12  # they have 66 pairs
LARGEST_PHI = 4 * np.pi  # a difference of two angles stays within this; a larger value marks an absent object
_COMPONENTS = ("pt", "phi", "px", "py", "eta", "pz", "mass", "energy")
_SHORT = {"m": "mass", "e": "energy"}


def checked_objects(objects: Any) -> Objects | None:
    """A copy of `objects=` with each component under its full name, or None if there are none."""
    if objects is None or (isinstance(objects, Mapping) and not objects):
        return None
    if not isinstance(objects, Mapping) or not all(isinstance(own, Mapping) for own in objects.values()):
        raise HepgofError(
            "objects must map each name to its components; write, for example, "
            "{'a': {'pt': 'pt1', 'eta': 'eta1', 'phi': 'phi1'}, 'b': {...}}"
        )
    if not 2 <= len(objects) <= MAX_OBJECTS:
        raise HepgofError(f"objects names {len(objects)}; give from 2 to {MAX_OBJECTS}, to be combined")
    return {str(name): _components(str(name), own) for name, own in objects.items()}


def require_features(objects: Objects, features: Collection[str], columns: Collection[str]) -> None:
    """Refuse a component that is no column, or one that the tests are not to look at."""
    for name, own in objects.items():
        for key, column in own.items():
            if isinstance(column, str) and column not in features:
                cause = f"there is no such feature; {suggest(column, features)}"
                if column in columns:
                    cause = "that is a spectator, which no search may see; make it a feature"
                raise HepgofError(f"the {key} of the object {name!r} is {column!r}, and {cause}")


def require_radians(objects: Objects, events: Sample) -> None:
    """Refuse a φ in degrees."""
    for name, own in objects.items():
        phi = own.get("phi", 0.0)
        values = np.unique(events.values[:2000, events.index(phi)] if isinstance(phi, str) else phi)
        if (np.abs(values) > LARGEST_PHI).sum() > len(values) / 2 and (len(values) > 1 or phi == values[0]):
            raise HepgofError(
                f"the phi of the object {name!r} reaches {values.max():.4g}; give it in radians"
            )


def _components(name: str, stated: Mapping[Any, Any]) -> dict[str, str | float]:
    own: dict[str, str | float] = {}
    for written, value in stated.items():
        key = _SHORT.get(lower := str(written).strip().lower(), lower)
        if key not in _COMPONENTS:
            raise HepgofError(
                f"the object {name!r} has no component {written!r}; {suggest(key, _COMPONENTS)}"
            )
        if key in own:
            raise HepgofError(f"the object {name!r} has its {key} twice; remove one")
        number = isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value))
        if not (number or isinstance(value, str)):
            raise HepgofError(
                f"the {key} of the object {name!r} is a {type(value).__name__}; give a column's name or a "
                "finite number"
            )
        own[key] = float(value) if number else value
    across, along, time = (own.keys() & _COMPONENTS[a:b] for a, b in ((0, 4), (4, 6), (6, 8)))
    if across not in ({"pt", "phi"}, {"px", "py"}) or len(along) > 1 or len(time) > len(along):
        raise HepgofError(
            f"the object {name!r} has {', '.join(own) or 'no components'}; give pt and phi, or px and py; "
            "then, unless it is missing momentum, eta or pz; then at most one of mass and energy"
        )
    return own
