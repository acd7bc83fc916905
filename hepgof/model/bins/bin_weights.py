"""The weight s of the simulated events in each bin, from its sums and from its neighbours'."""

import numpy as np

from hepgof.model.bins.variations import Sums
from hepgof.types import Array

_THIN = 25  # effective events, below which single events can decide a bin's variance
# Other events of a like weight, to which a kernel reaches. With 6, X² rejected 10% where a coarse spectrum
# fades out under a finely simulated peak; with 20 it holds 5%.
_COMPANY = 20
_JUMP = 3  # times the s around it, from which a bin holds heavier events; at 6, heavy tails lose the level
_LONGEST_RUN = 4  # of such bins side by side; in longer ones the heavier kind is plentiful
_MOST_PAIRS = 2**21  # of bins, looked at in one histogram
_TINY = 1e-100


def weights_of_bins(sums: Sums) -> Array:
    """s of one histogram's bins; 0 in one that is stated to be exact.

    A bin's own s = variance / value misses the heavy events that it could have had and has not, and then the
    data exceed it by far more than its error. So s is taken from the bin together with a share of the thin
    events around it. A rise from s to s' counts by the share 1 - s / s', since a small one is mostly chance
    and taking each in full would overstate the errors. Equal weights, and histograms of well filled bins, are
    left as they are.
    """
    variances = sums.variances
    sizes = np.maximum(sums.values, np.sqrt(variances))
    own, filled = variances / np.maximum(sizes, _TINY), variances > 0
    if not filled.any():
        return own
    weights = np.full(len(own), own.max())
    if np.ptp(own[filled]) > 1e-9 * own.max():
        lumps, squares = _lumps(sizes, variances, own)
        more = _spread(np.where(lumps > 0, lumps, sizes), np.where(lumps > 0, squares, variances), lumps > 0)
        pooled = np.maximum((variances + more[1]) / np.maximum(sizes + more[0], _TINY), _TINY)
        weights = np.where(pooled > own, own + (pooled - own) ** 2 / pooled, pooled)
        weights = np.where(filled, weights, np.maximum(weights, typical_weights(sums.values, variances)))
    return np.where(~filled & (sums.values > 0), 0, weights)


def typical_weights(values: Array, variances: Array) -> Array:
    """For each bin of a vector, the weight s of it and its neighbours, as many as hold `_THIN` events."""
    size = np.maximum(values, np.sqrt(variances))
    if not variances.any():
        return np.zeros_like(values)
    events = np.cumsum(np.minimum(size**2 / np.where(variances > 0, variances, np.inf), _THIN))
    before = np.append(0, events[:-1])
    start = np.maximum(np.searchsorted(before, before - _THIN, "right") - 1, 0)
    stop = np.minimum(np.searchsorted(events, events + _THIN), len(values) - 1) + 1
    # Each window is summed on its own, since differences of running sums would lose a steep spectrum's tail.
    windows, which = np.unique(np.column_stack([start, stop]), axis=0, return_inverse=True)
    parts = np.pad(np.column_stack([values, variances]), ((0, 1), (0, 0)))
    total, squares = np.add.reduceat(parts, windows.ravel())[::2][which.ravel()].T
    return squares / np.maximum(np.maximum(total, np.sqrt(squares)), _TINY)


def bin_weights(values: Array, variances: Array, typical: Array) -> Array:
    """s = variance / value. A bin of few events may have missed heavy ones, so it leans to `typical`."""
    own = variances / np.maximum(np.maximum(values, np.sqrt(variances)), _TINY)
    known = np.clip(values / np.maximum(own * _THIN, _TINY), 0, 1)
    return own + (1 - known) * np.maximum(typical - own, 0)


def _lumps(sizes: Array, variances: Array, weights: Array) -> tuple[Array, Array]:
    """The sums of the heavy events in bins whose s stands out from the bins around them; 0 in others.

    The light events' s is the morphological opening of s, which keeps steps and slopes and removes spikes.
    Their content is interpolated from the other bins.
    """
    rows, window = np.flatnonzero(variances > 0), np.lib.stride_tricks.sliding_window_view
    eroded = window(np.pad(weights[rows], _LONGEST_RUN, "edge"), _LONGEST_RUN + 1).min(axis=1)
    light = window(eroded, _LONGEST_RUN + 1).max(axis=1)
    heavy, (lumps, squares) = weights[rows] > _JUMP * light, np.zeros((2, len(sizes)))
    plain, rows = rows[~heavy], rows[heavy]
    below = np.minimum(np.exp(np.interp(rows, plain, np.log(sizes[plain]))), sizes[rows])
    squares[rows] = variances[rows] - light[heavy] * below
    lumps[rows] = np.maximum(sizes[rows] - below, np.sqrt(squares[rows]))
    return lumps, squares


def _spread(sizes: Array, variances: Array, lumps: Array) -> list[Array]:
    """The sums that each bin gains from a kernel estimate of where else thin events could have been.

    Each kernel is Student's t with 3 degrees of freedom, as wide as the distance to other events at least as
    heavy (Breiman, Meisel and Purcell, Technometrics 19 (1977) 135). A plentiful process thus stays in its
    own bins. One of N events has a share of about 1 / N where none of them is (Good, Biometrika 40 (1953)
    237), and that is spread evenly if they are few.
    """
    weights = variances / np.maximum(sizes, _TINY)
    events = sizes / np.maximum(weights, _TINY)
    thin = np.flatnonzero((variances > 0) & (events < _THIN))
    reach = min(len(sizes), max(_MOST_PAIRS // max(len(thin), 1) // 2, 1))
    distance = np.arange(1, reach + 1)
    beside = thin[:, None] + np.multiply.outer([-1, 1], distance)[:, None]
    inside, beside = (beside >= 0) & (beside < len(sizes)), beside.clip(0, len(sizes) - 1)
    like = np.minimum(variances[beside] / weights[thin, None] ** 2, events[beside]) * inside
    company = np.cumsum(like.sum(axis=0), axis=1)
    width = (company < _COMPANY).sum(axis=1) + np.minimum(_COMPANY / (company[:, 0] + _TINY), 1)
    kernel = (1 + (distance / width[:, None]) ** 2 / 3) ** -2 * inside
    kernel /= 1 + kernel.sum(axis=(0, 2))[:, None]
    kind = company[:, -1] + events[thin]
    kernel += (lumps[thin] / (1 + kind) / (1 + (kind / _THIN) ** 4) / len(sizes))[:, None] * inside
    return [
        np.bincount(beside.ravel(), (kernel * own[thin, None]).ravel(), len(sizes))
        for own in (sizes, variances)
    ]
