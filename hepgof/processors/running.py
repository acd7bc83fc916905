"""Chunks through coffea's Runner, one result at a time, so that each can be kept as it arrives."""

import traceback
import uuid
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cloudpickle
import uproot
from coffea import nanoevents
from coffea.processor import Runner
from coffea.processor.executor import ExecutorBase, WorkItem

from hepgof.errors import HepgofError
from hepgof.inference.executors import map_blocks
from hepgof.io.locations import is_url, open_file
from hepgof.io.opening import UnreadableError
from hepgof.processors.expressions.scope import canonical
from hepgof.processors.files import File, is_parquet
from hepgof.processors.generic import RECIPE, Extractor
from hepgof.processors.loading import describe
from hepgof.processors.parquet import parquet_events
from hepgof.processors.pieces import Chunk, Piece

_ATTEMPTS = 3  # of a read that fails: a hiccup of remote storage seldom comes thrice, and damage always does
_NOISY = r"coffea\.(nanoevents|util)"  # they warn about branches that nobody reads


class _NanoAOD(nanoevents.NanoAODSchema):
    """Also for skims and open data that have no run, lumi and event numbers."""

    error_missing_event_ids = False


_SCHEMAS = {
    "flat": nanoevents.BaseSchema,
    "nanoaod": _NanoAOD,
    "physlite": nanoevents.PHYSLITESchema,
    "delphes": nanoevents.DelphesSchema,
}


class Model_ROOT_3a3a_RNTuple(uproot.models.RNTuple.Model_ROOT_3a3a_RNTuple):  # uproot decodes the name
    """uproot reads all parents for each field, through a slow `__getattr__`. That is seconds for NanoAOD."""

    @cached_property
    def field_records(self) -> list[Any]:
        records = super().field_records
        for record in records:
            vars(record)["parent_field_id"] = record.parent_field_id
        return records


class _Classes(ChainMap[str, type]):
    """uproot's `custom_classes`: that model, before the classes of whichever process opens the file."""

    def __init__(self) -> None:
        super().__init__({"ROOT::RNTuple": Model_ROOT_3a3a_RNTuple}, uproot.classes)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Classes, ()


Sink = Callable[[Chunk, Piece | UnreadableError], None]


def run_chunks(
    chunks: Sequence[Chunk],
    extractor: Extractor,
    sink: Sink,
    *,
    schema: str = "flat",
    metadata: Mapping[tuple[str, str], Mapping[str, Any]] | None = None,
    executor: Any = None,
) -> None:
    """Hand `sink` each chunk's piece, or the reason why its file cannot be read. Other errors are raised."""
    wanted = _Wanted(None)
    if extractor.processor is None and schema == "flat":
        wanted.names = {name for recipe in extractor.recipes.values() for name in recipe.names()}
    if ours := [chunk for chunk in chunks if not is_parquet(chunk.filename)]:
        opening: dict[str, Any] = {"custom_classes": _Classes()}
        if not any(is_url(chunk.filename) for chunk in ours):  # plain reads are quicker
            opening |= {"handler": uproot.MultithreadedFileSource, "use_threads": False}
        streaming = _Streaming(workers=executor, wanted=wanted, chunks=ours, sink=sink)
        runner = Runner(streaming, schema=_SCHEMAS[schema], metadata_cache={})
        items = [_item(chunk, metadata or {}) for chunk in ours]
        runner.run(items, extractor, iteritems_options={"filter_name": wanted}, uproot_options=opening)
    if ours := [chunk for chunk in chunks if is_parquet(chunk.filename)]:
        streaming = _Streaming(workers=executor, wanted=wanted, chunks=ours, sink=sink)
        function = partial(_process_parquet, cloudpickle.dumps(extractor), _SCHEMAS[schema], wanted)
        streaming([_item(chunk, metadata or {}) for chunk in ours], function, None)


