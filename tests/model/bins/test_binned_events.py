import numpy as np
import pytest
from scipy import stats

from hepgof import Deviance, HepgofError, Histogram, Pearson, Reference, Sample, goodness_of_fit


def test_atlas_four_leptons(public_data):
    table = np.genfromtxt(public_data / "binned/atlas_four_lepton.csv", delimiter=",", names=True)
    edges, data = [80, 110, 135, 160, 180, 201], table["invMass"][table["type"] == 2]
    for types, known in (([0], [29.919, 22.619]), ([0, 1], [1.493, 1.399])):
        rows = table[np.isin(table["type"], types)]
        reference = Reference(Sample(rows["invMass"], rows["weight"]), exact=True)
        result = goodness_of_fit(data, reference, [Pearson(edges), Deviance(edges)], toys=19, rng=1)
        assert [part.statistic for part in result.by_method.values()] == pytest.approx(known, abs=1e-3)


def test_events_give_the_statistic_of_their_histograms(rng):
    data, x, w = rng.normal(size=(300, 2)), rng.normal(size=(3000, 2)), rng.uniform(0, 0.2, 3000)
    method, edges = Deviance({"x1": [-1, 0, 2]}), [-np.inf, -1, 0, 2, np.inf]
    events = goodness_of_fit(data, Reference(Sample(x, w), features=["x0"]), method, toys=19, rng=1)
    binned = Histogram(*(np.histogram(x[:, 1], edges, weights=w**k)[0] for k in (1, 2)))
    known = goodness_of_fit(np.histogram(data[:, 1], edges)[0], binned, toys=19, rng=1)
    assert events.statistic == pytest.approx(known.statistic)
    assert events.details["flow"]["observed"] == ((data[:, 1] < -1) | (data[:, 1] > 2)).sum()


@pytest.mark.parametrize("columns", [1, 3, 21])
def test_default_bins_have_equal_probability(columns, rng):
    x = rng.exponential(size=(11_000, columns)).cumsum(axis=1)
    result = goodness_of_fit(x[:1000], x[1000:], Pearson(), toys=19, rng=1)
    expected = result.details["expected"]
    assert expected == pytest.approx(np.full(32 - 1, 1000 / 31), rel=0.02)


def test_discrete_and_constant_features(rng):
    x = np.column_stack([np.ones(5500), rng.integers(3, size=5500)])
    result = goodness_of_fit(x[:500], x[500:], Pearson(), toys=19, rng=1)
    table = [np.bincount(part[:, 1].astype(int)) for part in (x[:500], x[500:])]
    assert result.statistic == pytest.approx(stats.chi2_contingency(table)[0])


def test_an_empty_reference_bin_gives_finite_toys(rng):
    reference = Reference(rng.exponential(size=1000), expected=200)
    result = goodness_of_fit(rng.exponential(size=200), reference, Deviance(np.arange(12)), toys=200, rng=1)
    assert np.isfinite(result.null_distribution).all()


def test_a_family_is_refitted_in_its_bins(rng):
    result = goodness_of_fit(rng.normal(3, 2, 500), stats.norm, Pearson(8), toys=500, rng=1)
    assert result.ndof == 5
    assert stats.kstest(result.null_distribution, stats.chi2(5).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("bins", "message"),
    [({"x2": 3}, "x2"), ([0.0, 1.0, 2.0], "each of"), (5000, "too many"), ([[1, 0], 2], "rising")],
)
def test_bad_bins_are_named(bins, message, rng):
    with pytest.raises(HepgofError, match=message):
        goodness_of_fit(rng.random((50, 2)), rng.random((500, 2)), Pearson(bins))
