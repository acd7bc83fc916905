"""A background that is estimated from data in other regions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram, is_histogram, is_whole
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.owning import own_events
from hepgof.inputs.partners import paired_ids
from hepgof.inputs.regions import by_process, processes_of
from hepgof.inputs.sample import Process, Sample, join, weights_of
from hepgof.types import Array

Parts = Mapping[str, tuple[Any, float]]  # each process's events or histogram, and the factor on them


@dataclass(frozen=True, eq=False)
class DataBackground:
    """A process of a reference that is factor × (data - simulation) in a sideband, a region of other events.

    Its data are weighted with the factor and its simulation with minus that, so the toys carry the
    statistical error of both. A nuisance's `norm` scales it only if `processes` names it.

    Args:
        data: The sideband's events or histogram. None of the events may be in a tested region.
        factor: The transfer or fake factor: a number; for events also the name of a column, or a function of
            a dict of columns; for a histogram also one value for each bin.
        subtract: A `Reference` of the simulated processes in the sideband. Its nuisances are the main
            reference's wherever the names are the same, and say what those do there.
        error: The factor's relative error, which becomes a nuisance named after the process and the factor.
        nuisances: More that act on the factor, each with a `norm`.
    """

    name: str
    data: Any
    factor: Any
    _: KW_ONLY
    subtract: Any = None
    error: float = 0.0
    nuisances: Sequence[Nuisance] = ()
    from_data: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not (isinstance(self.error, Real) and 0 <= self.error < np.inf):
            raise HepgofError(f"the error of {self._what} must be a number from 0 up, not {self.error!r}")
        if isinstance(self.factor, Real) and not 0 < self.factor < np.inf:
            raise HepgofError(f"the factor of {self._what} must be above 0, not {self.factor!r}")
        _parts(self.subtract, self._what, is_histogram(self.data))

    @classmethod
    def abcd(
        cls, name: str, b: Any, c: Any, d: Any, *, subtract: Sequence[Any] = (None,) * 3
    ) -> "DataBackground":
        """A = B × C / D, which holds if the two cuts that set the four regions apart are independent in it.

        The error of C / D is that of both counts and of their simulation.

        Args:
            b: The events or histogram that give the shape.
            c, d: Events, histograms or counts.
            subtract: The `Reference` of the simulation in each of B, C and D, or None.
        """
        what, variance, nets, nuisances = f"the background {name!r}", 0.0, [], list[Nuisance]()
        if not isinstance(subtract, list | tuple) or len(subtract) != 3:
            raise HepgofError(f"subtract of {what} must list three, for B, C and D; None stands for none")
        for letter, data, simulation, sign in (("C", c, subtract[1], 1), ("D", d, subtract[2], -1)):
            count = float(data) if isinstance(data, Real) else _sums(_counted(data, what))[0]
            parts = _parts(simulation, what)
            total, squares = _total(parts)
            if not (net := count - total) > 0:
                raise HepgofError(
                    f"the region {letter} of {what} has {count:g} events and {total:.4g} simulated ones, "
                    "which leaves none; loosen its cuts"
                )
            nets.append(net)
            variance += (count + squares * (not (simulation and simulation.exact))) / net**2
            for nuisance, ends in _varied(simulation, parts):
                changes = [side * (_total(own)[0] - total) for side, own in ends.items()]
                slope = -sign * float(np.mean(changes)) / nuisance.at / net
                nuisances += [replace(nuisance, norm=slope, up=None, down=None)] * bool(slope)
        factor, error = float(nets[0] / nets[1]), float(np.sqrt(variance))
        return cls(name, b, factor, subtract=subtract[0], error=error, nuisances=nuisances)

    def expanded(self, columns: Sequence[str] | None) -> tuple[Process, list[Nuisance]]:
        """It as a process with the reference's `columns`, if those are known, and its nuisances."""
        binned, what = is_histogram(self.data), self._what
        data, parts = _counted(self.data, what, self._column), _parts(self.subtract, what, binned)
        net = self._of_bins(data) if binned else self._of_events(data, parts, columns)
        nuisances = [replace(nuisance, processes=[self.name]) for nuisance in self.nuisances]
        for nuisance, ends in _varied(self.subtract, parts):
            up, down = ({self.name: net(ends[sign])} if sign in ends else None for sign in (1, -1))
            nuisances.append(replace(nuisance, norm=None, up=up, down=down, processes=None))
        if self.error:  # backgrounds of one name share it only where they have the same factor
            value = f" {self.factor:.6g}" if isinstance(self.factor, Real) else ""
            nuisances.append(Nuisance(f"{self.name} factor{value}", norm=self.error, processes=[self.name]))
        return Process(self.name, net(parts), from_data=binned or own_events(data)), nuisances

    @property
    def _what(self) -> str:
        return f"the background {self.name!r}"

    @property
    def _column(self) -> tuple[str, ...]:
        return (self.factor,) if isinstance(self.factor, str) else ()

    def _of_bins(self, data: Histogram) -> Callable[[Parts], Histogram]:
        if (
            isinstance(self.factor, str)
            or callable(self.factor)
            or np.shape(self.factor) not in ((), data.shape)
        ):
            raise HepgofError(f"the factor of {self._what} must be a number, or one for each of its bins")
        flow = [tuple(map(int, ends)) for ends in data.flow]
        factor = np.pad(np.broadcast_to(self.factor, data.shape) * 1.0, flow, "edge")

        def net(parts: Parts) -> Histogram:
            values, variances = data.values * 1.0, data.values * 1.0
            for part, scale in parts.values():
                own = part.aligned(data, f"the simulation of {self._what}")[0]
                squares = own.values if own.variances is None else own.variances
                values -= scale * own.values
                variances += 0 if self.subtract.exact else scale**2 * squares
            return replace(data, values=factor * values, variances=factor**2 * variances)

        return net

    def _of_events(
        self, data: Sample, nominal: Parts, columns: Sequence[str] | None
    ) -> Callable[[Parts], Sample]:
        kept = columns or [name for name in data.labels if name not in self._column]

        def weighted(events: Sample, scale: float, ids: Array) -> Sample:
            if data.names is None:
                events = events.aligned(data, f"the simulation of {self._what}")
            for name in (
                name for name in (*kept, *self._column) if events.names and name not in events.names
            ):
                raise HepgofError(f"{self._what} lacks the column {name!r}; {suggest(name, events.labels)}")
            factor = self.factor
            if callable(factor):
                factor = factor(dict(zip(events.labels, events.values.T, strict=True)))
            elif self._column:
                factor = events.values[:, events.index(factor)]
            if np.shape(factor) not in ((), (len(events),)) or (np.ndim(self.factor) and nominal):
                raise HepgofError(
                    f"the factor of {self._what} must be a number, a column's name, or a function that gives "
                    "one value for each event"
                )
            own = events if events.names is None else events.select(kept)
            return Sample(own, weights_of(events) * scale * np.asarray(factor, float), ids=ids)

        def net(parts: Parts) -> Sample:
            samples = [weighted(data, 1.0, np.arange(len(data)) * (1 + len(parts)))]
            for k, (name, (events, scale)) in enumerate(parts.items(), 1):
                ids = paired_ids(nominal[name][0], events) * (1 + len(parts)) + k
                samples.append(weighted(events, -scale, ids))
            return join(samples).released()

        return net


