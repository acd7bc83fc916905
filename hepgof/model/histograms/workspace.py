"""A pyhf workspace as a prediction in bins, with its first measurement. pyhf itself is not needed."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.reference import Reference
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.bins.bin_layout import BinLayout
from hepgof.model.bins.prediction import Prediction, require_positive
from hepgof.model.histograms.histfactory import Cells, HistFactory
from hepgof.model.views.composing import of_cells
from hepgof.model.views.composition import Composition
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.types import Array

# For each modifier, pyhf's defaults of what a measurement may set. NaN comes from the samples.
_ALPHA = {"inits": 0, "bounds": (-5, 5), "auxdata": 0}
_FACTOR = {"inits": 1, "bounds": (0, 10)}
_GAMMA = {"inits": 1, "bounds": (1e-10, 10)}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "histosys": _ALPHA,
    "normsys": _ALPHA,
    "normfactor": _FACTOR,
    "shapefactor": _FACTOR,
    "lumi": _FACTOR | {"auxdata": 1, "sigmas": np.nan},
    "staterror": _GAMMA | {"auxdata": 1, "sigmas": np.nan},
    "shapesys": _GAMMA | {"auxdata": np.nan, "factors": np.nan},
}
_SETTINGS = ("inits", "bounds", "auxdata", "sigmas", "factors")
_PER_BIN = ("shapefactor", "staterror", "shapesys")


@dataclass(frozen=True, eq=False)
class Workspace:
    """The reader of HistFactory JSON."""

    spec: Mapping[str, Any]

    def predict(self, reference: Reference) -> tuple[Prediction, Auxiliary]:
        """The prediction, with a further bin for each Poisson constraint, and the floating parameters."""
        if reference.nuisances or reference.auxiliary or reference.expected or reference.size:
            raise HepgofError("a workspace states its own yields and nuisances; give Reference nothing else")
        try:
            return _Reading(self.spec).result()
        except HepgofError:
            raise
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise HepgofError(f"the workspace is not valid HistFactory JSON ({error!r})") from None

    def compose(self, reference: Reference, prediction: Prediction) -> Composition:
        """The samples of its prediction."""
        effect = prediction.effect
        assert isinstance(effect, HistFactory)
        return of_cells(prediction.regions, effect.samples, effect.bins, effect.contents, workspace=self.spec)


@dataclass(frozen=True, eq=False, kw_only=True)
class WithCounts(Auxiliary):
    """Poisson constraints are reported as the others are, but enter the likelihood among the counts."""

    gaussian: Array

    def observed(self) -> GaussianTerm:
        return self._without_counts(super().observed())

    def _without_counts(self, term: GaussianTerm) -> GaussianTerm:
        return replace(term, precision=term.precision * self.gaussian)

    def draw(self, *arguments: Any, **options: Any) -> GaussianTerm:
        return self._without_counts(super().draw(*arguments, **options))


@dataclass
class _Parameter:
    """One number of the likelihood. The modifiers of `_PER_BIN` have one for each bin."""

    name: str
    kind: str
    position: int  # among those of its name
    index: int  # among all
    content: float = 0.0  # of the samples that a staterror or shapesys scales
    variance: float = 0.0

    @property
    def label(self) -> str:
        return f"{self.name}[{self.position}]" if self.kind in _PER_BIN else self.name

    @property
    def error(self) -> float:
        """Relative to the content; 0 where there is nothing to scale."""
        return float(np.sqrt(self.variance) / abs(self.content)) if self.content else 0.0


class _Reading:
    """One pass over a workspace. As in pyhf, the last of several things with one name is the one."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.notes: list[str] = []
        self.cells = Cells()
        self.parameters: dict[tuple[str, int], _Parameter] = {}
        self.settings = _settings(spec["measurements"][0]["config"]["parameters"])
        channels: dict[str, list[Any]] = {}
        for channel in spec["channels"]:
            channels.setdefault(channel["name"], []).extend(channel["samples"])
        sizes = {name: len(samples[0]["data"]) for name, samples in channels.items()}
        self.regions = BinLayout({name: Histogram(np.zeros(size)) for name, size in sizes.items()})
        self.offsets = _staterror_offsets(channels, sizes)
        for channel, _, rows in self.regions:
            for sample in self._last_of_each(channels[channel], f"channel {channel!r}"):
                what = f"sample {sample['name']!r} in {channel!r}"
                values = _per_bin(sample["data"], sizes[channel], what)
                cells = self.cells.add(values, rows.start, sample["name"])
                for modifier in self._last_of_each(sample["modifiers"], what):
                    self._modify(modifier, values, cells, channel, what)
        self.sizes = Counter(name for name, _ in self.parameters)

    def result(self) -> tuple[Prediction, Auxiliary]:
        """The prediction and the measurements."""
        rows, floating = [], []
        counts: list[float] = []
        for parameter in self.parameters.values():
            own = self._values(parameter)
            centre, sigma = own.get("auxdata", own["inits"]), own.get("sigmas", 1 if "auxdata" in own else 0)
            if not own["fixed"]:
                floating.append(parameter)
                if tau := own.get("factors"):  # a count of mean τγ
                    cell = self.cells.add(np.array([tau]), len(self.regions) + len(counts))
                    self.cells.factors.append((parameter.index, cell))
                    counts.append(centre)
                    centre, sigma = centre / tau, tau**-0.5
            rows.append([own["inits"], *own["bounds"], own["fixed"], centre, sigma**-2.0 if sigma else 0])
        table = np.array(rows, float).reshape(-1, 6)
        floats = table[:, 3] == 0
        effect, (values, precision) = (
            HistFactory(self.cells, table[:, 0], table[:, 1:3], floats),
            table[floats, 4:].T,
        )
        require_positive(self.regions, effect.counts(values[None])[0, : len(self.regions)])
        if negative := [parameter for parameter in floating if parameter.content < 0 < parameter.variance]:
            more = f" and {len(negative) - 1} more" * (len(negative) > 1)
            self.notes.append(
                f"The {negative[0].kind} {negative[0].label}{more} is the error of a negative yield. "
                "It counts here, whereas pyhf drops it and so gets a larger statistic."
            )
        size = len(self.regions) + len(counts)
        prediction = Prediction(
            self.regions, np.ones(size), np.zeros(size), effect, np.array(counts), notes=tuple(self.notes)
        )
        gaussian = np.array([parameter.kind != "shapesys" for parameter in floating])
        names = tuple(parameter.label for parameter in floating)
        errors = frozenset(p.label for p in floating if p.kind in ("staterror", "shapesys"))
        return prediction, WithCounts(
            names, values.copy(), np.diag(precision), unranked=errors, gaussian=gaussian
        )

    def _last_of_each(self, items: list[Any], what: str) -> list[Any]:
        keys = [(item.get("type", "sample"), item["name"]) for item in items]
        for (kind, name), count in Counter(keys).items():
            if count > 1:
                self.notes.append(
                    f"The {what} lists the {kind} {name!r} {count} times; as in pyhf, the last counts."
                )
        return list(dict(zip(keys, items, strict=True)).values())

    def _parameter(self, name: str, kind: str, position: int = 0) -> _Parameter:
        new = _Parameter(name, kind, position, len(self.parameters))
        found = self.parameters.setdefault((name, position), new)
        if found.kind != kind and {found.kind, kind} != {"histosys", "normsys"}:
            raise HepgofError(f"the workspace has {name!r} as a {found.kind} and as a {kind}; rename one")
        if kind == "shapesys" and found is not new:
            raise HepgofError(f"several samples have the shapesys {name!r}; give each its own name")
        return found

    def _modify(self, modifier: Any, values: Array, cells: Array, channel: str, where: str) -> None:
        name, kind, data = modifier["name"], modifier["type"], modifier.get("data")
        what = f"{kind} {name!r} of {where}"
        if kind not in _DEFAULTS:
            raise HepgofError(f"modifier {name!r} has the unknown type {kind!r}")
        if kind in _PER_BIN:
            errors = 0 * values if kind == "shapefactor" else _per_bin(data, len(values), what)
            first = self.offsets[name, channel] if kind == "staterror" else 0
            for i, (value, error) in enumerate(zip(values, errors, strict=True)):
                parameter = self._parameter(name, kind, first + i)
                parameter.content += value
                parameter.variance += (max(error, 0) if kind == "shapesys" else error) ** 2
                self.cells.factors.append((parameter.index, cells[i : i + 1]))
            return
        k = self._parameter(name, kind).index
        if kind == "histosys":
            high, low = (_per_bin(data[key], len(values), what) for key in ("hi_data", "lo_data"))
            self.cells.shifts.append((k, cells, high - values, values - low))
        elif kind == "normsys":
            if not (0 < data["hi"] < np.inf and 0 < data["lo"] < np.inf):
                raise HepgofError(
                    f"{what} is -100% or below, or not finite; give it a small positive factor, or make it "
                    "a histosys"
                )
            self.cells.norms.append((k, cells, data["hi"], data["lo"]))
        else:
            self.cells.factors.append((k, cells))

    def _values(self, parameter: _Parameter) -> dict[str, Any]:
        """A parameter's settings: the measurement's, or else the defaults."""
        name, kind, given = parameter.name, parameter.kind, self.settings.get(parameter.name, {})
        own: dict[str, Any] = _DEFAULTS[kind] | {"fixed": False}
        if kind in ("staterror", "shapesys"):
            error = parameter.error or 1.0  # pyhf's stand-in, which counts if the measurement frees it
            own["fixed"] = not parameter.error
            own |= {"sigmas": error} if kind == "staterror" else {"auxdata": error**-2, "factors": error**-2}
        for key in (key for key in _SETTINGS if key in given):
            if key not in own:
                raise HepgofError(
                    f"the measurement gives {key} for {name!r}, but a {kind} has none; remove them"
                )
            if len(given[key]) != self.sizes[name]:
                raise HepgofError(
                    f"the measurement gives {len(given[key])} {key} for {name!r}, "
                    f"which needs {self.sizes[name]}"
                )
            own[key] = given[key][parameter.position]
        own["fixed"] = given.get("fixed", own["fixed"])
        if own["fixed"]:
            return own | {"sigmas": 0}
        for key in ("sigmas", "factors"):
            if not own.get(key, 1) > 0:
                raise HepgofError(f"the workspace's measurement must give {name} its {key}, above 0")
        if not own["bounds"][0] <= own["bounds"][1]:
            raise HepgofError(f"the bounds of {name!r} are {own['bounds']}; give the lower one first")
        return own


def _settings(entries: list[Any]) -> dict[str, Any]:
    for name, count in Counter(entry["name"] for entry in entries).items():
        if count > 1:
            raise HepgofError(f"the workspace's measurement sets {name!r} {count} times; keep one")
    return {entry["name"]: entry for entry in entries}


def _staterror_offsets(channels: Mapping[str, Any], sizes: Mapping[str, int]) -> dict[tuple[str, str], int]:
    """Where each channel starts in a staterror's parameters. pyhf takes the channels alphabetically."""
    offsets, taken = {}, Counter[str]()
    for channel in sorted(channels):
        samples = {sample["name"]: sample["modifiers"] for sample in channels[channel]}.values()
        for name in {item["name"] for items in samples for item in items if item["type"] == "staterror"}:
            offsets[name, channel] = taken[name]
            taken[name] += sizes[channel]
    return offsets


def _per_bin(data: Any, size: int, what: str) -> Array:
    values = np.array(data, float)
    if values.shape != (size,) or not np.isfinite(values).all():
        raise HepgofError(f"the workspace's {what} needs {size} finite numbers, one for each bin")
    return values
