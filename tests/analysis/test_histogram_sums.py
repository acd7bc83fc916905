"""A run with one histogram sums its simulation as it reads it."""

import numpy as np
import pytest

from hepgof.processors import condensing

EDGES = [0.1, 0.5, 1, 2, 4]
KEYS = {
    "features": None,
    "methods": None,
    "histograms": {"x": EDGES},
    "simulation": {"files": "mc_*.root", "weight": "genWeight"},
    "nuisances": [
        {"name": "sf", "up": {"weight": "genWeight * sf"}},
        {"name": "scale", "up": {"shift": {"x": "1.02 * x"}}, "down": {"shift": {"x": "0.98 * x"}}},
        {"name": "tiny", "up": {"shift": {"x": "x * (1 + 1e-6)"}}},
    ],
}


def sums(histogram):
    return np.stack([histogram.values(flow=True), histogram.variances(flow=True)])


def test_the_sums_give_the_histograms_and_the_result_of_the_events(study, monkeypatch):
    whole = study.analysis(**KEYS)
    expected, result = whole.inputs.histograms()["x"], whole.run()
    monkeypatch.setattr(condensing, "MOST_HELD", 1000)
    summed = study.analysis(output=study.folder / "summed", **KEYS)
    found = summed.inputs.histograms()["x"]
    (dataset,) = summed.inputs.prediction.datasets.values()
    assert max(map(len, dataset.samples.values())) <= 2 * (len(EDGES) + 1)
    weights = 280 * study.weight[study.passing] / study.weight[study.passing].sum()
    by_numpy = [np.histogram(study.x[study.passing], [0, *EDGES, 99], weights=weights**k)[0] for k in (1, 2)]
    np.testing.assert_allclose(sums(found["prediction"]), by_numpy, rtol=1e-10)
    assert list(found) == list(expected)
    for name, histogram in expected.items():
        np.testing.assert_allclose(sums(found[name]), sums(histogram), rtol=1e-10)
    assert summed.run().statistic == pytest.approx(result.statistic, rel=1e-6)
    assert study.analysis(**KEYS, chunk_size=450).inputs.fingerprint == summed.inputs.fingerprint
    assert len(summed.inputs.unbinned.reference.source[0].events) == study.passing.sum()
