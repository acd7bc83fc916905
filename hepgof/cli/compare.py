"""`hepgof test`: two files, or one datacard or workspace, and no config."""

import json
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from hepgof.cli import cards, masks
from hepgof.cli.console import progress_bar, say
from hepgof.errors import HepgofError
from hepgof.progress import bar_after_stages

if TYPE_CHECKING:
    from hepgof.cli.pairing import Choice

_FORMATS = "ROOT (file.root:name), parquet, HDF5, npy, npz, CSV or TSV"


def _text(help: str, metavar: str = "EXPRESSION") -> Any:
    return Option(help=help, metavar=metavar, show_default=False)


def compare(
    data: Annotated[
        str,
        Argument(help=f"Observed events or a histogram: {_FORMATS}. Or a datacard or workspace alone."),
    ],
    reference: Annotated[
        str | None, Argument(help="The prediction, in any of those formats, or a pyhf workspace.")
    ] = None,
    features: Annotated[
        str | None, _text("Columns or expressions to test; by default, the numbers in both files.", "A,B")
    ] = None,
    spectators: Annotated[
        str | None,
        _text("Columns or expressions to plot but not to test, or that only the data have.", "A,B"),
    ] = None,
    cut: Annotated[str | None, _text("Keep the events that pass, in both files.")] = None,
    data_cut: Annotated[str | None, _text("A cut on the data alone.")] = None,
    reference_cut: Annotated[str | None, _text("A cut on the reference alone.")] = None,
    weight: Annotated[
        str | None, _text("The reference's weights; by default its column of that name. 1 is none.")
    ] = None,
    rate: Annotated[
        bool | None,
        Option(
            "--rate/--shape",
            help="Also test the count against the reference's sum, or the shape alone. By default histograms "
            "get the first and events the second.",
        ),
    ] = None,
    expected: Annotated[float | None, _text("Also test the count, against this number.", "N")] = None,
    exact: Annotated[bool, Option("--exact", help="The reference has no statistical error.")] = False,
    methods: Annotated[
        str | None, _text("Such as Pearson,KernelNPLM; by default the recommended.", "A,B")
    ] = None,
    bins: Annotated[
        str | None, _text("For Pearson and Deviance: a number of bins, or edges.", "N|A,B")
    ] = None,
    invalid_values: Annotated[
        Literal["refuse", "drop", "fill"],
        Option(help="What to do with NaN, None and infinity, on both sides."),
    ] = "refuse",
    fill_value: Annotated[float | None, _text("What replaces them.", "X")] = None,
    mass: cards.Mass = None,
    signal: cards.Signal = None,
    freeze: cards.Freeze = None,
    keyword: cards.Keywords = None,
    mask_window: masks.Window = None,
    mask_region: masks.Region = None,
    mask_runs: masks.Runs = None,
    luminosity_left: masks.Luminosity = None,
    fit_in: cards.FitIn = None,
    test_in: cards.TestIn = None,
    toys: Annotated[int, Option(help="How many toys give the p-value.", metavar="N")] = 1000,
    max_significance: Annotated[
        str,
        Option(
            metavar="Z|none",
            help="Where the toys run out, follow the p-value up to this Z. none gives plain toys.",
        ),
    ] = "6",
    seed: Annotated[int, Option(help="The toys' seed.", metavar="S")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Write result.json, export.root and report.html there."),
    ] = None,
) -> None:
    """Test the data in one file against the reference in another, or a datacard or workspace alone."""
    from hepgof.cli.pairing import Choice, split
    from hepgof.inference.calibration import prepare
    from hepgof.inference.far_tail import announcement, needs_following, stated_significance
    from hepgof.inference.recommended import card_methods
    from hepgof.io.invalid import Policy

    limit = stated_significance(max_significance)
    if rate is False and expected is not None:
        raise HepgofError("give --expected (rate and shape) or --shape, not both")
    if output is not None and output.exists() and not output.is_dir():
        raise HepgofError(f"--output takes a folder, and {output} is a file")
    chosen = _methods(split(methods), split(bins))
    ours, theirs = (tuple(filter(None, (cut, own))) for own in (data_cut, reference_cut))
    choice = Choice(
        split(features), split(spectators), ours, theirs, weight, Policy(invalid_values, fill_value)
    )
    mask = masks.mask_from(mask_window, mask_region, mask_runs, luminosity_left)
    settings = cards.card_settings(mass, signal, split(freeze), keyword)
    if reference is None:
        for_two = choice != Choice() or rate is False or expected is not None or exact
        observed, null, about, notes = _read_alone(data, settings, for_two)
    elif settings:
        raise HepgofError(
            "--mass, --signal, --freeze and --keyword are for a datacard or a workspace that is given alone"
        )
    else:
        observed, null, about, notes = _read(data, reference, choice, rate, expected, exact)
    if mask is not None:
        (observed, null, about), notes = mask.apply(observed, null, about), (mask.note, *notes)
    if fit_in or test_in:
        null = replace(null, fit_in=split(fit_in) or None, test_in=split(test_in) or None)
    if reference is None and chosen is None:
        chosen = card_methods(null)
    calibration = prepare(null, chosen, toys, seed)
    with bar_after_stages(progress_bar, "Toys") as progress:
        result = calibration.evaluate(observed, progress=progress, max_significance=None)
    if needs_following(result, limit):
        say(announcement(result))
    with bar_after_stages(progress_bar, "Following the tail") as progress:
        result = calibration.follow(result, observed, progress=progress, max_significance=limit)
    from hepgof.studies.diagnosis import diagnosed

    result = replace(result, notes=(*notes, *result.notes))
    diagnosis, hint = diagnosed(result, observed, calibration, **about), []
    if mask is None and diagnosis.is_discrepant and diagnosis.mask:
        hint = [f"To test the rest, add {shlex.join(diagnosis.mask.options)}"]
    if as_json:
        print(json.dumps(diagnosis.to_dict(), allow_nan=False))
    else:
        tested = about and diagnosis.explanation and "Features: " + ", ".join(diagnosis.explanation.features)
        lines = result, tested, str(diagnosis), *(f"What is left? {line}" for line in hint)
        print(*filter(None, lines), sep="\n")
    if output is not None:
        from hepgof.report.folder import write_folder

        given = {"data": data, "reference": reference, "cut": cut, "data cut": data_cut}
        given |= {key: str(value) for key, value in settings.items()}
        given |= {
            "reference cut": reference_cut,
            "weight": weight,
            "features": ", ".join(null.features or ()),
        }
        title = " against ".join(filter(None, (data, reference)))
        provenance = {key: value for key, value in given.items() if value}
        write_folder(output, diagnosis, calibration, {}, title=title, provenance=provenance, left=hint)
        say(f"Wrote result.json, export.root and report.html in {output}")


