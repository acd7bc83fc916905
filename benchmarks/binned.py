"""Binned toys beside one fit a toy by iminuit and by pyhf, and the time to a first χ².

Run `python benchmarks/binned.py [WORKSPACE.json | CARD.txt | large]...`; a card's $MASS is 200.
`large` is a card of 2000 bins and 500 nuisances. Times are CPU times, apart from the start-up.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from iminuit import Minuit
from scipy import stats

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
    print(f"The saturated test of {path.name}")
    spec = json.loads(path.read_text())
    compare("pyhf", pyhf_per_toy(spec, fits), per_toy(hepgof.Reference(spec), 2000), 20)


def pyhf_per_toy(spec: dict, fits: int) -> float:
    import pyhf

    model = pyhf.Workspace(spec).model(poi_name=None)
    toys = model.make_pdf(np.array(model.config.suggested_init())).sample((fits,))
    start = time.process_time()
    for toy in toys:
        pyhf.infer.mle.fit(toy, model)
    return (time.process_time() - start) / fits


def as_workspace(card: hepgof.Datacard) -> dict:
    """The card's parameters as HistFactory modifiers, which interpolate a little differently."""
    channels = {name: [] for name in card.observations}
    morphs = {c: zip(owners, *ends, strict=True) for c, owners, _, ends, _ in card.morphs}
    for c, (channel, process) in enumerate(card.columns):
        kappas = np.exp(card.log_kappas[:, :, c].T)
        found = [(card.names[k], "normfactor", None) for k, column in card.factors if column == c]
        found += [
            (name, "normsys", {"lo": low, "hi": high})
            for name, (low, high) in zip(card.names, kappas, strict=True)
            if (low, high) != (1, 1)
        ]
        found += [
            (card.names[k], "histosys", {"lo_data": list(low.clip(0)), "hi_data": list(high.clip(0))})
            for k, low, high in morphs.get(c, ())
        ]
        if channel in card.mc_stats:
            found.append((f"stat_{channel}", "staterror", list(np.sqrt(card.variances[c]))))
        modifiers = [dict(zip(("name", "type", "data"), own, strict=True)) for own in found]
        channels[channel].append(
            {"name": process, "data": list(card.templates[c].clip(0)), "modifiers": modifiers}
        )
    return {
        "version": "1.0.0",
        "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
        "observations": [{"name": name, "data": list(h.values)} for name, h in card.observations.items()],
        "measurements": [{"name": "card", "config": {"poi": "r", "parameters": []}}],
    }


def time_card(path: Path, toys: int = 1000) -> tuple[hepgof.Datacard, float]:
    start = time.process_time()
    card = hepgof.read_datacard(path, mass=200)
    read = time.process_time()
    result = hepgof.goodness_of_fit(card, methods=hepgof.Deviance(), toys=toys, rng=1, max_significance=None)
    seconds, peak = time.process_time() - read, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{path.name} {card}\n  hepgof: read in {read - start:.2f} s; the fit and {toys:,} toys in "
        f"{seconds:.2f} s and {peak:.2f} GB; mean {result.null_distribution.mean():.1f} for {result.ndof} "
        f"degrees of freedom; {result.health['unconverged_toys']} unconverged"
    )
    return card, seconds / toys


def uniformity(card: hepgof.Datacard, trials: int = 300, toys: int = 99) -> None:
    """Each pseudo-experiment has its own auxiliary data, its own careful fit, and toys at that fit."""
    job = hepgof.calibrate(hepgof.Reference(card), hepgof.Deviance(), rng=2).job_for(card)
    pvalues = []
    for k in range(trials):
        first = k * (toys + 1)
        batch = job.model.draw(range(first, first + 1), job.at)
        fitted = batch.effect.survey(*batch.effect.terms(batch.counts, batch.constraint), job.at)[0]
        observed = job.measure(replace(batch, at=fitted)).statistic[0, 0]
        null = replace(job, at=fitted)(range(first + 1, first + 1 + toys)).statistic[:, 0]
        pvalues.append((1 + (null >= observed).sum()) / (1 + toys))
    rejected, flat = np.mean(np.array(pvalues) <= 0.05), stats.kstest(pvalues, "uniform").pvalue
    print(f"  {trials} pseudo-experiments: {rejected:.1%} rejected at 5%; uniform with KS p = {flat:.2f}")


