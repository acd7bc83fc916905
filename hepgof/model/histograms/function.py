"""A prediction in bins that comes from a function."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.model.auxiliary.measurements import Auxiliary, fit_auxiliary
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.effects import Numeric
from hepgof.model.bins.prediction import Prediction, require_positive
from hepgof.types import Array

_STEP = 1e-6  # of a parameter's size, for derivatives


@dataclass(frozen=True, eq=False)
class BinnedFunction:
    """Expected counts m(x, θ), whose parameters are fitted to the data and again to every toy.

    Args:
        function: Called as function(x, **θ) with the bins' centres, which are (d, ...) for d > 1 axes. It
            gives the count in each bin. One that broadcasts over θ fits toys much faster.
        edges: The bin edges, or a list of them for several axes.
        start: Each free parameter's name and starting value.
        limits: (low, high) by name, with None for an open end.
    """

    source_kind: ClassVar[str] = "histogram"

    function: Callable[..., Any]
    edges: Any
    start: Mapping[str, float]
    _: KW_ONLY
    limits: Mapping[str, Sequence[float | None]] | None = None

    def __post_init__(self) -> None:
        for key in ("edges", "start", "limits"):  # the caller's may change
            object.__setattr__(self, key, copy.deepcopy(getattr(self, key)))

    def predict(self, reference: Reference) -> tuple[Prediction, Auxiliary]:
        """The prediction, with the reference's normalisation nuisances after θ."""
        if reference.expected is not None:
            raise HepgofError("a BinnedFunction predicts its own yield; leave out expected=")
        for nuisance in reference.nuisances:
            if nuisance.has_shape or nuisance.name in self.start:
                raise HepgofError(
                    f"nuisance {nuisance.name!r} of a BinnedFunction must be a norm with its own name"
                )
        free = [Nuisance(name, norm=0.0, measured=value, free=True) for name, value in self.start.items()]
        auxiliary = fit_auxiliary(replace(reference, nuisances=(*free, *reference.nuisances)))
        names, start = auxiliary.names, auxiliary.values
        norms = np.array([sum(n.norm or 0 for n in reference.nuisances if n.name == name) for name in names])
        bounds = np.tile([[-np.inf], [np.inf]], len(names))
        for name, (low, high) in (self.limits or {}).items():
            if name not in self.start:
                raise HepgofError(f"limits names the unknown parameter {name!r}; {suggest(name, self.start)}")
            k = names.index(name)
            bounds[:, k] = -np.inf if low is None else low, np.inf if high is None else high
            if not bounds[0, k] <= start[k] <= bounds[1, k] or low == high is not None:
                raise HepgofError(
                    f"{name!r} starts at {start[k]:g}, which must be within its limits {(low, high)}"
                )
        regions, counts = BinLayout.of(self._histogram), self._one(start)
        regions.refuse(
            ~np.isfinite(counts), "the function gives {value} at its starting values, in {bin}", counts
        )
        require_positive(regions, counts, "the function, at its starting values,")
        steps = _STEP * np.where(start != 0, np.abs(start), 1)
        probes = np.clip(start + 1e3 * steps * np.array([[0], [1], [-2]]), *bounds)
        effect = Numeric(partial(self._counts, norms, self._broadcasts(probes)), steps, bounds)
        prediction = Prediction(regions, np.ones(len(counts)), np.zeros(len(counts)), effect)
        return prediction, replace(auxiliary, starts=bool(free), unranked=frozenset(self.start))

    @cached_property
    def _histogram(self) -> Histogram:
        edges = [self.edges] if np.isscalar(self.edges[0]) else self.edges
        return Histogram(np.zeros([max(len(axis) - 1, 1) for axis in edges]), edges=edges)

    @cached_property
    def _centres(self) -> Array:
        grids = np.meshgrid(*((axis[1:] + axis[:-1]) / 2 for axis in self._histogram.edges), indexing="ij")
        return grids[0] if len(grids) == 1 else np.stack(grids)

    def _one(self, theta: Array) -> Array:
        counts = np.asarray(self.function(self._centres, **dict(zip(self.start, theta, strict=False))), float)
        if counts.shape not in ((), self._histogram.shape):
            raise HepgofError(
                f"the function gives shape {counts.shape} for bins of shape {self._histogram.shape}"
            )
        return np.broadcast_to(counts, self._histogram.shape).ravel()

    def _many(self, theta: Array) -> Array:
        shape = self._histogram.shape
        columns = theta.T.reshape(theta.shape[1], len(theta), *(1,) * len(shape))
        counts = self.function(self._centres, **dict(zip(self.start, columns, strict=False)))
        return np.broadcast_to(counts, (len(theta), *shape)).reshape(len(theta), -1)

    @np.errstate(all="ignore")
    def _broadcasts(self, probes: Array) -> bool:
        try:
            return np.allclose(self._many(probes), [self._one(theta) for theta in probes], rtol=1e-10, atol=0)
        except Exception:  # whatever a function of scalars does with arrays
            return False

    def _counts(self, norms: Array, broadcasts: bool, theta: Array) -> Array:
        counts = self._many(theta) if broadcasts else np.array([self._one(row) for row in theta])
        return counts * np.exp(theta @ norms)[:, None]
