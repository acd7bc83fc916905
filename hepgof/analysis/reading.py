"""analysis.yaml to a `Config`, with each mistake as one line."""

import warnings
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from hepgof.analysis.cards import CardConfig
from hepgof.analysis.config import Config
from hepgof.analysis.templates import TemplateConfig
from hepgof.errors import HepgofError

MAX_BYTES = 2_000_000
MAX_DEPTH = 30
MAX_VALUES = 1_000_000  # with aliases spelled out

_QUOTE = "put an expression in quotes if it starts with ! or holds ': '"


def read_config(path: Path) -> Config:
    """The config in a YAML file."""
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise HepgofError(
                f"a config has at most {MAX_BYTES:,} bytes; list many files by a glob or a fileset"
            )
        document = _load(text)
        kind = next((kind for kind in (CardConfig, TemplateConfig) if kind.is_meant(document)), Config)
        return kind.model_validate(document)
    except OSError as error:
        raise HepgofError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        raise HepgofError(f"{path}: {explain(error)}") from None
    except HepgofError as error:
        raise HepgofError(f"{path}: {error}") from None


def explain(error: ValidationError) -> str:
    """The first mistake that pydantic found, after the keys that lead to it."""
    first = error.errors()[0]
    keys = [
        key for key in first["loc"] if isinstance(key, int) or not ("[" in key or key in ("float", "int"))
    ]
    place = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
    if first["type"] == "missing":
        return f"{place} is missing"
    if first["type"] == "value_error":
        message = str(first["ctx"]["error"])
    else:
        wanted = (
            "should be a mapping of keys" if first["type"] in ("model_type", "dict_type") else first["msg"]
        )
        message = f"{wanted.removeprefix('Input ')}, not {repr(first['input'])[:60]}"
    return f"{place}: {message}" if place else message


def _load(text: bytes) -> Any:
    try:
        _screen(text)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about anchors that are defined again, which YAML allows
            documents = [
                document for document in YAML(typ="safe", pure=True).load_all(text) if document is not None
            ]
    except HepgofError:
        raise
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = str(error.problem).partition(" with value")[0]
        hint = (
            "indent with spaces, not tabs" if "'\\t'" in problem else f"check the indentation, and {_QUOTE}"
        )
        raise HepgofError(f"{line}{problem}" + ("" if "duplicate" in problem else f"; {hint}")) from None
    except YAMLError as error:
        raise HepgofError(f"it is not YAML text; save it as UTF-8 ({str(error).splitlines()[0]})") from None
    except (ValueError, TypeError) as error:
        raise HepgofError(f"a value cannot be read ({error}); put it in quotes") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise HepgofError("it must hold one mapping, with keys such as data and simulation")
    return documents[0]


def _screen(text: bytes) -> None:
    """Refuse deep nesting and runaway aliases before building them, and a ! that YAML would swallow."""
    sizes: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    count = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        line = f"line {event.start_mark.line + 1}"
        if (getattr(event, "tag", None) or "").startswith("!"):
            raise HepgofError(f"{line}: YAML takes a leading ! as a tag; put the expression in quotes")
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # until it closes, an alias to it is endless
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor or ""] = count - before
        count += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise HepgofError(f"{line}: it nests more than {MAX_DEPTH} deep")
        if count > MAX_VALUES:
            raise HepgofError(f"{line}: its aliases stand for more than {MAX_VALUES:,} values")
