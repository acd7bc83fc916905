"""The regions of a reference: what each takes from the whole, and the part that each plays in a test."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from hepgof.errors import HepgofError, suggest
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.sample import Process, Sample, weights_of


@dataclass(frozen=True)
class Role:
    """Whether a region's data determine the nuisances, and whether it counts in the global p-value."""

    fitted: bool = True
    tested: bool = True

    @property
    def name(self) -> str:
        """One of "search", "control", "predicted" and "validation"."""
        return ("validation", "predicted", "control", "search")[2 * self.fitted + self.tested]


def role_in(reference: Any, *names: str) -> Role | None:
    """The role of a region that goes by any of these names, as a class does by its parent's. None: masked."""
    if any(name in reference.masked for name in names):
        return None
    lists = reference.fit_in, reference.test_in
    return Role(*(listed is None or any(name in listed for name in names) for listed in lists))


def roles_of(reference: Any, parents: Mapping[str, str]) -> dict[str, Role]:
    """The role of each region that is not masked, given the region that each is or is a class of."""
    known = [name for name in dict.fromkeys([*parents.values(), *parents]) if name]
    for key in ("fit_in", "test_in", "masked"):
        for name in getattr(reference, key) or ():
            if name not in known:
                hint = suggest(name, known) if known else "the reference has no regions, so leave it out"
                raise HepgofError(f"{key} names the unknown region {name!r}; {hint}")
            if key != "masked" and name in reference.masked:
                raise HepgofError(f"the region {name!r} is both masked and in {key}; keep one")
    roles = {name: role for name, parent in parents.items() if (role := role_in(reference, name, parent))}
    if not any(role.tested for role in roles.values()):
        raise HepgofError("no region is left to test; mask fewer, or name one in test_in")
    return roles


@contextmanager
def in_region(name: str) -> Iterator[None]:
    """Name the region in any refusal."""
    try:
        yield
    except HepgofError as error:
        if not name:
            raise
        raise HepgofError(f"in the region {name!r}: {error}") from None


def shared_out(whole: Any) -> tuple[dict[str, Any], tuple[Any, ...]]:
    """Each region with the settings and nuisances of the `whole`, and all their auxiliary measurements.

    A measurement that is given to several regions was still made once.
    """
    if whole.expected is not None or whole.size is not None or whole.split_by:
        raise HepgofError("give expected=, size= and split_by= to each region's own Reference")
    regions = {str(name): region for name, region in whole.source.items()}
    if "" in regions or len(regions) < len(whole.source):
        raise HepgofError(f"each region needs its own name, but they are {list(whole.source)}")
    for name, region in regions.items():
        if type(region) is not type(whole):
            raise HepgofError(f"the region {name!r} is no Reference and others are; wrap each in one")
    processes = {name: _process_names(region.source) for name, region in regions.items()}
    for nuisance in whole.nuisances:
        _require_known(nuisance, regions, {name for names in processes.values() for name in names})
    measurements = {id(item): item for part in (whole, *regions.values()) for item in part.auxiliary}
    for name, region in regions.items():
        with in_region(name):
            if region.kind == "regions" or (region.fit_in, region.test_in, region.masked) != (None, None, ()):
                raise HepgofError("it has regions of its own; list them all in one mapping")
            added = [own for nuisance in whole.nuisances for own in _in(name, processes[name], nuisance)]
            if added or region.auxiliary or whole.exact or whole.features or whole.objects:
                regions[name] = replace(
                    region,
                    exact=region.exact or whole.exact,
                    nuisances=(*region.nuisances, *added),
                    auxiliary=(),
                    features=region.features or whole.features,
                    objects=region.objects or (whole.objects if region.kind == "events" else None),
                )
    return regions, tuple(measurements.values())


def processes_of(reference: Any) -> dict[str, tuple[Any, float]]:
    """Each process's events or histogram, and the factor that gives it the reference's yield."""
    source = reference.source
    found = (
        {p.name: (p.events, p.scale) for p in source} if isinstance(source, tuple) else {"": (source, 1.0)}
    )
    if any(isinstance(own, Mapping) for own, _ in found.values()):
        raise HepgofError("this takes one histogram for each process; give each region its own Reference")
    if not (stated := reference.expected or reference.size):
        return found
    sums = [
        (weights_of(own) if isinstance(own, Sample) else own.values).sum() * k for own, k in found.values()
    ]
    if not (total := sum(sums)) > 0:
        raise HepgofError(f"the reference's weights sum to {total:.4g}; the total must be positive")
    return {name: (own, scale * stated / total) for name, (own, scale) in found.items()}


def by_process(varied: Any) -> Mapping[str, Any]:
    """One side of a nuisance by process, as `processes_of` names them."""
    return {} if varied is None else varied if isinstance(varied, Mapping) else {"": varied}


def sidebands_of(reference: Any) -> dict[str, Sample]:
    """The data events behind each of its backgrounds from data."""
    parts = reference.source if isinstance(reference.source, tuple) else ()
    return {p.name: p.from_data for p in parts if isinstance(p, Process) and isinstance(p.from_data, Sample)}


def _process_names(source: Any) -> list[str]:
    return [part.name for part in source if isinstance(part, Process)] if isinstance(source, tuple) else []


def _require_known(nuisance: Nuisance, regions: Collection[str], processes: set[str]) -> None:
    what = f"nuisance {nuisance.name!r}"
    for name in nuisance.processes or ():
        if name not in regions and name not in processes:
            hint = suggest(name, [*regions, *processes])
            raise HepgofError(f"{what} names {name!r}, which is neither a region nor a process; {hint}")
    for varied in (nuisance.up, nuisance.down):
        if varied is not None and not (isinstance(varied, Mapping) and varied and set(varied) <= {*regions}):
            raise HepgofError(
                f"the variations of {what} must map some of the regions {list(regions)} to theirs"
            )


def _in(region: str, processes: Sequence[str], nuisance: Nuisance) -> list[Nuisance]:
    """What a nuisance of the whole does in one region, if anything."""
    up, down = (None if varied is None else varied.get(region) for varied in (nuisance.up, nuisance.down))
    whole = nuisance.processes is None or region in nuisance.processes
    scaled = None if whole else [name for name in processes if name in (nuisance.processes or ())]
    norm = nuisance.norm if whole or scaled else None
    if norm is None and up is None and down is None:
        return []
    return [replace(nuisance, norm=norm, up=up, down=down, processes=scaled or None)]
