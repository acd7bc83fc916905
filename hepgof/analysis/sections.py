"""What the sections of a config are made of."""

from itertools import pairwise
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictStr,
    model_validator,
)

from hepgof.errors import HepgofError, suggest
from hepgof.processors.expressions.syntax import parse, shortened

MAX_BINS = 100_000  # far beyond any analysis's axis, so that a slip of the finger is refused at once


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _parsed(text: str) -> str:
    if text.count("(") > text.count(")"):
        raise HepgofError(
            f"a bracket of {shortened(text)!r} is not closed; within [ ] or {{ }}, put an expression "
            "with commas in quotes"
        )
    parse(text)
    return text


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _named(value: Any) -> Any:
    """One expression or a list of them, each named by its own text or as `name: expression`."""
    pairs = [
        pair
        for item in as_list(value)
        for pair in (item.items() if isinstance(item, dict) else [(str(item), item)])
    ]
    if len(dict(pairs)) < len(pairs):
        raise HepgofError("a name is there twice")
    return {_as_text(name): text for name, text in pairs}


def lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Expression = Annotated[str, BeforeValidator(_as_text), AfterValidator(_parsed)]
Expressions = Annotated[dict[Text, Expression], BeforeValidator(_named)]
Names = Annotated[list[Text], BeforeValidator(as_list)]
Objects = dict[Text, dict[Text, StrictFloat | StrictStr]]
Positive = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    """A mapping with fixed keys, in any letter case. A key without a value counts as absent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def spelled_out(cls, value: Any) -> Any:
        """The mapping that a short form stands for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        value = cls.spelled_out(value)
        if not isinstance(value, dict):
            return value
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        found: dict[str, Any] = {}
        for written, item in value.items():
            key = str(written).strip().lower()
            if key not in keys:
                raise HepgofError(f"unknown key {written!r}; {suggest(key, keys)}")
            if key in found:
                raise HepgofError(f"the key {key!r} is there twice")
            found[key] = item
        return {key: item for key, item in found.items() if item is not None}


class Binning(Section):
    """A histogram of one quantity. A bare list is `edges`."""

    expression: Expression | None = None
    """What is binned; under `histograms`, by default the column or branch of the histogram's name."""
    edges: Annotated[list[float], Field(min_length=2, max_length=MAX_BINS + 1)] | None = None
    """The bins' edges."""
    bins: Annotated[int, Field(ge=1, le=MAX_BINS)] | None = None
    """A number of equal bins, in place of `edges`."""
    range: tuple[float, float] | None = None
    """Their lowest and highest edge."""

    @classmethod
    def spelled_out(cls, value: Any) -> Any:
        return {"edges": value} if isinstance(value, list) else value

    @property
    def boundaries(self) -> tuple[float, ...]:
        """The edges, however they were given."""
        if self.bins is None or self.range is None:
            return tuple(self.edges or ())
        return tuple(np.linspace(*self.range, self.bins + 1).tolist())

    @model_validator(mode="after")
    def _has_edges(self) -> Self:
        if not (self.edges is not None) == (self.bins is None) == (self.range is None):
            raise HepgofError("give either edges, or bins with range")
        if any(low >= high for low, high in pairwise(self.boundaries)):
            raise HepgofError("the edges must rise")
        return self
