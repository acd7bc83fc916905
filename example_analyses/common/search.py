"""A search example: write its ntuples and its config into a folder of their own, then `hepgof run`."""

import argparse
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from ruamel.yaml import YAML

from example_analyses.common.script import options, write_ntuple
from hepgof import HepgofError, cli
from hepgof.io.atomic import atomic

Events = Callable[[str, int], ak.Array]  # so many events of a named sample
BACKGROUND = "background"


@dataclass(frozen=True)
class Size:
    """The expected background events, the simulated ones, and the toys."""

    expected: int
    simulated: int
    toys: int = 1000


@dataclass(frozen=True)
class Search:
    """One example.

    Attributes:
        signals: The expected events of each, at the quick size and the paper's. The first is the default.
    """

    folder: Path
    quick: Size
    paper: Size
    signals: dict[str, tuple[float, float]]

    def options(self, description: str | None, public: str | None = None) -> argparse.ArgumentParser:
        """The command's options; `public` describes the public data set, if there is one."""
        parser, signals = options(description), list(self.signals)
        parser.add_argument(
            "--signal", choices=[*signals, "none"], default=signals[0], help="added to the data"
        )
        parser.add_argument("--signal-events", type=float, metavar="N", help="its expected events")
        parser.add_argument("--seed", type=int, default=1, help="picks the data set and the toys")
        parser.add_argument("--toys", type=int, metavar="N", help="in place of the size's number")
        parser.add_argument("--max-significance", metavar="Z|none", help="as for hepgof run")
        if public:
            parser.add_argument(
                "--public", type=Path, metavar="PATH", help=f"{public}; by default a stand-in"
            )
        return parser

    def run(
        self,
        given: argparse.Namespace,
        events: Events,
        origin: str,
        config: str = "analysis.yaml",
        **keys: Any,
    ) -> None:
        """Run the config, with these keys changed, on background and signal from `events`."""
        size, signal = getattr(self, given.size), given.signal
        amount = given.signal_events
        if amount is None or signal == "none":
            amount = self.signals.get(signal, (0, 0))[given.size == "paper"]
        if not 0 <= amount <= size.expected or given.seed < 0:
            raise HepgofError(f"--signal-events goes from 0 to {size.expected:,}, and --seed from 0 up")
        parts = [self.folder.name, Path(config).stem.removeprefix("analysis").strip("_"), given.size]
        parts += [
            "public" if getattr(given, "public", None) else "",
            f"{signal}-{amount:g}",
            f"seed-{given.seed}",
        ]
        folder = given.output / "_".join(filter(None, parts))
        keys |= {"expected": size.expected, "toys": size.toys, "seed": given.seed}

        def ntuples() -> tuple[ak.Array, ak.Array]:
            rng = np.random.default_rng(given.seed)
            count, extra = rng.poisson([size.expected, amount])
            background = events(BACKGROUND, size.simulated + count)[rng.permutation(size.simulated + count)]
            data = ak.concatenate([background[:count], *([events(signal, extra)] if extra else [])])
            return data[rng.permutation(len(data))], background[count:]

        text = config_text(self.folder / config, f"{origin}; {amount:g} signal events expected", keys)
        run_in(folder, text, ntuples, origin, given)


def config_text(path: Path, label: str, keys: dict[str, Any]) -> str:
    """An example's config with these keys changed, to be written into another folder."""
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1000
    config = yaml.load(path)
    if "processor" in config:
        file, _, processor = config["processor"].rpartition(":")
        config["processor"] = f"{(path.parent / file).resolve()}:{processor}"
    config["title"] = f"{config['title']} ({label})"
    config.update(keys)
    yaml.dump(config, text)
    return text.getvalue()


def run_in(
    folder: Path,
    config: str,
    ntuples: Callable[[], Sequence[ak.Array]],
    origin: str,
    given: argparse.Namespace,
) -> None:
    """Write the config, the data and the simulation, unless the folder has them, and run it."""
    if (path := folder / "analysis.yaml").exists() and path.read_text("utf-8") != config:
        raise HepgofError(f"{path} differs from this example's; use hepgof run on it, or another --output")
    if not (path.exists() and (folder / "ntuples" / "data.root").exists()):
        data, simulation = ntuples()
        write_ntuple(folder / "ntuples" / "simulation.root", simulation, origin)
        write_ntuple(folder / "ntuples" / "data.root", data, origin)
        with atomic(path) as temporary:
            temporary.write_text(config, "utf-8")
    print(f"Events: {origin}.", flush=True)
    passed = {"toys": given.toys, "max-significance": given.max_significance}
    cli.main(["run", str(path), *(f"--{key}={value}" for key, value in passed.items() if value is not None)])
