"""The far tails that an analysis has followed, kept so that none is followed twice."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hepgof.errors import HepgofError
from hepgof.inference.result import Tail
from hepgof.io import storage

_FILE, _KIND = "tails.npz", "far tails"


@dataclass(eq=False)
class KeptTails:
    """The tails of one set of inputs, data, toys and code, whose digest is `made_for`."""

    output: Path
    made_for: str
    limit: float | None = None  # the `max_significance` of the last result, which the report repeats
    by_limit: dict[float | None, Tail] = field(default_factory=dict)

    @classmethod
    def read(cls, output: Path, made_for: str) -> "KeptTails":
        """What the folder has. Tails that were made for anything else, or cannot be read, are left out."""
        with suppress(HepgofError, OSError):
            stored = storage.load(output / _FILE, _KIND)
            tails = stored["tails"] if stored["made_for"] == made_for else ()
            return cls(output, made_for, stored["limit"], {limit: Tail(**tail) for limit, tail in tails})
        return cls(output, made_for)

    def keep(self, limit: float | None, tail: Tail | None) -> None:
        """Record the last result's limit, and its tail if it has one."""
        self.limit = limit
        if tail is not None:
            self.by_limit[limit] = tail
        tails = [[limit, asdict(tail)] for limit, tail in self.by_limit.items()]
        storage.save(self.output / _FILE, _KIND, {"made_for": self.made_for, "limit": limit, "tails": tails})
