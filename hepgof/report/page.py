"""report.html: one page that needs no other file."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata, resources
from os import PathLike
from typing import Any

import jinja2
import numpy as np

from hepgof import __version__
from hepgof.inference.calibration import Calibration
from hepgof.inference.pvalues import fit_chi_square
from hepgof.inference.result import Result, plain
from hepgof.io.atomic import atomic
from hepgof.report import answer, plots
from hepgof.report.parts import MOST_PLOTS, Image, Section, Table
from hepgof.report.residuals import binned_regions
from hepgof.studies.closure import Closure
from hepgof.studies.diagnosis import Diagnosis, diagnose
from hepgof.studies.explain import Explanation
from hepgof.studies.place import Place
from hepgof.studies.stacks import Stack, blind_stacks

Cutflow = Mapping[str, Mapping[str, Sequence[float]]]
_MOST_RESIDUALS = 3  # plots; the stacks show more regions
_LONGEST_LIST = 12  # items of a health check
_LIBRARIES = ("numpy", "scipy", "torch", "iminuit", "uproot", "awkward", "coffea")


def write_report(
    path: str | PathLike[str],
    *,
    result: Result | None = None,
    calibration: Calibration | None = None,
    data: Any = None,
    cutflow: Cutflow | None = None,
    provenance: Mapping[str, Any] | None = None,
    title: str = "Goodness of fit",
    identities: Mapping[str, Any] | None = None,
    explanation: Explanation | None = None,
    closure: Closure | None = None,
    diagnosis: Diagnosis | None = None,
    left: Sequence[str] = (),
    stacks: Sequence[Stack] | None = None,
) -> None:
    """Write the page, atomically. Without a result it is blind, and makes no use of `data`.

    Args:
        data: With the calibration, they let the page show where data and prediction differ.
        cutflow: For each sample and each cut, the events that are left and their sum of weights.
        provenance: What else is needed to reproduce the result, as text by name.
        identities: The data's run, lumi and event numbers, by name.
        explanation: One that is already made, in place of `data`.
        diagnosis: The same, with all that `diagnose` finds. It brings its result.
        left: What the test of the rest gave, or how to run it.
        stacks: For a blind page, in place of the calibration's own.
    """
    result, where, lead = diagnosis.result if diagnosis else result, "", None
    if result is None:
        tone, verdict = "blind", "Blind: the data have not been tested."
        summary = ["This page has the prediction and its toys, and nothing from the search region's data."]
        sections = [] if calibration is None else list(_blind(calibration, stacks))
        health = {} if calibration is None else calibration.model.health()
    else:
        tone = "disagree" if result.significance >= 3 else "tension" if result.significance >= 2 else ""
        tone = tone or ("tension" if result.is_bound else "agree")
        verdict, summary = result.verdict, [*result.summary, *result.notes]
        if diagnosis is None and explanation is None and data is not None and calibration:
            diagnosis = diagnose(result, data, calibration, identities=identities or None)
        if diagnosis is None:
            diagnosis = Diagnosis(
                result, Place.of("", explanation.region) if explanation else None, explanation=explanation
            )
        where, lead, explanation = diagnosis.where, answer.lead(diagnosis), diagnosis.explanation
        sections = [
            answer.regions(diagnosis),
            *answer.checks(diagnosis),
            Section("What is left?", left),
            *answer.stacked(diagnosis.stacks, diagnosis),
            _methods(result),
            _residuals(result),
            *([_differences(explanation)] if explanation else []),
            _nuisances(result),
        ]
        health = {"failed_toys": result.failed_toys, **result.health}
        health.pop("correlations", None)
    if closure is not None:
        text = "Toys with a nuisance truly 1σ off centre. τ may move, and t should not."
        rows = [(case.nuisance, f"{case.shift:+g}σ", f"{case.false_alarms:.1%}") for case in closure.cases]
        table = Table(rows, ("Nuisance", "Shift", "Rejected at 5%"))
        sections.append(Section("Closure", [text], [table], [Image.of(plots.closure(closure), "Closure")]))
    sections += [
        Section("Cut flow", tables=[_cuts(name, cuts) for name, cuts in (cutflow or {}).items()]),
        Section("Health checks", tables=[Table(list(_flattened("", plain(health))))]),
        Section("To reproduce it", tables=[Table(_recipe(result, calibration, provenance or {}))]),
    ]
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title,
        tone=tone,
        verdict=verdict,
        where=where,
        lead=lead,
        summary=summary,
        sections=[part for part in sections if part.text or part.images or any(t.rows for t in part.tables)],
    )
    with atomic(path) as temporary:
        temporary.write_text(page, "utf-8", "replace")


def _methods(result: Result) -> Section:
    def row(name: str, part: Result) -> list[str]:
        numbers = part.statistic, part.tau, part.delta, part.ndof, part.asymptotic_pvalue
        statistic, tau, delta, ndof, asymptotic = ("" if n is None else f"{n:.4g}" for n in numbers)
        return [name, statistic, tau, delta, ndof, part.headline, asymptotic]

    rows = [["Method", "Statistic", "τ", "Δ", "Degrees of freedom", "From toys", "Asymptotic p"]]
    for name, method in (result.by_method or {result.method: result}).items():
        rows.append(row(name, method))
        if len(method.by_channel) > 1:
            channels = sorted(method.by_channel.values(), key=lambda part: part.pvalue)[:MOST_PLOTS]
            rows += [row(f"      {part.method}", part) for part in channels]
    header, *body = zip(*(column for column in zip(*rows, strict=True) if any(column[1:])), strict=True)
    text = "Only the p-value at the top accounts for all that was tried. Each row below is that test alone."
    shown = None if result.deciding_tail else result.method
    others = [part for part in result.by_method.values() if part.method != shown][:MOST_PLOTS]
    images = [
        Image.of(plots.null_distribution(part), f"The toys of {part.method}") for part in (result, *others)
    ]
    return Section("Methods", [text] if len(body) > 1 else [], [Table(body, header)], images)


def _residuals(result: Result) -> Section:
    regions = binned_regions(result)
    rows = [(name, f"{bins['share']:.4g}") for name, bins in regions.items() if name]
    images = [
        Image.of(plots.residuals(result, name), f"Residuals {name}")
        for name in list(regions)[:_MOST_RESIDUALS]
    ]
    return Section("Residuals", tables=[Table(rows, ("Region", "Its part of the statistic"))], images=images)


def _differences(explanation: Explanation) -> Section:
    text = [
        "All of this was chosen after looking at the data, so it points somewhere even when they agree with "
        "the prediction. It is no test.",
        f"The most discrepant region{' is' if explanation.region.bounds else ':'} {explanation.region}.",
        *(f"In the withheld {name} it is {region}." for name, region in explanation.windows.items()),
    ]
    if explanation.method:
        text.append(
            f"The reconstruction is the prediction times the ratio that {explanation.method} learned. "
            "The anomalous data are the events for which that ratio is above 2."
        )
    names = [
        *list(explanation.ranking or explanation.features)[:MOST_PLOTS],
        *explanation.spectators[:MOST_PLOTS],
    ]
    if len(names) < (total := len(explanation.prediction.labels)):
        text.append(f"{len(names)} of the {total} columns are plotted.")
    images = [
        Image.of(plots.projection(explanation, name), f"Data and prediction in {name}") for name in names
    ]
    if len(explanation.ranking) > 1:
        images.append(Image.of(plots.ranking(explanation), "The features' shares of the discrepancy"))
    header, *rows = explanation.event_table() or [[]]
    return Section(
        "Where they differ",
        text,
        [Table(rows, header, "Events with the largest ratio")],
        images,
        plots_first=True,
    )


def _nuisances(result: Result) -> Section:
    images = [Image.of(plots.pulls(result), "Pulls")] if result.nuisances else []
    if len(result.health.get("correlations", ())) > 1:
        images.append(Image.of(plots.correlations(result), "Correlations"))
    table = Table(result.nuisance_rows, ("Nuisance", "Auxiliary", "With the data"))
    return Section("Nuisances", tables=[table], images=images, plots_first=True)


def _blind(calibration: Calibration, stacks: Sequence[Stack] | None) -> Iterator[Section]:
    model, thrown = calibration.model, calibration.thrown
    text = [f"{', '.join(calibration.names)}, on a prediction of {model.expected:,.1f} events.", *model.notes]
    if thrown is None or thrown.data_digest:
        yield Section("Methods", [*text, "The toys need the data, so they are thrown when those are tested."])
    else:
        rows: list[tuple[str, ...]] = []
        images: list[Image] = []
        for name, toys in zip(calibration.channels, thrown.table.statistic.T, strict=True):
            curve = fit_chi_square(toys)
            rows.append((name, *(f"{t:.4g}" for t in np.nanquantile(toys, [0.5, 0.95], method="nearest"))))
            if len(images) < MOST_PLOTS:
                images.append(Image.of(plots.toys(toys, name, curve), f"The toys of {name}"))
        yield Section(
            "Methods", text, [Table(rows, ("Channel", "Median of the toys", "95% are below"))], images
        )
    yield from answer.stacked(blind_stacks(model) if stacks is None else stacks)


def _cuts(sample: str, cuts: Mapping[str, Sequence[float]]) -> Table:
    rows, before = [], 0.0
    for name, (events, weights) in cuts.items():
        rows.append(
            (
                name,
                f"{events:,.0f}",
                f"{weights:,.0f}" if abs(weights) >= 1e5 else f"{weights:,.5g}",
                f"{100 * weights / before:.3g}%" if before else "",
            )
        )
        before = weights
    return Table(rows, ("Cut", "Events", "Sum of weights", "Kept"), sample)


def _flattened(path: str, value: Any) -> Iterator[tuple[str, str]]:
    """Nested checks as (name, text). Only the outermost keys are surely hepgof's own, and so reworded."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(f"{path}: {key}" if path else key.replace("_", " "), item)
    elif not isinstance(value, list):
        yield path, _text(value)
    elif value and not any(isinstance(item, list | dict) for item in value):
        yield (
            path,
            ", ".join(map(_text, value[:_LONGEST_LIST])) + (", …" if len(value) > _LONGEST_LIST else ""),
        )


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (
        f"{value:,.6g}"
        if isinstance(value, float)
        else f"{value:,}"
        if isinstance(value, int)
        else str(value)
    )


def _recipe(
    result: Result | None, calibration: Calibration | None, provenance: Mapping[str, Any]
) -> list[tuple[str, Any]]:
    rows: dict[str, Any] = {}
    if (either := result or calibration) is not None:
        rows |= {"seed": either.seed, "toys": either.toys}
    if calibration is not None:
        rows |= {"methods": "\n".join(map(repr, calibration.methods)), "fingerprint": calibration.fingerprint}
    versions = [f"{name} {metadata.version(name)}" for name in _LIBRARIES]
    rows["software"] = ", ".join([f"hepgof {__version__}", f"Python {platform.python_version()}", *versions])
    return list((rows | dict(provenance)).items())
