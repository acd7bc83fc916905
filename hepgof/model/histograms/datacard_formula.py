"""The formula of a rateParam. It is parsed into a tree of known operations, and never executed."""

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.types import Array

MAX_LENGTH = 2000  # characters
_STEP = 1e-6  # of an argument's size, for derivatives
_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_PLAIN = ("exp", "log", "log10", "sqrt", "abs", "fabs", "sin", "cos", "tan", "tanh", "power")
_FUNCTIONS: dict[str, Any] = {name: getattr(np, name) for name in _PLAIN} | {
    "pow": np.power,
    "sq": np.square,
    "atan": np.arctan,
    "min": np.minimum,
    "max": np.maximum,
}


class Formula:
    """ROOT's arithmetic on some arguments, which it calls `@0`, `x[0]` or by their names."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        if len(text) > MAX_LENGTH:
            raise HepgofError(f"the formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
        self.places = {name: k for k, name in enumerate(names)} | {f"_{k}": k for k in range(len(names))}
        spelled = re.sub(r"@(\d+)|\bx\[(\d+)\]", r"_\1\2", text.strip("\"'"))
        spelled = re.sub(r"\b(TMath|std)::", "", spelled).replace("^", "**")
        self.steps: list[Any] = []  # in postfix order: a number, an argument's place, or a ufunc
        try:
            if "#" in spelled:
                raise SyntaxError
            self._add(ast.parse(spelled, mode="eval").body)
        except HepgofError:
            raise
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            raise HepgofError(f"the formula {text[:80]!r} is not plain arithmetic") from None

    def _add(self, node: ast.AST) -> None:
        operands: Sequence[ast.AST] = ()
        match node:
            case ast.Constant(value=int() | float() as number):
                step: Any = float(number)
            case ast.Name(id=name):
                if name not in self.places:
                    raise HepgofError(f"the formula has no argument {re.sub('^_', '@', name)}; list it")
                step = self.places[name]
            case ast.UnaryOp(op=sign, operand=only) if type(sign) in _OPERATORS:
                step, operands = _OPERATORS[type(sign)], [only]
            case (
                ast.BinOp(left=left, op=sign, right=right)
                | ast.Compare(left=left, ops=[sign], comparators=[right])
            ) if type(sign) in _OPERATORS:
                step, operands = _OPERATORS[type(sign)], [left, right]
            case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
                if (step := _FUNCTIONS.get(name.lower())) is None or step.nin != len(operands):
                    raise HepgofError(
                        f"a formula has no function {name} of {len(operands)} arguments; "
                        f"there are {', '.join(_FUNCTIONS)}"
                    )
            case _:
                raise SyntaxError
        for operand in operands:
            self._add(operand)
        self.steps.append(step)

    @np.errstate(all="ignore")
    def __call__(self, arguments: Array) -> Array:
        """(..., A) to (...)."""
        stack: list[Any] = []
        for step in self.steps:
            if isinstance(step, np.ufunc):
                stack[-step.nin :] = [1.0 * step(*stack[-step.nin :])]
            else:
                stack.append(step if isinstance(step, float) else arguments[..., step])
        return np.broadcast_to(stack[0], arguments.shape[:-1])

    @np.errstate(all="ignore")
    def slopes(self, arguments: Array) -> Array:
        """Its derivatives, (B, A), from central differences."""
        steps = _STEP * np.maximum(np.abs(arguments), 1e-3)
        shifts = steps[:, None] * np.eye(arguments.shape[1])
        slopes = (self(arguments[:, None] + shifts) - self(arguments[:, None] - shifts)) / (2 * steps)
        return np.nan_to_num(slopes, posinf=0, neginf=0)
