"""A pyhf workspace, evaluated for many parameter values at once. pyhf itself is not needed.

The likelihood is pyhf's default: `histosys` by code 4p, `normsys` by code 4, and the first measurement.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.reference import Reference
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.effects import NOTHING, Effect
from hepgof.model.bins.prediction import Prediction, require_positive
from hepgof.types import Array

# Each modifier's starting value and bounds.
_ALPHA, _FACTOR, _GAMMA = (0.0, -5.0, 5.0), (1.0, 0.0, 10.0), (1.0, 1e-10, 10.0)
_DEFAULTS = dict.fromkeys(("histosys", "normsys"), _ALPHA) | dict.fromkeys(("staterror", "shapesys"), _GAMMA)
_DEFAULTS |= dict.fromkeys(("normfactor", "shapefactor", "lumi"), _FACTOR)
_POWERS = np.arange(1, 7)
_DERIVATIVES = np.array([_POWERS**0, _POWERS, _POWERS * (_POWERS - 1)])
# The value, slope and curvature of each power at +1 and at -1.
_ENDS = np.array(
    [factor * x ** (_POWERS - order) for order, factor in enumerate(_DERIVATIVES) for x in (1.0, -1.0)]
)


@dataclass
class _Parameter:
    kind: str
    start: float
    low: float
    high: float
    fixed: bool = False
    measured: float | None = None
    sigma: float | None = None
    content: float = 0.0  # of the samples that a staterror or shapesys scales
    variance: float = 0.0


class Workspace:
    """The prediction and the parameters of a reference whose source is a workspace."""

    def __init__(self, reference: Reference) -> None:
        if reference.nuisances or reference.auxiliary or reference.expected or reference.size:
            raise HepgofError("a workspace states its own yields and nuisances; give Reference nothing else")
        try:
            self._read(reference.source)
        except HepgofError:
            raise
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise HepgofError(f"the workspace is not valid HistFactory JSON ({error!r})") from None

    def observations(self, data: Any) -> Any:
        """The data by channel: a workspace's observations, or histograms as they are given."""
        if isinstance(data, Mapping) and "channels" in data:
            if "observations" not in data:
                raise HepgofError("the workspace has no observations; map its channels' names to counts")
            data = data["observations"]
        if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
            return {entry["name"]: entry["data"] for entry in data}
        return data

    def _read(self, spec: Mapping[str, Any]) -> None:
        channels = spec["channels"]
        regions = BinLayout({c["name"]: Histogram(np.zeros(len(c["samples"][0]["data"]))) for c in channels})
        settings = {entry["name"]: entry for entry in spec["measurements"][0]["config"]["parameters"]}
        parameters: dict[str, _Parameter] = {}
        nominal: list[float] = []  # a cell for each bin of each sample
        bins: list[int] = []
        shifts, norms, factors = [], [], []
        offsets: dict[tuple[str, str], int] = {}  # of a staterror that several channels share
        sizes: dict[str, int] = {}

        def parameter(name: str, kind: str, index: int | None = None) -> str:
            key = name if index is None else f"{name}[{index}]"
            if key not in parameters:
                given = settings.get(name, {})
                own = {
                    k: given[k][index or 0] for k in ("inits", "bounds", "auxdata", "sigmas") if k in given
                }
                start, *bounds = _DEFAULTS[kind]
                low, high = own.get("bounds", bounds)
                parameters[key] = _Parameter(
                    kind, own.get("inits", start), low, high, given.get("fixed", False)
                )
                parameters[key].measured, parameters[key].sigma = own.get("auxdata"), own.get("sigmas")
            return key

        for channel, (region, part, rows) in zip(channels, regions, strict=True):
            for sample in channel["samples"]:
                values = np.array(sample["data"], float).reshape(part.shape)
                cells = np.arange(len(nominal), len(nominal) + len(values))
                nominal += list(values)
                bins += range(rows.start, rows.stop)
                for modifier in sample["modifiers"]:
                    name, kind, data = modifier["name"], modifier["type"], modifier.get("data")
                    if kind not in _DEFAULTS:
                        raise HepgofError(f"modifier {name!r} has the unknown type {kind!r}")
                    if kind == "histosys":
                        shifts.append(
                            (parameter(name, kind), cells, data["hi_data"] - values, values - data["lo_data"])
                        )
                    elif kind == "normsys":
                        if min(data["hi"], data["lo"]) <= 0:
                            raise HepgofError(
                                f"normsys {name!r} of sample {sample['name']!r} in {region!r} is -100% or "
                                "below; give it a small positive factor, or make it a histosys"
                            )
                        norms.append((parameter(name, kind), cells, data["hi"], data["lo"]))
                    elif kind in ("normfactor", "lumi"):
                        factors.append((parameter(name, kind), cells))
                    else:
                        if kind == "staterror" and (name, region) not in offsets:
                            offsets[name, region] = sizes.get(name, 0)
                            sizes[name] = offsets[name, region] + len(values)
                        for i, value in enumerate(values):
                            key = parameter(name, kind, offsets.get((name, region), 0) + i)
                            factors.append((key, cells[i : i + 1]))
                            parameters[key].content += value
                            parameters[key].variance += data[i] ** 2 if data else 0
        counts: list[float] = []
        for key, p in parameters.items():
            if p.kind in ("staterror", "shapesys"):
                p.fixed |= p.content <= 0 or p.variance <= 0
                p.sigma = None if p.fixed else p.sigma or np.sqrt(p.variance) / p.content
            elif p.kind == "lumi" and not p.sigma and not p.fixed:
                raise HepgofError("the workspace's measurement must give lumi its sigmas")
            elif p.kind in ("histosys", "normsys"):
                p.sigma = 1.0
            if p.kind == "shapesys" and p.sigma and not p.fixed:  # a Poisson constraint is one more bin
                factors.append((key, np.array([len(nominal)])))
                nominal.append(p.sigma**-2)
                bins.append(len(regions) + len(counts))
                counts.append(nominal[-1] if p.measured is None else p.measured)
                p.measured = counts[-1] / nominal[-1]
        effect = _HistFactory(parameters, np.array(nominal), np.array(bins), shifts, norms, factors)
        floating = {key: p for key, p in parameters.items() if not p.fixed}
        values = np.array(
            [
                p.start if not p.sigma else _DEFAULTS[p.kind][0] if p.measured is None else p.measured
                for p in floating.values()
            ]
        )
        require_positive(regions, effect.counts(values[None])[0, : len(regions)])
        self.gaussian = np.array([p.kind != "shapesys" for p in floating.values()])
        precision = np.diag([p.sigma**-2 if p.sigma else 0.0 for p in floating.values()])
        self.auxiliary = Auxiliary(tuple(floating), values, precision)
        size = len(regions) + len(counts)
        self.prediction = Prediction(regions, np.ones(size), np.zeros(size), effect, np.array(counts))