def _methods(names: tuple[str, ...], bins: tuple[str, ...]) -> Any:
    if not names and not bins:
        return None
    from hepgof.analysis.named import entries_of

    try:
        edges = int(bins[0]) if len(bins) == 1 else tuple(map(float, bins))
    except ValueError:
        raise HepgofError(f"--bins takes a whole number or edges, not {','.join(bins)!r}") from None
    kinds: list[Any] = [kind for kind, _ in entries_of(list(names) or ["Deviance"], "method")]
    binned = [kind for kind in kinds if getattr(kind, "binned", False)]
    if bins and not binned:
        raise HepgofError("--bins is for Pearson and Deviance, and --methods has neither")
    return [kind(bins=edges) if bins and kind in binned else kind() for kind in kinds]


def _read_alone(path: str, settings: dict[str, Any], for_two: bool) -> tuple[Any, Any, Any, tuple[str, ...]]:
    """What `_read` gives, for a file that holds both sides. `for_two`: options of two files are set."""
    from hepgof.inputs.reference import Reference
    from hepgof.io.stated import read_stated

    both = read_stated(path, **settings)
    if for_two:
        raise HepgofError(
            f"{path} states its own bins, yields and errors; leave out the options that set them"
        )
    return both, Reference(both), {}, ()


def _read(
    data: str, reference: str, choice: "Choice", rate: bool | None, expected: float | None, exact: bool
) -> tuple[Any, Any, Any, tuple[str, ...]]:
    """The data, the Reference, what `diagnose` is to know of the data, and notes."""
    from hepgof.cli.pairing import Choice, pair
    from hepgof.inputs.reference import Reference
    from hepgof.io.columns import Table
    from hepgof.io.tables import opened
    from hepgof.model.bins.bin_layout import BinLayout

    with opened(data) as observed, opened(reference) as source:
        if isinstance(observed, Table) != isinstance(source, Table):
            events, binned = (data, reference) if isinstance(observed, Table) else (reference, data)
            raise HepgofError(f"{events} has events and {binned} is binned; give both in one form")
        if isinstance(source, Table):
            both = pair(observed, source, choice)
            notes = both.notes
            if data == reference and choice.data_cuts == choice.reference_cuts:
                notes += ("The data and the reference are the same events, so the test means nothing.",)
            if rate and expected is None and both.reference.weights is None:
                expected = len(both.reference)
            size = None if rate or expected is not None else len(both.data)
            null = Reference(
                both.reference, expected=expected, size=size, exact=exact, features=both.features
            )
            return both.data, null, {"identities": both.identities, "spectators": both.recorded}, notes
    if choice != Choice():
        raise HepgofError(
            "features, cuts, weights and invalid values apply to events, and these are histograms"
        )
    if rate is False and isinstance(source, dict):
        raise HepgofError("a workspace states its own normalisation, so leave out --shape")
    size = round(BinLayout.of(source).read_counts(observed).values.sum()) if rate is False else None
    return observed, Reference(source, expected=expected, size=size, exact=exact), {}, ()
