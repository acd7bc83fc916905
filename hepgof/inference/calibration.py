"""Methods frozen on a reference, with their toys."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.far_tail import checked_significance, needs_following, with_tail
from hepgof.inference.gpus import driving
from hepgof.inference.judging import judge, with_hole_bound, with_holes
from hepgof.inference.pursuit import Pursuit
from hepgof.inference.recommended import recommended_methods, suited_to
from hepgof.inference.regions import applied, with_regions
from hepgof.inference.result import Result, Tail
from hepgof.inference.stored_toys import StoredToys
from hepgof.inference.toys import Job, Table, part_of, throw
from hepgof.inputs.bare import refuse_counts_in
from hepgof.inputs.reference import Reference
from hepgof.inputs.sorting import as_reference, own_reference, refuse_ambiguous
from hepgof.io import storage
from hepgof.lazy import DropsCaches
from hepgof.method import Method, Statistic, Values
from hepgof.model.base import Model, Observation
from hepgof.model.build import build_model
from hepgof.numerics.precision import full_precision
from hepgof.numerics.randomness import seed_from
from hepgof.numerics.threads import fair_share
from hepgof.progress import reported_to
from hepgof.types import Array, Progress

MAX_TOYS = 100_000_000  # their table takes 2.1 GB for each channel


@dataclass(eq=False, repr=False)
class Calibration(DropsCaches):
    """Methods frozen on a reference, with their toys. `calibrate` makes one.

    Attributes:
        toys: How many toys the whole calibration has. A shard holds some of them.
    """

    reference: Reference
    methods: tuple[Method, ...]
    seed: int
    toys: int
    thrown: StoredToys | None = None
    trusted: bool = True  # the toys were thrown by this code, or have been checked against it

    def evaluate(
        self,
        data: Any,
        *,
        executor: Any = None,
        progress: Progress | None = None,
        max_significance: float | None = 6,
    ) -> Result:
        """Test the data. If the stored toys are not valid for them, it throws new ones and says so.

        Args:
            max_significance: Where no toy is as extreme as the data, the p-value is followed further, up to
                this Z. None gives plain toys.
        """
        checked_significance(max_significance)
        self._require_whole()
        result = self._for(data)._plain(data, executor, progress)
        return self.follow(
            result, data, executor=executor, progress=progress, max_significance=max_significance
        )

    def follow(
        self,
        result: Result,
        data: Any,
        *,
        executor: Any = None,
        progress: Progress | None = None,
        max_significance: float | None = 6,
        tail: Tail | None = None,
    ) -> Result:
        """The second step of `evaluate`: a result of plain toys for these data, followed into the tail.

        An interrupt returns the bound reached so far.

        Args:
            tail: That of an earlier result for the same data and limit, to use in place of a new one.
        """
        if (limit := checked_significance(max_significance)) is None:
            return result
        beyond = with_hole_bound(result, limit)
        if not needs_following(result, limit):
            return beyond
        if tail is None:
            suited = self._for(data)
            pursuit = Pursuit(result, suited.model, suited.methods, _freeze, data, limit, executor, progress)
            with driving(executor, wants_gpu=False):  # the plain toys have started its workers
                tail = pursuit.follow()
        followed = with_tail(result, tail, limit)
        return replace(beyond, tail=tail) if beyond.pvalue < followed.pvalue else followed

    def _plain(self, data: Any, executor: Any, progress: Progress | None) -> Result:
        with reported_to(progress):
            observation = self._observe(data)
        job = self._job_on(observation.model, observation.at)
        with driving(executor, job.wants_gpu):
            null, notes = self._null(job, observation.reason, executor, progress)
            result = judge(list(applied(self.methods, job.model)), job.statistics, observation, null)
            result = with_regions(result, job.statistics, observation, null)
        result = replace(result, notes=(*result.notes, *notes))
        searches = any(method.unbounded for method in self.methods)
        outside = observation.model.outside(observation.batch) if searches else None
        return result if outside is None else with_holes(result, outside)

    @property
    def null_distribution(self) -> Array:
        """Each toy's statistic: (toys,), or (toys, channels) where there are several `channels`.

        Where the real toys need the data, this is a rehearsal on which no p-value rests: free parameters
        are at their starting values, and a simulation too small to split is pooled with pseudo-data.
        """
        return self._per_toy("statistic")

    @property
    def converged(self) -> Array:
        """Whether each toy's fit converged, shaped as `null_distribution`."""
        return self._per_toy("converged")

    def _per_toy(self, name: str) -> Array:
        values = getattr(self.blind_toys if self.thrown is None else self.thrown.table, name)
        return values[:, 0] if values.shape[1] == 1 else values

    @property
    def channels(self) -> tuple[str, ...]:
        """The name of each column of `null_distribution`."""
        return tuple(channel for statistic in self.statistics for channel in statistic.channels)

    @property
    def names(self) -> list[str]:
        """The keys of a result's `by_method`."""
        return list(applied(self.methods, self.model))

    @cached_property
    @fair_share()
    def model(self) -> Model:
        """The reference, ready to draw toys."""
        binned, reserve = all(m.binned for m in self.methods), max(m.reserve() for m in self.methods)
        return build_model(self.reference, self.seed, binned=binned, reserve=reserve)

    @cached_property
    def statistics(self) -> list[Statistic]:
        """The methods, frozen on the model."""
        frozen = self._frozen_on(self.model)
        if not self.model.has_regions:
            self.methods = tuple(s.resolved(method) for s, method in zip(frozen, self.methods, strict=True))
        return frozen

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the reference, the methods and the seed."""
        return storage.digest([self.reference, self.methods, self.seed])

    def extend(
        self, toys: int, *, data: Any = None, executor: Any = None, progress: Progress | None = None
    ) -> "Calibration":
        """A calibration with `toys` more toys. Toys that were thrown for particular data need them again."""
        with reported_to(progress):
            job = self.job_for(data)
        total = self.toys + count_of(toys)
        if self.thrown is None:
            return replace(self, toys=total)
        self._require_whole()
        if not (self.thrown.serves(job.at, job.model.data_digest) and self.thrown.reproduced_by(job)):
            raise HepgofError("the stored toys were thrown for other data or by other code; calibrate again")
        table = Table.join([self.thrown.table, throw(job, range(self.toys, total), executor, progress)])
        return replace(self, toys=total, thrown=replace(self.thrown, table=table), trusted=True)

    @classmethod
    def merge(cls, shards: Iterable["Calibration"]) -> "Calibration":
        """The whole calibration, from every one of its shards, once each and in any order."""
        first, parts = None, []
        for shard in shards:
            first = first or shard
            if shard.fingerprint != first.fingerprint or shard.toys != first.toys:
                raise HepgofError("the shards differ in their reference, methods, seed or number of toys")
            if shard.thrown is not None:
                parts.append(shard.thrown)
        if first is None:
            raise HepgofError("there are no shards to merge")
        if not parts:
            return first
        return replace(first, thrown=StoredToys.join(parts, first.toys), trusted=False)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the reference, the methods and the toys to one file, atomically and without pickle."""
        content = {"reference": self.reference, "methods": self.methods, "seed": self.seed, "toys": self.toys}
        if self.thrown is not None:
            content["thrown"] = self.thrown.to_stored()
        if self.reference.learned:
            content["learned"] = self.reference.learned
        storage.save(path, "calibration", content)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Calibration":
        """Read what `save` wrote."""
        content = storage.load(path, "calibration")
        if thrown := content.pop("thrown", None):
            thrown = StoredToys.from_stored(thrown)
        content["reference"].learned.update(content.pop("learned", {}))
        return cls(**content, thrown=thrown, trusted=False)

    @cached_property
    def blind_job(self) -> Job:
        """The job behind the blind toys, for studies that throw more of them."""
        return self._job_on(
            self.model if self.model.blind else self.model.rehearsal(), self.model.auxiliary.values
        )

    @cached_property
    def blind_toys(self) -> Table:
        """The toys at the auxiliary fit. Where the real ones need the data, these are a rehearsal."""
        self._require_whole()
        return self._null(self.blind_job, None, None, None)[0]

    def job_for(self, data: Any) -> Job:
        """The job whose toys are valid for these data or, given None, for the auxiliary fit."""
        if data is None:
            return self._job_on(self.model, self.model.auxiliary.values)
        observation = self._observe(data)
        return self._job_on(observation.model, observation.at)

    def _require_whole(self) -> None:
        if self.thrown is not None and (held := len(self.thrown.table)) != self.toys:
            raise HepgofError(f"this shard has {held} of {self.toys} toys; merge the shards first")

    def __repr__(self) -> str:
        held = 0 if self.thrown is None else len(self.thrown.table)
        names = ", ".join(type(method).__name__ for method in self.methods)
        return f"<Calibration: {names}; {held:,} of {self.toys:,} toys; seed {self.seed}>"

    @fair_share()
    def _observe(self, data: Any) -> Observation:
        """The model's view of the data, unless they are counts that it would take for events."""
        refuse_ambiguous(data, self.reference)
        if self.model.continuous:
            refuse_counts_in(data, [getattr(method, "bins", None) for method in self.methods])
        return self.model.observe(data)

    def _for(self, data: Any) -> "Calibration":
        """This calibration or, where these data have other recommended methods, one of those."""
        methods = suited_to(data, self.reference, self.methods)
        return self if methods is self.methods else replace(self, methods=methods, thrown=None)

    def _frozen_on(self, model: Model) -> list[Statistic]:
        return _freeze(model, list(applied(self.methods, model).values()))

    def _job_on(self, model: Model, at: Array) -> Job:
        return Job(model, self.statistics if model is self.model else self._frozen_on(model), at)

    def _null(
        self, job: Job, reason: str | None, executor: Any, progress: Progress | None
    ) -> tuple[Table, list[str]]:
        """The toys for a job, stored or new, and a note if they are not the blind ones."""
        where = " at the fitted parameters" if len(job.at) and reason else ""
        notes = [f"The toys are {job.model.scheme}{where}, because {reason}."] if reason else []
        if self.thrown is not None and self.thrown.serves(job.at, job.model.data_digest):
            if self.trusted or self.thrown.reproduced_by(job):
                self.trusted = True
                return self.thrown.table, notes
            notes.append("The stored toys do not match this version's statistic, so they were thrown again.")
        return throw(job, range(self.toys), executor, progress), notes


