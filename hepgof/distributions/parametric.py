"""A distribution or a density function, with fixed and free parameters."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import stats

from hepgof.distributions.closed_forms import family_law
from hepgof.distributions.distribution import Distribution, Frozen, Gaussian, Parameters
from hepgof.distributions.family import Truncated
from hepgof.distributions.function import MAX_DIMENSION, FunctionDistribution
from hepgof.distributions.owning import own_law
from hepgof.errors import HepgofError, suggest
from hepgof.lazy import DropsCaches
from hepgof.types import Array

_UNIVARIATE = (stats.rv_continuous, stats.rv_discrete)
_CIRCULAR = ("vonmises", "vonmises_line", "wrapcauchy")
# A fit of one toy takes seconds or more, or the parameter is a list.
_UNFITTABLE = ("gausshyper", "ksone", "kstwo", "levy_stable", "poisson_binom", "studentized_range")
# Free values beyond these overflow in scipy. A Crystal Ball's tail is an exponential long before.
_LARGEST = {("crystalball", "m"): 100.0}
# The attributes that rebuild each frozen multivariate distribution.
_MULTIVARIATE = {
    "multivariate_normal": ("mean", "cov"),
    "multivariate_t": ("loc", "shape", "df"),
    "dirichlet": ("alpha",),
    "multinomial": ("n", "p"),
}


@dataclass(frozen=True, eq=False)
class Parametric(DropsCaches):
    """A prediction with parameters. The free ones are fitted to the data by maximum likelihood, and again
    to every toy.

    Args:
        model: A scipy.stats family, whose parameters are free unless `fixed`; a frozen distribution, whose
            parameters are fixed unless `free`; or a function m(x, ...) that need not be normalised. Its x
            is (n,) in one dimension and (n, d) in more.
        free: Starting values by name, or for a distribution just the names. A function gets them as
            keywords; given a list of numbers, it gets one array instead, as m(x, θ).
        fixed: Values by name.
        limits: (low, high) by name, with None for no limit.
        box: Where events can lie: (low, high), a list of those, or a mapping from column names to them. A
            function needs it, and a univariate distribution is truncated to it.
        extended: The function's integral is the expected number of events.
    """

    source_kind: ClassVar[str] = "density"

    model: Any
    _: KW_ONLY
    free: Any = None
    fixed: Mapping[str, float] | None = None
    limits: Mapping[str, tuple[float | None, float | None]] | None = None
    box: Any = None
    extended: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", own_law(self.model))
        for key in ("free", "fixed", "limits", "box"):
            if isinstance(value := getattr(self, key), dict | list | np.ndarray):
                object.__setattr__(self, key, copy.deepcopy(value))
        if self.extended and not self._is_function:
            raise HepgofError("extended=True is for functions; give a distribution's yield as expected=")
        self.parameters  # noqa: B018 (bad input fails here)

    @classmethod
    def of(cls, source: Any) -> "Parametric":
        """A frozen distribution with its parameters fixed, or a family with all of them free."""
        if isinstance(source, cls):
            return source
        if not any(hasattr(source, name) for name in ("rvs", "icdf")):
            raise HepgofError(
                f"expected a scipy.stats distribution or a Parametric, not {type(source).__name__}"
            )
        return cls(source)

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The columns' names, where the box gives them."""
        return tuple(self.box) if isinstance(self.box, Mapping) else None

    @cached_property
    def bounds(self) -> Array | None:
        """The box, (d, 2)."""
        if self.box is None:
            return None
        try:
            box = np.array(list(self.box.values()) if self.labels else self.box, float, ndmin=2)
        except (TypeError, ValueError):
            box = np.empty(0)
        if box.shape[1:] != (2,) or not (box[:, 0] < box[:, 1]).all():
            raise HepgofError(
                f"box must give (low, high) for each feature, with low < high, not {self.box!r}"
            )
        return box

    @property
    def law(self) -> Distribution:
        """The law itself."""
        return self._parts[0]

    @cached_property
    def parameters(self) -> Parameters:
        """Every parameter's value and limits, and which are free."""
        law, given = self._parts
        starts, fixed, limits = self._starts, dict(self.fixed or {}), dict(self.limits or {})
        for name in (*starts, *fixed, *limits):
            if name not in law.names:
                raise HepgofError(f"the model has no parameter {name!r}; {suggest(str(name), law.names)}")
            if name in starts and name in fixed:
                raise HepgofError(f"parameter {name!r} is both free and fixed")
        free = np.array([name in starts or not (name in fixed or name in given) for name in law.names], bool)
        stated = given | {name: value for name, value in starts.items() if value is not None} | fixed
        family = getattr(self.model, "dist", self.model)
        low, high, values = law.low.copy(), law.high.copy(), np.zeros(len(law.names))
        for k, name in enumerate(law.names):
            if free[k] and name in getattr(getattr(law, "law", law), "whole", ()):
                raise HepgofError(
                    f"{name!r} is a whole number and cannot be fitted; give it in Parametric(fixed=)"
                )
            low[k], high[k] = _limited(name, low[k], high[k], limits.get(name, (None, None)))
            value = stated.get(name, _inside(low[k], high[k]))
            if np.ndim(value) or isinstance(value, str) or value is None or not low[k] <= value <= high[k]:
                raise HepgofError(
                    f"parameter {name!r} must be one number in [{low[k]:g}, {high[k]:g}], not {value}"
                )
            values[k] = value
            if free[k] and value < (largest := _LARGEST.get((getattr(family, "name", ""), name), np.inf)):
                high[k] = min(high[k], largest)
        parameters = Parameters(values, free, low, high)
        _require_testable(family, law.names, parameters)
        return parameters

    @property
    def _is_function(self) -> bool:
        return not any(hasattr(self.model, name) for name in ("rvs", "icdf"))

    @property
    def _by_position(self) -> bool:
        return self._is_function and self.free is not None and not isinstance(self.free, Mapping)

    @property
    def _starts(self) -> dict[str, Any]:
        if self.free is None or isinstance(self.free, Mapping):
            return dict(self.free or {})
        if self._by_position:
            return {f"theta{k}": value for k, value in enumerate(np.ravel(self.free).tolist())}
        return dict.fromkeys([self.free] if isinstance(self.free, str) else self.free)

    @cached_property
    def _parts(self) -> tuple[Distribution, dict[str, Any]]:
        """The law, and the values that the model itself states."""
        if self._is_function:
            return self._function_law(), {}
        law, given = _distribution_law(self.model)
        if self.bounds is None:
            return law, given
        if law.dimension > 1 or len(self.bounds) > 1:
            raise HepgofError(
                "box= truncates only distributions of one variable; write the density as a function"
            )
        return Truncated(law, self.bounds[0]), given

    def _function_law(self) -> Distribution:
        if not callable(self.model):
            raise HepgofError(
                f"the model must be a scipy.stats distribution or a function, not {self.model!r}"
            )
        if self.bounds is None or not np.isfinite(self.bounds).all():
            raise HepgofError("a function needs a finite box=(low, high) to be normalised in")
        if len(self.bounds) > MAX_DIMENSION:
            raise HepgofError(f"a function can have at most {MAX_DIMENSION} features; give simulated events")
        names = tuple(self._starts | dict(self.fixed or {}))
        function = _Function(self.model, names, len(self._starts) if self._by_position else None)
        return FunctionDistribution(function, names, self.bounds)

    def to_stored(self) -> dict[str, Any]:
        """The distribution's name in scipy.stats and its arguments, with the other settings."""
        settings = {"free": self._starts, "fixed": self.fixed, "limits": self.limits, "box": self.box}
        model = _classic(self.model)
        family = model.dist if hasattr(model, "dist") else model
        name = type(model).__name__.removesuffix("_frozen")
        if name in _MULTIVARIATE:
            return {
                "name": name,
                "arguments": {key: getattr(model, key) for key in _MULTIVARIATE[name]},
            } | settings
        name = getattr(family, "name", "")
        if isinstance(family, _UNIVARIATE) and type(getattr(stats, name, None)) is type(family):
            return {"name": name, "arguments": None if family is model else self._parts[1]} | settings
        raise HepgofError(
            "this model cannot be saved: files hold no code, only distributions that scipy.stats names; "
            "keep the seed and calibrate again instead"
        )

    @classmethod
    def from_stored(cls, name: str, arguments: Mapping[str, Any] | None, **settings: Any) -> "Parametric":
        """What `to_stored` described."""
        family = getattr(stats, name, None)
        if not (name in _MULTIVARIATE or isinstance(family, _UNIVARIATE)) or family is None:
            raise HepgofError(f"the file names the distribution {name!r}, which this scipy does not have")
        return cls(family if arguments is None else family(**arguments), **settings)


