"""Simple rivals of the default search, for unweighted events. As methods, they meet the same toys."""

from dataclasses import dataclass

import numba
import numpy as np
from scipy import special, stats
from scipy.spatial.distance import pdist, squareform

from hepgof.method import Method, Statistic, Values

_MOST_EXACT = 2500  # events, up to which the MMD takes every pair
_WAVES = 128  # random Fourier features of each kernel, beyond that
_TAILS = np.array([0.002, 0.01, 0.03, 0.06])
_LEVELS = np.concatenate([_TAILS, np.arange(1, 10) / 10, 1 - _TAILS[::-1]])  # of a box's edges


@dataclass(frozen=True)
class Rival(Method):
    """A test whose statistic is one of the classes below."""

    statistic: type

    def freeze(self, model):
        return self.statistic(model.points())


class OneByOne(Statistic):
    """A statistic of two samples, computed toy by toy on `coded` events."""

    matched = True

    def __init__(self, points):
        self.points = points
        self.x = self.coded(points.x)

    def coded(self, x):
        return x

    def __call__(self, batch):
        toys, rows = self.points.read(batch), []
        for k in range(len(toys)):
            data, removed = (r.values[r.offsets[k] : r.offsets[k + 1]] for r in (toys.events, toys.removed))
            rows.append(self.of(np.delete(self.x, removed, axis=0), self.coded(data)))
        return Values(np.array(rows))


class Trees(OneByOne):
    """LightGBM, trained on each half and applied to the other: the best cut on its score, and its AUC."""

    channels = ("cut", "AUC")

    def of(self, reference, data):
        import lightgbm

        rng = np.random.default_rng(0)
        reference = rng.permutation(reference)[: 5 * len(data)]
        x, label = (
            np.vstack([reference, rng.permutation(data)]),
            np.repeat([0, 1], [len(reference), len(data)]),
        )
        settings = {
            "objective": "binary",
            "num_leaves": 15,
            "learning_rate": 0.15,
            "max_bin": 63,
            "verbose": -1,
        }
        settings |= {"bin_construct_sample_cnt": 10_000, "force_col_wise": True}
        ranks, half = np.empty(len(x)), np.arange(len(x)) % 2 == 0
        for train in (half, ~half):
            model = lightgbm.train(settings, lightgbm.Dataset(x[train], label[train]), 30)
            ranks[~train] = stats.rankdata(model.predict(x[~train])) / (~train).sum()
        chosen = [label[ranks > 1 - share] for share in (0.001, 0.003, 0.01, 0.03, 0.1)]
        z = np.corrcoef(ranks, label)[0, 1] * len(x) ** 0.5
        return max(_excess(part.sum(), len(part), label.mean()) for part in chosen), z * abs(z)


class Boxes(OneByOne):
    """The box with the largest excess in up to four features, by a beam search of width 8."""

    channels = ("box",)

    def __init__(self, points):
        self.edges = np.quantile(points.set_aside, _LEVELS, axis=0).T
        super().__init__(points)

    def coded(self, x):
        return np.column_stack([*map(np.searchsorted, self.edges, x.T)]).astype(np.uint8)

    def of(self, reference, data):
        x, label = np.vstack([reference, data]), np.repeat([0, 1], [len(reference), len(data)])
        boxes, best, share = [np.arange(len(x))], 0.0, label.mean()
        for depth in range(4):
            cuts = {cut[0]: (rows, *cut[1:]) for rows in boxes for cut in _cuts(x, label, rows, share)}
            best, kept = max(best, *cuts), sorted(cuts, reverse=True)[: 8 * (depth < 3)]
            boxes = [_within(x, *cuts[t]) for t in kept]
        return [best]


@numba.njit
def _excess(data, both, share):
    """The binomial likelihood ratio for more than this share of data."""
    if data <= share * both:
        return 0.0
    rest = both - data
    return 2 * (data * np.log(data / both / share) + rest * np.log((rest + 1e-12) / both / (1 - share)))


