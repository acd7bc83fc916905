"""Sources as users give them: which are bins, which are events, and what is said of the doubtful ones."""

import hist
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hepgof
from hepgof import Deviance, HepgofError, Nuisance, Pearson, Reference, Sample

COUNTS, PREDICTED = np.array([16, 18, 16, 14, 12, 12]), np.array([16, 16, 16, 16, 16, 8.0])


def run(data, reference, methods=None, toys=19):
    return hepgof.goodness_of_fit(data, reference, methods, toys=toys, rng=1, max_significance=None)


@pytest.mark.parametrize("form", [list, np.array, pd.Series])
@pytest.mark.parametrize("scale", [1, 1 / 88])
def test_exact_arrays_with_a_yield_are_bins(form, scale):
    known = stats.chisquare(COUNTS, PREDICTED)
    shape = run(form(COUNTS), Reference(form(PREDICTED * scale), exact=True, size=88), Pearson())
    assert (shape.statistic, shape.asymptotic_pvalue) == pytest.approx(tuple(known))
    rate = run(form(COUNTS), Reference(form(PREDICTED * scale), exact=True, expected=88), Pearson())
    assert (rate.statistic, rate.ndof) == pytest.approx((known.statistic, 6))


def test_long_exact_arrays_are_bins_only_if_normalised(rng):
    values = rng.exponential(size=500)
    assert Reference(values, exact=True, size=50).kind == "events"
    assert Reference(values / values.sum(), exact=True, size=50).kind == "histogram"
    assert Reference(Sample(values[:20]), exact=True, size=50).kind == "events"


def test_exact_arrays_by_region():
    result = run(
        {"a": COUNTS, "b": COUNTS}, Reference({"a": PREDICTED, "b": PREDICTED}, exact=True), Pearson()
    )
    assert (result.statistic, result.ndof) == pytest.approx((7, 12))


@pytest.mark.parametrize(
    "reference", [Reference(PREDICTED, expected=88), Reference(PREDICTED, size=88), pd.Series(PREDICTED)]
)
def test_counts_are_not_taken_for_events(reference):
    with pytest.raises(HepgofError, match="bin contents or events"):
        run(pd.Series(COUNTS), reference, Pearson())


def test_whole_numbers_can_still_be_events():
    for data, expected in ((COUNTS, 6), (Sample(COUNTS), 30)):
        assert run(data, Reference(PREDICTED, expected=expected), Pearson()).observed == 6


def test_counts_are_not_taken_for_the_events_of_a_distribution():
    with pytest.raises(HepgofError, match="one count for each bin"):
        run(COUNTS, stats.uniform(0, 60), Pearson(bins=np.linspace(0, 60, 7)))


def test_numpy_histograms(rng, tmp_path):
    data, other = (np.histogram(rng.normal(size=n), 5, (-2, 2)) for n in (300, 900))
    hepgof.calibrate(Reference(other, size=data[0].sum()), Pearson(), toys=19).save(tmp_path / "c")
    result = hepgof.Calibration.load(tmp_path / "c").evaluate(data)
    assert result.statistic == pytest.approx(stats.chi2_contingency([data[0], other[0]]).statistic)


def test_scaled_counts_are_not_taken_for_poisson(rng):
    data, simulated = (hist.Hist.new.Reg(8, -2, 2).Double().fill(rng.normal(size=n)) for n in (1000, 100))
    with pytest.raises(HepgofError, match=r"weighted or scaled.*Weight storage.*exact=True"):
        run(data, simulated * 10)
    assert run(data, Reference(simulated * 10, exact=True)).expected == 1000
    assert run(data * 1.0, data * 1.0).statistic == 0


def test_negative_bin_of_events_is_named(rng):
    x = np.append(rng.random(2000), [1.5, 1.6])
    reference = Reference(Sample(x, np.where(x < 1, 0.05, -0.05)))
    result = run(rng.random(100), reference, [Pearson([0, 0.5, 1, 2]), Deviance([0, 0.5, 1, 2])])
    (note,) = result.notes
    assert "sum to -0.1 in bin 2 (1 ≤ x0 < 2)" in note


@pytest.mark.parametrize("method", [hepgof.RPS(), hepgof.Moran(), hepgof.C2ST()])
def test_histogram_data_and_a_method_for_events(method):
    with pytest.raises(HepgofError, match="needs events, not a histogram"):
        run(hepgof.Histogram(COUNTS, edges=np.linspace(0, 1, 7)), stats.uniform(), method)


@pytest.mark.parametrize("reference", ["norm", stats.norm.cdf])
def test_what_kstest_takes_is_named(reference):
    with pytest.raises(HepgofError, match=r"scipy\.stats\.norm\(0, 1\)"):
        run([0.1, 0.5], reference)


@pytest.mark.parametrize(
    "settings", [{"norm": [1, 2]}, {"norm": 1, "at": None}, {"norm": 1, "measured": None}]
)
def test_nuisance_settings_must_be_numbers(settings):
    with pytest.raises(HepgofError, match="must be a finite number"):
        Nuisance("a", **settings)


def test_events_outside_a_distribution_give_the_smallest_pvalue(rng):
    inside = rng.random(2000)
    assert run(inside, stats.uniform(), toys=99).pvalue > 0.05
    result = run(np.append(inside, [5.0] * 5), stats.uniform(), toys=99)
    assert (result.pvalue, result.health["events_outside"]) == (0.01, 5)


def test_kernels_with_under_one_expected_event(rng):
    result = run([0.1, 0.3, 0.5], Reference(rng.normal(size=500), expected=0.04), hepgof.KernelNPLM())
    assert (result.pvalue, result.failed_toys) == (0.05, 0)


def test_several_methods_print_the_local_asymptotic_pvalue():
    result = run(COUNTS, Reference(PREDICTED, exact=True), [Pearson(), Deviance()])
    own = stats.chi2.sf(result.statistic, 6)
    assert f"asymptotic p = {own:.3g} (χ², 6 degrees of freedom) before the trials factor\n" in str(result)


@pytest.mark.parametrize("weights", [None, np.full(20, 100.0)])
def test_too_few_events_of_equal_weight_are_refused(weights, rng):
    with pytest.raises(HepgofError, match=r"worth 20\.0 effective events.* needs 40;"):
        run(rng.normal(size=2000), Reference(Sample(rng.normal(size=20), weights), expected=2000))