@dataclass(frozen=True)
class _Function:
    """A user's function, called with (n, d) events and (P,) values."""

    function: Any
    names: tuple[str, ...]
    in_array: int | None  # how many of the first values it takes as one array

    def __post_init__(self) -> None:
        try:
            signature = inspect.signature(self.function)
        except ValueError:  # a compiled function may not tell
            return
        try:
            signature.bind(
                None, *[None][: self.in_array is not None], **dict.fromkeys(self.names[self.in_array :])
            )
        except TypeError as error:
            raise HepgofError(f"the function does not match free= and fixed=: {error}") from None

    def __call__(self, x: Array, p: Array) -> Array:
        keywords = dict(zip(self.names[self.in_array :], p[self.in_array :], strict=True))
        array = () if self.in_array is None else (p[: self.in_array],)
        with np.errstate(all="ignore"):
            values = np.asarray(self.function(x[:, 0] if x.shape[1] == 1 else x, *array, **keywords), float)
        if values.shape not in ((), (len(x),)):
            raise HepgofError(
                f"the function gave shape {values.shape} for {len(x)} events; give one number each"
            )
        return np.broadcast_to(values, len(x))


def _classic(model: Any) -> Any:
    """The frozen univariate family that equals this distribution, where there is one."""
    if isinstance(model, stats.Normal):
        return stats.norm(model.mu, model.sigma)
    if isinstance(model, stats.Uniform):
        return stats.uniform(model.a, model.b - model.a)
    if type(model) is getattr(stats, "Binomial", None):
        return stats.binom(model.n, model.p)
    if getattr(getattr(model, "dist", None), "name", None) == "poisson_binom":  # whose parameter is a list
        values = np.arange(model.support()[0], model.support()[1] + 1)
        return stats.rv_discrete(values=(values, model.pmf(values)))()
    if type(model) is getattr(stats, "Logistic", None):
        return stats.logistic()
    if type(model).__name__ == "multivariate_normal_frozen" and model.dim == 1:
        return stats.norm(model.mean[0], np.sqrt(model.cov[0, 0]))
    return model


