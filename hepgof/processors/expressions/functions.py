"""The operators and functions that expressions can use."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.processors.expressions.values import (
    Lists,
    as_lists,
    elementwise,
    index,
    is_truth,
    number,
    passes,
    unknown,
    without,
)
from hepgof.types import Array


@dataclass(frozen=True)
class Function:
    """A function, with the numbers of arguments that it takes."""

    apply: Callable[..., Any]
    arguments: tuple[int, ...]
    meaning: str = ""


def _arithmetic(function: Callable[..., Array]) -> Callable[..., Any]:
    return partial(elementwise, lambda *operands: function(*map(number, operands)))


def _compare(function: np.ufunc, a: Array, b: Array) -> Array:
    if not (a.dtype.kind == b.dtype.kind == "U" and function in (np.equal, np.not_equal)):
        a, b = number(a), number(b)
    return without(np.asarray(function(a, b)), unknown(a, b))


def _not(a: Array) -> Array:
    return without(~passes(a), unknown(a))


def _or(a: Array, b: Array) -> Array:
    holds = passes(a) | passes(b)
    return without(holds, unknown(a, b) & ~holds)


def _and(a: Array, b: Array) -> Array:
    holds = passes(a) & passes(b)
    return holds if a.dtype == b.dtype == bool else without(holds, (a != 0) & (b != 0) & ~holds)


def _bits(function: np.ufunc, *operands: Array) -> Array:
    return without(function(*(number(values).astype(np.int64) for values in operands)), unknown(*operands))


def _logic_or_bits(logic: Callable[..., Array], bits: np.ufunc, *operands: Array) -> Array:
    truths = [is_truth(values) for values in operands]
    if any(truths) != all(truths):
        raise HepgofError("& or | joins a number and a condition; write && or ||, or bracket the bit test")
    return logic(*operands) if all(truths) else _bits(bits, *operands)


def _where(condition: Array, a: Array, b: Array) -> Array:
    if not (is_truth(a) and is_truth(b)):
        a, b = number(a), number(b)
    return without(np.where(passes(condition), a, b), unknown(condition))


def _reduction(ufunc: np.ufunc, empty: float) -> Callable[[Any], Array]:
    return lambda value: Lists(as_lists(value).counts, number(value.flat)).reduce(ufunc, empty)


_sum = _reduction(np.add, 0)


def _extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    of_list, of_two = _reduction(ufunc, np.nan), _arithmetic(ufunc)
    return lambda *operands: of_list(*operands) if len(operands) == 1 else reduce(of_two, operands)


def _any(value: Any) -> Array:
    holds = _sum(elementwise(passes, value)) > 0
    return without(holds, np.isnan(_sum(value)) & ~holds)


def _argsort(value: Any, sign: int = 1) -> Lists:
    events = np.repeat(np.arange(len(as_lists(value).counts)), value.counts)
    return Lists(value.counts, np.lexsort((sign * number(value.flat), events)) - value.starts[events])


def _delta_phi(a: Array, b: Array) -> Array:
    return (a - b + np.pi) % (2 * np.pi) - np.pi


def _pair_mass(pt1: Array, eta1: Array, phi1: Array, pt2: Array, eta2: Array, phi2: Array) -> Array:
    return np.sqrt(2 * pt1 * pt2 * (np.cosh(eta1 - eta2) - np.cos(phi1 - phi2)))


def _invariant_mass(*operands: Any) -> Array:
    def component(formula: Callable[..., Array]) -> Array:
        return _sum(_arithmetic(formula)(*operands))

    energy = component(lambda pt, eta, phi, m=0: np.hypot(pt * np.cosh(eta), m))
    x = component(lambda pt, eta, phi, m=0: pt * np.cos(phi))
    y = component(lambda pt, eta, phi, m=0: pt * np.sin(phi))
    z = component(lambda pt, eta, phi, m=0: pt * np.sinh(eta))
    return np.sqrt(np.maximum(energy**2 - x**2 - y**2 - z**2, 0))


_COMPARISONS = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
INFIX: dict[str, Callable[..., Any]] = {
    "+": _arithmetic(np.add),
    "-": _arithmetic(np.subtract),
    "*": _arithmetic(np.multiply),
    "/": _arithmetic(np.true_divide),
    "%": _arithmetic(lambda a, b: without(np.asarray(np.fmod(a, b)), b == 0)),
    "&&": partial(elementwise, _and),
    "||": partial(elementwise, _or),
    "&": partial(elementwise, partial(_logic_or_bits, _and, np.bitwise_and)),
    "|": partial(elementwise, partial(_logic_or_bits, _or, np.bitwise_or)),
    "<<": partial(elementwise, partial(_bits, np.left_shift)),
    ">>": partial(elementwise, partial(_bits, np.right_shift)),
    **{sign: partial(elementwise, partial(_compare, ufunc)) for sign, ufunc in _COMPARISONS.items()},
}
_SIGNS = {
    "!": Function(partial(elementwise, _not), (1,)),
    "~": Function(partial(elementwise, partial(_logic_or_bits, _not, np.invert)), (1,)),
    "-": Function(_arithmetic(np.negative), (1,)),
    "[]": Function(index, (2,)),
    "[literal]": Function(partial(index, from_end=True), (2,)),
}
_PLAIN = ("abs", "sqrt", "exp", "log", "log10", "log2", "floor", "ceil", "sign")
_ANGLES = ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh")
_SOME = tuple(range(1, 21))
FUNCTIONS = {
    **{name: Function(_arithmetic(getattr(np, name)), (1,), "As in C") for name in _PLAIN + _ANGLES},
    "atan2": Function(_arithmetic(np.arctan2), (2,), "As in C"),
    "hypot": Function(_arithmetic(np.hypot), (2,), "As in C"),
    "pow": Function(_arithmetic(lambda a, b: a.astype(float) ** b), (2,), "As in C"),
    "pi": Function(lambda: np.asarray(np.pi), (0,), "π, also without brackets"),
    "where": Function(partial(elementwise, _where), (3,), "`where(c, a, b)` is `c ? a : b`"),
    "alt$": Function(
        partial(elementwise, lambda a, b: _where(unknown(a), b, a)),
        (2,),
        "`Alt$(a, b)` is b where a is missing",
    ),
    "isfinite": Function(_arithmetic(np.isfinite), (1,), "False for a missing or infinite value"),
    "count": Function(lambda value: as_lists(value).counts, (1,), "The length of a list"),
    "sum": Function(_sum, (1,), "The sum of a list; of a condition, how many items pass"),
    "prod": Function(_reduction(np.multiply, 1), (1,), "The product of a list"),
    "mean": Function(lambda value: _sum(value) / value.counts, (1,), "The mean of a list"),
    "min": Function(_extreme(np.minimum), _SOME, "Of a list (missing if empty), or of several values"),
    "max": Function(_extreme(np.maximum), _SOME, "Of a list (missing if empty), or of several values"),
    "min$": Function(_reduction(np.minimum, 0), (1,), "Of a list; 0 if it is empty, as in ROOT"),
    "max$": Function(_reduction(np.maximum, 0), (1,), "Of a list; 0 if it is empty, as in ROOT"),
    "any": Function(_any, (1,), "Whether some item of a list passes"),
    "all": Function(lambda value: _not(_any(elementwise(_not, value))), (1,), "Whether every item passes"),
    "argsort": Function(_argsort, (1,), "Positions in rising order: `Jet_eta[argsort(-Jet_pt)][0]`"),
    "argmin": Function(lambda x: index(_argsort(x), np.asarray(0)), (1,), "The position of the extreme item"),
    "argmax": Function(
        lambda x: index(_argsort(x, -1), np.asarray(0)), (1,), "The position of the extreme item"
    ),
    "delta_phi": Function(_arithmetic(_delta_phi), (2,), "`delta_phi(a, b)` is a - b, in [-π, π)"),
    "delta_r": Function(
        _arithmetic(lambda eta1, eta2, phi1, phi2: np.hypot(eta1 - eta2, _delta_phi(phi1, phi2))),
        (4,),
        "`delta_r(eta1, eta2, phi1, phi2)`, in ROOT's order",
    ),
    "pair_mass": Function(
        _arithmetic(_pair_mass),
        (6,),
        "`pair_mass(pt1, eta1, phi1, pt2, eta2, phi2)` of two massless particles",
    ),
    "invariant_mass": Function(
        _invariant_mass, (3, 4), "`invariant_mass(pt, eta, phi, mass)` of a whole list; the mass is optional"
    ),
}
CALLS = _SIGNS | FUNCTIONS
ALIASES = {
    "fabs": "abs",
    "power": "pow",
    "sum$": "sum",
    "length$": "count",
    "len": "count",
    "arctan2": "atan2",
    "deltar": "delta_r",
    "invariantmass": "invariant_mass",
}


def find_function(written: str, count: int) -> str:
    """The key of a function, in any letter case and with or without a namespace such as `TMath::`."""
    name = written.rpartition("::")[2].lower().removeprefix("np.")
    name = ALIASES.get(name, name)
    if name not in FUNCTIONS:
        raise HepgofError(f"there is no function {written!r}; {suggest(name, FUNCTIONS)}")
    takes = FUNCTIONS[name].arguments
    if count not in takes:
        wanted = takes[0] if len(takes) == 1 else f"{takes[0]} to {takes[-1]}"
        raise HepgofError(f"{written} takes {wanted} arguments, not {count}")
    return name
