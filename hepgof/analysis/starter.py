"""A first config, guessed from the files."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from hepgof.analysis.config import Simulated
from hepgof.analysis.guessed_objects import Guess, guess_objects
from hepgof.errors import HepgofError
from hepgof.inference.judging import distinct
from hepgof.inputs.roles import role_of
from hepgof.io.atomic import atomic
from hepgof.processors.files import File, Request, expand, inspect
from hepgof.processors.running import first_events

_MOST_FEATURES = 6  # unless the objects need more
_SAMPLED = 1001  # events, which show how many objects of each sort to expect
_WEIGHTS = ("weight", "genweight", "mcweight", "eventweight")  # preferred, in this order
_WHOLE_WEIGHT = re.compile(  # a name that promises the yield, unlike a generator's weight or a correction
    r"(total|final|full|lumi|xsec|norm)?_?(weights?|wgt|wt|w)_?(total|final|full|lumi|xsec|norm|nominal)?",
    re.IGNORECASE,
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # of a name such as Jet_genJetIdx or LHEPart
_SIMULATED_ONLY = re.compile(
    r"gen(erator|erated|jets?|part\w*|met|lep\w*|mu\w*|pt|eta|phi|mass|ht)?|(mc)?truth\w*|true|mc|sim|lhe\w*|htxs"
    r"|partons?|pdf|(scale)?factor|scalefactor"
)
_PART = re.compile(r"(.*?)[-_. ]*((?<![a-z])(?:part|file|chunk|job|batch)[-_.]?)?(\d+)", re.IGNORECASE)
_NAMELESS = re.compile(r"|out(put)?|trees?|nano(aod)?|n?tuples?|skim|events|[\da-f-]{16,}", re.IGNORECASE)
_KINEMATIC = re.compile(r"(^|[_.])(pt|eta|mass|m)\d?$", re.IGNORECASE)
_COMMON = re.compile(r"(muon|lep|met|jet)[_.]", re.IGNORECASE)


def write_starter(patterns: Sequence[str], path: Path) -> list[str]:
    """Write a config for these files. Those with "data" in their name are the data, or else the first.

    Returns the samples whose share of the prediction nothing gives. The config is refused until it does.
    """
    if path.exists():
        raise HepgofError(f"{path} exists already; name another file with --output")
    groups = [[_described(*found) for found in expand(pattern, Path())] for pattern in patterns]
    files = [file for group in groups for file in group]
    data = [file for file in files if "data" in Path(file.path).name.lower()]
    data = data if 0 < len(data) < len(files) else groups[0]
    samples = _samples([file for file in files if file not in data])
    observed = _branches(data[0])
    simulated = {name: _branches(own[0]) for name, own in samples.items()}
    shared = (name for name in observed if all(name in own for own in simulated.values()))
    usable = [name for name in shared if role_of(name) == "feature" and not _is_generated(name)]
    usable.sort(
        key=lambda name: (
            not _KINEMATIC.search(name),
            not _COMMON.match(name),
            "mass" in name.lower() and observed[name],
        )
    )
    if not usable:
        raise HepgofError(f"{data[0].path} and the simulation share no branch of real numbers")
    guesses = guess_objects({name: observed[name] for name in usable}, partial(_usual_length, data[0]))

    def listing(files: Sequence[File]) -> list[str]:
        places = [
            file.path if "://" in file.path else os.path.relpath(file.path, path.parent) for file in files
        ]
        named = (
            f"{place}:{file.tree}" if file.tree else place for place, file in zip(places, files, strict=True)
        )
        return ["  files:", *(f"    - {_quoted(name)}" for name in named)]

    simulation = []
    unscaled = [name for name in samples if not _WHOLE_WEIGHT.fullmatch(_weight(simulated[name]) or "")]
    unscaled = unscaled if len(samples) > 1 else []
    for name, own in samples.items():
        process = [*listing(own), *_weight_lines(simulated[name])]
        process += _yield_lines(_weight(simulated[name]), name in unscaled) if len(samples) > 1 else []
        simulation += (
            [f"  {_quoted(name)}:", *(f"  {line}" for line in process)] if len(samples) > 1 else process
        )
    if len(samples) > 1:
        simulation.append("# luminosity: 1000  # needed with cross sections, in the inverse of their unit")
    lines = [
        "# A starting point: check each guess, then run hepgof check and hepgof run on this file.",
        "data:",
        *listing(data),
        "simulation:",
        *(simulation or ["  files: simulation.root  # name your simulated files"]),
        "",
        "# To test the rate too, replace this by expected: N, or by a luminosity and cross sections.",
        "shape_only: true",
        "",
        *_column_lines({name: observed[name] for name in usable}, guesses),
        "",
        "# nuisances:",
        "#   - {name: luminosity, norm: 0.025}",
        "toys: 1000",
    ]
    with atomic(path) as temporary:
        temporary.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return unscaled


def _column_lines(branches: Mapping[str, bool], guesses: Sequence[Guess]) -> list[str]:
    """The cuts, the features and the objects. The best other branches fill up the features."""
    columns = {own.feature(name): (name, own.place) for own in guesses for name in own.branches.values()}
    for name, is_list in branches.items():
        # Beside objects, a further list would need a cut that most events may fail.
        if len(columns) < _MOST_FEATURES and not (guesses and is_list):
            columns.setdefault(name, (name, 0 if is_list else None))
    features, cuts = [], {}
    for feature, (name, place) in columns.items():
        text = name if name.replace(".", "_").isidentifier() else f"`{name}`"
        features.append(f"  {_quoted(feature)}: {_quoted(text if place is None else f'{text}[{place}]')}")
        if place is not None:
            cuts[re.split("[_.]", name)[0]] = f"  - {_quoted(f'count({text}) > {place}')}"
    objects = []
    for own in guesses:
        parts = ", ".join(f"{key}: {_quoted(own.feature(name))}" for key, name in own.branches.items())
        objects.append(f"  {_quoted(own.name)}: {{{parts}}}")
    heading = ["objects:  # the search adds their masses, distances and sums"] * bool(objects)
    return ["cuts:", *cuts.values(), "features:", *features, *heading, *objects]


def _usual_length(file: File, branch: str) -> int:
    """The length that half of a branch's first lists reach."""
    events = first_events(file, _SAMPLED)
    lengths = ak.num(events[branch] if branch in events.fields else events[tuple(branch.split("."))])
    return int(np.median(ak.to_numpy(ak.fill_none(lengths, 0)))) if len(lengths) else 0