def _distribution_law(model: Any) -> tuple[Distribution, dict[str, Any]]:
    model = _classic(model)
    if isinstance(model, _UNIVARIATE):
        law = family_law(model)
        if getattr(stats, model.name, None) is None and not model.shapes:  # such as rv_histogram
            return _distribution_law(model())
        return law, {"loc": 0} if law.discrete else {}
    if isinstance(getattr(model, "dist", None), _UNIVARIATE):
        law = family_law(model.dist)
        defaults = {"loc": 0} if law.discrete else {"loc": 0, "scale": 1}
        return law, defaults | dict(zip(law.names, model.args, strict=False)) | model.kwds
    if type(model).__name__ == "multivariate_normal_frozen":
        gaussian = Gaussian(model.dim)
        return gaussian, dict(zip(gaussian.names, gaussian.values(model.mean, model.cov), strict=True))
    if callable(model):
        raise HepgofError(
            "freeze this family first, as in multivariate_normal(mean, cov); Parametric(..., free=) then "
            "names the parameters to fit"
        )
    return Frozen(model), {}


def _require_testable(family: Any, names: tuple[str, ...], parameters: Parameters) -> None:
    """Refuse the few families of scipy that are no law on a line, or that no toy could be fitted to."""
    name, free = getattr(family, "name", None), parameters.free
    if name in _CIRCULAR and (free[-2:].any() or tuple(parameters.values[-2:]) != (0, 1)):
        raise HepgofError(
            f"scipy's {name} wraps around a circle, so it needs loc=0 and scale=1; to move it, write its "
            "density as a function, in Parametric(function, box=) with one turn as the box"
        )
    if name in _UNFITTABLE and free.any():
        raise HepgofError(
            f"scipy's {name} is too slow to be fitted to every toy; freeze it, with values for {list(names)}"
        )


def _limited(name: str, low: float, high: float, limits: Any) -> tuple[float, float]:
    try:
        least, most = limits
        low, high = low if least is None else max(low, least), high if most is None else min(high, most)
    except (TypeError, ValueError):
        low = high
    if not low < high:
        raise HepgofError(f"the limits of {name!r} must be (low, high) around allowed values, not {limits!r}")
    return low, high


def _inside(low: float, high: float) -> float:
    """A plain value between two limits."""
    if np.isfinite(low) and np.isfinite(high):
        return (low + high) / 2
    return low + 1 if np.isfinite(low) else high - 1 if np.isfinite(high) else 0.0
