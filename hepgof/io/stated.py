"""One file that states both a model and its data: a Combine datacard or a pyhf workspace."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hepgof.errors import HepgofError, suggest
from hepgof.io.datacard import read_datacard
from hepgof.io.datacard_parameters import signal_strength
from hepgof.io.datacard_statements import matches

_WORKSPACE = re.compile(r"(?i).*\.json(\.gz)?(\?.*)?")
_DATA_ONLY = re.compile(r"(?i).*\.(root|parquet|pq|h5|hdf5?|np[yz]|[ct]sv)(\.gz)?([:?].*)?")


def read_stated(
    path: str,
    *,
    mass: float | str | None = None,
    signal: float | Sequence[float] | None = None,
    freeze: Sequence[str] = (),
    keywords: Mapping[str, Any] | None = None,
) -> Any:
    """A `Datacard`, or the workspace in a JSON file. The settings are those of `read_datacard`."""
    if _DATA_ONLY.fullmatch(path):
        raise HepgofError(
            f"give a reference to test {path} against; only a text datacard or a pyhf workspace stands alone"
        )
    if not _WORKSPACE.fullmatch(path):
        return read_datacard(path, mass=mass, signal=signal, freeze=freeze, keywords=keywords)
    from hepgof.io.tables import read

    if mass is not None or keywords:
        raise HepgofError("a mass and keywords are for a datacard, and a workspace has no place for them")
    workspace = read(path)
    try:
        _set(workspace, signal, freeze)
    except (KeyError, IndexError, TypeError) as error:
        raise HepgofError(f"the workspace is not valid HistFactory JSON ({error!r})") from None
    return workspace


def _set(workspace: Any, signal: Any, freeze: Sequence[str]) -> None:
    """Write the settings into the first measurement."""
    config = workspace["measurements"][0]["config"]
    samples = (sample for channel in workspace["channels"] for sample in channel["samples"])
    names = sorted({modifier["name"] for sample in samples for modifier in sample["modifiers"]})
    changes: dict[str, dict[str, Any]] = {}
    for word in freeze:
        if not (found := matches(word, names)):
            raise HepgofError(f"there is no modifier {word!r} to freeze; {suggest(word, names)}")
        changes |= {name: {"fixed": True} for name in found}
    if signal is not None:
        if config.get("poi") not in names:
            raise HepgofError("the workspace has no parameter of interest to set; leave out the signal")
        r = signal_strength(signal)
        changes[config["poi"]] = {"inits": [r.value], "bounds": [[r.low, r.high]], "fixed": r.low == r.high}
    for entry in config["parameters"]:
        entry |= changes.pop(entry["name"], {})
    config["parameters"] += [{"name": name, **change} for name, change in changes.items()]
