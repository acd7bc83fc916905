"""Each toy's simulated reference, in the cheapest form that describes it."""

from dataclasses import dataclass

import numpy as np

from hepgof.model.events.batches import EventBatch
from hepgof.numerics.ragged import Ragged
from hepgof.types import Array


@dataclass(frozen=True, eq=False)
class ToyWeights:
    """The pool's weights `common` without each toy's `removed` rows, or else (B, N) weights of its `own`."""

    size: Array  # (B,): the effective number of events
    common: Array
    removed: Ragged
    own: Array | None

    @classmethod
    def of(cls, batch: EventBatch) -> "ToyWeights":
        """The weights of this batch, at each toy's fitted nuisances."""
        if cls not in batch.shared:
            model, rows, own = batch.model, batch.removed, None
            total, squares = (batch.reference(model.one_cell, of)[:, 0] for of in ("weights", "squares"))
            first = np.diff(rows.values, prepend=-1) != 0  # an event that stands several times leaves once
            first[rows.offsets[:-1][rows.counts > 0]] = True
            rows = Ragged(rows.values[first], np.append(0, first.cumsum())[rows.offsets])
            if model.reshapes:
                own = batch.reference() * batch.ratios()
            elif model.pool.positive is not None:
                own = batch.reference()
            size = np.maximum(total**2 / np.where(squares > 0, squares, np.inf), 1)
            batch.shared[cls] = cls(size, model.pool.weights * batch.stay, rows, own)
        return batch.shared[cls]
