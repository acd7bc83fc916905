"""Methods and constraints, which a config names by their public classes."""

import inspect
import typing
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

import hepgof
from hepgof.analysis.reading import explain
from hepgof.errors import HepgofError, suggest
from hepgof.method import Method

CONSTRAINTS = ("GaussianConstraint", "LogNormalConstraint", "PoissonConstraint")


def is_method(name: str) -> bool:
    """Whether a public name is a method's class."""
    found = getattr(hepgof, name)
    return isinstance(found, type) and issubclass(found, Method)


def variants_of(kind: type) -> list[str]:
    """A method's other constructors, such as `published`."""
    return [key for key, value in vars(kind).items() if isinstance(value, staticmethod) and key[0] != "_"]


def entries_of(items: list[Any], kind: str) -> Iterator[tuple[Callable[..., Any], dict[str, Any]]]:
    """The class and the settings of each "method" or "constraint". `Class.factory` names a static method."""
    for item in items:
        for written, settings in item.items() if isinstance(item, dict) else [(item, None)]:
            if not isinstance(settings, dict | None):
                raise HepgofError(f"the {kind} {written} takes a mapping of settings, not {settings!r}")
            build = _find(str(written), kind)
            yield build, _checked(build, settings or {})


def _find(written: str, kind: str) -> Callable[..., Any]:
    accepts = is_method if kind == "method" else CONSTRAINTS.__contains__
    head, _, factory = written.strip().removeprefix("hepgof.").partition(".")
    name = next((name for name in hepgof.__all__ if name.lower() == head.lower()), None)
    if name is None or not accepts(name):
        raise HepgofError(f"there is no {kind} {written!r}; {suggest(head, filter(accepts, hepgof.__all__))}")
    found = getattr(hepgof, name)
    if not factory:
        return found
    factories = variants_of(found)
    if factory not in factories:
        raise HepgofError(f"{name} has no variant {factory!r}; {suggest(factory, factories)}")
    return getattr(found, factory)


def _checked(build: Callable[..., Any], settings: dict[Any, Any]) -> dict[str, Any]:
    """The settings, checked against the signature's names and types, with lists as tuples."""
    what, parameters = build.__qualname__, inspect.signature(build).parameters
    by_lower, checked = {name.lower(): name for name in parameters}, {}
    for written, value in settings.items():
        if (name := by_lower.get(str(written).lower())) is None:
            raise HepgofError(f"{what} has no setting {written!r}; {suggest(str(written), parameters)}")
        annotation = parameters[name].annotation
        if annotation is inspect.Parameter.empty or isinstance(annotation, str | typing.ForwardRef):
            annotation = Any
        try:
            adapter: Any = TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
            checked[name] = _frozen(adapter.validate_python(value))
        except ValidationError as error:
            raise HepgofError(f"the setting {name} of {what}: {explain(error).rpartition(': ')[2]}") from None
    for name, parameter in parameters.items():
        if parameter.default is inspect.Parameter.empty and name not in checked:
            raise HepgofError(f"{what} needs the setting {name}")
    return checked


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
