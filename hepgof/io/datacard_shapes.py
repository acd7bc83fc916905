"""The histograms that a datacard's `shapes` lines point to."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import numpy as np

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.io import locations
from hepgof.io.datacard_text import CardText, Line
from hepgof.io.histogram_files import open_root
from hepgof.io.opening import readable

_KEYWORD = re.compile(r"\$[A-Z]+")


class Shapes:
    """Finds and reads TH1s. Its files stay open until `files` closes.

    Args:
        keywords: What $MASS and the user's own keywords stand for.
    """

    def __init__(self, card: CardText, location: str, keywords: Mapping[str, str], files: ExitStack) -> None:
        self.card, self.location, self.keywords, self.files = card, location, keywords, files
        self.opened: dict[str, tuple[Any, dict[str, str]]] = {}

    def line_for(self, channel: str, process: str) -> Line | None:
        """The most specific line for a process; None where it is only counted."""
        for key in ((channel, process), (channel, "*"), ("*", process), ("*", "*")):
            if line := self.card.shapes.get(key):
                return None if line.words[3] == "FAKE" else line
        if self.card.shapes:
            raise next(iter(self.card.shapes.values())).error(
                f"no shapes line covers {process!r} in the bin {channel!r}; "
                f"for a count, add 'shapes * {channel} FAKE'"
            )
        return None

    def has(self, channel: str, process: str, variation: str) -> bool:
        """Whether a varied histogram is there."""
        if (line := self.line_for(channel, process)) is None or len(line.words) < 6:
            return False
        with line.blamed():
            path, name = self._names(line, channel, process, variation)
            return name.partition(";")[0] in self._open(path)[1]

    def read(self, channel: str, process: str, variation: str = "") -> Histogram:
        """A histogram without its flow bins, which Combine ignores."""
        line = self.line_for(channel, process)
        assert line is not None
        with line.blamed():
            if variation and len(line.words) < 6:
                raise HepgofError(f"it has no pattern with $SYSTEMATIC, which {variation!r} needs")
            path, name = self._names(line, channel, process, variation)
            root, kinds = self._open(path)
            if (kind := kinds.get(name.partition(";")[0])) is None:
                raise HepgofError(f"{path} has no histogram {name!r}; {suggest(name, kinds)}")
            if not kind.startswith("TH1"):
                raise HepgofError(f"{name!r} is a {kind}, and shapes must be TH1s; unroll it into one")
            with readable(path, ".root"):
                item = root[name]
                values, axis = item.values().astype(float), item.axis()
                variances = np.abs(item.variances())
                edges, label = axis.edges(), str(axis.member("fTitle"))
            if not np.isfinite(values).all() or not np.isfinite(variances).all():
                raise HepgofError(f"{name!r} in {path} has a NaN or infinite bin")
            return Histogram(values, variances, edges=edges, labels=label)

    def _names(self, line: Line, channel: str, process: str, variation: str) -> tuple[str, str]:
        known = {**self.keywords, "PROCESS": process, "CHANNEL": channel, "SYSTEMATIC": variation}
        pattern = re.compile("|".join(rf"\${re.escape(key)}" for key in sorted(known, key=len, reverse=True)))
        file, name = (
            pattern.sub(lambda match: known[match[0][1:]], word)
            for word in (line.words[3], line.words[5 if variation else 4])
        )
        if unknown := _KEYWORD.search(f"{file} {name}"):
            option = "--mass, or mass" if unknown[0].startswith("$MASS") else "--keyword, or keywords"
            raise HepgofError(f"{unknown[0]} has no value; give it with {option} in Python or a config")
        if ":" in name or not re.search(r"(?i)\.root\b", file):
            raise HepgofError(
                "hepgof takes shapes that are TH1s in ROOT files, and no RooFit objects, trees or data "
                "frames; save them as histograms"
            )
        return file, name.strip("/")

    def _open(self, file: str) -> tuple[Any, dict[str, str]]:
        """A file beside the card or, failing that, in the working folder; and the class of each key."""
        if file not in self.opened:
            path = file if locations.is_url(file) else urljoin(self.location, file)
            if not locations.is_url(path):
                beside = Path(self.location).parent / Path(file).expanduser()
                path = file if Path(file).exists() and not beside.exists() else str(beside)
            self.opened[file] = open_root(path, self.files)
        return self.opened[file]