@numba.njit
def _cuts(x, label, rows, share):
    """(t, feature, first bin, last bin) of each feature's best interval."""
    features, bins = x.shape[1], _LEVELS.size + 1
    counts, found = np.zeros((features, bins, 2)), np.zeros((features, 4))
    for row in rows:
        for j in range(features):
            counts[j, x[row, j], label[row]] += 1
    for j in range(features):
        for first in range(bins):
            data = both = 0.0
            for last in range(first, bins):
                data += counts[j, last, 1]
                both += counts[j, last, 0] + counts[j, last, 1]
                t = _excess(data, both, share)
                if t > found[j, 0]:
                    found[j] = t, float(j), float(first), float(last)
    return found


def _within(x, rows, feature, first, last):
    values = x[:, int(feature)][rows]
    return rows[(values >= first) & (values <= last)]


class SecondMoments(OneByOne):
    """The squared pulls of all second moments: the largest, and their sum."""

    channels = ("largest", "sum")

    def __init__(self, points):
        self.centre, self.width = points.x.mean(axis=0), points.x.std(axis=0)
        super().__init__(points)
        self.variance = (self.x**2).T @ self.x**2 / len(self.x) - (self.x.T @ self.x / len(self.x)) ** 2

    def coded(self, x):
        return (x - self.centre) / self.width

    def of(self, reference, data):
        change = data.T @ data / len(data) - reference.T @ reference / len(reference)
        pulls = np.triu(change**2 / self.variance) / (1 / len(data) + 1 / len(reference))
        return pulls.max(), pulls.sum()


class Fuse(Statistic):
    """MMD-FUSE (Biggs, Schrab and Gretton, arXiv:2306.08777): a soft maximum of normalised MMDs.

    Gaussian and Laplace kernels have ten widths each, from half the 5% quantile of the distances to twice the
    95% one. Large samples take random Fourier features in place of all pairs.
    """

    channels = ("MMD-FUSE",)
    matched = True

    def __init__(self, points):
        self.points, self.exact, self.kernels = points, len(points) <= _MOST_EXACT, []
        x, rng = points.x if self.exact else points.set_aside[:500], np.random.default_rng(0)
        for metric, power, spectrum in (
            ("euclidean", 2, rng.standard_normal),
            ("cityblock", 1, rng.standard_cauchy),
        ):
            distances = pdist(x, metric).astype(np.float32)
            low, high = np.quantile(distances[:: 1 + len(distances) // 100_000], [0.05, 0.95]).tolist()
            for width in np.linspace(low / 2, 2 * high, 10).tolist():
                pairs = np.exp(-np.minimum((distances / width) ** power / power, 30))
                waves = (spectrum((x.shape[1], _WAVES // 2)) / width).astype(np.float32)
                self.kernels.append((squareform(pairs) if self.exact else waves, np.sqrt((pairs**2).mean())))

    def __call__(self, batch):
        toys = self.points.read(batch)
        n, m = toys.counts, len(self.points) - toys.removed.counts
        mmds = self._all_pairs(toys, n, m) if self.exact else self._waves(toys, n, m)
        scaled = np.minimum(n, m) * np.array(list(mmds)) / np.array([[norm] for _, norm in self.kernels])
        return Values(special.logsumexp(scaled, axis=0)[:, None])

    def _all_pairs(self, toys, n, m):
        """The unbiased MMD², where the data are among the points."""
        y = toys.data()
        for kernel, _ in self.kernels:
            yy, sums = ((y @ kernel) * y).sum(axis=1, dtype=float), kernel.sum(axis=0, dtype=float)
            xy = y @ sums - yy
            yield yy / (n * (n - 1)) + (sums.sum() - 2 * xy - yy) / (m * (m - 1)) - 2 * xy / (n * m)

    def _waves(self, toys, n, m):
        reference = (toys.reference() > 0).astype(np.float32)
        signed = toys.data() / n[:, None].astype(np.float32) - reference / m[:, None].astype(np.float32)
        x, extra = self.points.x.astype(np.float32), toys.extra
        for waves, _ in self.kernels:
            change = signed @ _features(x, waves)
            for k in range(len(toys) if extra is not None else 0):
                own = extra.values[extra.offsets[k] : extra.offsets[k + 1]].astype(np.float32)
                change[k] += _features(own, waves).sum(axis=0) / n[k]
            yield (change**2).sum(axis=1) / waves.shape[1] - 1 / n - 1 / m


def _features(x, waves):
    phases = x @ waves
    return np.hstack([np.cos(phases), np.sin(phases)])
