"""A datacard's parameters and formulas, by name."""

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.io.datacard_statements import Statements, Systematic
from hepgof.io.datacard_text import Line
from hepgof.model.histograms.datacard_formula import Formula

# Combine's ranges, in sigmas
_SHAPE_RANGE, _NORM_RANGE, _PARAM_RANGE = 4.0, 7.0, 4.0


@dataclass(frozen=True)
class Parameter:
    """One number of the likelihood."""

    value: float
    low: float
    high: float
    sigma: float = 0.0
    sideband: float = -1.0


@dataclass
class Parameters:
    """The parameters and formulas that the statements define."""

    statements: Statements
    known: dict[str, Parameter]  # at first, the signal strength and the mass
    formulas: dict[str, tuple[str, tuple[str, ...]]] = field(default_factory=dict)
    stand_ins: dict[str, str] = field(default_factory=dict)  # what a name means as a factor or an argument

    def __post_init__(self) -> None:
        statements = self.statements
        for systematic in statements.systematics:
            self._systematic(systematic)
        for name, line in statements.variables.items():
            if name not in self.known:
                self._variable(name, line)
        for name, line in statements.params.items():
            self._param(name, line)
        self.stand_ins |= {old: self.meaning(new) for old, new in statements.renamed.items()}
        everything = {*self.known, *self.formulas}
        for name, (_, arguments) in self.formulas.items():
            for argument in arguments:
                if self.meaning(argument) not in everything:
                    raise statements.variables[name].error(
                        f"the formula's argument {argument!r} is not defined; {suggest(argument, everything)}"
                    )
        graph = {name: self.arguments(name) for name in self.formulas}
        try:
            order = [name for name in TopologicalSorter(graph).static_order() if name in self.formulas]
        except CycleError as error:
            raise statements.variables[error.args[1][0]].error("the formula depends on itself") from None
        self.formulas = {name: self.formulas[name] for name in order}

    def meaning(self, name: str) -> str:
        """The parameter or formula that a name stands for."""
        return self.stand_ins.get(name, name)

    def arguments(self, formula: str) -> list[str]:
        """The parameters and formulas that a formula reads."""
        names = self.formulas[formula][1]
        return [name if self.meaning(name) == formula != name else self.meaning(name) for name in names]

    def _systematic(self, systematic: Systematic) -> None:
        if systematic.kind == "gmN":
            new = Parameter(systematic.count, 0, np.inf, sideband=systematic.count)
        elif "U" in systematic.kind:
            new = Parameter(0, -1, 1)
        else:
            reach = _SHAPE_RANGE if systematic.kind == "shape" else _NORM_RANGE
            new = Parameter(0, -reach, reach, 1)
        old = self.known.setdefault(systematic.name, new)
        if (old.value, old.sigma, old.sideband) != (new.value, new.sigma, new.sideband):
            raise systematic.line.error(
                f"{systematic.name!r} is already a parameter of another kind; rename one"
            )

    def _variable(self, name: str, line: Line) -> None:
        scales = line.words[1] == "rateParam"
        first, *rest = line.words[4 if scales else 2 :]
        if scales and rest and not rest[0].startswith("["):
            self.formulas[name] = first, tuple(rest[0].split(","))
            with line.blamed():
                Formula(*self.formulas[name])
            return
        value = line.number(first)
        free = (0 if value > 0 else -np.inf, np.inf)  # a yield that starts positive stays so
        low, high = line.limits(rest[0]) if rest else free if scales else (value, value)
        if not low <= value <= high:
            raise line.error(f"the value {value:g} is outside the range {rest[0]}")
        self.known[name] = Parameter(value, low, high)

    def _param(self, name: str, line: Line) -> None:
        """A Gaussian constraint. One with two widths becomes a formula of a parameter in sigmas."""
        if name in self.formulas:
            raise line.error(f"{name!r} is a formula; constrain one of its arguments")
        mean, widths = line.number(line.words[2]), [line.number(word) for word in line.words[3].split("/")]
        below, above = (widths[0], widths[0]) if len(widths) == 1 else (-widths[0], widths[1])
        if len(widths) > 2 or not min(below, above) > 0:
            raise line.error("the width must be positive, or two widths as in -0.1/+0.2")
        ranged = line.words[4:5] and line.words[4].startswith("[")
        low, high = (
            line.limits(line.words[4])
            if ranged
            else (mean - _PARAM_RANGE * below, mean + _PARAM_RANGE * above)
        )
        if not low <= mean <= high:
            raise line.error(f"the mean {mean:g} is outside the range {line.words[4]}")
        self.known.pop(name, None)
        name = self.statements.renamed.get(name, name)
        new = Parameter(mean, low, high, above)
        if below != above:
            new, self.stand_ins[name] = (
                Parameter(0, (low - mean) / below, (high - mean) / above, 1),
                f"{name} value",
            )
            self.formulas[f"{name} value"] = f"{mean!r}+{below!r}*min(@0,0)+{above!r}*max(@0,0)", (name,)
        for systematic in self.statements.systematics:
            if systematic.name == name and (mean, below, above) != (0, 1, 1):
                raise line.error(f"{name!r} is also a {systematic.kind}, so it must be 'param 0 1'")
        self.known[name] = new


def signal_strength(signal: object) -> Parameter:
    """r, from a number that fixes it or from its range."""
    try:
        ends = np.array((0, np.inf) if signal is None else signal, float)
    except (TypeError, ValueError):
        ends = np.empty(0)
    low, high = np.broadcast_to(ends, 2) if ends.shape in ((), (2,)) else (np.nan, np.nan)
    if not low <= high or not np.isfinite(value := np.clip(1, low, high)):
        raise HepgofError(f"signal must be a number, or a lower and an upper limit, not {signal!r}")
    return Parameter(float(value), float(low), float(high))
