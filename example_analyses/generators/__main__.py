"""Validate normalising flows that were trained on a mixture of Gaussians.

python -m example_analyses.generators
"""

import json
from dataclasses import dataclass

import numpy as np
import torch

import hepgof
from example_analyses.common.script import launch, options
from example_analyses.generators.models import Flow, Mixture, decorrelated
from hepgof.io.atomic import atomic


@dataclass(frozen=True)
class Size:
    """How much is trained and tested."""

    dimensions: tuple[int, ...]
    training: tuple[int, ...]  # events
    epochs: int
    tested: tuple[int, ...]
    toys: int


SIZES = {
    "quick": Size((4,), (3000, 30_000), 10, (200, 800, 3200), 500),
    "paper": Size((4, 8, 12, 16, 20, 30), (100_000, 200_000, 500_000), 10, (1000, 3000, 10_000), 2000),
}


def main() -> None:
    """Run the example."""
    parser = options(__doc__)
    parser.add_argument(
        "--dimensions", type=int, nargs="+", choices=range(4, 31), metavar="D", help="4 to 30"
    )
    given = parser.parse_args()
    size = SIZES[given.size]
    for dimension in given.dimensions or size.dimensions:
        rng, count = np.random.default_rng(dimension), 10 * max(size.tested)
        torch.manual_seed(dimension)
        truth = Mixture(dimension, rng)
        generated = {
            f"flow trained on {n:,}": Flow(dimension)
            .fit(truth.sample(n, rng), size.epochs * n // 256)
            .sample(count)
            for n in size.training
        }
        generated["right marginals, weak correlation"] = decorrelated(truth.sample(count, rng), 0.1, rng)
        generated["the truth itself"] = truth.sample(count, rng)

        validator = hepgof.GeneratorValidator(truth.sample(count, rng), size.tested, toys=size.toys, rng=1)
        table = validator.compare(generated)
        print(f"Median Z (68% band) in {dimension} dimensions\n{table}", flush=True)
        with atomic(path := given.output / f"generators_{given.size}" / f"{dimension}d.json") as temporary:
            temporary.write_text(json.dumps({name: row.to_dict() for name, row in table.items()}), "utf-8")
        print(f"Wrote {path}\n")


if __name__ == "__main__":
    launch(main)
