"""The default search, as a user meets it."""

import numpy as np
import pytest
from scipy import stats

import hepgof


@pytest.mark.parametrize(
    "method", [None, hepgof.KernelNPLM(), hepgof.KernelNPLM.published(sigma=2, centers=200)]
)
@pytest.mark.parametrize("d", [1, 4])
def test_ten_events_far_outside_give_the_smallest_pvalue(rng, method, d):
    reference = hepgof.Reference(rng.normal(size=(10_000, d)), expected=2000)
    far = rng.normal(size=(10, d))
    far[:, 0] = 1e6 * rng.uniform(1, 2, 10)
    result = hepgof.goodness_of_fit(
        np.vstack([rng.normal(size=(1990, d)), far]),
        reference,
        method,
        toys=199,
        rng=1,
        max_significance=None,
    )
    assert result.pvalue == 1 / 200
    assert "10 data events lie outside the simulation's range in x0" in str(result)


def test_one_far_event_of_a_heavy_tail_is_no_discovery(rng):
    reference = hepgof.Reference(rng.standard_cauchy(5000), expected=1000)
    assert (
        hepgof.goodness_of_fit(np.append(rng.standard_cauchy(1000), 1e12), reference, toys=99, rng=1).pvalue
        > 0.05
    )


def test_units_and_offsets_do_not_matter(rng):
    def draw(n):
        return np.column_stack([rng.exponential(size=n), rng.normal(size=n), rng.uniform(-np.pi, np.pi, n)])

    data, simulation = draw(500), draw(4000)
    results = [
        hepgof.goodness_of_fit(data * units + offset, simulation * units + offset, toys=30, rng=1)
        for units, offset in (([1, 1, 1], 0), ([1e3, 1e-9, 180 / np.pi], [1e6, 0, 0]))
    ]
    first, second = ([part.statistic for part in result.by_method.values()] for result in results)
    np.testing.assert_allclose(first, second, atol=0.05)
    assert results[0].pvalue == results[1].pvalue


def test_a_bump_across_the_seam_of_an_angle_is_one_bump(rng):
    def draw(n):
        return np.column_stack([rng.uniform(-np.pi, np.pi, n), rng.normal(size=n)])

    bump = np.column_stack([rng.vonmises(np.pi, 200, 60), rng.normal(0, 0.1, 60)])
    reference = hepgof.Reference(draw(20_000), expected=2000)
    result = hepgof.goodness_of_fit(
        np.vstack([draw(2000), bump]), reference, hepgof.LocalScan(), toys=99, rng=1, max_significance=None
    )
    assert result.is_bound
    assert (result.alternative(np.array([[np.pi - 0.03, 0], [0.03 - np.pi, 0]])) > 0.5).all()


def test_small_balls_see_tight_clusters_best(rng):
    reference = hepgof.Reference(rng.uniform(size=(40_000, 4)), expected=6000)
    calibration = hepgof.calibrate(reference, hepgof.LocalScan(), toys=99, rng=1)
    clusters = rng.normal(rng.uniform(0.1, 0.9, (8, 1, 4)), 0.02, (8, 40, 4))
    results = [
        calibration.evaluate(np.vstack([rng.uniform(size=(6000, 4)), extra]), max_significance=None)
        for extra in clusters
    ]
    assert all(result.pvalue <= 0.05 for result in results)
    assert sum(result.method == "LocalScan in small balls" for result in results) > len(results) / 2


def test_sentinels_do_not_hide_a_shift(rng):
    def draw(n, shift):
        return np.column_stack([np.where(rng.random(n) < 0.6, -999, rng.normal(shift, 1, n)), np.ones(n)])

    result = hepgof.goodness_of_fit(
        draw(2000, 0.3), draw(10_000, 0), hepgof.KernelNPLM(), toys=99, rng=1, max_significance=None
    )
    assert result.is_bound
    assert result.failed_toys == 0


