"""`hepgof unfolded`: published values with their covariance, against a prediction."""

import json
from typing import Annotated, Literal

from typer import Argument, Option

_FILES = "a HEPData table as YAML, JSON or CSV (file:name picks a variable), a histogram or an array"


def unfolded(
    measured: Annotated[str, Argument(help=f"The measured values: {_FILES}.")],
    predicted: Annotated[str, Argument(help="The prediction, in any of those forms. Its errors count too.")],
    covariance: Annotated[
        list[str] | None,
        Option(
            metavar="FILE", help="The measurement's covariance or correlation matrix. Repeat it to add parts."
        ),
    ] = None,
    prediction_covariance: Annotated[
        list[str] | None, Option(metavar="FILE", help="The same for the prediction.")
    ] = None,
    systematics: Annotated[
        Literal["correlated", "independent"] | None,
        Option(help="How the tables' systematic errors act between bins, where no matrix covers them."),
    ] = None,
    shape: Annotated[bool, Option("--shape", help="Fit the prediction's normalisation.")] = False,
    toys: Annotated[int, Option(help="How many toys give the p-value.", metavar="N")] = 10_000,
    seed: Annotated[int, Option(help="The toys' seed.", metavar="S")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Test an unfolded measurement against a prediction, with χ² and the directions that disagree."""
    from hepgof.inference.unfolded import unfolded_test
    from hepgof.io.measurements import read_measurement

    sides = (
        read_measurement(path, matrices or (), systematics=systematics)
        for path, matrices in ((measured, covariance), (predicted, prediction_covariance))
    )
    result = unfolded_test(*sides, shape_only=shape, toys=toys, rng=seed)
    print(json.dumps(result.to_dict(), allow_nan=False) if as_json else result)
