"""Every public method on every kind of reference. A method joins by being in `hepgof._PUBLIC`."""

import pickle
from functools import cache
from inspect import isclass

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof.inference.calibration import prepare
from hepgof.method import Method

METHODS = [
    name for name in hepgof._PUBLIC if isclass(kind := getattr(hepgof, name)) and issubclass(kind, Method)
]
SETTINGS = {"PublishedNPLM": {"sigma": 1.0, "centers": 30}, "NeuralNPLM": {"layers": (2,), "steps": 3}}
ON_BINS = {"Pearson", "Deviance", "KernelNPLM", "FeatureNPLM", "LocalScan", "TailScan", "NeuralNPLM"}
ON_ONE_AXIS = {"KolmogorovSmirnov", "CramerVonMises", "AndersonDarling"}
ON_EVENTS = {"SubspaceScan", "Correlations", "FineNPLM"}
MUST_WORK = {
    "events": ON_BINS | ON_ONE_AXIS | ON_EVENTS | {"C2ST", "PublishedNPLM"},
    "events in 2D": ON_BINS | ON_ONE_AXIS | ON_EVENTS | {"C2ST", "PublishedNPLM"},
    "density": ON_BINS | ON_ONE_AXIS | ON_EVENTS | {"C2ST", "PublishedNPLM", "Moran", "RPS"},
    "histogram": ON_BINS | ON_ONE_AXIS,
    "histogram in 2D": ON_BINS,
    "workspace": ON_BINS | ON_ONE_AXIS,
    "two histograms": ON_BINS | ON_ONE_AXIS,
    "regions": ON_BINS | ON_ONE_AXIS,
    "classes": ON_BINS | ON_ONE_AXIS | ON_EVENTS | {"C2ST", "PublishedNPLM"},
}
TOYS = 6


@cache
def case(kind):
    """A small reference, and data that follow it."""
    rng, norm = np.random.default_rng(14), hepgof.Nuisance("norm", norm=0.02)
    mean = 60 * np.exp(-np.arange(12) / 5)
    if kind == "events":
        x = hepgof.Sample(rng.normal(size=2000))
        tilt = hepgof.Nuisance("tilt", up=hepgof.Sample(x, np.exp(0.02 * x.values[:, 0])))
        return hepgof.Reference(x, expected=100, nuisances=[norm, tilt]), rng.normal(size=100)
    if kind == "regions":
        regions = {"events": case("events"), "bins": case("histogram")}
        return hepgof.Reference({n: own[0] for n, own in regions.items()}), {
            n: own[1] for n, own in regions.items()
        }
    if kind == "classes":
        x, data = ({"n": rng.geometric(0.85, n), "x": rng.normal(size=n)} for n in (1000, 60))
        return hepgof.Reference(x, expected=60, nuisances=[norm], split_by="n"), data
    if kind == "events in 2D":
        return hepgof.Reference(rng.normal(size=(1500, 2)), size=100), rng.normal(size=(100, 2))
    if kind == "density":
        return hepgof.Reference(stats.norm(0, 1), size=100), rng.normal(size=100)
    if kind == "histogram":
        tilt = hepgof.Nuisance("tilt", up=mean * np.linspace(0.97, 1.03, 12))
        source = hepgof.Histogram(mean, mean / 20, edges=np.arange(13.0))
        return hepgof.Reference(source, nuisances=[norm, tilt]), rng.poisson(mean)
    if kind == "histogram in 2D":
        counts = rng.multinomial(300, mean / mean.sum()).reshape(3, 4)
        return hepgof.Reference(hepgof.Histogram(mean.reshape(3, 4)), size=300, exact=True), counts
    if kind == "two histograms":
        source = {"a": hepgof.Histogram(mean), "b": hepgof.Histogram(mean[:5])}
        return hepgof.Reference(source, exact=True), {"a": rng.poisson(mean), "b": rng.poisson(mean[:5])}
    modifiers = [
        {"name": "mu", "type": "normfactor", "data": None},
        {"name": "stat", "type": "shapesys", "data": (0.05 * mean).tolist()},
    ]
    workspace = {
        "channels": [
            {"name": "a", "samples": [{"name": "b", "data": mean.tolist(), "modifiers": modifiers}]}
        ],
        "observations": [{"name": "a", "data": rng.poisson(1.3 * mean).tolist()}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    return hepgof.Reference(workspace), workspace


def test_the_methods_are_found():
    assert set().union(*MUST_WORK.values()) <= set(METHODS)


@pytest.mark.parametrize("kind", MUST_WORK)
@pytest.mark.parametrize("name", METHODS)
def test_a_method_works_or_refuses_clearly(name, kind, tmp_path):
    (reference, data), method = case(kind), getattr(hepgof, name)(**SETTINGS.get(name, {}))
    try:
        job = prepare(reference, method, TOYS, 3).job_for(data)
        together = job(range(TOYS)).standard
    except hepgof.HepgofError as error:
        reason = str(error)
    else:
        reason = None
    if reason is not None:
        assert name not in MUST_WORK[kind], reason
        assert "\n" not in reason
        assert ";" in reason, "a refusal names its cause, then a remedy"
        return
    assert np.isfinite(together).all()

    # Toy i is the same in another batch, and in another process.
    worker = pickle.loads(pickle.dumps(job))
    apart = np.vstack([worker(toys).standard for toys in (range(1), range(1, TOYS))])
    if job.statistics[0].reproducible:
        np.testing.assert_allclose(apart, together, rtol=0.01, atol=0.05)

    calibration = hepgof.calibrate(reference, method, toys=TOYS, rng=3, data=data)
    calibration.save(tmp_path / "toys.npz")
    before, after = (c.evaluate(data) for c in (calibration, hepgof.Calibration.load(tmp_path / "toys.npz")))
    assert 0 < before.pvalue <= 1
    assert (after.pvalue, after.notes) == (before.pvalue, before.notes)
    assert after.statistic == pytest.approx(before.statistic)
