"""hepgof's own files: an npz archive of plain arrays, with a JSON header that refers to them.

Nothing is pickled. The header can name only hepgof's public classes, which are built from their fields or,
where they define them, through `to_stored` and `from_stored`.
"""

import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Callable, Collection, Mapping
from functools import cache
from os import PathLike
from typing import Any

import numpy as np

import hepgof
from hepgof.errors import HepgofError
from hepgof.inputs.reference import kind_of
from hepgof.inputs.sample import Sample
from hepgof.io.atomic import atomic
from hepgof.types import Array

FORMAT_VERSION = 1  # rises when an older hepgof would misread a new file
# The fields that release 0.1.0 wrote. A later field enters a digest only when it is set, so that the
# digests in stored files outlive an upgrade.
_FIRST_FIELDS = {
    "AndersonDarling": "bootstrap points",
    "C2ST": "metric in_sample",
    "ControlRegion": "data reference bins name",
    "CramerVonMises": "bootstrap points",
    "Deviance": "bins",
    "FeatureNPLM": "device",
    "GaussianConstraint": "nuisances covariance measured",
    "Histogram": "values variances edges names flow growing",
    "KernelNPLM": "sigma device penalty",
    "KolmogorovSmirnov": "bootstrap points",
    "LocalScan": "device",
    "LogNormalConstraint": "nuisance kappa measured norm",
    "NeuralNPLM": "layers weight_clip device optimiser steps starts scale",
    "Nuisance": "name norm up down at measured processes free",
    "Pearson": "bins",
    "PoissonConstraint": "nuisance observed expected norm",
    "Process": "name events cross_section luminosity sum_of_weights",
    "PublishedNPLM": "sigma centers penalty device",
    "Reference": "source expected size exact nuisances auxiliary features",
    "TailScan": "device",
}


def save(path: str | PathLike[str], kind: str, content: Any) -> None:
    """Write nested mappings, sequences, arrays and hepgof objects, atomically."""
    arrays: dict[str, Any] = {}
    header = {"format": f"hepgof {kind}", "version": FORMAT_VERSION, "written_by": hepgof.__version__}
    text = json.dumps(header | {"content": _encode(content, arrays)})
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def load(path: str | PathLike[str], kind: str, keys: Collection[str] | None = None) -> Any:
    """Read what `save` wrote as this `kind`, or only some `keys` of it. Sequences come back as tuples."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:  # noqa: PTH123
            header = json.loads(archive["header"].tobytes())
            if header["format"] != f"hepgof {kind}":
                raise HepgofError(f"{path} holds a {header['format']}, not a {kind}")
            if header["version"] > FORMAT_VERSION:
                raise HepgofError(
                    f"{path} has format version {header['version']}, and this hepgof reads up to "
                    f"{FORMAT_VERSION}; upgrade hepgof"
                )
            content = header["content"]
            if keys is not None:
                content = {"items": [item for item in content["items"] if item[0] in keys]}
            return _decode(content, cache(archive.__getitem__))
    except HepgofError:
        raise
    except OSError as error:
        raise HepgofError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError) as error:
        raise HepgofError(f"{path} is not a hepgof {kind}, or is damaged ({error})") from error


def digest(content: Any) -> str:
    """A fingerprint of anything that `save` takes."""
    return hashlib.sha256(json.dumps(_encode(content, None)).encode()).hexdigest()


def _encode(value: Any, arrays: dict[str, Array] | None) -> Any:
    """The value as JSON. Its arrays go to `arrays`, which is None for a digest."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        summary = hashlib.sha256(f"{value.dtype.str}{value.shape}".encode())
        summary.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        name = summary.hexdigest()[:32]  # equal arrays are stored once
        if arrays is not None:
            arrays[name] = value
        return {"array": name}
    if isinstance(value, list | tuple | range):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return {"items": [[_encode(key, arrays), _encode(item, arrays)] for key, item in value.items()]}
    value = _own(value)
    if isinstance(value, Sample):
        state = {"events": value.values, "weights": value.weights, "ids": value.ids, "names": value.names}
    elif hasattr(value, "to_stored"):
        state = value.to_stored()
    else:
        fields = [
            f for f in dataclasses.fields(value) if f.init and (arrays is not None or _counts(value, f))
        ]
        state = {f.name: getattr(value, f.name) for f in fields}
    return {
        "class": type(value).__name__,
        "fields": {key: _encode(item, arrays) for key, item in state.items()},
    }


def _counts(value: Any, field: dataclasses.Field[Any]) -> bool:
    """Whether a field enters a digest."""
    if field.name in _FIRST_FIELDS.get(type(value).__name__, "").split():
        return True
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    given = getattr(value, field.name)
    return default is dataclasses.MISSING or _encode(given, None) != _encode(default, None)


def _own(value: Any) -> Any:
    """The value as one of hepgof's public classes."""
    kind = type(value)
    if kind.__name__ in hepgof.__all__ and getattr(hepgof, kind.__name__) is kind:
        return value
    if kind_of(value) == "histogram":
        return hepgof.Histogram.of(value)
    if kind_of(value) == "density":
        return hepgof.Parametric.of(value)
    raise HepgofError(
        f"a {kind.__name__} cannot be saved: files hold data and hepgof's own classes, never code"
    )


def _decode(node: Any, arrays: Callable[[str], Array]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays(node["array"])
    if "items" in node:
        return {_decode(key, arrays): _decode(item, arrays) for key, item in node["items"]}
    kind = getattr(hepgof, node["class"]) if node["class"] in hepgof.__all__ else None
    if not isinstance(kind, type):
        raise ValueError(f"it names the unknown class {node['class']!r}")
    state = {key: _decode(item, arrays) for key, item in node["fields"].items()}
    return getattr(kind, "from_stored", kind)(**state)