def _samples(files: Sequence[File]) -> dict[str, list[File]]:
    """The files of each sample, by a name from their own, their folder's or their tree's."""
    stems = {file: re.sub(r"(?i)\.(root|parquet|pq)\b.*", "", Path(file.path).name) for file in files}
    numbered: dict[tuple[Path, str], dict[File, re.Match[str]]] = {}
    for file, stem in stems.items():
        if match := _PART.fullmatch(stem):
            numbered.setdefault((Path(file.path).parent, match[1]), {})[file] = match
    for (_, stem), parts in numbered.items():  # parts count from 0 or 1, unlike masses and dataset numbers
        counted = max(int(match[3]) for match in parts.values()) <= 3 * len(parts)
        for file, match in parts.items():
            if match[2] or counted or match[3].startswith("00") or _NAMELESS.fullmatch(stem):
                stems[file] = stem
    groups: dict[tuple[str, str, str], list[File]] = {}
    for file, stem in stems.items():
        stem = "" if _NAMELESS.fullmatch(stem) else stem
        groups.setdefault((str(Path(file.path).parent), stem, file.tree), []).append(file)
    names = []
    for folder, stem, tree in groups:
        trees = {other[2] for other in groups if other[:2] == (folder, stem)}
        folders = {other[0] for other in groups if other[1] == stem}
        own = [part for part in Path(folder).parts if not all(part in Path(other).parts for other in folders)]
        words = [
            *own[:1],
            stem or (own or Path(folder).parts or ["simulation"])[-1] * (not own),
            tree * (len(trees) > 1),
        ]
        name = "_".join(filter(None, words))
        names.append(f"{name}_sample" if name.lower() in Simulated.model_fields else name)
    return dict(zip((name.replace(" ", "_") for name in distinct(names)), groups.values(), strict=True))


def _weights(branches: Mapping[str, bool]) -> list[str]:
    return [name for name, is_list in branches.items() if role_of(name) == "weight" and not is_list]


def _weight(branches: Mapping[str, bool]) -> str | None:
    """The likeliest branch to be a sample's weight."""
    weights = _weights(branches)
    usual = [name for wanted in _WEIGHTS for name in weights if name.lower() == wanted]
    return next(iter(usual or (weights if len(weights) == 1 else ())), None)


def _weight_lines(branches: Mapping[str, bool]) -> list[str]:
    weight = _weight(branches)
    unused = ", ".join(_quoted(name) for name in _weights(branches) if name != weight)
    lines = [f"  weight: {_quoted(weight)}"] if weight else []
    return lines + ([f"  # These look like weights, and are not applied: {unused}"] if unused else [])


def _yield_lines(weight: str | None, needed: bool) -> list[str]:
    """The keys that give a sample its share of the prediction."""
    if needed:
        lines = ["  cross_section: unknown  # state it; remove it only if the weights give the yield"]
    else:
        lines = ["  # Unless its weights give its yield already, state these two:", "  # cross_section: 1.0"]
    sums = f"  # sum_of_weights: {{events: {_quoted(weight or '1')}}}  # for files that were not skimmed"
    return [*lines, sums]


def _is_generated(name: str) -> bool:
    """Whether a branch holds what the generator or a correction knows, and no detector does."""
    return any(_SIMULATED_ONLY.fullmatch(word.lower()) for word in _WORD.findall(name))


def _described(path: str, tree: str | None) -> File:
    found = inspect(Request(path, tree))
    if isinstance(found, HepgofError):
        raise found
    return found


def _branches(file: File) -> dict[str, bool]:
    """The branches and fields of real numbers, each with whether it holds a list."""
    found = {}
    queue: list[tuple[str, Any, int]] = [("", first_events(file, 1).layout.form, 0)]
    for name, form, depth in queue:
        while (form.is_list and not form.parameter("__array__")) or form.is_option or form.is_indexed:
            form, depth = form.content, depth + form.is_list
        if form.is_record and not form.is_tuple:
            names = (f"{name}.{field}" if name else field.rpartition("/")[2] for field in form.fields)
            queue += [(inner, part, depth) for inner, part in zip(names, form.contents, strict=True)]
        elif form.is_numpy and np.dtype(form.primitive).kind == "f" and depth + len(form.inner_shape) <= 1:
            found[name] = depth + len(form.inner_shape) == 1
    return found


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
