"""The parts of the page that show a diagnosis: the place, the regions, the checks and the stacks."""

from collections.abc import Iterator, Sequence

from hepgof.report import plots
from hepgof.report.distributions import histograms, mark_window
from hepgof.report.parts import Image, Section, Table
from hepgof.report.style import literal
from hepgof.studies.diagnosis import Diagnosis
from hepgof.studies.stacks import Stack
from hepgof.studies.yields import largest, latest, one_of_each, region_title, when, with_error, yield_table

MOST_STACKED = 10  # histograms, each before and after the fit
_MOST_BINS = 2000  # of one; no screen shows more


def ordered(stacks: Sequence[Stack], diagnosis: Diagnosis | None = None) -> list[Stack]:
    """The region of the place first, then the other tested regions from the worst, and then the rest."""
    own = {} if diagnosis is None else diagnosis.result.by_region
    first = diagnosis.place.region if diagnosis and diagnosis.place else None
    return sorted(
        stacks,
        key=lambda s: (not s.tested, s.region != first, own[s.region].pvalue if s.region in own else 1),
    )


def plotted(stacks: Sequence[Stack], diagnosis: Diagnosis | None = None) -> list[Stack]:
    """Those that the page has room for. Each role gets a turn, and a first region gets more than others."""
    stacks = [stack for stack in ordered(stacks, diagnosis) if len(stack.error) <= _MOST_BINS]
    regions: dict[str, dict[str, dict[str, list[Stack]]]] = {}
    for stack in stacks:
        regions.setdefault(stack.role, {}).setdefault(stack.region, {}).setdefault(stack.name, []).append(
            stack
        )
    bounds = diagnosis.place.bounds if diagnosis and diagnosis.place else {}
    turns = [
        (k + j * (1 + 3 * k), pair)
        for own in regions.values()
        for k, columns in enumerate(own.values())
        for j, (_, pair) in enumerate(sorted(columns.items(), key=lambda item: item[0] not in bounds))
    ]
    kept = sorted(range(len(turns)), key=lambda i: turns[i][0])[:MOST_STACKED]
    return [stack for i in sorted(kept) for stack in turns[i][1]]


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
        if stack.name != name and (
            stack.bins.values.ndim > 1 or len(stacks) > 1 or place.bounds.keys() - {"x0"}
        ):
            name = None  # its axis is another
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
    alone = sum(stack.tested for stack in stacks) == 1
    for stack in stacks:
        own = result if alone and stack.tested else result.by_region.get(stack.region)
        ratio = (
            f"{stack.observed / stack.total[0]:.2f}"
            if stack.observed is not None and stack.total[0] > 0
            else ""
        )
        counts = [f"{stack.observed:,}", with_error(*stack.total), ratio]
        rows.append([stack.region or "all events", stack.role, *counts, own.headline if own else ""])
    expected = "Expected" + " after the fit" * any(stack.fitted for stack in stacks)
    text = [f"{len(rows):,} regions, the worst first. Only the p-value at the top pays for all of them."]
    table = Table(rows, ("Region", "Role", "Data", expected, "Ratio", "Alone"), words=2)
    return Section("Regions", text * (not alone and len(rows) > 1), [table])


def checks(diagnosis: Diagnosis) -> Iterator[Section]:
    """Whether it is the detector, or a systematic."""
    if (detector := diagnosis.detector) is not None:
        rows = [(g.selection, f"{g.observed:,}", g.due, f"{g.pvalue:.2g}") for g in detector.gatherings]
        yield Section(
            "Is it the detector?", detector.lines[:1], [Table(rows, ("Data of", "Events there", "Due", "p"))]
        )
    if (ranking := diagnosis.systematics) is not None:
        header, *body = ranking.table(diagnosis.result)
        images = (
            [Image.of(plots.impacts(ranking), "What fixing or freeing each nuisance does")]
            if len(body) > 1 and ranking.matters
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
