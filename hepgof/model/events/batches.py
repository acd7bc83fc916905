"""A batch of toys of events, and the ways in which methods read it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from hepgof.model.cells import Cells
from hepgof.model.events.base import Events
from hepgof.model.sampling import loops
from hepgof.model.sampling.drifting import keys_of
from hepgof.model.sampling.sampler import Picks, key_of
from hepgof.model.views.points import Moment, PointBatch
from hepgof.numerics.drifting import Drifting
from hepgof.numerics.likelihood import Likelihood, invert
from hepgof.numerics.ragged import Ragged
from hepgof.types import Array

_NO_INTS, _NO_FLOATS = np.empty(0, np.int32), np.empty(0)


@dataclass(frozen=True, eq=False)
class EventBatch(PointBatch):
    """Each toy's data and its reference, both in terms of the model's pool.

    Methods that pass no `cells` get one float32 entry for each event of the pool.
    """

    model: Events
    at: Array  # parameter values from which fits start
    chosen: Picks | Ragged | None  # rows of the pool that leave the reference, and are the data
    extra: Ragged | None = None  # data from outside the pool
    injected: bool = False  # `extra` adds to the chosen rows, and does not take their place as the data

    @property
    def picks(self) -> Ragged | None:
        """The data that are rows of the pool, if any."""
        return self._rows if self.extra is None or self.injected else None

    @property
    def removed(self) -> Ragged:
        """The pool's rows that are not in the toy's reference."""
        return Ragged(_NO_INTS, np.zeros(len(self) + 1, np.int64)) if self.model.exact else self._rows

    @property
    def stay(self) -> Array | float:
        """The factor on the weights of the other rows."""
        return self.chosen.sampler.stay if isinstance(self.chosen, Picks) else 1.0

    @property
    def _rows(self) -> Ragged:
        if self.chosen is None:
            return Ragged(_NO_INTS, np.zeros(len(self) + 1, np.int64))
        return self.chosen.rows if isinstance(self.chosen, Picks) else self.chosen

    @cached_property
    def events(self) -> Ragged:
        """Each toy's data, with all columns."""
        if self.picks is None:
            assert self.extra is not None
            return self.extra
        own = Ragged(self.model.pool.x[self.picks.values], self.picks.offsets)
        return own if self.extra is None else own.joined(self.extra)

    @property
    def counts(self) -> Array:
        """The number of data events in each toy."""
        return np.sum([part.counts for part in (self.picks, self.extra) if part is not None], axis=0)

    def data(self, cells: Cells | None = None) -> Array:
        """(B, cells): the data's counts. Without `cells`, the `extra` events are not among them."""
        out = self._zeros(cells)
        if self.picks is not None:
            loops.add_picks(out, self.picks.values, self.picks.offsets, *_placed(cells), _NO_FLOATS)
        if self.extra is not None and cells is not None:
            rows = np.arange(len(self.extra.values), dtype=np.int32)
            placed = Cells.of(self.extra.values, cells.size, cells.locate)
            loops.add_picks(out, rows, self.extra.offsets, *_placed(placed), _NO_FLOATS)
        return out

    def reference(self, cells: Cells | None = None, of: Moment = "weights") -> Array:
        """(B, cells): the nominal reference's signed weights, its mass, or its squared weights."""
        return self._reference(cells, of, self.scale ** (2 if of == "squares" else 1))

    @cached_property
    def fitted(self) -> Array:
        """(B, parameters): the nuisances fitted to each toy's events and auxiliary data; NaN on failure."""
        model, response = self.model, self.model.response
        if not response.size:
            return np.empty((len(self), 0))
        step = max(256, 2**17 // len(self))
        rows = [slice(start, start + step) for start in range(0, len(model.pool), step)]
        blocks = [(points, model.columns[points]) for points in rows]
        yields = self.reference(of="yields")
        difference = self.data() - (yields if model.pool.positive is None else self.reference())
        excess = sum((difference[:, points] @ columns).astype(np.float64) for points, columns in blocks)
        if self.extra is not None:
            excess = excess + segment_sums(response.columns(self.extra.values), self.extra.offsets)
        center, precision = self.constraint.center, self.constraint.precision
        likelihood = Likelihood(np, blocks, yields, excess, response.curved, center, precision)
        found = likelihood.fit(
            np.tile(self.at, (len(self), 1)), invert(model.hessian(self.at)), not self.at.any()
        )
        return np.where(found.converged[:, None], found.x, np.nan)

    def ratios(self) -> Array:
        """(B, N): r(x; ν) of the pool's events, at each toy's fitted nuisances."""
        return np.exp(self.model.response.powers(self.fitted).astype(np.float32) @ self.model.columns.T)

    def prediction(self) -> Array:
        return self.reference() * self.ratios()

    @cached_property
    def scale(self) -> Array:
        """What brings each toy's reference back to the yield, where one is stated."""
        if not self.model.normalised:
            return np.ones(len(self))
        return self.model.total / self._reference(self.model.one_cell, "weights", np.ones(len(self)))[:, 0]

    def _zeros(self, cells: Cells | None) -> Array:
        if cells is None:
            return np.zeros((len(self), len(self.model.pool)), np.float32)
        return np.zeros((len(self), cells.size))

    def _reference(self, cells: Cells | None, of: str, scale: Array) -> Array:
        pool, out = self.model.pool, self._zeros(cells)
        removed = self.removed.values, self.removed.offsets
        redrawn = of == "weights" and self.toys is not None and pool.positive is not None
        if redrawn and self.toys is not None and pool.positive is not None and not self.model.exact:
            key, sizes = key_of(self.model.seed, "signs"), np.abs(pool.weights) * self.stay
            first, own = 0, np.empty((0, 0), np.uint32)
            if isinstance(self.toys, Drifting):
                own = keys_of(self.toys, "signs", len(pool))
            else:
                first = self.toys[0]
            loops.add_signed(out, key, first, own, *removed, *_placed(cells), sizes, pool.positive)
        else:  # an exact reference's toys are drawn from the mass, so they are compared with it
            of = "yields" if redrawn or (of == "weights" and pool.positive is None) else of
            kept = self.chosen.sampler.kept if isinstance(self.chosen, Picks) else {}
            if of not in kept:
                values = (pool.yields if of == "yields" else pool.weights) * self.stay
                kept[of] = values**2 if of == "squares" else values, WeakKeyDictionary()
            values, totals = kept[of]
            if cells is None:
                loops.spread(out, values.astype(np.float32), scale, *removed)
                return out
            if cells not in totals:
                sums = cells.sums(values)
                totals[cells] = sums, sums if values.min() >= 0 else cells.sums(np.abs(values))
            sums, sizes = totals[cells]
            loops.add_picks(out, *removed, *_placed(cells), values)
            np.subtract(sums, out, out=out)
            out *= np.abs(out) > 1e-11 * sizes  # an emptied cell holds 0, not what rounding leaves
        out *= scale.astype(out.dtype)[:, None]
        return out


def segment_sums(rows: Array, offsets: Array) -> Array:
    """The sum of each toy's rows, in float64."""
    return np.stack([rows[start:stop].sum(axis=0, dtype=np.float64) for start, stop in pairwise(offsets)])


def _placed(cells: Cells | None) -> tuple[Array, Array]:
    return (_NO_INTS, _NO_FLOATS) if cells is None else (cells.cell, cells.upper)
