"""What a config asks to be read: each sample's files, and the recipe for them."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hepgof.analysis.config import Config, Ntuples, Simulated, Uncertainty, Variation
from hepgof.analysis.region_keys import Background, columns_in
from hepgof.errors import HepgofError, suggest
from hepgof.processors.files import Request, expand
from hepgof.processors.generic import Change, Part, Recipe
from hepgof.processors.pieces import NOMINAL, SEARCH


@dataclass(frozen=True, eq=False)
class Source:
    """Files that are read with one recipe."""

    label: str  # its name in messages
    name: str  # the process, or "data"
    sample: Ntuples
    recipe: Recipe
    variation: str = NOMINAL  # for a separate varied sample
    other_tree: str | None = None  # overrides the tree that each file names

    def requests(self, folder: Path, default_tree: str | None) -> list[tuple[Request, dict[str, Any]]]:
        """Its files, each with the metadata that a processor gets."""
        sample, sums = self.sample, getattr(self.sample, "sum_of_weights", None)
        recorded = None
        if sums is not None and (sums.tree or sums.histogram):
            recorded = (sums.tree, sums.branch) if sums.tree else (sums.histogram, sums.bin)
        listed = [(pattern, None, None, {"dataset": self.name}) for pattern in sample.files]
        return [
            (
                Request(
                    path, self.other_tree or own or tree or sample.tree or default_tree, recorded, entries
                ),
                about | sample.metadata,
            )
            for pattern, tree, entries, about in listed or _fileset(folder, sample, self.name)
            for path, own in expand(pattern, folder)
        ]


def labelled(config: Config) -> list[tuple[str, Uncertainty]]:
    """Each nuisance entry with the stem of its variations' names, which tells entries of one name apart."""
    seen: Counter[str] = Counter()
    entries = []
    for nuisance in config.nuisances:
        seen[nuisance.name] += bool(nuisance.up or nuisance.down)
        count = seen[nuisance.name]
        entries.append((f"{nuisance.name} ({count}) " if count > 1 else nuisance.name, nuisance))
    return entries


def data_source(config: Config, control: bool = False) -> Source:
    """The data of the search region, or those of the control regions."""
    recipe = _recipe(
        config, config.data, (*config.control_regions, *_sidebands(config)) if control else (SEARCH,)
    )
    numbers = None if config.event_numbers is None else tuple(config.event_numbers)
    recipe = replace(
        recipe, numbers=numbers, recorded={} if control else config.data_spectators, varies=False
    )
    return Source("the control regions' data" if control else "the data", "data", config.data, recipe)


def simulation_sources(config: Config) -> list[Source]:
    """Each process with the variations of its own events, and each separate varied sample."""
    sources = []
    for name, process in config.simulation.items():
        label = "the simulation" if len(config.simulation) == 1 else f"the process {name!r}"
        changes, separate = {}, []
        for variation, side, nuisance in _variations(config, name):
            change = Change(side.weight, side.factor, side.shift)
            if not side.separate:
                changes[variation] = change
                continue
            if side.shift:
                raise HepgofError(f"nuisance {nuisance.name!r} has a separate sample and a shift; give one")
            if side.files and len(nuisance.processes or config.simulation) > 1:
                raise HepgofError(
                    f"nuisance {nuisance.name!r} has files; name their one process under processes"
                )
            sample = _varied_sample(process, side, f"{variation} of {name!r}")
            recipe = replace(_simulated(config, sample), varies=False)
            tree = None if side.files else side.tree
            separate.append(
                Source(f"the {variation} sample of {name!r}", name, sample, recipe, variation, tree)
            )
        sources += [
            Source(label, name, process, replace(_simulated(config, process), changes=changes)),
            *separate,
        ]
    return sources


def _variations(config: Config, process: str) -> Iterator[tuple[str, Variation, Uncertainty]]:
    for stem, nuisance in labelled(config):
        for word, side in (("Up", nuisance.up), ("Down", nuisance.down)):
            if side is not None and process in (nuisance.processes or [process]):
                yield stem + word, side, nuisance


