"""Many histograms from a few ROOT files, each of which is opened once."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.histogram import Histogram
from hepgof.io import locations
from hepgof.io.opening import readable

_SPEC = re.compile(r"(.*\.root):(.*)", re.IGNORECASE | re.DOTALL)


def open_root(path: str, files: ExitStack) -> tuple[Any, dict[str, str]]:
    """A ROOT file that stays open until `files` closes, and the class of each of its keys."""
    import uproot

    with readable(path, ".root"):
        source = files.enter_context(locations.open_file(path))
        root = files.enter_context(uproot.open(source, object_cache=None))
        return root, root.classnames(cycle=False)


class HistogramFiles:
    """Reads `file.root:name`, with paths from `folder`. The files stay open until `files` closes."""

    def __init__(self, folder: Path, files: ExitStack) -> None:
        self.folder, self.files = folder, files
        self.opened: dict[str, tuple[Any, dict[str, str]]] = {}

    def has(self, spec: str) -> bool:
        """Whether the file and the name in it exist."""
        path, name = self._split(spec)
        return (locations.is_url(path) or Path(path).exists()) and name in self._open(path)[1]

    def read(self, spec: str) -> Histogram:
        """The histogram, with its flow bins."""
        path, name = self._split(spec)
        root, kinds = self._open(path)
        if name not in kinds:
            raise HepgofError(f"{path} has no histogram {name!r}; {suggest(name, kinds)}")
        if not kinds[name].startswith(("TH1", "TH2", "TH3")):
            raise HepgofError(f"{name!r} in {path} is a {kinds[name]}, and templates must be histograms")
        with readable(path, ".root"):
            item = root[name]
        return Histogram.of(item)

    def _split(self, spec: str) -> tuple[str, str]:
        match = _SPEC.fullmatch(spec)
        assert match is not None
        path = match[1] if locations.is_url(match[1]) else str(self.folder / Path(match[1]).expanduser())
        return path, match[2].strip().strip("/")

    def _open(self, path: str) -> tuple[Any, dict[str, str]]:
        if path not in self.opened:
            self.opened[path] = open_root(path, self.files)
        return self.opened[path]
