"""The steps of an analysis. Each keeps its output, and does first what it needs from the steps before it."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import hepgof
from hepgof.analysis import following, merging, outputs
from hepgof.analysis.card_inputs import CardInputs
from hepgof.analysis.cards import CardConfig
from hepgof.analysis.checking import Estimate, check
from hepgof.analysis.extraction import Extraction
from hepgof.analysis.inputs import Inputs
from hepgof.analysis.keeping import WHOLE, Shelf, Stamp
from hepgof.analysis.reading import read_config
from hepgof.analysis.region_inputs import RegionInputs
from hepgof.analysis.resuming import Resuming
from hepgof.analysis.selecting import selected_methods
from hepgof.analysis.tails import KeptTails
from hepgof.analysis.template_inputs import TemplateInputs
from hepgof.analysis.templates import TemplateConfig
from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration, calibrate
from hepgof.inference.far_tail import INTERRUPTED, announcement, needs_following, stated_significance
from hepgof.inference.result import Result, Tail
from hepgof.inputs.reference import Reference
from hepgof.io import storage
from hepgof.io.atomic import write_json
from hepgof.method import Method
from hepgof.model.masking import Mask
from hepgof.processors.dependencies import digest_of_files
from hepgof.progress import Bars, bar_after_stages, no_bars
from hepgof.studies.closure import Closure, closure
from hepgof.studies.diagnosis import Diagnosis
from hepgof.studies.sensitivity import Sensitivity

Location = str | os.PathLike[str]
_STATED: dict[type, type[Inputs]] = {CardConfig: CardInputs, TemplateConfig: TemplateInputs}


def say_nothing(text: str) -> None:
    """The library prints nothing unless it is asked to."""


class Analysis:
    """A config file and its output folder. The methods are the commands of the same names.

    Args:
        output: Overrides the config's folder.
        data: Files that replace the config's data files.
        executor: A dask.distributed Client or a concurrent.futures executor, for extraction and toys.
        bars: Gives a context with a progress callback for each step's title.
        say: Is given the result of the plain toys as text, before the tail is followed.
        max_significance: Overrides the config's: a number, or None for plain toys.
    """

    def __init__(
        self,
        path: Location,
        *,
        output: Location | None = None,
        data: Sequence[Location] = (),
        executor: Any = None,
        bars: Bars = no_bars,
        say: Callable[[str], None] = say_nothing,
        max_significance: float | str | None = "config",
    ) -> None:
        self.path, self.bars, self.say = Path(path), bars, say
        self.config = config = read_config(self.path)
        self.max_significance = (
            config.max_significance if max_significance == "config" else stated_significance(max_significance)
        )
        kind = _STATED.get(type(config), Inputs)
        if data and kind is not Inputs:
            raise HepgofError("a datacard, a workspace or templates have their own data; leave out --data")
        if data:
            files = [
                str(file) if "://" in str(file) else str(Path(file).expanduser().absolute()) for file in data
            ]
            sample = config.data.model_copy(update={"files": files, "fileset": None})
            self.config = config = config.model_copy(update={"data": sample})
        kind = RegionInputs if RegionInputs.is_meant(config) else kind
        folder = self.path.absolute().parent
        self.output = self.path.parent / config.output if output is None else Path(output)
        self.extraction = Extraction(config, folder, self.output / "chunks", executor, bars)
        self.inputs = kind(config, self.extraction)
        self._calibration: Calibration | None = None
        self._diagnosis: Diagnosis | None = None

    def check(self, *, toys: int | None = None, values: bool = True) -> Estimate:
        """Try the keys, files, branches and expressions, and estimate the memory. It reads no data event."""
        return check(self.inputs, toys or self.config.toys, values)

    def extract(self, *, shard: tuple[int, int] | None = None, blind: bool = False) -> None:
        """Read the ntuples, or part i of n of them. `blind` leaves out the search region's data."""
        if shard is None:
            self.extraction.extract(self.inputs.sources(blind))
            return
        plan = self._plan(blind)
        kept = [
            path.name for path in self.extraction.extract(self.inputs.sources(blind), shard) if path.exists()
        ]
        Stamp(plan, shard=shard, chunks=tuple(kept)).write(merging.shard_path(self.output, "extract", shard))

    def calibrate(
        self, *, toys: int | None = None, shard: tuple[int, int] | None = None, at_fit: bool = False
    ) -> Calibration:
        """Throw the toys that are still missing. Only `at_fit` looks at the search region's data."""
        if self.config.shape_only and not at_fit:
            raise HepgofError(
                "with shape_only the toys need the data's count; use calibrate --at-fit, or run"
            )
        inputs, toys = self.inputs, toys or self.config.toys
        data, seen = (inputs.data, self._data_digest) if at_fit else (None, "")
        shelf = self._shelf
        stamp = Stamp(shelf.inputs, data=seen, code=shelf.code, shard=shard or WHOLE)
        stored = [] if shard else [kept for kept in shelf.whole() if at_fit or not kept.stamp.data]
        methods: Sequence[Method] = ()
        if stored:
            best, calibration = stored[0], Calibration.load(stored[0].path)
            if best.path == shelf.path and best.toys >= toys and replace(best.stamp, content="") == stamp:
                return calibration
            toys, methods = max(toys, best.toys), calibration.methods
        shelf.recall(inputs.reference)
        methods = methods or selected_methods(inputs, self.output)
        with bar_after_stages(self.bars, "Throwing toys") as progress:
            running: dict[str, Any] = {"data": data, "executor": replace(self._resuming, progress=progress)}
            calibration = calibrate(
                inputs.reference, methods, toys=toys, rng=self.config.seed, shard=shard, **running
            )
        if shard is not None:
            path = merging.shard_path(self.output, "calibrate", shard).with_suffix(".npz")
            return shelf.keep(calibration, stamp, path)
        calibration = shelf.keep(calibration, stamp)
        self._calibration = calibration if shelf.best().rank == (calibration.toys, at_fit) else None
        return calibration

    def merge(self, folders: Sequence[Location] = ()) -> dict[str, int]:
        """Join the shards in these output folders, by default its own. Returns how many each step had."""
        places = [Path(folder) for folder in folders] or [self.output]
        shards = {step: merging.find_shards(places, step) for step in ("extract", "calibrate")}
        for place in places:
            if not any(merging.find_shards([place], step) for step in shards):
                raise HepgofError(f"there are no shards in {place}; give the output folders of the jobs")
        if shards["extract"]:

            def is_ours(plan: str) -> bool:
                return plan == self._plan(blind=True) or plan == self._plan(blind=False)

            merging.merge_chunks(shards["extract"], is_ours, self.extraction.store)
        if shards["calibrate"]:
            merging.merge_toys(shards["calibrate"], self._shelf)
            self._calibration = None
        return {step: len(paths) for step, paths in shards.items() if paths}

    def evaluate(self) -> Result:
        """Unblind: test the data with the stored calibration, and write the result."""
        result, limit, kept = self._plain_result(), self.max_significance, self._tails
        tail = kept.by_limit.get(limit)
        if needs_following(result, limit) and (tail is None or tail.bound_because == INTERRUPTED):
            tail = None
            kept.keep(None, None)
            outputs.save_result(self.output, result, self._evaluated)  # a job that is killed leaves this one
        result = self._followed(result, limit, tail)
        kept.keep(limit, result.tail)
        outputs.save_result(self.output, result, self._evaluated)
        self._diagnosis = following.diagnosis_of(self.inputs, self.calibration, result)
        outputs.save_diagnosis(self.output, self._diagnosis)
        return result

    def sensitivity(
        self,
        signal: str | None = None,
        *,
        yields: Sequence[float] = (),
        toys: int | None = None,
        trials: int = 100,
    ) -> dict[str, Sensitivity]:
        """The expected Z of one signal or of all, at each yield, blind. It writes the table and its plot."""
        studies = following.expected(
            self.inputs, self.output, signal, yields, toys or self.config.toys, trials
        )
        outputs.save_sensitivity(self.output, studies)
        return studies

    def mask(
        self,
        *,
        window: Mapping[str, Any] | None = None,
        region: str | None = None,
        runs: Collection[Any] = (),
        luminosity: float | None = None,
        toys: int | None = None,
    ) -> Diagnosis:
        """Test what `hepgof.masked` leaves, by default under the config's mask, and write to `masked/`."""
        given = not (window is None and region is None and luminosity is None and not len(runs))
        stated = self.config.mask
        mask = (
            Mask.of(window, region, runs, luminosity)
            if given or not stated
            else Mask.of(**stated.model_dump())
        )
        rest = following.rest_of(
            self.inputs, self.output, mask, toys or self.config.toys, self.max_significance
        )
        outputs.save_rest(self.output / following.MASKED, *rest, self.config.title, self._unblinded)
        return rest[0]

    def workspace(self, *, histogram: str | None = None, signal: str | None = None) -> Path:
        """Write the binned model for pyhf. It has the data once `evaluate` has run on these inputs."""
        stamp = outputs.evaluated(self.output)
        seen = (
            stamp is not None and stamp.inputs == self.inputs.fingerprint and stamp.data == self._data_digest
        )
        write_json(
            path := self.output / "workspace.json",
            following.workspace_of(self.inputs, seen, histogram, signal),
        )
        if not seen:
            self.say("The data are still blind, so the observations are the prediction.")
        return path

    def closure(self, *, toys: int = 200) -> Closure:
        """Throw toys with each nuisance truly at ±1σ, and write the table and its plot."""
        inputs = self.inputs
        self._shelf.recall(inputs.reference)
        reference, methods = inputs.reference, selected_methods(inputs, self.output)
        with bar_after_stages(self.bars, "Closure toys") as progress:
            study = closure(
                reference,
                methods,
                toys=toys,
                rng=self.config.seed,
                executor=self.extraction.executor,
                progress=progress,
            )
        outputs.save_closure(self.output, study, inputs.fingerprint)
        return study

    def report(self) -> Path:
        """Write the page and the ROOT export. They are blind until `evaluate` has run on these inputs."""
        calibration, stamp = self.calibration, outputs.evaluated(self.output)
        if stamp is not None and stamp.inputs == self.inputs.fingerprint:
            if stamp != self._evaluated:
                raise HepgofError("the result is for other data or fewer toys; run hepgof evaluate again")
            kept = self._tails
            result = self._followed(self._plain_result(), kept.limit, kept.by_limit.get(kept.limit))
            kept.keep(kept.limit, result.tail)
            self._diagnosis = following.diagnosis_of(self.inputs, calibration, result)
            return outputs.write_pages(
                self.output, self.path, self.inputs, calibration, self._diagnosis, self._left
            )
        return outputs.write_pages(self.output, self.path, self.inputs, calibration, None)

    def run(self, *, toys: int | None = None) -> Result:
        """Every step. The toys are thrown where the data need them, so that none is wasted."""
        self.extract()
        _ = self.inputs.data  # mistakes in it should not wait for the toys
        best = next(iter(self._shelf.whole()), None)
        if best is None or best.path != self._shelf.path or best.toys < (toys or self.config.toys):
            self.calibrate(toys=toys, at_fit=True)
        result = self.evaluate()
        if self.config.mask:
            self.mask(toys=toys)
        outputs.write_pages(self.output, self.path, self.inputs, self.calibration, self.diagnosis, self._left)
        return result

    @property
    def diagnosis(self) -> Diagnosis:
        """That of the result which `evaluate` or `run` has just given."""
        if self._diagnosis is None:
            raise HepgofError("there is no result to diagnose; call evaluate or run first")
        return self._diagnosis

    @property
    def answer(self) -> str:
        """The diagnosis as text, and what is left."""
        left = self._left
        return "\n".join([str(self.diagnosis), *(["What is left? " + " ".join(left)] if left else [])])

    @property
    def calibration(self) -> Calibration:
        """The stored calibration, which must have been made for this config and these files."""
        if self._calibration is None:
            self._calibration = Calibration.load(self._shelf.best().path)
        return self._calibration

    @cached_property
    def _data_digest(self) -> str:
        return storage.digest(self.inputs.data)

    @property
    def _unblinded(self) -> str:
        return storage.digest([self.inputs.fingerprint, self._data_digest])

    @property
    def _left(self) -> list[str]:
        return following.what_is_left(self.output, self.path, self._unblinded, self.diagnosis)

    @cached_property
    def _shelf(self) -> Shelf:
        code = digest_of_files(Path(hepgof.__file__).parent.rglob("*.py"))
        return Shelf(self.output, self.inputs.fingerprint, code)

    @property
    def _resuming(self) -> Resuming:
        return Resuming(self._shelf, self.extraction.executor)

    @property
    def _evaluated(self) -> Stamp:
        return Stamp(self.inputs.fingerprint, f"{self.calibration.toys} toys", self._data_digest)

    @property
    def _tails(self) -> KeptTails:
        made_for = [self.inputs.fingerprint, self._data_digest, self.calibration.toys, self._shelf.code]
        return KeptTails.read(self.output, storage.digest(made_for))

    def _followed(self, result: Result, limit: float | None, tail: Tail | None) -> Result:
        if tail is None and needs_following(result, limit):
            self.say(announcement(result))
        with bar_after_stages(self.bars, "Following the tail") as progress:
            running: dict[str, Any] = {"executor": self.extraction.executor, "progress": progress}
            return self.calibration.follow(
                result, self.inputs.data, max_significance=limit, tail=tail, **running
            )

    def _plain_result(self) -> Result:
        calibration, inputs = self.calibration, self.inputs
        data = inputs.data
        with bar_after_stages(self.bars, "Throwing toys at the fit") as progress:
            result = calibration.evaluate(
                data, executor=self._resuming, progress=progress, max_significance=None
            )
        return replace(result, notes=(*result.notes, *inputs.notes, *inputs.data_notes))

    def _plan(self, blind: bool) -> str:
        plans = [self.extraction.plan(source) for source in self.inputs.sources(blind)]
        return storage.digest([[path.name for path in plan.values()] for plan in plans])


def load_reference(path: Location, *, output: Location | None = None, executor: Any = None) -> Reference:
    """The Reference of a config file. Its simulation is extracted unless the output folder has it."""
    return Analysis(path, output=output, executor=executor).inputs.reference