def _varied_sample(process: Simulated, side: Variation, what: str) -> Simulated:
    sums = side.sum_of_weights or process.sum_of_weights
    if (side.cross_section or side.sum_of_weights) and process.cross_section is None:
        raise HepgofError(f"{what} has a cross_section or sum_of_weights, and its nominal has none")
    if sums is not None and side.sum_of_weights is None and (sums.value if side.files else sums.events):
        raise HepgofError(f"{what} needs its own sum_of_weights; the nominal's does not carry over to it")
    factors = [f"({text})" for text in (side.weight or process.weight, side.factor) if text]
    changed: dict[str, Any] = {
        "weight": " * ".join(factors) or None,
        "cross_section": side.cross_section or process.cross_section,
        "sum_of_weights": sums,
    }
    if side.files:
        changed |= {"files": side.files, "fileset": None, "tree": side.tree or process.tree}
    return process.model_copy(update=changed)


def _simulated(config: Config, process: Simulated) -> Recipe:
    recipe = _recipe(config, process, (SEARCH, *config.control_regions, *_sidebands(config)))
    summed = process.sum_of_weights.events if process.sum_of_weights else None
    return replace(recipe, weight=process.weight, generator_weight=summed)


def sideband_keys(name: str, background: Background) -> list[str]:
    """What the selections of a background go by: its sideband, then any numerator and denominator."""
    words = ("sideband", "numerator", "denominator")[: 3 if background.abcd else 1]
    return [f"the {word} of {name!r}" for word in words]


def _sidebands(config: Config) -> dict[str, tuple[Mapping[str, str], str | None, Background]]:
    """Each one's cuts, its factor unless it is only counted, and its background."""
    found: dict[str, tuple[Mapping[str, str], str | None, Background]] = {}
    for name, background in config.backgrounds.items():
        first, *others = sideband_keys(name, background)
        found[first] = background.cuts, background.factor or "1", background
        if ratio := background.abcd:
            found[others[0]], found[others[1]] = (
                (c, None, background) for c in (ratio.numerator, ratio.denominator)
            )
    return found


def _recipe(config: Config, sample: Ntuples, keep: tuple[str, ...]) -> Recipe:
    regions = {SEARCH: config.cuts} | {name: region.cuts for name, region in config.control_regions.items()}
    sidebands = _sidebands(config)
    regions |= {key: dict(cuts) for key, (cuts, _, _) in sidebands.items()}
    parts = {
        name: Part(
            region.cuts,
            columns_in(config, region),
            tuple(key for key, (_, _, own) in sidebands.items() if name in (own.regions or [name])),
        )
        for name, region in config.regions.items()
    }
    return Recipe(
        columns=config.columns,
        regions={name: _in_turn(sample.cuts, config.preselection, cuts) for name, cuts in regions.items()},
        keep=keep,
        binned={name: str(region.histogram.expression) for name, region in config.control_regions.items()},
        definitions=config.define | sample.define,
        numbers=(),
        parts=parts,
        factors={key: factor for key, (_, factor, _) in sidebands.items()},
    )


def _in_turn(*groups: Mapping[str, str]) -> dict[str, str]:
    """All of the cuts, also where two have one name."""
    cuts: dict[str, str] = {}
    for group in groups:
        for name, text in group.items():
            while name in cuts:
                name += " (again)"
            cuts[name] = text
    return cuts


def _fileset(folder: Path, sample: Ntuples, name: str) -> list[Any]:
    """(file, tree, entries, metadata) from any of the forms that coffea's filesets take."""
    path, wanted = folder / str(sample.fileset), sample.dataset or name
    listed = []
    try:
        fileset = json.loads(path.read_bytes())
        for dataset in [key for key in fileset if key == wanted or fnmatchcase(key, wanted)]:
            entry = fileset[dataset] if isinstance(fileset[dataset], dict) else {"files": fileset[dataset]}
            files, about = entry["files"], {"dataset": dataset} | (entry.get("metadata") or {})
            for file, own in (files if isinstance(files, dict) else dict.fromkeys(files)).items():
                own = own if isinstance(own, dict) else {"object_path": own}
                listed.append(
                    (file, own.get("object_path") or entry.get("treename"), own.get("num_entries"), about)
                )
    except OSError as error:
        raise HepgofError(f"cannot read the fileset {path}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise HepgofError(
            f"{path} is not a coffea fileset in JSON ({type(error).__name__}: {error})"
        ) from error
    if not listed:
        raise HepgofError(
            f"the fileset {path} has no files for {wanted!r}; {suggest(wanted, map(str, fileset))}"
        )
    return listed