def _process_parquet(extractor: bytes, schema: type, wanted: "_Wanted", item: WorkItem) -> dict[str, Any]:
    """What the Runner does with a chunk, errors included, for files that it cannot read."""
    about = {
        key: getattr(item, key) for key in ("dataset", "filename", "treename", "entrystart", "entrystop")
    }
    about |= {"fileuuid": str(uuid.UUID(bytes=bytes(item.fileuuid))), **(item.usermeta or {})}
    with ExitStack() as files:
        try:
            file = files.enter_context(open_file(item.filename))
            events = parquet_events(file, range(item.entrystart, item.entrystop), schema, about, wanted)
        except Exception as error:
            raise OSError("Failed to open the file") from error
        try:
            return {"out": cloudpickle.loads(extractor)(events)}
        except Exception as error:
            raise RuntimeError("Failed processing the file") from error


def _item(chunk: Chunk, metadata: Mapping[tuple[str, str], Mapping[str, Any]]) -> WorkItem:
    about = {**metadata.get((chunk.dataset, chunk.filename), {}), RECIPE: chunk.dataset}
    identity: Any = uuid.UUID(chunk.uuid).bytes
    return WorkItem(chunk.dataset, chunk.filename, chunk.tree, chunk.start, chunk.stop, identity, about)


def first_events(file: File, count: int) -> Any:
    """A file's first events, under their own branch names. Branches are read on use."""
    options = {"schemaclass": nanoevents.BaseSchema, "entry_stop": count, "mode": "virtual"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=_NOISY)
        if is_parquet(file.path):
            return parquet_events(
                open_file(file.path), range(min(count, file.entries)), nanoevents.BaseSchema
            )
        options["uproot_options"] = {"custom_classes": _Classes()}
        return nanoevents.NanoEventsFactory.from_root({file.path: file.tree}, **options).events()


@dataclass
class _Wanted:
    """Picks the branches that names could refer to. Describing all of a wide tree costs more than reading."""

    names: set[str] | None  # None for all

    def __call__(self, branch: str) -> bool:
        branch = f"_{canonical(branch)}_"
        return self.names is None or any(branch in f"_{name}_" for name in self.names)


@dataclass
class _Streaming(ExecutorBase):
    """A coffea executor that accumulates nothing."""

    workers: Any = None
    wanted: Any = None
    chunks: Sequence[Chunk] = ()
    sink: Any = None

    def __call__(
        self, items: Sequence[WorkItem], function: Any, accumulator: Any
    ) -> tuple[dict[str, Any], int]:
        for k, outcome in map_blocks(self.workers, partial(_attempt, function, self.wanted), items):
            self.sink(self.chunks[k], outcome)
        return {"out": {}}, 0


def _attempt(
    function: Any, wanted: _Wanted, item: WorkItem, attempts: int = _ATTEMPTS
) -> Piece | UnreadableError:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=_NOISY)
            return function(item)["out"].pieces()[0]
    except Exception as error:
        if wanted.names is not None:  # with every branch in sight, the message can suggest a spelling
            wanted.names = None
            return _attempt(function, wanted, item)
        cause = error.__cause__ or error
        if isinstance(cause, HepgofError):
            raise HepgofError(f"{item.filename}: {cause}") from None
        if not _is_unreadable(error, cause):
            raise HepgofError(f"processing {item.filename} failed with {describe(cause)}") from cause
        if attempts == 1:
            entries = f"entries {item.entrystart} to {item.entrystop}"
            return UnreadableError(f"cannot read {entries} of {item.filename}: {describe(cause)}")
    return _attempt(function, wanted, item, attempts - 1)


def _is_unreadable(error: BaseException, cause: BaseException) -> bool:
    """Whether the ntuple failed. Branches are read within the analyst's code, so only the stack tells."""
    places = [frame.filename.replace("\\", "/") for frame in traceback.extract_tb(cause.__traceback__)]
    if isinstance(cause, MemoryError):
        return False
    return str(error).startswith("Failed to open") or any(
        "coffea/nanoevents/mapping/" in place for place in places
    )