def with_backgrounds(source: Any, nuisances: Sequence[Nuisance]) -> tuple[Any, tuple[Nuisance, ...]]:
    """A source with a `Process` for each `DataBackground`, and nuisances whose `norm` leaves those alone."""
    parts = source if isinstance(source, list | tuple) else (source,)
    named = bool(parts) and any(isinstance(part, DataBackground | Process) for part in (parts[0], parts[-1]))
    if not named or all(getattr(part, "from_data", False) is False for part in parts):
        return source, tuple(nuisances)
    if not all(isinstance(part, DataBackground | Process) for part in parts):
        raise HepgofError("beside a DataBackground, give each simulated sample as a hepgof.Process")
    simulated = [part for part in parts if isinstance(part, Process) and part.from_data is False]
    columns = next((part.events.weighted().names for part in simulated if not part.binned), None)
    names, found, processes = [part.name for part in simulated], [], []
    for nuisance in nuisances:
        if nuisance.norm is None or nuisance.processes is not None:
            found.append(nuisance)
        elif names or nuisance.has_shape:
            found.append(replace(nuisance, processes=names))
    for part in parts:
        process, own = (part, []) if isinstance(part, Process) else part.expanded(columns)
        processes.append(process)
        found += own
    return processes, tuple(found)


def _counted(data: Any, what: str, features: Sequence[str] = ()) -> Any:
    """The data of a sideband, which must be plain counts."""
    if is_histogram(data):
        counts = Histogram.of(data)
        if is_whole(counts.values).all() and (counts.values >= 0).all():
            return counts
    elif (weights_of(events := Sample(data).observed(features)) == 1).all():
        return events
    raise HepgofError(
        f"the data of {what} are weighted; give them as they were counted, and the weights as factor"
    )