def write_large_card(folder: Path) -> Path:
    """20 channels of 100 bins and 5 processes, with 400 lnN and 100 shape nuisances, and autoMCStats."""
    import uproot

    rng, x, edges = np.random.default_rng(1), np.linspace(0, 1, 100), np.arange(101.0)
    channels, processes = [f"c{k}" for k in range(20)], [f"p{k}" for k in range(5)]
    columns = [(channel, process) for channel in channels for process in processes]
    lines = ["shapes * * shapes.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC"]
    lines += ["bin " + " ".join(c for c, _ in columns), "process " + " ".join(p for _, p in columns)]
    lines += ["process " + " ".join(p[1] for _, p in columns), "rate" + " -1" * len(columns)]
    for k in range(400):
        kappas = (f"{1 / (1 + 0.03 * rng.random()):.4f}/{1 + 0.03 * rng.random():.4f}" for _ in columns)
        lines.append(f"n{k} lnN " + " ".join(kappa if rng.random() < 0.1 else "-" for kappa in kappas))
    acts = rng.random((100, len(columns))) < 0.3
    lines += [f"s{k} shape " + " ".join(map(str, row.astype(int))) for k, row in enumerate(acts)]
    histograms, data = {}, dict.fromkeys(channels, 0)
    for c, (channel, process) in enumerate(columns):
        nominal = rng.uniform(50, 400) * np.exp(-rng.uniform(2, 6) * x)
        histograms[f"{channel}/{process}"], data[channel] = nominal, data[channel] + nominal
        for k in np.flatnonzero(acts[:, c]):
            change = 0.03 * np.cos(rng.uniform(0, 15) * x + rng.uniform(0, 6))
            for side, size in (("Up", 1), ("Down", -0.8)):
                histograms[f"{channel}/{process}_s{k}{side}"] = nominal * np.exp(size * change)
    histograms |= {f"{channel}/data_obs": 1.0 * rng.poisson(mean) for channel, mean in data.items()}
    with uproot.recreate(folder / "shapes.root") as file:
        file.update({name: (values, edges) for name, values in histograms.items()})
    (folder / "large.txt").write_text("\n".join([*lines, "* autoMCStats 10"]))
    return folder / "large.txt"


def measure(name: str) -> None:
    if name == "large":
        with tempfile.TemporaryDirectory() as folder:
            time_card(write_large_card(Path(folder)))
    elif name.endswith(".json"):
        against_pyhf(Path(name))
    else:
        hepgof.goodness_of_fit(hepgof.read_datacard(name, mass=200), toys=2, max_significance=None)  # imports
        card, ours = time_card(Path(name))
        compare("pyhf", pyhf_per_toy(as_workspace(card), 3), ours, 300)
        uniformity(card)


def start_up() -> None:
    code = "import hepgof as h; h.goodness_of_fit([9, 8], h.Histogram([7, 9]), h.Pearson())"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    print(f"Importing hepgof and running a χ²: {time.perf_counter() - start:.2f} s (target 1.5)")


if __name__ == "__main__":
    if not (names := sys.argv[1:]):
        start_up()
        against_iminuit()
        public = Path(os.environ.get("HEPGOF_TEST_DATA", ""))
        paths = (
            public / "binned/atlas_sbottom_region_a.json",
            public / "datacards/template-analysis_shapeInterp.txt",
        )
        names = [*(str(path) for path in paths if path.exists()), "large"]
    for name in names:
        measure(name)
