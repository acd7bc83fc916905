"""The steps around a result: the expected significance before it, and the rest and the workspace after."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hepgof.analysis import signals
from hepgof.analysis.inputs import Inputs
from hepgof.analysis.selecting import selected_methods
from hepgof.errors import HepgofError, suggest
from hepgof.inference.calibration import Calibration, calibrate, prepare
from hepgof.inference.result import Result
from hepgof.model.masking import Mask
from hepgof.studies.diagnosis import Diagnosis, diagnosed
from hepgof.studies.sensitivity import Sensitivity, sensitivity
from hepgof.studies.workspace import to_workspace

MASKED = "masked"  # the folder of the rest's result


def diagnosis_of(inputs: Inputs, calibration: Calibration, result: Result) -> Diagnosis:
    """Of the search region's data."""
    if inputs.by_process is not inputs.reference:
        calibration = replace(calibration, reference=inputs.by_process, thrown=None)
    return diagnosed(result, inputs.data, calibration, **inputs.about_data)


def expected(
    inputs: Inputs, output: Path, signal: str | None, yields: Sequence[float], toys: int, trials: int
) -> dict[str, Sensitivity]:
    """Each signal's significance at each yield. It reads none of the search region's data."""
    config, extraction = inputs.config, inputs.extraction
    if config.shape_only:
        raise HepgofError("with shape_only the toys need the data's count; state one as expected")
    sources = {name: signals.signal_source(inputs, name) for name in signals.signal_names(inputs, signal)}
    methods, running = selected_methods(inputs, output), {"executor": extraction.executor}
    with extraction.bars("Throwing toys") as progress:
        calibration = calibrate(
            inputs.reference, methods, toys=toys, rng=config.seed, progress=progress, **running
        )
    studies = {}
    for name, (source, own) in sources.items():
        wanted = list(yields) or signals.default_yields(calibration.model.expected, own)
        with extraction.bars("Injecting the signal") as progress:
            studies[name] = sensitivity(
                calibration, signal=source, yields=wanted, trials=trials, progress=progress, **running
            )
    return studies


def rest_of(
    inputs: Inputs, output: Path, mask: Mask, toys: int, limit: float | None
) -> tuple[Diagnosis, Calibration]:
    """Test what a mask leaves, with the config's methods and new toys."""
    inputs, extraction = inputs.unbinned, inputs.extraction
    data, reference, about = mask.apply(inputs.data, inputs.reference, inputs.about_data)
    calibration = prepare(reference, selected_methods(inputs, output), toys, inputs.config.seed)
    with extraction.bars("Testing the rest") as progress:
        result = calibration.evaluate(
            data, executor=extraction.executor, progress=progress, max_significance=limit
        )
    result = replace(result, notes=(mask.note, *result.notes))
    return diagnosed(result, data, calibration, **about), calibration


def what_is_left(output: Path, config: Path, made_for: str, diagnosis: Diagnosis) -> list[str]:
    """The outcome of the last test of the rest, if that was of these inputs; or else the command for one."""
    with suppress(OSError, ValueError, KeyError):
        stored = json.loads((output / MASKED / "result.json").read_bytes())
        if stored["made_for"] == made_for:
            return [stored["outcome"], f"Its report is {output / MASKED / 'report.html'}."]
    if not diagnosis.is_discrepant or (mask := diagnosis.mask) is None:
        return []
    return [f"To test the rest: hepgof mask {shlex.join([str(config), *mask.options])}"]


def workspace_of(inputs: Inputs, data: bool, histogram: str | None, signal: str | None) -> dict[str, Any]:
    """The model in the bins of one of the config's histograms, with the `data` or with its own prediction."""
    histograms, known = inputs.config.histograms, list(inputs.config.signals)
    if histogram is not None and histogram not in histograms:
        raise HepgofError(f"there is no histogram {histogram!r}; {suggest(histogram, histograms)}")
    for option, given, names in (("histogram", histogram, list(histograms)), ("signal", signal, known)):
        if given is None and len(names) > 1:
            raise HepgofError(f"a workspace takes one {option}; choose among {names} with --{option}")
    histogram, signal = histogram or next(iter(histograms), None), signal or next(iter(known), None)
    model = signals.including(inputs, signal) if signal else inputs
    bins = (
        None if histogram is None or model.lone_histogram else {histogram: histograms[histogram].boundaries}
    )
    return to_workspace(model.by_process, inputs.data if data else None, bins=bins, signal=signal)
