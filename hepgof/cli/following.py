"""The commands around a config's result: sensitivity, mask and workspace."""

from typing import Annotated

from typer import Option

from hepgof.cli import masks
from hepgof.cli.analysis import Config, Data, MaxSignificance, Output, Toys, opened
from hepgof.cli.console import say
from hepgof.cli.workers import Scheduler, Workers
from hepgof.errors import HepgofError


def sensitivity(
    config: Config,
    signal: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="One of the config's signals, an ntuple, or a name for $PROCESS. By default all signals.",
        ),
    ] = None,
    yields: Annotated[
        str | None,
        Option(
            metavar="A,B", help="Its events after the cuts. By default its own, and five around √background."
        ),
    ] = None,
    trials: Annotated[int, Option(min=1, help="Pseudo-experiments at each yield.")] = 100,
    toys: Toys = None,
    output: Output = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Give the expected Z of a signal against its yield, blind to the search region's data."""
    try:
        wanted = [float(word) for word in (yields or "").replace(",", " ").split()]
    except ValueError:
        raise HepgofError(f"--yields takes numbers such as 10,30,100, not {yields!r}") from None
    with opened(config, output, None, workers, scheduler) as analysis:
        for name, study in analysis.sensitivity(signal, yields=wanted, toys=toys, trials=trials).items():
            print("\n  ".join([f"{name}:", *repr(study).splitlines()]))
        say(f"Wrote {analysis.output / 'sensitivity.json'} and its plot.")


def mask(
    config: Config,
    mask_window: masks.Window = None,
    mask_region: masks.Region = None,
    mask_runs: masks.Runs = None,
    luminosity_left: masks.Luminosity = None,
    toys: Toys = None,
    output: Output = None,
    data: Data = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    max_significance: MaxSignificance = None,
) -> None:
    """Leave out a window or some runs, by default the config's, and test the rest in the folder masked."""
    chosen = masks.mask_from(mask_window, mask_region, mask_runs, luminosity_left)
    with opened(config, output, data, workers, scheduler, max_significance) as analysis:
        rest = analysis.mask(**vars(chosen) if chosen else {}, toys=toys)
        print(f"{rest.result}\n{rest}")
        say(f"Wrote result.json, export.root and report.html in {analysis.output / 'masked'}.")


def workspace(
    config: Config,
    histogram: Annotated[
        str | None, Option(metavar="NAME", help="Which of the config's histograms gives the bins.")
    ] = None,
    signal: Annotated[
        str | None, Option(metavar="NAME", help="Which of its signals, or a name for $PROCESS, mu scales.")
    ] = None,
    output: Output = None,
    data: Data = None,
) -> None:
    """Write the binned model as a pyhf workspace. Before evaluate, its observations are the prediction."""
    with opened(config, output, data) as analysis:
        say(f"Wrote {analysis.workspace(histogram=histogram, signal=signal)}.")


COMMANDS = (sensitivity, mask, workspace)
