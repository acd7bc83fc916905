"""`hepgof monitor` and `hepgof monitor-calibrate`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from hepgof.cli.console import progress_bar, say
from hepgof.errors import HepgofError

if TYPE_CHECKING:
    from hepgof.monitoring.monitor import Monitor
    from hepgof.monitoring.verdict import Verdict

EXIT_CODES = {"alarm": 3, "could not test": 4}  # the first that occurs in this order is the command's
_FEWEST_TO_BE_SORTED = 50


def calibrate_monitor(
    good: Annotated[list[str], Argument(help="One file for each good run, with one row for each event.")],
    output: Annotated[
        Path, Option("--output", "-o", help="The calibration to write.", metavar="FILE")
    ] = Path("monitor.npz"),
    features: Annotated[
        str | None, Option(help="Columns to watch; by default all but event numbers.", metavar="A,B")
    ] = None,
    false_alarm: Annotated[float, Option(help="The share of good batches that raise an alarm.")] = 0.01,
    pooled: Annotated[bool, Option("--pooled", help="Treat the files as one run, with no spread.")] = False,
    min_events: Annotated[int, Option(help="Smaller batches are not tested.", metavar="N")] = 100,
    toys: Annotated[int | None, Option(help="By default 10 / false-alarm, or 2000.", metavar="N")] = None,
    seed: Annotated[int, Option(help="The toys' seed.", metavar="S")] = 0,
) -> None:
    """Learn from good runs what `hepgof monitor` should expect."""
    from hepgof.cli.pairing import split
    from hepgof.monitoring.monitor import Monitor

    if output.exists():  # it could be a run's data
        try:
            Monitor.load(output)
        except HepgofError:
            raise HepgofError(f"{output} exists and is not a monitor; give another --output") from None
    first = _events(good[0], split(features) or None)
    if not features and len(first) >= _FEWEST_TO_BE_SORTED:
        for name, column in zip(first.labels, first.values.T, strict=True):
            if column[0] < column[-1] and (column[:-1] <= column[1:]).all():
                raise HepgofError(
                    f"column {name!r} rises through {good[0]}, like a counter or a clock; "
                    "name the columns to watch with --features"
                )
    runs = [first, *(_events(path, first.names) for path in good[1:])]
    with progress_bar("Toys") as progress:
        made = Monitor.calibrate(
            runs, false_alarm=false_alarm, spread=not pooled, min_events=min_events, toys=toys, rng=seed,
            progress=progress,
        )  # fmt: skip
    made.save(output)
    say(f"Wrote {output}: {repr(made).strip('<>')}")


def monitor(
    calibration: Annotated[Path, Argument(help="From monitor-calibrate, or any saved calibration.")],
    files: Annotated[list[str], Argument(help="One file for each batch.")],
    false_alarm: Annotated[float | None, Option(help="Overrides the calibration's rate.")] = None,
    aggregate: Annotated[bool, Option("--aggregate", help="Test all the files as one batch.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON for each batch.")] = False,
) -> None:
    """Judge batches of data. Exits with 3 on an alarm, else with 4 if a batch could not be tested."""
    statuses = set()
    for label, verdict in _verdicts(_load(calibration), files, false_alarm, aggregate):
        statuses.add(verdict.status)
        record = {"files": files} if aggregate else {"file": label}
        print(json.dumps(record | verdict.to_dict()) if as_json else f"{label}: {verdict}", flush=True)
    raise Exit(next((code for status, code in EXIT_CODES.items() if status in statuses), 0))


def _load(path: Path) -> Any:
    from hepgof.monitoring.monitor import Monitor

    try:
        return Monitor.load(path)
    except HepgofError as error:
        from hepgof.inference.calibration import Calibration

        try:
            return Calibration.load(path)
        except HepgofError:
            raise error from None


def _verdicts(
    watcher: "Monitor | Any", files: list[str], false_alarm: float | None, aggregate: bool
) -> Iterator[tuple[str, "Verdict"]]:
    from hepgof.io.tables import read
    from hepgof.monitoring.monitor import Monitor
    from hepgof.monitoring.verdict import DEFAULT_FALSE_ALARM, Verdict, checked_rate, verdict_of

    if isinstance(watcher, Monitor):
        for group in [files] if aggregate else [[path] for path in files]:
            batches = (_events(path, watcher.names) for path in group)
            label = f"{len(group)} files together" if len(group) > 1 else group[0]
            yield label, watcher.aggregate(batches, false_alarm=false_alarm)
        return
    if aggregate:
        raise HepgofError("--aggregate needs a calibration from monitor-calibrate")
    rate = checked_rate(DEFAULT_FALSE_ALARM if false_alarm is None else false_alarm, watcher.toys)
    names = watcher.model.column_names
    for path in files:
        try:
            yield path, verdict_of(watcher, read(path, names, weight="1"), rate)
        except HepgofError as error:
            yield path, Verdict(rate, reason=str(error))


def _events(path: str, columns: Any) -> Any:
    from hepgof.inputs.sample import Sample
    from hepgof.io.tables import read

    if not isinstance(events := read(path, columns, weight="1"), Sample):
        raise HepgofError(f"{path} is binned, and this monitor takes events")
    return events
