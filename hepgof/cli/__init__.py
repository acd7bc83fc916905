"""The command line. Each command imports its numerics when it runs, so that `--help` is quick."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from hepgof import __version__
from hepgof.cli import analysis, following
from hepgof.cli.compare import compare
from hepgof.cli.monitor import calibrate_monitor, monitor
from hepgof.cli.select import select
from hepgof.cli.unfolded import unfolded
from hepgof.errors import HepgofError

app = typer.Typer(
    name="hepgof",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (*analysis.COMMANDS, *following.COMMANDS):
    app.command()(_command)
app.command()(select)
app.command("test")(compare)
app.command()(unfolded)
app.command("monitor-calibrate")(calibrate_monitor)
app.command("monitor")(monitor)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"hepgof {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Do the data agree with the prediction, and where do they not?"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends in one line on standard error, and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # τ on a terminal that lacks it
    try:
        app(args=arguments, prog_name="hepgof")
    except (HepgofError, OSError, MemoryError) as error:
        print("error:", " ".join(str(error).split()) or type(error).__name__, file=sys.stderr)
        sys.exit(1)
