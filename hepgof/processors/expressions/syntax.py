"""Text to a tree. The precedence is C's, with `^` as a power and `a < x < b` as a range."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

from hepgof.errors import HepgofError
from hepgof.processors.expressions.functions import find_function

MAX_LENGTH = 50_000  # characters: room for a generated list of a thousand triggers or runs
MAX_NESTING = 100  # the parser takes several calls a level, and Python allows 1000

_TOKEN = re.compile(
    r"""\s*(?:
    (?P<number>0[xX][0-9a-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?f?)
    |(?P<name>[^\W\d]\w*(?:(?:\.|::)[^\W\d]\w*)*\$?|`[^`]+`)
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<sign>&&|\|\||\*\*|<<|>>|[<>=!]=|\S))""",
    re.VERBOSE,
)
_WORDS = {"and": "&&", "or": "||", "not": "not"}
_CONSTANTS = {"true": True, "false": False, "True": True, "False": False, "pi": math.pi}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_LEVELS = (("||",), ("&&",), ("|",), ("&",), _COMPARISONS, ("<<", ">>"), ("+", "-"), ("*", "/", "%"))
_LEVEL = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs}
_HINTS = {
    "=": "; a comparison is written ==",
    ",": "; a decimal is written with a point, and a list within [ ]",
    "–": "; a minus is written -",
}


@dataclass(frozen=True)
class Node:
    """A "constant", a "name", a "call", or a "chain" or "range" of operands with signs between them."""

    kind: str
    value: Any
    operands: tuple["Node", ...] = ()

    def names(self) -> set[str]:
        """The names that it reads."""
        found, waiting = set(), [self]
        while waiting:
            node = waiting.pop()
            waiting += node.operands
            if node.kind == "name":
                found.add(node.value)
        return found


@lru_cache(maxsize=4096)
def parse(text: str) -> Node:
    """The tree of an expression."""
    if len(text) > MAX_LENGTH:
        raise HepgofError(f"an expression has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    try:
        parser = _Parser(text)
        node = parser.choice()
        parser.expect("")
    except HepgofError as error:
        raise HepgofError(f"in {shortened(text)!r}: {error}") from None
    return node


def shortened(text: str) -> str:
    """An expression, short enough for a message."""
    return text if len(text) <= 80 else text[:77] + "..."


class _Parser:
    def __init__(self, text: str) -> None:
        found = ((str(match.lastgroup), match.group().strip()) for match in _TOKEN.finditer(text.strip()))
        tokens = [("sign", _WORDS[word]) if word in _WORDS else (kind, word) for kind, word in found]
        self.tokens = [("sign", ""), *reversed(tokens)]
        self.depth = 0

    @property
    def ahead(self) -> str:
        return self.tokens[-1][1]

    def take(self, *signs: str) -> str | None:
        return self.tokens.pop()[1] if self.ahead in signs else None

    def expect(self, sign: str) -> None:
        if self.take(sign) is None:
            self.fail(repr(sign) if sign else "an operator")

    def fail(self, wanted: str) -> NoReturn:
        found = repr(self.ahead) if self.ahead else "the end"
        raise HepgofError(f"expected {wanted} but found {found}{_HINTS.get(self.ahead, '')}")

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise HepgofError(f"it nests more than {MAX_NESTING} deep; name its parts under define")

    def choice(self) -> Node:
        node = self.chain(0)
        if not self.take("?"):
            return node
        self.descend()
        chosen = self.choice()
        self.expect(":")
        node = Node("call", "where", (node, chosen, self.choice()))
        self.depth -= 1
        return node

    def chain(self, lowest: int) -> Node:
        self.descend()
        node = self.unary()
        while (level := _LEVEL.get(self.ahead, -1)) >= lowest:
            signs, operands = [], [node]
            while sign := self.take(*_LEVELS[level]):
                signs.append(sign)
                operands.append(self.chain(level + 1))
            if len(signs) > 1 and {"==", "!="} & set(signs):
                raise HepgofError("a comparison of comparisons needs brackets")
            node = Node("range" if signs[0] in _COMPARISONS else "chain", tuple(signs), tuple(operands))
        self.depth -= 1
        return node

    def unary(self) -> Node:
        tightest = len(_LEVELS)
        if self.take("not"):
            return Node("call", "!", (self.chain(_LEVEL["|"]),))
        if sign := self.take("!", "~", "-", "+"):
            operand = self.chain(tightest)
            if sign == "-" and operand.kind == "constant" and type(operand.value) in (int, float):
                return Node("constant", -operand.value)
            return operand if sign == "+" else Node("call", sign, (operand,))
        node = self.atom()
        while self.take("["):
            index = self.choice()
            node = Node("call", "[literal]" if index.kind == "constant" else "[]", (node, index))
            self.expect("]")
        return Node("call", "pow", (node, self.chain(tightest))) if self.take("**", "^") else node

    def atom(self) -> Node:
        kind, word = self.tokens[-1]
        if self.take("("):
            node = self.choice()
            self.expect(")")
            return node
        if kind == "sign":
            self.fail("a number, a name or a bracket")
        self.tokens.pop()
        if kind == "number":
            return Node("constant", _number(word))
        if kind == "text":
            return Node("constant", word[1:-1])
        if self.take("("):
            return self.call(word)
        return Node("constant", _CONSTANTS[word]) if word in _CONSTANTS else Node("name", word.strip("`"))

    def call(self, word: str) -> Node:
        operands = [] if self.ahead == ")" else [self.choice()]
        while self.take(","):
            operands.append(self.choice())
        self.expect(")")
        if word.endswith(".size") and not operands:
            word, operands = "count", [Node("name", word.removesuffix(".size"))]
        return Node("call", find_function(word, len(operands)), tuple(operands))


def _number(word: str) -> int | float:
    if word[:2].lower() == "0x":
        if len(word) > 18:
            raise HepgofError(f"{shortened(word)} has more than 64 bits")
        return (int(word, 16) + 2**63) % 2**64 - 2**63
    return int(word) if word.isdigit() and len(word) < 19 else float(word.rstrip("f"))
