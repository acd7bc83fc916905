"""The files that people read: the result, the closure table, the plots and the page."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hepgof.analysis.inputs import Inputs
from hepgof.analysis.keeping import Stamp
from hepgof.errors import HepgofError
from hepgof.inference.calibration import Calibration
from hepgof.inference.result import FORMAT_VERSION, Result
from hepgof.io import storage
from hepgof.io.atomic import atomic, write_json
from hepgof.model.build import build_model
from hepgof.studies.closure import Closure, ClosureCase
from hepgof.studies.diagnosis import Diagnosis
from hepgof.studies.sensitivity import Sensitivity
from hepgof.studies.stacks import blind_stacks

_EVALUATED = "evaluated.json"
_LISTED_FILES = 20  # of each sample, in the report: about a paragraph
_QUERY = re.compile(r'(://[^\s"]*?)\?[^\s"/?]*=[^\s"]*')  # of a URL; it may hold an access token


def save_result(output: Path, result: Result, stamp: Stamp) -> None:
    """Write result.json and the plot of the toys, and record that the analysis is unblinded."""
    from hepgof.report import plots

    with suppress(HepgofError):
        if evaluated(output) not in (None, stamp):  # these show the result that is being replaced
            for name in ("report.html", "export.root"):
                (output / name).unlink(missing_ok=True)
    _save_plot(output / "null_distribution.png", plots.null_distribution(result))
    write_json(output / "result.json", result.to_dict())
    stamp.write(output / _EVALUATED)


def save_diagnosis(output: Path, diagnosis: Diagnosis) -> None:
    """Add it to result.json."""
    write_json(output / "result.json", diagnosis.to_dict())


def save_rest(folder: Path, rest: Diagnosis, calibration: Calibration, title: str, made_for: str) -> None:
    """Write the result and the pages of what a mask has left."""
    from hepgof.report.folder import write_folder

    result = rest.result
    more = {"made_for": made_for, "outcome": f"{result.notes[0]} {result.verdict} {result.headline}."}
    write_folder(folder, rest, calibration, more, title=f"{title}: the rest")


def save_sensitivity(output: Path, studies: Mapping[str, Sensitivity]) -> None:
    """Write sensitivity.json, and the plot of Z against the yield."""
    from hepgof.report import plots

    _save_plot(output / "sensitivity.png", plots.significance_by_size(studies))
    signals = {name: study.to_dict()["outcomes"] for name, study in studies.items()}
    write_json(output / "sensitivity.json", {"format_version": FORMAT_VERSION, "signals": signals})


def evaluated(output: Path) -> Stamp | None:
    """What the last result was for, if there is one."""
    return Stamp.read(output / _EVALUATED) if (output / _EVALUATED).exists() else None


def save_closure(output: Path, study: Closure, inputs: str) -> None:
    """Write closure.json and its plot, and keep the study for the report."""
    from hepgof.report import plots

    cases = [vars(case) for case in (study.nominal, *study.cases)]
    storage.save(
        output / "closure.npz", "closure", {"inputs": inputs, "channels": study.channels, "cases": cases}
    )
    _save_plot(output / "closure.png", plots.closure(study))
    write_json(output / "closure.json", study.to_dict())


def save_selection(output: Path, selection: Any) -> None:
    """Write selection.json, and the plot of t's percentiles against the clip."""
    from hepgof.report import plots

    _save_plot(output / "selection.png", plots.clip_scan(selection))
    write_json(output / "selection.json", selection.to_dict())


def write_pages(
    output: Path,
    config: Path,
    inputs: Inputs,
    calibration: Calibration,
    diagnosis: Diagnosis | None,
    left: Sequence[str] = (),
) -> Path:
    """Write report.html and export.root; both are blind without a diagnosis."""
    from hepgof.report.export import write_root
    from hepgof.report.page import write_report

    blind, stacks, study = diagnosis is None, [], None
    if blind:
        model = build_model(inputs.by_process, 0) if inputs.lone_histogram else calibration.model
        stacks = blind_stacks(model, inputs.plot_bins)
    stored = storage.load(output / "closure.npz", "closure") if (output / "closure.npz").exists() else {}
    if stored.get("inputs") == inputs.fingerprint:
        nominal, *cases = (ClosureCase(**case) for case in stored["cases"])
        study = Closure(stored["channels"], nominal, tuple(cases))
    write_root(
        output / "export.root", diagnosis=diagnosis, stacks=stacks, histograms=inputs.histograms(blind)
    )
    write_report(
        output / "report.html",
        diagnosis=diagnosis,
        calibration=calibration,
        stacks=stacks,
        left=left,
        closure=study,
        cutflow=inputs.cutflow(blind),
        provenance=_provenance(config, inputs, blind),
        title=inputs.config.title,
    )
    return output / "report.html"


def _provenance(config: Path, inputs: Inputs, blind: bool) -> dict[str, str]:
    settings = inputs.config.model_dump_json(exclude_defaults=True, by_alias=True)
    record = {"Config": str(config), "Settings": settings}
    for source in inputs.sources(blind):
        files = inputs.extraction.survey(source).readable
        listed = [
            f"{file.path} ({file.entries:,} entries, UUID {file.uuid})" for file in files[:_LISTED_FILES]
        ]
        more = [f"and {len(files) - _LISTED_FILES:,} more"] * (len(files) > _LISTED_FILES)
        record[f"Files of {source.label}"] = "; ".join(listed + more)
    record |= {"Input": " ".join(inputs.notes)} if blind and inputs.notes else {}
    return {key: _QUERY.sub(r"\1", text) for key, text in record.items()}


def _save_plot(path: Path, plot: Any) -> None:
    from hepgof.report.style import png

    with atomic(path) as temporary:
        temporary.write_bytes(png(plot))
