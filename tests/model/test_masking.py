import numpy as np
import pytest
from scipy import special, stats

import hepgof
from hepgof import Histogram, Nuisance, Reference


def g2(data, reference, method=None):
    return hepgof.goodness_of_fit(data, reference, method, toys=3, rng=1, max_significance=None)


def test_a_window_leaves_the_other_bins_and_regions():
    mean, counts = np.array([40.0, 30, 20, 10]), np.array([44, 60, 50, 8])
    reference = Reference(dict.fromkeys("ab", Histogram(mean, edges=range(5), names="m")), exact=True)
    terms, data = 2 * special.kl_div(counts, mean), dict.fromkeys("ab", counts)
    for settings, left in (
        ({"window": {"m": (1, 3)}}, 2 * terms[[0, 3]].sum()),
        ({"window": {"m": (1, None)}, "region": "b"}, terms.sum() + terms[0]),
        ({"region": "a"}, terms.sum()),
    ):
        assert g2(*hepgof.masked(data, reference, **settings)).statistic == pytest.approx(left)


def test_a_histogram_against_a_distribution_is_masked_too():
    counts, edges = np.array([30, 90, 40]), np.array([0, 0.25, 0.6, 1])
    left = hepgof.masked((counts, edges), Reference(stats.uniform(), expected=100), window={"x0": (0.3, 0.5)})
    assert g2(*left).statistic == pytest.approx(2 * special.kl_div([30, 40], [25, 40]).sum())


def test_a_window_cuts_each_varied_sample_by_its_own_values(rng):
    x, data = rng.exponential(size=5000), rng.exponential(size=500)
    reference = Reference(x, expected=500, nuisances=[Nuisance("scale", up=1.05 * x)])
    left, rest = hepgof.masked(data, reference, window={"x0": (1, 2)})
    assert len(left) == ((data < 1) | (data >= 2)).sum()
    for sample, values in ((rest.source, x), (rest.nuisances[0].up, 1.05 * x)):
        kept = (values < 1) | (values >= 2)
        assert sample.weights.sum() == pytest.approx(0.1 * kept.sum())
        assert sample.ids.tolist() == np.flatnonzero(kept).tolist()


def test_masked_runs_take_their_luminosity_along(rng):
    data, runs = rng.normal(size=600), {"run": np.repeat([3, 5, 6, 9], 150)}
    reference, method = Reference(rng.normal(size=6000), expected=640), hepgof.Deviance(5)
    known = g2(*hepgof.masked(data, reference, runs=["4-7"], identities=runs, luminosity=0.4), method)
    assert (known.observed, known.expected, known.nuisances) == (300, pytest.approx(256), {})
    floating = g2(*hepgof.masked(data, reference, runs=[5, 6], identities=runs), method)
    assert floating.expected * floating.nuisances["luminosity left"]["factor"] == pytest.approx(300, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "nothing to mask"),
        ({"window": {"x0": (2, 1)}}, "the lower first"),
        ({"window": {"y": (1, 2)}}, "no column or axis 'y'"),
        ({"window": {"x0": (None, None)}}, "leaves no data event"),
        ({"runs": [4]}, "needs the data's run numbers"),
        ({"runs": [4], "identities": {"run": np.full(50, 5)}}, "no event of run 4"),
        ({"runs": ["four"]}, "a run is a whole number"),
        ({"runs": [4], "luminosity": 16.4}, "the share"),
    ],
)
def test_a_mask_that_cannot_be_meant_is_refused(rng, settings, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.masked(rng.normal(size=50), Reference(rng.normal(size=500), expected=50), **settings)


def test_regions_lose_their_runs_under_one_rate(rng):
    regions = {name: Reference(rng.normal(size=3000), expected=300) for name in "ab"}
    data = {name: rng.normal(size=300) for name in "ab"}
    runs = {"a": {"run": np.repeat([1, 2, 3], 100)}, "b": {"run": np.repeat([1, 3], 150)}}
    result = g2(*hepgof.masked(data, Reference(regions), runs=[2], identities=runs), hepgof.Deviance(3))
    counts = [(own.observed, own.expected) for own in result.by_region.values()]
    assert counts == [(200, pytest.approx(250)), (300, pytest.approx(250))]
    assert list(result.nuisances) == ["luminosity left"]
