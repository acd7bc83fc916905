"""LocalScan on a histogram beside pyBumpHunter: toy rate and power, and its level with nuisances.

Run `python -m benchmarks.bumps`. The peer's figures need `pip install pyBumpHunter`. Times are CPU times.
"""

import contextlib
import io
import time
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from scipy import optimize, special

import hepgof
from hepgof.types import Array

EDGES = np.linspace(100, 1300, 61)  # pyBumpHunter's default number of bins
CENTRES = (EDGES[1:] + EDGES[:-1]) / 2
MEAN = -1e5 * np.diff(np.exp(1 - EDGES / 100))  # from 18,000 events in a bin down to 0.14
BUMPS = [(mass, width) for mass in (300, 700, 1100) for width in (15, 50)]
IDEAL = 3.5  # the Z of a test that knows the bump
TOYS, TRIALS, LEVEL = 8000, 1000, 0.05


def spectrum(*nuisances: hepgof.Nuisance) -> hepgof.Reference:
    return hepgof.Reference(hepgof.Histogram(MEAN, edges=EDGES), exact=True, nuisances=nuisances)


def with_bump(mass: float, width: float) -> Array:
    shape = np.diff(special.ndtr((EDGES - mass) / width))
    events = optimize.brentq(lambda n: 2 * special.kl_div(MEAN + n * shape, MEAN).sum() - IDEAL**2, 0, 1e5)
    return MEAN + events * shape


def ours(counts: Array) -> Array:
    """The statistic of each row of counts."""
    calibration = hepgof.calibrate(spectrum(), hepgof.LocalScan(), toys=1, rng=1)
    batch: Any = calibration.model.draw(range(len(counts)), np.empty(0))
    batch = replace(batch, counts=replace(batch.counts, data=1.0 * counts))
    return calibration.statistics[0](batch).statistic[:, 0]


def hunted(counts: Array, toys: int = 0) -> Any:
    """pyBumpHunter, with its defaults, after a scan for an excess."""
    from pyBumpHunter import BumpHunter1D

    hunter = BumpHunter1D(bins=EDGES, npe=toys, nworker=1, seed=1)
    with contextlib.redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
        hunter.bump_scan(counts, MEAN, is_hist=True, do_pseudo=toys > 0)
    return hunter


def theirs(counts: Array) -> Array:
    return np.array([-np.log(hunted(row).min_Pval_ar[0]) for row in counts])


def rates(peer: bool) -> None:
    hepgof.calibrate(spectrum(), hepgof.LocalScan(), toys=10, rng=1)
    start = time.process_time()
    hepgof.calibrate(spectrum(), hepgof.LocalScan(), toys=50_000, rng=1)
    print(f"LocalScan: {(rate := 50_000 / (time.process_time() - start)):,.0f} toys a second")
    if peer:
        hunted(MEAN.round(), 10)
        start = time.process_time()
        hunted(MEAN.round(), 1000)
        other = 1000 / (time.process_time() - start)
        print(f"pyBumpHunter: {other:,.0f} toys a second; {rate / other:.0f} times slower (target 20)")


def powers(peer: bool, rng: np.random.Generator) -> None:
    """Both tests see the same toys and trials, so that their difference is known better than either."""
    tests, null, found = [ours, theirs][: 1 + peer], rng.poisson(MEAN, (TOYS, len(MEAN))), []
    cuts = [np.quantile(test(null), 1 - LEVEL) for test in tests]
    print(f"Power at {LEVEL:.0%}, of LocalScan{' and of pyBumpHunter' * peer}")
    for mass, width in BUMPS:
        trials = rng.poisson(with_bump(mass, width), (TRIALS, len(MEAN)))
        found.append([test(trials) > cut for test, cut in zip(tests, cuts, strict=True)])
        print(f"  mass {mass}, width {width}:", *(f"{own.mean():.3f}" for own in found[-1]))
    print("  mean:", *(f"{mean:.3f}" for mean in np.mean(found, axis=(0, 2))))


def level(rng: np.random.Generator, trials: int = 500) -> None:
    """Each data set has its own true nuisances, and gets whatever toys it needs."""
    tilt, bow = 0.05 * np.log(CENTRES / 200), 0.03 * np.cos(CENTRES / 200)
    shapes = (
        hepgof.Nuisance(name, up=MEAN * np.exp(change), down=MEAN * np.exp(-change))
        for name, change in (("tilt", tilt), ("bow", bow))
    )
    reference = spectrum(hepgof.Nuisance("rate", norm=0.1), *shapes)
    truths = MEAN * np.exp(rng.normal(size=(trials, 3)) @ np.array([0.1 + 0 * tilt, tilt, bow]))
    results = (
        hepgof.goodness_of_fit(counts, reference, hepgof.LocalScan(), toys=99, rng=k, max_significance=None)
        for k, counts in enumerate(rng.poisson(truths))
    )
    share = np.mean([result.pvalue <= LEVEL for result in results])
    error = np.sqrt(LEVEL * (1 - LEVEL) / trials)
    print(
        f"With three nuisances, {share:.1%} ± {error:.1%} of {trials} true nulls are rejected at {LEVEL:.0%}"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    installed, generator = find_spec("pyBumpHunter") is not None, np.random.default_rng(1)
    rates(installed)
    powers(installed, generator)
    level(generator)
