"""Finding the variations that move a sharp feature, such as an energy scale on a peak, from their bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hepgof.model.bins.axis import Axis
from hepgof.model.bins.variations import Varied, lagrange
from hepgof.types import Array

_STEPS = 6  # of Gauss and Newton; shifts of many bins need several
_EXPLAINED = 0.3  # the least share of a variation's χ² that a shift must explain
_SIGNIFICANT = 8  # Fisher's F for that: beyond the 99th percentile from 8 spare bins on
_RATE_WIDTH = 0.2  # a prior on the change of rate, which on an exponential cannot be told from a shift
_SMALL = 0.1  # a root mean square change, at which two variations' cross term is 1% at 1σ
_FAR = 2.5  # sigmas at which a parabola is compared with the shift
_MATTERS = 0.3  # the χ² between them, below which the parabola stays


@dataclass(frozen=True, eq=False)
class Shift:
    """A variation as a displacement, a change of rate, and what those leave unexplained."""

    varied: Varied
    displacement: Array  # (n + 1,): of each edge, at the up variation
    log_rates: dict[int, float]  # by side
    rest: dict[int, Array]  # by side, (L, n): the varied contents at the nominal's rate, less the displaced


def shifts_along(axis: Axis, values: Array, weight: Array, variations: Sequence[Varied]) -> list[Shift]:
    """The variations that are shifts along this axis; none where a parabola in log r describes them all."""
    found = (_fit(axis, values, weight, varied) for varied in variations if not varied.reweighted)
    shifts = [shift for shift in found if shift is not None]
    return shifts if shifts and _beyond_parabola(axis, values, shifts) > _MATTERS else []


def _moved(axis: Axis, values: Array, displacements: Array) -> Array:
    contents = np.broadcast_to(values[axis.cells], (len(displacements), *axis.cells.shape))
    return axis.displaced(displacements)(contents)


def _fit(axis: Axis, values: Array, weight: Array, varied: Varied) -> Shift | None:
    """Least squares for a displacement α + β x and a rate for each side, in all but the end bins."""
    signs, nominal = np.array(list(varied.ends)), values[axis.cells]
    ends = np.stack([end.values[axis.cells] for end in varied.ends.values()])
    if not nominal[:, 1:-1].any() or not (ends - nominal)[..., 1:-1].any():
        return None
    x, width = axis.edges.clip(*axis.edges[[1, -2]]), np.diff(axis.edges).min()
    basis = width * np.stack([np.ones(len(x)), (x - x.mean()) / np.ptp(x)])
    errors = np.sqrt((np.maximum(ends, nominal) + 1) * (1 + weight[axis.cells]))

    smooth = _beyond_smooth(axis, nominal, ends, errors)

    def residuals(points: Array) -> Array:
        moved = _moved(axis, values, ((points[:, :2] @ basis)[:, None] * signs[:, None]).reshape(-1, len(x)))
        rates = np.exp(points[:, 2:, None, None].clip(-10, 10))
        pulls = (moved.reshape(len(points), *ends.shape) * rates - ends) / errors
        return np.hstack([pulls[..., 1:-1].reshape(len(points), -1), points[:, 2:] / _RATE_WIDTH])

    point, size = np.zeros(2 + len(signs)), 2 + len(signs)
    point[2:] = np.log(np.maximum(ends.sum(axis=(1, 2)), 1e-100) / nominal.sum())
    before = after = (residuals(point[None]) ** 2).sum()
    for _ in range(_STEPS):
        rows = residuals(point + np.vstack([np.zeros(size), 1e-6 * np.eye(size)]))
        step = np.linalg.lstsq((rows[1:] - rows[0]).T / 1e-6, -rows[0], rcond=1e-6)[0]
        trials = point + np.array([[0], [0.3], [1], [2]]) * step
        sums = (residuals(trials) ** 2).sum(axis=1)
        point, after, last = trials[sums.argmin()], sums.min(), after
        if after > 0.99 * last:
            break
    before = min(before, smooth)
    spare = (np.maximum(ends, nominal)[..., 1:-1] > 0).sum() - 2
    if after >= (1 - _EXPLAINED) * before or (before - after) / 2 * spare <= _SIGNIFICANT * after:
        return None
    displacement, ends = point[:2] @ basis, ends / np.exp(point[2:, None, None])
    # Events cross an outer edge that is a cut, and none cross that of an overflow bin.
    closed = displacement * np.pad(np.ones(len(x) - 2), 1)
    shut, crossed = (_moved(axis, values, signs[:, None] * own) for own in (closed, displacement))
    for end in (0, -1):
        flux, wanted = (crossed - shut)[..., end], (ends - shut)[..., end]
        displacement[end] *= np.clip((flux * wanted).sum() / max((flux**2).sum(), 1e-100), 0, 2)
    rest = ends - _moved(axis, values, signs[:, None] * displacement)
    sides = list(varied.ends)
    return Shift(
        varied, displacement, dict(zip(sides, point[2:], strict=True)), dict(zip(sides, rest, strict=True))
    )


def _beyond_smooth(axis: Axis, nominal: Array, ends: Array, errors: Array) -> float:
    """The χ² that a quadratic factor leaves of a small variation, which then is no shift; else infinity."""
    changes, sizes = (ends - nominal)[..., 1:-1], nominal[:, 1:-1]
    if (changes**2 / (sizes + 1)).sum() > _SMALL**2 * len(ends) * sizes.sum():
        return np.inf
    x = (axis.edges[1:-2] + axis.edges[2:-1]) / 2
    powers, total = np.vander((x - x.mean()) / np.ptp(x), 3), 0.0
    for change, error in zip(changes, errors[..., 1:-1], strict=True):
        design, pulls = ((sizes / error)[..., None] * powers).reshape(-1, 3), (change / error).ravel()
        total += ((pulls - design @ np.linalg.lstsq(design, pulls, rcond=None)[0]) ** 2).sum()
    return total


def _beyond_parabola(axis: Axis, values: Array, shifts: Sequence[Shift]) -> float:
    """The largest χ² between the displaced contents and parabolas through them, singly or all at once."""
    own, nominal = np.stack([shift.displacement for shift in shifts]), values[axis.cells]
    points = np.vstack([_FAR * np.eye(len(own)), np.sign(own @ own[0])])
    points = np.vstack([points, -points])
    truth = _moved(axis, values, points @ own).clip(0)
    floor = 0.1  # events, which keep the logarithms finite
    up, down = (np.log((_moved(axis, values, s * own).clip(0) + floor) / (nominal + floor)) for s in (1, -1))
    logs = np.tensordot(lagrange(points), up, 1) + np.tensordot(lagrange(-points), down, 1)
    parabola = (nominal + floor) * np.exp(logs.clip(-20, 20)) - floor
    return float(((parabola - truth) ** 2 / (truth + 1))[..., 1:-1].sum(axis=(1, 2)).max())
