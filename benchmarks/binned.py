"""Binned toys beside one fit a toy by iminuit and by pyhf, and the time to a first χ².

Run `python benchmarks/binned.py [WORKSPACE.json]`. Times are CPU times, apart from the start-up.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from iminuit import Minuit

import hepgof


def per_toy(reference: hepgof.Reference, toys: int) -> float:
    start = time.process_time()
    calibration = hepgof.calibrate(reference, hepgof.Deviance(), toys=toys, rng=1)
    seconds = time.process_time() - start
    null, failed = calibration.null_distribution, (~calibration.converged).sum()
    print(f"  hepgof: {toys:,} toys in {seconds:.2f} s; mean {null.mean():.2f}; {failed} unconverged")
    return seconds / toys


def compare(peer: str, theirs: float, ours: float, target: int) -> None:
    print(f"  {peer}: {1e3 * theirs:.1f} ms a toy; {theirs / ours:.0f} times slower (target {target})")


def against_iminuit(fits: int = 100) -> None:
    print("G² of 100 bins with 10 shape nuisances")
    rng, x = np.random.default_rng(1), np.linspace(0, 1, 100)
    nominal = 500 * np.exp(-3 * x)
    first = 0.05 * np.cos(np.pi * np.arange(10)[:, None] * x)
    second = 0.1 * np.roll(first, 1, axis=0)
    nuisances = [
        hepgof.Nuisance(f"n{k}", up=nominal * np.exp(b / 2 + a), down=nominal * np.exp(b / 2 - a))
        for k, (a, b) in enumerate(zip(first, second, strict=True))
    ]
    ours = per_toy(hepgof.Reference(hepgof.Histogram(nominal), exact=True, nuisances=nuisances), 100_000)
    start = time.process_time()
    for _ in range(fits):
        y, centre = rng.poisson(nominal), rng.normal(size=10)

        def cost(nu: np.ndarray, y: np.ndarray = y, centre: np.ndarray = centre) -> float:
            m = nominal * np.exp(nu @ first + nu**2 / 2 @ second)
            return 2 * (m - y + y * np.log(np.maximum(y, 1) / m)).sum() + ((nu - centre) ** 2).sum()

        Minuit(cost, np.zeros(10), name=[n.name for n in nuisances]).migrad()
    compare("iminuit", (time.process_time() - start) / fits, ours, 100)


def against_pyhf(path: Path, fits: int = 5) -> None:
    import pyhf

    print(f"The saturated test of {path.name}")
    spec = json.loads(path.read_text())
    ours = per_toy(hepgof.Reference(spec), 2000)
    model = pyhf.Workspace(spec).model(poi_name=None)
    toys = model.make_pdf(np.array(model.config.suggested_init())).sample((fits,))
    start = time.process_time()
    for toy in toys:
        pyhf.infer.mle.fit(toy, model)
    compare("pyhf", (time.process_time() - start) / fits, ours, 20)


def start_up() -> None:
    code = "import hepgof as h; h.goodness_of_fit([9, 8], h.Histogram([7, 9]), h.Pearson())"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    print(f"Importing hepgof and running a χ²: {time.perf_counter() - start:.2f} s (target 1.5)")


if __name__ == "__main__":
    start_up()
    against_iminuit()
    public = Path(os.environ.get("HEPGOF_TEST_DATA", ""), "binned", "atlas_sbottom_region_a.json")
    for workspace in map(Path, sys.argv[1:] or [public] * public.exists()):
        against_pyhf(workspace)
