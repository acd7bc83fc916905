"""What a config with templates hands to the engine."""

import re
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from hepgof.analysis.card_inputs import StatedInputs
from hepgof.analysis.config import Uncertainty
from hepgof.analysis.templates import TemplateConfig
from hepgof.errors import HepgofError
from hepgof.inputs.histogram import Histogram
from hepgof.inputs.nuisance import Nuisance
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Process
from hepgof.io.histogram_files import HistogramFiles

_WORD = re.compile(r"\$(REGION|PROCESS|NUISANCE)")


class TemplateInputs(StatedInputs):
    """Processes of histograms. Only `data` opens the observed ones."""

    config: TemplateConfig

    @cached_property
    def data(self) -> Any:
        templates = self.config.templates
        with ExitStack() as stack:
            files = HistogramFiles(self.extraction.folder, stack)
            regions = [region for region in templates.regions or [""] if region not in templates.masked]
            return _bare({region: files.read(_filled(templates.data, region)) for region in regions})

    @cached_property
    def reference(self) -> Reference:
        templates = self.config.templates
        regions, nuisances = templates.regions or [""], list[Nuisance]()
        with ExitStack() as stack:
            files = HistogramFiles(self.extraction.folder, stack)
            nominal: dict[str, dict[str, Histogram]] = {}
            for process in templates.processes:
                names = {region: _filled(templates.nominal, region, process) for region in regions}
                present = [region for region in regions if files.has(names[region])] or regions[:1]
                nominal[process] = {region: files.read(names[region]) for region in present}
            for region in (r for r in regions if not any(r in own for own in nominal.values())):
                files.read(_filled(templates.nominal, region, templates.processes[0]))  # it refuses
            for entry in self.config.nuisances:
                effect = {"norm": entry.norm, "processes": entry.processes}
                if entry.norm is None:
                    effect = self._sides(entry, nominal, files) | {"at": entry.at}
                nuisances.append(Nuisance(entry.name, measured=entry.measured, free=entry.free, **effect))  # type: ignore[arg-type]
        processes = [Process(name, _bare(own)) for name, own in nominal.items()]
        return Reference(
            processes,
            nuisances=nuisances,
            auxiliary=self.constraints,
            exact=self.config.exact,
            **templates.roles,
        )

    def described(self) -> list[str]:
        return [f"templates: {self.extent}"]

    def _sides(
        self, entry: Uncertainty, nominal: dict[str, dict[str, Histogram]], files: HistogramFiles
    ) -> dict[str, Any]:
        """A shape's histograms. Where one side is there, so must the other be."""
        templates, sides = self.config.templates, dict[str, Any]()
        patterns = {word: pattern for word in ("up", "down") if (pattern := getattr(templates, word))}
        for process in entry.processes or nominal:
            names = {
                region: {word: _filled(text, region, process, entry.name) for word, text in patterns.items()}
                for region in nominal[process]
            }
            present = [region for region, own in names.items() if any(map(files.has, own.values()))]
            last = process == templates.processes[-1] and not sides
            if present := present or list(names)[: bool(entry.processes) or last]:
                for word in patterns:
                    try:
                        varied = {region: files.read(names[region][word]) for region in present}
                    except HepgofError as error:
                        raise HepgofError(f"nuisance {entry.name!r}: {error}") from None
                    sides.setdefault(word, {})[process] = _bare(varied)
        return sides


def _filled(pattern: str, region: str, process: str = "", nuisance: str = "") -> str:
    words = {"REGION": region, "PROCESS": process, "NUISANCE": nuisance}
    return _WORD.sub(lambda match: words[match[1]], pattern)


def _bare(by_region: dict[str, Histogram]) -> Any:
    return by_region.get("", by_region)