def test_each_family_fires_on_its_own_kind_of_signal(rng):
    def draw(n):
        return np.column_stack([rng.exponential(size=n), rng.normal(size=(n, 3))])

    calibration = hepgof.calibrate(hepgof.Reference(draw(20_000), expected=2000), toys=199, rng=1)
    correlated, tail, bump = draw(2000), draw(2015), draw(2040)
    correlated[:, 1] = 0.2 * correlated[:, 2] + np.sqrt(0.96) * correlated[:, 1]
    tail[:15, 0] += 7
    bump[:40] = rng.normal([1, 1.5, -1, 0.5], 0.1, (40, 4))
    for data, name in ((correlated, "KernelNPLM"), (tail, "TailScan"), (bump, "LocalScan")):
        result = calibration.evaluate(data, max_significance=None)
        assert result.pvalue <= 0.01
        assert result.by_method[name].is_bound
    assert calibration.evaluate(correlated, max_significance=None).by_method["FeatureNPLM"].pvalue > 0.01
    assert calibration.evaluate(draw(2000)).pvalue > 0.01


def test_a_distribution_is_a_reference_too(rng):
    reference = hepgof.Reference(stats.expon(), expected=500)
    calibration = hepgof.calibrate(reference, toys=99, rng=1)
    assert calibration.evaluate(rng.exponential(size=500)).pvalue > 0.01
    assert calibration.evaluate(rng.exponential(1.3, size=500), max_significance=None).is_bound


def test_no_data_at_all_is_an_outcome(rng):
    simulation = rng.normal(size=(2000, 2))
    assert hepgof.goodness_of_fit(
        simulation[:0], hepgof.Reference(simulation, expected=50), toys=49, max_significance=None
    ).is_bound
    rare = hepgof.goodness_of_fit(simulation[:0], hepgof.Reference(simulation, expected=0.5), toys=49, rng=1)
    assert rare.pvalue > 0.3
    assert rare.failed_toys == 0


@pytest.mark.parametrize("size", [3, 20])
def test_tiny_samples(rng, size):
    result = hepgof.goodness_of_fit(rng.normal(size=(size, 2)), rng.normal(size=(size, 2)), toys=19, rng=1)
    assert result.failed_toys == 0
    assert result.pvalue > 0.05


@pytest.mark.parametrize("with_nuisances", [False, True])
def test_data_nothing_like_the_reference(rng, with_nuisances):
    x = rng.normal(size=3000)
    nuisances = [hepgof.Nuisance("scale", up=1.05 * x, down=x / 1.05), hepgof.Nuisance("rate", norm=0.02)]
    reference = hepgof.Reference(x, expected=300, nuisances=nuisances * with_nuisances)
    for data in (rng.normal(8, 1, 20_000), rng.normal(0, 30, 300)):
        assert hepgof.goodness_of_fit(
            data, reference, hepgof.KernelNPLM(sigma=1), toys=9, rng=1, max_significance=None
        ).is_bound


def test_a_reference_far_smaller_than_the_data(rng):
    result = hepgof.goodness_of_fit(rng.normal(size=2000), rng.normal(size=20), toys=19, rng=1)
    assert result.failed_toys == 0


def test_an_excess_in_two_features_of_five_is_found_and_placed(rng):
    spot = rng.normal(size=(70, 5))
    spot[:, [1, 3]] = rng.normal([0.5, -1], 0.08, (70, 2))
    data, reference = np.vstack([rng.normal(size=(3000, 5)), spot]), rng.normal(size=(20_000, 5))
    result = hepgof.goodness_of_fit(
        data, reference, hepgof.SubspaceScan(), toys=99, rng=1, max_significance=None
    ).by_channel["SubspaceScan in two features"]
    assert result.is_bound
    (a, (low, high)), (b, _) = result.details["ranges"].items()
    assert (a, b) == ("x1", "x3")
    assert low < 0.5 < high
    assert (result.alternative(data) > 0).sum() == result.details["observed"]
