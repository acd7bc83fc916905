"""Features on a common scale, whatever their units, tails and sentinel values."""

from dataclasses import dataclass

import numpy as np

from hepgof.types import Array

_DISCRETE = 20  # a feature with this many distinct values or fewer is scaled by rank
_TURNS = (2 * np.pi, 360.0)  # in radians and in degrees


@dataclass(frozen=True, eq=False)
class Scaling:
    """Centres and widths from a sample of the reference. They are blind to spikes such as -999."""

    center: Array
    width: Array
    levels: tuple[Array | None, ...]  # the values of each discrete feature
    low: Array  # the sample's range, in standard units
    high: Array
    linear: float = 5.0  # widths from the centre, beyond which distances count logarithmically

    @classmethod
    def of(cls, x: Array) -> "Scaling":
        """The scaling of these events."""
        rows = []
        levels: list[Array | None] = []
        for column in x.T:
            distinct, ranks = np.unique(column, return_inverse=True)
            if len(distinct) <= min(_DISCRETE, len(column) / 2):
                levels.append(distinct)
                column, center, width = ranks, float(ranks.mean()), max(float(ranks.std()), 0.25)
            else:
                levels.append(None)
                center, width = _center_and_width(column, distinct)
            rows.append((center, width, (column.min() - center) / width, (column.max() - center) / width))
        center, width, low, high = np.array(rows).T
        return cls(center, width, tuple(levels), low, high)

    def standard(self, x: Array) -> Array:
        """Distances from the centre in widths, kept within one width of the sample's range."""
        x = x.copy("K")
        for j, levels in enumerate(self.levels):
            if levels is not None:  # a value that was never seen is half a step or more from the others
                ranks = np.searchsorted(levels, x[:, j], "left") + np.searchsorted(levels, x[:, j], "right")
                x[:, j] = (ranks - 1) / 2
        return np.clip((x - self.center) / self.width, self.low - 1, self.high + 1)

    def __call__(self, x: Array) -> Array:
        """The standard features, with their tails compressed."""
        return self.compressed(self.standard(x))

    def compressed(self, z: Array) -> Array:
        """Compress the tails of standard features, in place."""
        far = np.abs(z) > self.linear
        z[far] = np.sign(z[far]) * (self.linear + np.log1p(np.abs(z[far]) - self.linear))
        return z


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Scaled features. An angle that fills a turn, in radians or degrees, lies on a circle instead."""

    scaling: Scaling
    angles: list[tuple[int, float, float]]  # the feature, radians per unit, and the circle's radius

    @classmethod
    def of(cls, x: Array) -> "Coordinates":
        """The coordinates for these events."""
        angles = []
        for j, column in enumerate(x.T if x.shape[1] > 1 else ()):
            for turn in _TURNS:
                if 1 - max(0.01, min(0.1, 10 / len(x))) < np.ptp(column) / turn < 1.0001:
                    unit = 2 * np.pi / turn
                    spread = np.sqrt(1 - np.abs(np.exp(1j * unit * column).mean()) ** 2)
                    angles.append((j, unit, 1 / max(float(spread), 0.3)))
        return cls(Scaling.of(x), angles)

    @property
    def features(self) -> Array:
        """The feature behind each coordinate."""
        return np.array([*range(len(self.scaling.center)), *(j for j, _, _ in self.angles)])

    def __call__(self, x: Array) -> Array:
        return self.placed(x, self.scaling(x))

    def placed(self, x: Array, z: Array) -> Array:
        """The coordinates of events whose scaled features are `z`, which it changes."""
        for j, unit, radius in self.angles:
            z[:, j] = radius * np.cos(unit * x[:, j])
        return np.column_stack([z, *(radius * np.sin(unit * x[:, j]) for j, unit, radius in self.angles)])


def _center_and_width(column: Array, distinct: Array) -> tuple[float, float]:
    """The median and a trimmed standard deviation, without values that lie far outside the others."""
    first, third = np.quantile(distinct, [0.25, 0.75])  # a spike counts once here
    reach = 6 * (third - first)
    core = column[(column >= first - reach) & (column <= third + reach)]
    return float(np.median(core)), float(core.std()) or 1.0


def squared_distances(x: Array, y: Array) -> Array:
    """|x_i - y_j|² for scaled features."""
    squares = x @ (-2 * y.T)
    squares += (x**2).sum(axis=1)[:, None]
    squares += (y**2).sum(axis=1)
    return np.maximum(squares, 0, out=squares)


def typical_distances(x: Array, levels: list[float]) -> Array:
    """Quantiles of the distance between distinct events, from the first few hundred of a shuffled sample."""
    squares = squared_distances(x[:400], x[:400])
    squares = squares[squares > 1e-12]
    return np.sqrt(np.quantile(squares, levels)) if len(squares) else np.ones(len(levels))
