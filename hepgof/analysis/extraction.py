"""Files to events. Each chunk's piece is kept under a fingerprint of its recipe, its code and its input.

With it go the versions of all that it was made from, which may differ between machines.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import hepgof.processors
from hepgof.analysis.config import Config, Simulated
from hepgof.analysis.sources import Source
from hepgof.errors import HepgofError
from hepgof.inference.executors import map_blocks
from hepgof.io import storage
from hepgof.io.opening import UnreadableError
from hepgof.processors.condensing import Bins
from hepgof.processors.dependencies import Dependencies, digest_of_files
from hepgof.processors.files import File, distinct, inspect
from hepgof.processors.generic import Extractor
from hepgof.processors.joining import Dataset, join
from hepgof.processors.loading import OwnProcessor, load_processor
from hepgof.processors.pieces import Chunk, Piece
from hepgof.processors.watching import state_of
from hepgof.progress import Bars, no_bars


@dataclass(eq=False)
class Survey:
    """What a source's files turned out to be."""

    files: list[File]
    metadata: dict[str, dict[str, Any]]  # by path
    notes: list[str]
    lost: dict[str, tuple[str, int | None]] = field(default_factory=dict)  # by path: why, and its entries

    @property
    def readable(self) -> list[File]:
        """The files whose events count."""
        return [file for file in self.files if file.path not in self.lost]

    @property
    def entries(self) -> int:
        """How many entries those have."""
        return sum(file.entries for file in self.readable)


