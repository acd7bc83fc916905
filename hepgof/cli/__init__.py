"""The command line. Each command imports its numerics when it runs, so that `--help` is quick."""

import sys
from collections.abc import Sequence

import typer

from hepgof.errors import HepgofError

app = typer.Typer(
    name="hepgof",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _root() -> None:
    """Do the data agree with the prediction, and where do they not?"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends in one line on standard error, and exit status 1."""
    try:
        app(args=arguments, prog_name="hepgof")
    except HepgofError as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        sys.exit(1)
