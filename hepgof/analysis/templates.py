"""An analysis whose data and processes are histograms in ROOT files."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from hepgof.analysis.cards import SHARED, Parted
from hepgof.analysis.config import Config, Ntuples, Simulated
from hepgof.analysis.sections import Names, Text
from hepgof.errors import HepgofError

_BESIDE = ("templates", "nuisances", "constraints", "exact", *SHARED)


def _located(pattern: str) -> str:
    if ".root:" not in pattern.lower():
        raise HepgofError(f"give the file and the histogram, as in shapes.root:$PROCESS, not {pattern!r}")
    return pattern


Pattern = Annotated[Text, AfterValidator(_located)]


class Templates(Parted):
    """Histograms in ROOT files, in place of `data`, `simulation` and all that describes ntuples. A pattern is
    `file.root:name`, with `$REGION`, `$PROCESS` and `$NUISANCE` anywhere in it. A nuisance without `norm` is
    a shape, and acts wherever it has histograms."""

    processes: Annotated[Names, Field(min_length=1)]
    """What `$PROCESS` stands for. One without a histogram in some region has no events there."""
    regions: Names = Field([])
    """What `$REGION` stands for; not needed for one histogram."""
    data: Pattern
    """The observed counts."""
    nominal: Pattern
    """Each process's yields."""
    up: Pattern | None = None
    """Its yields with a nuisance at +`at` sigmas, such as `shapes.root:$PROCESS_$NUISANCEUp`."""
    down: Pattern | None = None
    """The same at -`at` sigmas. Without this pattern, the effect's logarithm is mirrored."""

    @model_validator(mode="after")
    def _tells_them_apart(self) -> Self:
        for key in ("processes", "regions"):
            if len(set(getattr(self, key))) < len(getattr(self, key)):
                raise HepgofError(f"a name is twice in {key}")
        for key in ("data", "nominal", "up", "down"):
            if (pattern := getattr(self, key)) is None:
                continue
            needs = {
                "$REGION": len(self.regions) > 1,
                "$PROCESS": len(self.processes) > 1 and key != "data",
                "$NUISANCE": key in ("up", "down"),
            }
            for word in (word for word, needed in needs.items() if needed and word not in pattern):
                raise HepgofError(f"the pattern {key} needs {word}")
            if "$REGION" in pattern and not self.regions:
                raise HepgofError(f"the pattern {key} has $REGION; list the regions")
        if self.up is not None and self.up == self.down:
            raise HepgofError("the patterns up and down are the same")
        return self


class TemplateConfig(Config):
    """The top level, with `templates`."""

    templates: Templates
    data: Ntuples | None = None  # type: ignore[assignment]
    simulation: dict[Text, Simulated] = Field({})

    @staticmethod
    def is_meant(document: dict[Any, Any]) -> bool:
        """Whether a config has templates."""
        return any(str(key).strip().lower() == "templates" for key in document)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in sorted(self.model_fields_set - set(_BESIDE)):
            raise HepgofError(f"{key} is for ntuples, and this config has templates; leave it out")
        for nuisance in self.nuisances:
            self._check_nuisance(nuisance, self.templates.processes)
            if nuisance.regions:
                raise HepgofError(
                    f"nuisance {nuisance.name!r} has regions, which is for ntuples; leave it out"
                )
            if nuisance.up or nuisance.down:
                raise HepgofError(
                    f"the histograms of nuisance {nuisance.name!r} come from the patterns under templates; "
                    "leave out its up and down"
                )
            if nuisance.norm is None and not (self.templates.up or self.templates.down):
                raise HepgofError(
                    f"nuisance {nuisance.name!r} has no norm, and templates has no pattern up or down"
                )
        return self