class _HistFactory(Effect):
    """Each cell is (nominal + Σ shifts) × Π norms × Π factors, and a bin is the sum of its cells."""

    def __init__(
        self,
        parameters: dict[str, _Parameter],
        nominal: Array,
        bins: Array,
        shifts: Any,
        norms: Any,
        factors: Any,
    ) -> None:
        index = {key: k for k, key in enumerate(parameters)}
        self.values = np.array([p.start for p in parameters.values()], float)
        self.floating_rows = np.flatnonzero([not p.fixed for p in parameters.values()])
        self.bounds = np.array([[p.low, p.high] for p in parameters.values()], float).reshape(-1, 2)
        self.bounds = self.bounds[self.floating_rows].T
        self.nominal, self.cells = nominal, [np.flatnonzero(bins == i) for i in range(bins.max() + 1)]
        self.to_bins = 1.0 * (bins[:, None] == np.arange(len(self.cells)))
        self.odd, self.even, self.powers = np.zeros((3, len(index), len(nominal)))
        for key, cells, up, down in shifts:
            self.odd[index[key], cells] += (up + down) / 2
            self.even[index[key], cells] += (up - down) / 2
        for key, cells in factors:
            self.powers[index[key], cells] += 1
        self.is_factor = self.powers.any(axis=1)
        self.owner = np.array([index[norm[0]] for norm in norms], np.intp)
        self.owners = 1.0 * (self.owner[:, None] == np.arange(len(index)))
        self.scaled = np.zeros((len(norms), len(nominal)))
        for row, norm in zip(self.scaled, norms, strict=True):
            row[norm[1]] = 1
        hi, lo = np.array([norm[2:] for norm in norms], float).reshape(-1, 2).T
        self.up, self.down = np.log(hi), np.log(lo)
        ends = [hi - 1, lo - 1, hi * self.up, -lo * self.down, hi * self.up**2, lo * self.down**2]
        self.polynomial = np.linalg.solve(_ENDS, np.array(ends))

    def counts(self, nu: Array) -> Array:
        """The expected counts, (B, n)."""
        added, scale = self._parts(self._all(nu))
        return (added * scale) @ self.to_bins

    def log_ratio(self, nu: Array) -> Array:
        return np.log(np.maximum(self.counts(nu), NOTHING))

    def slopes(self, nu: Array) -> Array:
        x = self._all(nu)
        added, scale = self._parts(x)
        cells, inside = added * scale, np.clip(x, -1, 1)
        bend = inside * (30 + inside**2 * (18 * inside**2 - 40)) / 8
        alpha = x[:, self.owner]
        inside = np.clip(alpha, -1, 1)
        within = _horner(self.polynomial * _POWERS[:, None], inside) / (
            1 + inside * _horner(self.polynomial, inside)
        )
        log_slope = np.where(alpha >= 1, self.up, np.where(alpha <= -1, -self.down, within))
        slopes = np.empty((len(x), len(self.cells), x.shape[1]))
        for i, c in enumerate(self.cells):
            slopes[:, i] = scale[:, c] @ self.odd[:, c].T + bend * (scale[:, c] @ self.even[:, c].T)
            slopes[:, i] += (log_slope * (cells[:, c] @ self.scaled[:, c].T)) @ self.owners
            slopes[:, i] += cells[:, c] @ self.powers[:, c].T / np.where(self.is_factor, x, 1)
        counts = cells @ self.to_bins
        return slopes[:, :, self.floating_rows] / np.where(counts > NOTHING, counts, np.inf)[:, :, None]

    def _all(self, nu: Array) -> Array:
        """With the fixed parameters. A factor is never quite 0, so that its slope can be divided out."""
        x = np.tile(self.values, (len(nu), 1))
        x[:, self.floating_rows] = nu
        return np.where(self.is_factor & (x == 0), 1e-60, x)

    def _parts(self, x: Array) -> tuple[Array, Array]:
        bend = np.where(np.abs(x) < 1, x**2 * (15 + x**2 * (3 * x**2 - 10)) / 8, np.abs(x))
        alpha = x[:, self.owner]
        inside = np.clip(alpha, -1, 1)
        logs = np.log(np.maximum(1 + inside * _horner(self.polynomial, inside), NOTHING))
        logs += np.where(alpha > 0, self.up, -self.down) * (alpha - inside)
        factors = np.where(self.is_factor, x, 1)
        scale = np.exp(logs @ self.scaled + np.log(np.abs(factors)) @ self.powers)
        if (factors < 0).any():
            scale *= 1 - 2 * ((factors < 0) @ self.powers % 2)
        return self.nominal + x @ self.odd + bend @ self.even, scale


def _horner(coefficients: Array, x: Array) -> Array:
    total = np.zeros_like(x)
    for coefficient in coefficients[::-1]:
        total = total * x + coefficient
    return total