def calibrate(
    reference: Reference,
    methods: Method | Sequence[Method] | None = None,
    *,
    toys: int = 1000,
    rng: Any = None,
    executor: Any = None,
    progress: Progress | None = None,
    shard: tuple[int, int] | None = None,
    data: Any = None,
) -> Calibration:
    """Freeze the methods on the reference and throw their toys, at the auxiliary fit, blind to the data.

    Args:
        methods: One or several, which share the toys. None is the recommended set.
        rng: A seed or a numpy Generator. Toy i depends only on the seed and i.
        executor: A dask.distributed Client or a concurrent.futures executor.
        progress: Called with the toys done and their total. Before that, with the steps of learning any
            shape nuisances of events.
        shard: (i, n) throws part i of n, counting from 0, for `Calibration.merge`.
        data: Unblind: throw the toys that `evaluate(data)` would otherwise throw itself.
    """
    calibration = prepare(reference, methods, toys, rng)._for(data)
    numbers = range(calibration.toys)
    if shard is not None:
        if not isinstance(rng, int | np.integer):
            raise HepgofError("shards need the same integer seed, as rng=")
        if np.shape(shard) != (2,) or np.asarray(shard).dtype.kind not in "iu":
            raise HepgofError(f"shard must be two whole numbers, (i, n), not {shard!r}")
        if not 0 <= shard[0] < shard[1] <= toys:
            raise HepgofError(
                f"there is no shard {shard[0]} of {shard[1]} for {toys} toys; they count from 0"
            )
        numbers = part_of(numbers, *shard)
    with reported_to(progress):
        job = calibration.job_for(data) if data is not None or calibration.model.blind else None
    if job is not None:
        calibration.thrown = StoredToys(
            numbers.start, throw(job, numbers, executor, progress), job.at, job.model.data_digest
        )
    return calibration


