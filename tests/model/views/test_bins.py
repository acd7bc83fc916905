"""Events and their histograms give one G², one X² and one fit."""

import numpy as np
import pytest

import hepgof
from hepgof import Histogram, Nuisance, Reference, Sample

EDGES = np.linspace(0, 4, 41)


def binned(x, weights=None):
    cell = np.searchsorted(EDGES, x, "right")
    sums = [np.bincount(cell, None if weights is None else weights**k, len(EDGES) + 1) for k in (1, 2)]
    return Histogram(sums[0], None if weights is None else sums[1], edges=EDGES, flow=[(True, True)])


def spectrum(rng, n):
    return np.where(rng.random(n) < 0.3, rng.normal(2, 0.1, n), rng.exponential(1.5, n))


def comb(x):
    return np.where(np.searchsorted(EDGES, x, "right") % 10 == 3, 1.4, 1)


@pytest.mark.parametrize("stated", [{}, {"size": 3000}], ids=["rate", "shape"])
@pytest.mark.parametrize("simulated", [4000, 30_000])
@pytest.mark.parametrize("kind", ["norm", "comb", "shift", "other events"])
def test_events_and_their_histograms_agree(kind, simulated, stated):
    rng = np.random.default_rng(3)
    x, data = spectrum(rng, simulated), spectrum(rng, 3000) * (1.02 if kind == "shift" else 1)
    w = rng.uniform(0.5, 1.5, simulated) * 3000 / simulated
    ends = {
        "norm": [],
        "comb": [(x, w * comb(x)), (x, w / comb(x))],
        "shift": [(x * 1.02, w), (x / 1.02, w)],
        "other events": [(spectrum(rng, simulated) * scale, w) for scale in (1.005, 0.995)],
    }[kind]

    def run(form, observed, bins):
        nuisances = [Nuisance("lumi", norm=0.05)]
        if ends:
            nuisances.append(Nuisance("shape", up=form(*ends[0]), down=form(*ends[1])))
        reference = Reference(form(x, w), nuisances=nuisances, **stated)
        methods = [hepgof.Deviance(bins), hepgof.Pearson(bins)]
        return hepgof.goodness_of_fit(observed, reference, methods, toys=20, rng=1)

    events, histograms = run(Sample, data, EDGES), run(binned, binned(data), None)
    for name, own in events.by_method.items():
        assert own.statistic == pytest.approx(histograms.by_method[name].statistic, rel=1e-4)
    for name, own in events.nuisances.items():
        assert own == pytest.approx(histograms.nuisances[name], abs=2e-3)
