import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from hepgof.inference.pvalues import fit_chi_square, rank, significance


def test_ties_and_failures_count_against_a_discovery():
    null = np.array([[1.0], [2 - 1e-12], [np.nan], [3.0]])
    standing = rank(np.array([2.0]), null)
    assert (standing.exceeding, standing.failed, standing.pvalue) == (3, 1, 4 / 5)


def test_interval_is_clopper_pearson():
    standing = rank(np.array([969.5]), np.arange(1000.0)[:, None])
    np.testing.assert_allclose(standing.interval, stats.binomtest(30, 1000).proportion_ci(0.6826), rtol=1e-3)
    assert significance(1e-30) == pytest.approx(stats.norm.isf(1e-30))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(arrays(float, (12, 3), elements=st.sampled_from([0.0, 1.0, 2.5]) | st.floats(-10, 10)))
def test_the_global_pvalue_is_exact_for_any_table(table):
    """Whichever row is the data, at most k rows get a p-value of k / rows or less."""
    pvalues = np.sort([rank(row, np.delete(table, k, axis=0)).pvalue for k, row in enumerate(table)])
    assert (pvalues >= np.arange(1, 13) / 12 - 1e-12).all()


def test_many_channels_do_not_cap_the_significance(rng):
    null = rng.chisquare(10, (1000, 30))
    observed = np.append(rng.chisquare(10, 29), 70)
    standing = rank(observed, null)
    assert (standing.exceeding, standing.channel) == (0, 29)


def test_chi_square_is_given_only_where_it_fits(rng):
    assert fit_chi_square(rng.chisquare(13, 2000)).ndof == pytest.approx(13, rel=0.05)
    scaled = fit_chi_square(3 + 0.5 * rng.chisquare(8, 20_000))
    assert scaled.sf(3 + 0.5 * 30) == pytest.approx(stats.chi2.sf(30, 8), rel=0.4)
    assert fit_chi_square(np.append(rng.chisquare(13, 990), rng.uniform(60, 90, 10))) is None
    assert fit_chi_square(rng.chisquare(13, 50)) is None
