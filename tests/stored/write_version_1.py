"""Writes version_1/ and ../signatures.json. Run it only with release 0.1.0, commit 94fb248."""

import inspect
import json
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import hist
import numpy as np
import uproot
from scipy import stats

import hepgof
from hepgof.analysis import Analysis, load_reference
from hepgof.processors import Collected, collect

CONFIG = """\
data: data.root
simulation: {files: mc.root, weight: w}
features: [x]
nuisances: [{name: rate, norm: 0.05}]
methods: [KolmogorovSmirnov]
toys: 4
output: kept
"""


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def events(rng):
    main, rare = ({"x": rng.exponential(s, n), "y": rng.normal(size=n)} for s, n in [(1, 400), (2, 150)])
    weights = rng.uniform(0.08, 0.12, 400)
    rate = hepgof.Nuisance("rate", norm=0.1)
    tilt = hepgof.Nuisance("tilt", up={"main": hepgof.Sample(main, weights * (1 + 0.05 * main["x"]))})
    processes = [
        hepgof.Process("main", hepgof.Sample(main, weights)),
        hepgof.Process("rare", hepgof.Sample(rare), cross_section=2.0, luminosity=5.0, sum_of_weights=150.0),
    ]
    control = hepgof.ControlRegion([205, 98], hepgof.Reference([200.0, 100.0], exact=True, nuisances=[rate]))
    return hepgof.Reference(processes, nuisances=[rate, tilt], auxiliary=[control])


def histograms(rng):
    filled = hist.Hist.new.Reg(4, 0, 4, flow=False).Weight().fill(rng.uniform(0, 4, 400), weight=0.2)
    nuisances = [hepgof.Nuisance(name, norm=0.1) for name in "abcd"]
    auxiliary = [
        hepgof.GaussianConstraint(["a"], covariance=[[0.5]]),
        hepgof.LogNormalConstraint("b", kappa=1.1),
        hepgof.PoissonConstraint("c", observed=101, expected=100),
        hepgof.CostConstraint(lambda d: (d / 0.8) ** 2),
    ]
    return hepgof.Reference(filled, nuisances=nuisances, auxiliary=auxiliary)


def workspace():
    modifiers = [
        modifier("rate", "normsys", {"hi": 1.1, "lo": 0.9}),
        modifier("stat", "staterror", [1, 1, 1]),
    ]
    return {
        "channels": [
            {"name": "a", "samples": [{"name": "b", "data": [30.0, 20, 9], "modifiers": modifiers}]}
        ],
        "observations": [{"name": "a", "data": [31, 17, 12]}],
        "measurements": [{"name": "m", "config": {"poi": "rate", "parameters": []}}],
        "version": "1.0.0",
    }


def calibrations(rng):
    """Writes them, and gives what each made of its data."""
    line, table = rng.exponential(size=50), {"x": rng.exponential(size=50), "y": rng.normal(size=50)}
    table = {name: column.tolist() for name, column in table.items()}
    plain = hepgof.Reference(rng.exponential(size=400), expected=50)
    edf = [hepgof.KolmogorovSmirnov(), hepgof.CramerVonMises(), hepgof.AndersonDarling()]
    cases = {
        "events": (events(rng), None, table),
        "published": (plain, [hepgof.KernelNPLM.published(sigma=1.0), hepgof.C2ST()], line.tolist()),
        "histograms": (histograms(rng), [hepgof.Deviance(), hepgof.Pearson()], [22, 17, 25, 19]),
        "workspace": (workspace(), None, workspace()),
        "distribution": (stats.expon(scale=1.1), [*edf, hepgof.Moran(), hepgof.RPS()], line.tolist()),
        "neural": (plain, hepgof.NeuralNPLM((2,), 2.0, steps=15, starts=1), line.tolist()),
    }
    answers = {}
    for name, (reference, methods, data) in cases.items():
        calibration = hepgof.calibrate(reference, methods, toys=8, rng=3)
        calibration.save(f"{name}.npz")
        result = calibration.evaluate(data)
        answers[name] = {"data": data, "statistic": result.statistic, "pvalue": result.pvalue}
        answers[name] |= {"observed": result.observed, "expected": result.expected}
    for k in range(2):
        hepgof.calibrate(plain, edf[0], toys=8, rng=3, shard=(k, 2)).save(f"shard_{k}.npz")
    method = hepgof.NeuralNPLM((2,), None, steps=15, starts=1)
    selection = hepgof.select_network(plain, method, toys=10, rng=3, checkpoint="selection.npz")
    return answers | {"selection": selection.to_dict()}


def monitor(rng):
    good = hepgof.Monitor.calibrate(rng.normal(size=(1000, 2)), false_alarm=0.1, toys=100, rng=3)
    good.save("monitor.npz")
    batches = [(rng.normal(size=(120, 2)) + [shift, 0]).round(3) for shift in (0, 1)]  # noqa: RUF005
    return [
        {"batch": batch.tolist(), "status": v.status, "pvalue": v.pvalue, "suspects": v.suspects}
        for batch in batches
        for v in [good.check(batch)]
    ]


def analysis(rng):
    Path("analysis").mkdir()
    for name, count in [("data", 40), ("mc", 400)]:
        with uproot.recreate(f"analysis/{name}.root") as file:
            file.mktree("Events", {"x": rng.exponential(size=count), "w": np.full(count, 0.1)})
    Path("analysis/analysis.yaml").write_text(CONFIG)
    steps = Analysis("analysis/analysis.yaml")
    steps.extract(shard=(0, 1))
    for k in range(2):
        steps.calibrate(shard=(k, 2))
    steps.merge()
    steps.evaluate()
    steps.closure(toys=4)
    for plot in steps.output.glob("*.png"):
        plot.unlink()


def signatures():
    """The parameters of each public function, class and method: a star marks the keyword-only ones."""
    public = {name: getattr(hepgof, name) for name in hepgof.__all__ if name != "HepgofError"}
    public |= {item.__name__: item for item in (Analysis, load_reference, Collected, collect)}
    manual = Path(hepgof.__file__).parents[1].joinpath("docs", "api.md").read_text()
    for name, item in list(public.items()):
        for key, member in vars(item).items() if isinstance(item, type) else ():
            if key[0] != "_" and inspect.isroutine(member) and f"{key}(" in manual:
                public[f"{name}.{key}"] = getattr(item, key)
    return {
        name: " ".join(
            {p.KEYWORD_ONLY: "*", p.VAR_POSITIONAL: "...", p.VAR_KEYWORD: "**"}.get(p.kind, "")
            + p.name
            + "=" * (p.default is not p.empty)
            for p in inspect.signature(item).parameters.values()
        )
        for name, item in sorted(public.items())
        if callable(item)
    }


if __name__ == "__main__":
    folder = Path(__file__).with_name("version_1").resolve()
    shutil.rmtree(folder, ignore_errors=True)
    rng = np.random.default_rng(1)
    with TemporaryDirectory() as scratch, chdir(scratch):  # chunks record their ntuple's whole path
        Path("answers.json").write_text(json.dumps(calibrations(rng) | {"monitor": monitor(rng)}) + "\n")
        analysis(rng)
        shutil.copytree(scratch, folder)
    (folder.parents[1] / "signatures.json").write_text(json.dumps(signatures(), indent=1) + "\n")
