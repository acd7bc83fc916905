"""A first config, guessed from the files."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.roles import role_of
from hepgof.io.atomic import atomic
from hepgof.processors.files import File, Request, expand, inspect
from hepgof.processors.running import first_events

_MOST_FEATURES = 6
_WEIGHTS = ("weight", "genweight", "mcweight", "eventweight")  # preferred, in this order
_SIMULATED_ONLY = re.compile(r"^(gen|lhe|htxs|truth|mc)|scalefactor", re.IGNORECASE)
_KINEMATIC = re.compile(r"(^|[_.])(pt|eta|mass|m)\d?$", re.IGNORECASE)
_COMMON = re.compile(r"(muon|lep|met|jet)[_.]", re.IGNORECASE)


def write_starter(patterns: Sequence[str], path: Path) -> None:
    """Write a config for these files. Those with "data" in their name are the data, or else the first."""
    if path.exists():
        raise HepgofError(f"{path} exists already; name another file with --output")
    groups = [[_described(*found) for found in expand(pattern, Path())] for pattern in patterns]
    files = [file for group in groups for file in group]
    data = [file for file in files if "data" in Path(file.path).name.lower()]
    data = data if 0 < len(data) < len(files) else groups[0]
    simulation = [file for file in files if file not in data]
    observed = _branches(data[0])
    simulated = _branches(simulation[0]) if simulation else observed
    shared = (name for name in observed if name in simulated and role_of(name) == "feature")
    usable = [name for name in shared if not _SIMULATED_ONLY.search(name)]
    usable.sort(
        key=lambda name: (
            not _KINEMATIC.search(name),
            not _COMMON.match(name),
            "mass" in name.lower() and observed[name],
        )
    )
    if not usable:
        raise HepgofError(f"{data[0].path} and the simulation share no branch of real numbers")
    chosen = {
        name: name if name.replace(".", "_").isidentifier() else f"`{name}`"
        for name in usable[:_MOST_FEATURES]
    }
    lists = {re.split("[_.]", name)[0]: text for name, text in chosen.items() if observed[name]}
    weights = [name for name, is_list in simulated.items() if role_of(name) == "weight" and not is_list]
    usual = [name for wanted in _WEIGHTS for name in weights if name.lower() == wanted]
    weight = next(iter(usual or (weights if len(weights) == 1 else ())), None)
    unused = ", ".join(_quoted(name) for name in weights if name != weight)

    def listing(files: Sequence[File]) -> list[str]:
        places = [
            file.path if "://" in file.path else os.path.relpath(file.path, path.parent) for file in files
        ]
        named = (
            f"{place}:{file.tree}" if file.tree else place for place, file in zip(places, files, strict=True)
        )
        return ["  files:", *(f"    - {_quoted(name)}" for name in named)]

    lines = [
        "# A starting point: check each guess, then run hepgof check and hepgof run on this file.",
        "data:",
        *listing(data),
        "simulation:",
        *(listing(simulation) if simulation else ["  files: simulation.root  # name your simulated files"]),
        *([f"  weight: {_quoted(weight)}"] if weight else []),
        *([f"  # These look like weights, and are not applied: {unused}"] if unused else []),
        "",
        "# To test the rate too, replace this by expected: N, or by a luminosity and cross sections.",
        "shape_only: true",
        "",
        "cuts:",
        *(f"  - {_quoted(f'count({text}) > 0')}" for text in lists.values()),
        "features:",
        *(f"  {_quoted(name)}: {_quoted(text + '[0]' * observed[name])}" for name, text in chosen.items()),
        "",
        "# nuisances:",
        "#   - {name: luminosity, norm: 0.025}",
        "toys: 1000",
    ]
    with atomic(path) as temporary:
        temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _described(path: str, tree: str | None) -> File:
    found = inspect(Request(path, tree))
    if isinstance(found, HepgofError):
        raise found
    return found


def _branches(file: File) -> dict[str, bool]:
    """The branches of real numbers, each with whether it holds a list."""
    form: Any = first_events(file, 1).layout.form
    found = {}
    for name, content in zip(form.fields, form.contents, strict=True):
        depth = content.purelist_depth
        while content.is_list or content.is_option or content.is_indexed:
            content = content.content
        if depth <= 2 and content.is_numpy and np.dtype(content.primitive).kind == "f":
            found[name.rpartition("/")[2]] = depth == 2
    return found


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