@dataclass(eq=False)
class Extraction:
    """Reads a config's sources, and whatever it has read before only from its own store."""

    config: Config
    folder: Path  # where the config's paths start
    store: Path
    executor: Any = None
    bars: Bars = no_bars
    _surveys: dict[Source, Survey] = field(default_factory=dict)
    _origins: dict[Path, str | None] = field(default_factory=dict)  # what each piece must be made from
    _current: set[Path] = field(default_factory=set)  # the pieces that were made or confirmed since
    _states: dict[str, str] = field(default_factory=dict)  # of the files that pieces name

    def survey(self, source: Source) -> Survey:
        """Open each of a source's files, once."""
        if source not in self._surveys:
            listed = source.requests(self.folder, self.config.tree)
            outcomes = dict(map_blocks(self.executor, inspect, [request for request, _ in listed]))
            files, notes = distinct(
                [outcomes[k] for k in range(len(listed)) if isinstance(outcomes[k], File)]
            )
            survey = Survey(files, {request.path: about for request, about in listed}, notes)
            for k, (request, _) in enumerate(listed):
                if not isinstance(outcomes[k], File):
                    self._lose(source, survey, request.path, request.entries, outcomes[k])
            self._surveys[source] = survey
        return self._surveys[source]

    def plan(self, source: Source) -> dict[Chunk, Path]:
        """A source's chunks in their fixed order, each with the place where its piece is kept."""
        survey, plan = self.survey(source), {}
        recipe = storage.digest([asdict(source.recipe), self._code])
        named: dict[str, set[tuple[str, str | None]]] = {}  # the versions that go with each set of metadata
        for file in survey.readable:
            parts = max(1, -(-file.entries // self.config.chunk_size))
            about = json.dumps(survey.metadata[file.path], default=str)
            if about not in named:
                named[about] = self._versions(survey.metadata[file.path])
            stem = storage.digest([recipe, file.identity, about])[:32]
            versions = {("", file.version), *named[about]}
            known = all(version is not None for _, version in versions)
            origin = storage.digest(sorted(versions)) if known else None
            for start, stop in pairwise(file.entries * k // parts for k in range(parts + 1)):
                chunk = Chunk(source.label, file.path, file.uuid, file.tree, start, stop)
                plan[chunk] = self.store / f"{stem}-{start}-{stop}.npz"
                self._origins.setdefault(plan[chunk], origin)
        return dict(sorted(plan.items(), key=lambda item: item[0].order))

    def extract(self, sources: Sequence[Source], shard: tuple[int, int] = (0, 1)) -> list[Path]:
        """Read the chunks that are not kept yet, of all or of every n-th. Returns where they are kept."""
        plan = dict([item for source in sources for item in self.plan(source).items()][shard[0] :: shard[1]])
        waiting = [chunk for chunk, path in plan.items() if not self._is_current(path)]
        done = len(plan) - len(waiting)
        with self.bars("Reading chunks") as progress:

            def keep(chunk: Chunk, piece: Piece | None) -> None:
                nonlocal done
                if piece is not None:
                    storage.save(
                        plan[chunk], "chunk", piece.to_stored() | {"origin": self._origins[plan[chunk]]}
                    )
                    self._current.add(plan[chunk])
                done += 1
                if progress:
                    progress(done, len(plan))

            self.process(sources, waiting, keep)
        return list(plan.values())

    def process(
        self, sources: Sequence[Source], chunks: Sequence[Chunk], keep: Callable[[Chunk, Piece | None], None]
    ) -> None:
        """Pass each chunk's piece to `keep`; None where its file is unreadable and may be skipped."""
        if not chunks:
            return
        from hepgof.processors.running import run_chunks

        by_label = {source.label: source for source in sources}
        metadata = {
            (s.label, path): about for s in sources for path, about in self.survey(s).metadata.items()
        }

        def sink(chunk: Chunk, outcome: Piece | UnreadableError) -> None:
            if isinstance(outcome, UnreadableError):
                source = by_label[chunk.dataset]
                survey = self.survey(source)
                entries = sum(file.entries for file in survey.files if file.path == chunk.filename)
                self._lose(source, survey, chunk.filename, entries, outcome)
            keep(chunk, outcome if isinstance(outcome, Piece) else None)

        extractor = Extractor({label: source.recipe for label, source in by_label.items()}, self._processor)
        run_chunks(
            chunks, extractor, sink, schema=self.config.layout, metadata=metadata, executor=self.executor
        )

    def dataset(self, source: Source, bins: Bins | None = None) -> Dataset:
        """A source's events, or their sums where the search region is needed only in these `bins`."""
        self.extract([source])
        survey = self.survey(source)
        if not survey.readable:
            raise HepgofError(f"no file of {source.label} can be read: {next(iter(survey.lost.values()))[0]}")
        dataset = join(self._pieces(source), source.label, self.config.policy, bins)
        skipped = [f"A file of {source.label} was skipped: {why}." for why, _ in survey.lost.values()]
        dataset.notes[:0] = [*survey.notes, *skipped]
        return dataset

    def _is_current(self, path: Path) -> bool:
        """Whether a piece is kept, and nothing that it was made from has changed or may have."""
        if path not in self._current:
            try:
                state = storage.load(path, "chunk", keys=("origin", "opened"))
            except HepgofError:
                return False
            if self._origins[path] is None or state.get("origin") != self._origins[path]:
                return False
            for name, before in state["opened"].items():
                if name not in self._states:
                    self._states[name] = state_of(self.folder / name)
                if self._states[name] != before:
                    return False
            self._current.add(path)
        return True

    def _versions(self, metadata: dict[str, Any]) -> set[tuple[str, str | None]]:
        """Those of what the processor and a file's metadata name."""
        if self._processor is None:
            return set()
        needs = Dependencies([self.folder, Path()])
        needs.add_named(metadata)
        return needs.versions | self._processor.versions

    def _pieces(self, source: Source) -> Iterator[Piece]:
        for path in self.plan(source).values():
            try:
                state = storage.load(path, "chunk")
            except HepgofError:  # damaged since it was written, and the ntuple still has it
                path.unlink(missing_ok=True)
                self._current.discard(path)
                self.extract([source])
                state = storage.load(path, "chunk")
            yield Piece.from_stored(state)

    def _lose(
        self, source: Source, survey: Survey, path: str, entries: int | None, error: HepgofError
    ) -> None:
        if not (self.config.skip_unreadable and isinstance(error, UnreadableError)):
            raise error
        if not (isinstance(source.sample, Simulated) or self.config.shape_only):
            raise HepgofError(f"{error}; data are never skipped, as their luminosity would then be unknown")
        survey.lost[path] = str(error), entries

    @cached_property
    def _processor(self) -> OwnProcessor | None:
        if self.config.processor is None:
            return None
        return load_processor(self.config.processor, self.config.processor_options, self.folder)

    @cached_property
    def _code(self) -> list[str]:
        own = digest_of_files(Path(hepgof.processors.__file__).parent.rglob("*.py"))
        options = json.dumps(self.config.processor_options, default=str)
        return [
            own,
            self._processor.code if self._processor else "",
            str(self.config.processor).rpartition(":")[2],
            options,
            self.config.layout,
        ]
