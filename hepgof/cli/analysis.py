"""The commands that work on an analysis.yaml."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hepgof.cli.console import progress_bar, say
from hepgof.cli.workers import Scheduler, Workers, connect
from hepgof.errors import HepgofError

if TYPE_CHECKING:
    from hepgof.analysis import Analysis

Config = Annotated[Path, typer.Argument(help="The analysis's YAML file.", show_default=False)]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="The output folder, in place of the config's.")
]
Data = Annotated[
    list[str] | None, typer.Option(help="A data file in place of the config's. Repeat it for more.")
]
Toys = Annotated[
    int | None, typer.Option(min=1, help="How many toys in all, in place of the config's number.")
]
MaxSignificance = Annotated[
    str | None,
    typer.Option(
        metavar="Z|none",
        help="Where the toys run out, follow the p-value up to this Z, in place of the config's. "
        "none gives plain toys.",
    ),
]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Do part I of N, counting from 0 or from 1.")]


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write.")] = Path("hepgof-demo"),
) -> None:
    """Write small ntuples and an analysis.yaml, and find the signal in them."""
    from hepgof.analysis.demo import write_demo

    config = write_demo(output)
    say(f"Wrote {config} and its ntuples.")
    run(config)


def init(
    files: Annotated[list[str], typer.Argument(help="Data and simulated ntuples.", show_default=False)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path(
        "analysis.yaml"
    ),
) -> None:
    """Write a starting config. Files named *data* are the data, or else the first."""
    from hepgof.analysis.starter import write_starter
    from hepgof.inputs.roles import listing

    unscaled = write_starter(files, output)
    first = f"Fill in the cross sections of {listing(unscaled)}. " if unscaled else ""
    say(f"Wrote {output}. {first}Check its guesses, then run hepgof check on it.")


def check(config: Config, data: Data = None, workers: Workers = None, scheduler: Scheduler = None) -> None:
    """Find mistakes in keys, files, branches and expressions, and estimate the memory."""
    with opened(config, None, data, workers, scheduler) as analysis:
        print(f"{analysis.check()}\nNo mistakes found.")


def run(
    config: Config,
    output: Output = None,
    data: Data = None,
    toys: Toys = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    max_significance: MaxSignificance = None,
) -> None:
    """Run every step, from the ntuples to result.json and report.html."""
    with opened(config, output, data, workers, scheduler, max_significance) as analysis:
        say(str(analysis.check(toys=toys, values=False)))
        print(analysis.run(toys=toys), analysis.answer, sep="\n")
        say(f"Wrote {analysis.output / 'result.json'} and {analysis.output / 'report.html'}.")


def extract(
    config: Config,
    output: Output = None,
    data: Data = None,
    shard: Shard = None,
    blind: Annotated[bool, typer.Option("--blind", help="Leave out the search region's data.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Read the ntuples and keep the selected events."""
    part = _shard(shard)
    with opened(config, output, data, workers, scheduler) as analysis:
        analysis.extract(shard=part, blind=blind)
        for source in analysis.inputs.sources(blind):
            for why, _ in analysis.extraction.survey(source).lost.values():
                say(f"Skipped: {why}")
        say(f"The events are in {analysis.extraction.store}.")


def calibrate(
    config: Config,
    output: Output = None,
    data: Data = None,
    toys: Toys = None,
    shard: Shard = None,
    at_fit: Annotated[
        bool, typer.Option("--at-fit", help="Unblind, and throw the toys that the data need.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Throw the toys, or more of them, blind to the search region's data."""
    part = _shard(shard)
    with opened(config, output, data, workers, scheduler) as analysis:
        calibration = analysis.calibrate(toys=toys, shard=part, at_fit=at_fit)
        for note in analysis.inputs.notes:
            say(f"Note: {note}")
        if calibration.thrown is None:
            say("These toys need the data: evaluate will throw them, or calibrate --at-fit.")
        else:
            say(f"{len(calibration.thrown.table):,} of {calibration.toys:,} toys are in {analysis.output}.")


def merge(
    config: Config,
    folders: Annotated[
        list[Path] | None, typer.Argument(help="The jobs' output folders, if they differ.")
    ] = None,
    output: Output = None,
    data: Data = None,
) -> None:
    """Join the shards of extract or calibrate."""
    with opened(config, output, data) as analysis:
        for step, count in analysis.merge(folders or ()).items():
            say(f"Merged {count} shards of {step} into {analysis.output}.")


def evaluate(
    config: Config,
    output: Output = None,
    data: Data = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    max_significance: MaxSignificance = None,
) -> None:
    """Unblind: test the data against the calibration, and write result.json."""
    with opened(config, output, data, workers, scheduler, max_significance) as analysis:
        print(analysis.evaluate(), analysis.answer, sep="\n")
        say(f"Wrote {analysis.output / 'result.json'}.")


def closure(
    config: Config,
    output: Output = None,
    toys: Annotated[int, typer.Option(min=2, help="Toys for each case.")] = 200,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Throw toys with each nuisance at +1 and -1 sigma, where tau should move and t should not."""
    with opened(config, output, None, workers, scheduler) as analysis:
        print(analysis.closure(toys=toys))
        say(f"Wrote {analysis.output / 'closure.json'} and its plot.")


def report(config: Config, output: Output = None, data: Data = None) -> None:
    """Write report.html and export.root. Before evaluate they are blind."""
    with opened(config, output, data) as analysis:
        say(f"Wrote {analysis.report()}.")


COMMANDS = (demo, init, check, run, extract, calibrate, merge, evaluate, closure, report)


@contextmanager
def opened(
    config: Path,
    output: Path | None,
    data: list[str] | None,
    workers: int | None = None,
    scheduler: str | None = None,
    max_significance: str | None = None,
) -> Iterator["Analysis"]:
    from hepgof.analysis import Analysis

    limit = "config" if max_significance is None else max_significance
    # A mistake in the config is found before any worker starts.
    analysis = Analysis(
        config, output=output, data=data or (), bars=progress_bar, say=say, max_significance=limit
    )
    with connect(workers, scheduler) as analysis.extraction.executor:
        yield analysis


def _shard(text: str | None) -> tuple[int, int] | None:
    """(i, n) counting from 0. N/N is 0/N, so that job numbers from 0 and from 1 both cover every part."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    part, parts = map(int, match.groups()) if match else (0, 0)
    if not parts or part > parts:
        raise HepgofError(f"--shard takes I/N with I from 0 to N, such as 3/10, not {text!r}")
    return part % parts, parts
