"""The parts of the page that show a diagnosis: the place, the regions, the checks and the stacks."""

from collections.abc import Iterator, Sequence

from hepgof.report import plots
from hepgof.report.distributions import histograms, mark_window
from hepgof.report.parts import Image, Section, Table
from hepgof.report.style import literal
from hepgof.studies.diagnosis import Diagnosis
from hepgof.studies.place import Place
from hepgof.studies.stacks import Stack
from hepgof.studies.yields import largest, latest, one_of_each, region_title, when, with_error, yield_table

MOST_STACKED = 10  # histograms, each before and after the fit
_MOST_BINS = 2000  # of one; no screen shows more


def ordered(stacks: Sequence[Stack], diagnosis: Diagnosis | None = None) -> list[Stack]:
    """The region of the place first, then the other search regions from the worst, and then the rest."""
    worst = {} if diagnosis is None else {s.region: _deviance(s) for s in latest(diagnosis.yields)}
    first = diagnosis.place.region if diagnosis and diagnosis.place else None
    return sorted(stacks, key=lambda s: (s.role != "search", s.region != first, -worst.get(s.region, 0)))


def _deviance(stack: Stack) -> float:
    return Place(stack.region, stack.observed or 0, *stack.total).deviance


def plotted(stacks: Sequence[Stack], diagnosis: Diagnosis | None = None) -> list[Stack]:
    """Those that the page has room for: each role and region gets a turn before any gets a further one."""
    turns: dict[tuple[str, str], list[str]] = {}
    groups: dict[tuple[int, int, str], list[Stack]] = {}
    counts: dict[str, dict[str, int]] = {}
    stacks = [stack for stack in ordered(stacks, diagnosis) if len(stack.error) <= _MOST_BINS]
    for stack in stacks:
        names, regions = turns.setdefault((stack.role, stack.region), []), counts.setdefault(stack.role, {})
        names += [stack.name] * (stack.name not in names)
        key = regions.setdefault(stack.region, len(regions)), names.index(stack.name), stack.role
        groups.setdefault(key, []).append(stack)
    chosen = sorted(groups, key=lambda key: key[0] + key[1] * (1 + 3 * key[0]))[:MOST_STACKED]
    kept = {stack for key in chosen for stack in groups[key]}
    return [stack for key, group in groups.items() for stack in group if stack in kept]


def lead(diagnosis: Diagnosis) -> Image | None:
    """The one plot that shows the place best."""
    if (place := diagnosis.place) is None:
        return None
    name = next(iter(place.bounds), None)
    stacks = [stack for stack in latest(plotted(diagnosis.stacks, diagnosis)) if stack.region == place.region]
    if counts := diagnosis.close_up:
        figure = histograms(counts, literal(f"With {place.selection.partition(' and ')[2]}"))
    elif stacks:
        stack = next((stack for stack in stacks if stack.name == name), stacks[0])
        figure = plots.stack(stack, order=largest(diagnosis.stacks))
        name = (
            name
            if stack.name == name or (diagnosis.explanation is None and stack.bins.values.ndim == 1)
            else None
        )
    elif diagnosis.explanation is not None:
        figure = plots.projection(diagnosis.explanation, name or diagnosis.explanation.features[0])
    else:
        return None
    if name is not None:
        mark_window(figure, place.bounds[name])
    return Image.of(figure, "The data and the prediction where they differ most")


def regions(diagnosis: Diagnosis) -> Section:
    """Each region's counts and its own p-value."""
    result, rows = diagnosis.result, []
    stacks = ordered(latest(diagnosis.yields), diagnosis)
    alone = sum(stack.role == "search" for stack in stacks) == 1
    for stack in stacks:
        own = result if alone and stack.role == "search" else None
        ratio = (
            f"{stack.observed / stack.total[0]:.2f}"
            if stack.observed is not None and stack.total[0] > 0
            else ""
        )
        counts = [f"{stack.observed:,}", with_error(*stack.total), ratio]
        rows.append([stack.region or "all events", stack.role, *counts, own.headline if own else ""])
    expected = "Expected" + " after the fit" * any(stack.fitted for stack in stacks)
    return Section(
        "Regions", tables=[Table(rows, ("Region", "Role", "Data", expected, "Ratio", "Alone"), words=2)]
    )


def checks(diagnosis: Diagnosis) -> Iterator[Section]:
    """Whether it is the detector, or a systematic."""
    if (detector := diagnosis.detector) is not None:
        rows = [
            (g.selection, f"{g.observed:,}", f"{g.expected:,.1f}", f"{g.pvalue:.2g}")
            for g in detector.gatherings
        ]
        yield Section(
            "Is it the detector?", detector.lines[:1], [Table(rows, ("Data of", "Events there", "Due", "p"))]
        )
    if (ranking := diagnosis.systematics) is not None:
        header, *body = ranking.table(diagnosis.result)
        images = (
            [Image.of(plots.impacts(ranking), "What fixing or freeing each nuisance does")]
            if len(body) > 1 and diagnosis.is_discrepant
            else []
        )
        yield Section(
            "Is it a systematic?", [ranking.headline], [Table(body, header, ranking.caption)], images
        )


def stacked(stacks: Sequence[Stack], diagnosis: Diagnosis | None = None) -> Iterator[Section]:
    """The plots by process, and the table of yields."""
    shown, order = plotted(stacks, diagnosis), largest(stacks)
    paired = any(stack.fitted for stack in shown)
    text = ["The band is the prediction's error from the nuisances and from the simulation's size."]
    if (drawn := len({(s.role, s.region) for s in shown})) < (
        total := len({(s.role, s.region) for s in stacks})
    ):
        text.append(f"{drawn} of the {total:,} regions are plotted.")
    images = [
        Image.of(plots.stack(s, order=order), f"{s.name} in {region_title(s)}, {when(s)}") for s in shown
    ]
    title = "Before and after the fit" if paired else "Prediction"
    yield Section(title, text * bool(images), images=images, paired=paired)
    header, *rows = yield_table(ordered(one_of_each(stacks), diagnosis))
    yield Section("Yields", tables=[Table(rows, header, words=2)])