def goodness_of_fit(
    data: Any,
    reference: Any = None,
    methods: Method | Sequence[Method] | None = None,
    *,
    toys: int = 1000,
    rng: Any = None,
    executor: Any = None,
    progress: Progress | None = None,
    max_significance: float | None = 6,
) -> Result:
    """Do the data agree with the reference? It is `calibrate(...).evaluate(data)` with no wasted toys.

    Bare events or a bare distribution as the reference give a test of the shape alone. A `Datacard` or a
    pyhf workspace holds both, and can be given alone.
    """
    calibration = prepare(
        as_reference(own_reference(data) if reference is None else reference, data), methods, toys, rng
    )
    return calibration.evaluate(data, executor=executor, progress=progress, max_significance=max_significance)


def prepare(
    reference: Reference, methods: Method | Sequence[Method] | None, toys: int, rng: Any
) -> Calibration:
    """A calibration that has thrown nothing yet."""
    reference = as_reference(reference)
    if methods is None:
        methods = recommended_methods(reference)
    chosen = tuple(methods) if isinstance(methods, list | tuple) else (methods,)
    if not chosen:
        raise HepgofError("methods is empty; leave it out for the recommended set")
    for method in chosen:
        if not isinstance(method, Method):
            raise HepgofError(f"a method is an object such as hepgof.Pearson(), not {method!r}")
    return Calibration(reference, chosen, seed_from(rng), count_of(toys))


@full_precision()
@fair_share()
def _freeze(model: Model, methods: Sequence[Method]) -> list[Statistic]:
    return [method.tuned(model, spare_toys).freeze(model) for method in methods]


def spare_toys(
    model: Model, statistic: Statistic, toys: range, executor: Any = None, progress: Progress | None = None
) -> Values:
    """A statistic of blind toys whose numbers count from beyond those of any calibration."""
    job = Job(model, [statistic], model.auxiliary.values)
    table = throw(job, range(MAX_TOYS + toys.start, MAX_TOYS + toys.stop), executor, progress)
    return Values(table.statistic, converged=table.converged)


def count_of(toys: Any, what: str = "toys") -> int:
    """A number of toys or trials, checked."""
    if not isinstance(toys, int | float | np.integer) or not 1 <= toys <= MAX_TOYS or toys % 1:
        raise HepgofError(f"{what} must be a whole number from 1 to {MAX_TOYS:,}, not {toys!r}")
    return int(toys)
