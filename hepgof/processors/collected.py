"""What `collect` gives: chunks that add up under any executor, and become data and a Reference."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample
from hepgof.io.invalid import Policy
from hepgof.processors.joining import Dataset, join
from hepgof.processors.pieces import ALL_EVENTS, NOMINAL, SEARCH, Chunk, Piece, same
from hepgof.processors.prediction import scaled_process, shape_nuisances, shapes_of


class Collected:
    """Events from `collect`. They add up in any order, and a chunk that comes twice counts once."""

    def __init__(self, pieces: Sequence[Piece] = ()) -> None:
        self._pieces: dict[Chunk, Piece] = {}
        self._files: set[tuple[str, str]] = set()  # by dataset and name, copies included
        self._whole: set[str] = set()  # the datasets that `require` has confirmed
        for piece in pieces:
            self._insert(piece)

    def __add__(self, other: "Collected") -> "Collected":
        return Collected().__iadd__(self).__iadd__(other)

    def __iadd__(self, other: "Collected") -> "Collected":
        if self._whole or other._whole:
            unconfirmed = {name for part in (self, other) for name in set(part.datasets) - part._whole}
            self._whole = (self._whole | other._whole) - unconfirmed
        for piece in other._pieces.values():
            self._insert(piece)
        self._files |= other._files
        return self

    def __repr__(self) -> str:
        return f"<Collected: {len(self._pieces)} chunks of {', '.join(self.datasets)}>"

    @property
    def datasets(self) -> list[str]:
        """The datasets' names."""
        return sorted({chunk.dataset for chunk in self._pieces})

    def pieces(self) -> list[Piece]:
        """Each chunk's events, in their fixed order."""
        return sorted(self._pieces.values(), key=lambda piece: (piece.chunk.dataset, piece.chunk.order))

    def dataset(
        self,
        name: str,
        *,
        invalid_values: Literal["refuse", "drop", "fill"] = "refuse",
        fill_value: Any = None,
    ) -> Dataset:
        """One dataset's events, variations, event numbers and cut flow, with its weights as collected."""
        if name not in self.datasets:
            raise HepgofError(f"there is no dataset {name!r}; {suggest(name, self.datasets)}")
        pieces = [piece for piece in self.pieces() if piece.chunk.dataset == name]
        dataset = join(_complete(pieces), f"dataset {name!r}", Policy(invalid_values, fill_value))
        for note in dataset.notes:
            warnings.warn(note, stacklevel=2)
        return dataset

    def require(self, fileset: Mapping[str, Any]) -> "Collected":
        """Itself, if every file of the Runner's fileset gave a chunk. Nothing else shows a lost file."""
        for name, entry in fileset.items():
            for file in entry["files"] if isinstance(entry, Mapping) else entry:
                if (name, str(file)) not in self._files:
                    raise HepgofError(
                        f"nothing was collected from {file} of dataset {name!r}, so the yield would be wrong"
                    )
        self._whole |= fileset.keys()
        return self

    def data(self, *datasets: str, **policy: Any) -> Sample:
        """The events of these datasets, as the data of a test. An only dataset need not be named."""
        from hepgof.inputs.sample import join as end_to_end

        if not datasets and len(self.datasets) != 1:
            raise HepgofError(f"name the datasets that are the data, among {', '.join(self.datasets)}")
        names = sorted(set(datasets or self.datasets))
        self._require_distinct(names)
        parts = [self.dataset(name, **policy).samples[SEARCH, NOMINAL] for name in names]
        self._require_confirmed(names)
        return end_to_end(parts)

    def reference(
        self,
        datasets: Mapping[str, float] | Sequence[str] | str,
        *,
        luminosity: float | None = None,
        sums_of_weights: Mapping[str, float] | None = None,
        nuisances: Sequence[Nuisance] = (),
        invalid_values: Literal["refuse", "drop", "fill"] = "refuse",
        fill_value: Any = None,
        **settings: Any,
    ) -> Reference:
        """A Reference with a process for each dataset and a nuisance for each collected variation.

        Args:
            datasets: Names, where the weights give the yield already, or a mapping to cross sections.
            luminosity: In the inverse of the cross sections' unit.
            sums_of_weights: By dataset, before any cut. By default the sum of the collected
                `generator_weights`, which is right only for files that were not skimmed.
            nuisances: More of them, such as the luminosity's.
            settings: Passed to `Reference`: `expected`, `size`, `features`, `auxiliary`.
        """
        names = [datasets] if isinstance(datasets, str) else list(datasets)
        self._require_distinct(names)
        joined = {
            name: self.dataset(name, invalid_values=invalid_values, fill_value=fill_value) for name in names
        }
        stated = len(names) == 1 and (settings.get("expected") or settings.get("size"))
        processes = []
        for name, dataset in joined.items():
            events, scale = dataset.samples[SEARCH, NOMINAL], 1.0
            if isinstance(datasets, Mapping):
                total = (sums_of_weights or {}).get(name, dataset.generated)
                if luminosity is None or not total:
                    raise HepgofError(
                        f"the cross section of {name!r} needs luminosity=, and either generator_weights= in "
                        "collect or sums_of_weights= here"
                    )
                counted = name in (sums_of_weights or {}) or total == dataset.cutflow[ALL_EVENTS][0]
                if events.weights is None and not counted:
                    raise HepgofError(
                        f"dataset {name!r} has generator_weights= and no weights=; collect only sums the "
                        "former, so pass them in weights= too"
                    )
                scale = datasets[name] * luminosity / total
            elif events.weights is None and not stated:
                raise HepgofError(
                    f"dataset {name!r} has no weights, so it needs a cross section or expected="
                )
            processes.append(scaled_process(name, events, scale))
        if isinstance(datasets, Mapping):  # a sum of the collected weights follows a lost file
            self._require_confirmed([name for name in names if name in (sums_of_weights or {})])
        elif not stated:
            self._require_confirmed(names)
        shapes = shapes_of({name: dataset.variations() for name, dataset in joined.items()})
        collected = [nuisance for name, sides in shapes.items() for nuisance in shape_nuisances(name, sides)]
        return Reference(processes, nuisances=[*nuisances, *collected], **settings)

    def _require_confirmed(self, names: Sequence[str]) -> None:
        if unconfirmed := sorted(set(names) - self._whole):
            raise HepgofError(
                f"the yield of {', '.join(unconfirmed)} would be wrong if skipbadfiles or maxchunks lost a "
                "whole file; call .require(fileset) on what the Runner returned, to rule that out"
            )

    def _insert(self, piece: Piece) -> None:
        key = replace(piece.chunk, filename="")
        self._files.add((key.dataset, piece.chunk.filename))
        if (held := self._pieces.get(key)) is None:
            self._pieces[key] = piece
            return
        if held.names != piece.names:
            raise HepgofError(f"one chunk was collected with the columns {held.names} and with {piece.names}")
        for name in held.rows.keys() & piece.rows.keys():
            if not all(map(same, held.rows[name], piece.rows[name])):
                raise HepgofError(
                    f"{name[1] or 'the nominal'} was collected twice, with different events, from "
                    "one chunk of "
                    f"{piece.chunk.filename}; return each selection under its own key"
                )
        main = min(held, piece, key=lambda part: ((SEARCH, NOMINAL) not in part.rows, part.chunk.order))
        self._pieces[key] = replace(main, rows=held.rows | piece.rows)

    def _require_distinct(self, names: Sequence[str]) -> None:
        owners: dict[tuple[str, str], str] = {}
        for piece in self._pieces.values():
            chunk = piece.chunk
            if (
                chunk.dataset in names
                and owners.setdefault((chunk.uuid, chunk.tree), chunk.dataset) != chunk.dataset
            ):
                raise HepgofError(
                    f"{chunk.filename} is in both {owners[chunk.uuid, chunk.tree]!r} and {chunk.dataset!r}; "
                    "its events would count twice"
                )


def _complete(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """The pieces, which must hold each entry of their files once."""
    by_file = sorted(pieces, key=lambda piece: piece.chunk.order[1:])
    for _, group in groupby(by_file, lambda piece: piece.chunk.order[1:3]):
        parts = list(group)
        stops = [0, *(part.chunk.stop for part in parts)]
        starts = [*(part.chunk.start for part in parts), parts[-1].total or stops[-1]]
        for stop, start in zip(stops, starts, strict=True):
            if start != stop:
                fault = "are missing (skipbadfiles, maxchunks or a stale metadata cache?)"
                raise HepgofError(
                    f"entries {min(start, stop)} to {max(start, stop) - 1} of {parts[0].chunk.filename} "
                    f"{fault if start > stop else 'were collected twice'}, so the yield would be wrong"
                )
    for piece in pieces:
        if (SEARCH, NOMINAL) not in piece.rows:
            raise HepgofError(f"a chunk of {piece.chunk.filename} has variations and no nominal events")
        yield piece