def _parts(simulation: Any, what: str, binned: bool | None = None) -> Parts:
    if simulation is None:
        return {}
    if (
        getattr(simulation, "kind", None) not in ("events", "histogram")
        or simulation.size
        or simulation.auxiliary
    ):
        raise HepgofError(
            f"subtract of {what} must be a hepgof.Reference with the yield of events or of a histogram, and "
            "no auxiliary measurements"
        )
    if binned not in (None, simulation.binned):
        raise HepgofError(
            f"{what} has events on one side and a histogram on the other; give both in one form"
        )
    return processes_of(simulation)


def _varied(simulation: Any, parts: Parts) -> list[tuple[Nuisance, dict[int, Parts]]]:
    """Each effect of the simulation's nuisances, with all of its processes at either side."""
    found: list[tuple[Nuisance, dict[int, Parts]]] = []
    for nuisance in simulation.nuisances if parts else ():
        for name in set(nuisance.processes or ()) - set(parts):
            raise HepgofError(
                f"nuisance {nuisance.name!r} names the unknown process {name!r}; {suggest(name, parts)}"
            )
        if nuisance.norm is not None:
            logs = {name: nuisance.norm * (name in (nuisance.processes or parts)) for name in parts}
            scaled = {
                sign: {name: (own, scale * np.exp(sign * logs[name])) for name, (own, scale) in parts.items()}
                for sign in (1, -1)
            }
            found.append((replace(nuisance, at=1.0), {**scaled}))
        ends = {1: by_process(nuisance.up), -1: by_process(nuisance.down)}
        if nuisance.has_shape:
            found.append((nuisance, {sign: _changed(parts, own) for sign, own in ends.items() if own}))
    return found


def _changed(parts: Parts, varied: Mapping[str, Any]) -> Parts:
    """Unweighted varied events have the nominal's weight."""
    found = dict(parts)
    for name, own in varied.items():
        nominal, scale = parts[name]
        if isinstance(own, Sample) and own.weights is None and len(nominal):
            scale *= weights_of(nominal).mean()
        found[name] = own, scale
    return found


def _sums(source: Any) -> tuple[float, float]:
    """Of the weights and of their squares."""
    if isinstance(source, Sample):
        return float(weights_of(source).sum()), float((weights_of(source) ** 2).sum())
    return float(source.values.sum()), float(
        (source.values if source.variances is None else source.variances).sum()
    )


def _total(parts: Parts) -> tuple[float, float]:
    sums = [np.multiply(_sums(own), [scale, scale**2]) for own, scale in parts.values()]
    total, squares = np.sum([np.zeros(2), *sums], axis=0)
    return float(total), float(squares)
