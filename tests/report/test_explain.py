import json

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof.model.views.projections import Projection
from hepgof.studies.box import Sides, find_region


def test_the_ratio_is_high_on_the_signal_and_needs_no_spectators(search):
    points = {"v": [1.5, -0.5], "u": [1.5, -0.5], search.name: [0, 0]}
    on, off = ratio = search.explanation.ratio(points)
    assert on > 3 and off == pytest.approx(1, abs=0.25)
    np.testing.assert_allclose(search.explanation.ratio([[1.5, 1.5, 0], [-0.5, -0.5, 0]]), ratio)
    with pytest.raises(hepgof.HepgofError, match="no column 'v'"):
        search.explanation.ratio({"u": [1.0]})


def test_the_peak_is_reconstructed_in_a_withheld_quantity(search):
    counts = search.explanation.projection("sum", [2.2, 3.8])
    background = 2000 * np.diff(stats.norm(0, np.sqrt(2)).cdf([2.2, 3.8]))[0]
    assert counts.expected[1] == pytest.approx(background, rel=0.12)
    assert counts.reconstruction[1] - counts.expected[1] == pytest.approx(150, abs=35)
    assert counts.data.sum() == 2150
    assert counts.reconstruction.sum() == pytest.approx(2150, rel=0.01)
    derived = search.explanation.projection(lambda events: events["u"] + events["v"], [2.2, 3.8])
    np.testing.assert_array_equal(derived.reconstruction, counts.reconstruction)


def test_the_anomalous_data_and_the_window_mark_the_peak_in_a_withheld_quantity(search):
    below, inside, above = search.explanation.projection("sum", [2.2, 3.8]).anomalous
    assert inside > 120 and below + above < 0.3 * inside
    assert search.explanation.windows["sum"].bounds["sum"] == pytest.approx((2.5, 3.5), abs=0.3)


def test_the_prediction_has_the_fitted_nuisances(search):
    pulls = sum(fit["value"] for fit in search.result.nuisances.values())
    assert search.explanation.prediction.weights.sum() == pytest.approx(2000 * np.exp(0.01 * pulls), rel=1e-3)


def test_the_noise_feature_ranks_last(search):
    shares = search.explanation.ranking
    assert list(shares)[-1] == search.name and min(shares["u"], shares["v"]) > 0.3
    assert 0.9 < sum(shares.values()) <= 1


def test_an_excess_everywhere_is_blamed_on_no_feature(rng):
    data, reference = rng.normal(size=(1500, 2)), hepgof.Reference(rng.normal(size=(8000, 2)), expected=1000)
    result = hepgof.goodness_of_fit(
        data, reference, hepgof.KernelNPLM(sigma=5.0), toys=9, rng=1, max_significance=None
    )
    assert sum(hepgof.explain(result, data, reference).ranking.values()) < 0.15


def test_the_region_holds_the_signal_and_its_bounds_give_its_counts(search):
    region = search.explanation.region
    assert set(region.bounds) == {"u", "v"}
    assert all(0.8 < low < 1.4 and high > 1.6 for low, high in region.bounds.values())

    def inside(sample):
        columns = (sample.values[:, sample.index(name)] for name in region.bounds)
        return np.all(
            [(low <= x) & (x < high) for x, (low, high) in zip(columns, region.bounds.values(), strict=True)],
            0,
        )

    prediction = search.explanation.prediction
    assert region.observed == inside(search.data).sum() > 130
    assert region.expected == pytest.approx(prediction.weights[inside(prediction)].sum())


def test_a_hole_is_a_region_too_and_needs_no_learned_ratio(rng):
    data, simulation = rng.uniform(size=(3000, 2)), rng.uniform(size=(20_000, 2))
    data = data[(np.abs(data - 0.5) > 0.15).any(axis=1)]
    weights = np.full(20_000, 0.15)
    region = find_region(["a", "b"], Sides(data, np.ones(len(data)), simulation, weights, weights**2), [], {})
    np.testing.assert_allclose(list(region.bounds.values()), [[0.35, 0.65]] * 2, atol=0.05)
    assert region.observed < 0.1 * region.expected


def test_the_top_events_are_signal_and_keep_their_numbers(search):
    events = search.explanation.events(20)
    assert sum(event["row"] >= 2000 for event in events) >= 15
    assert all(event["identity"] == {"run": 316187, "event": 2**60 + event["row"]} for event in events)
    assert events[0]["ratio"] == pytest.approx(search.explanation.ratio(search.data).max())
    assert json.loads(json.dumps(search.explanation.to_dict(), allow_nan=False))["events"] == events[:10]


def test_the_reference_serves_as_the_calibration_does(search):
    again = hepgof.explain(search.result, search.data, search.reference)
    assert again.ranking == search.explanation.ranking
    with pytest.raises(hepgof.HepgofError, match="2150 events, but these data have 10"):
        hepgof.explain(search.result, search.data[:10], search.reference)


def test_a_classical_test_of_a_distribution_gets_plots_and_a_region(rng):
    data = np.append(rng.normal(size=500), rng.normal(2, 0.05, 60))
    result = hepgof.goodness_of_fit(
        data, stats.norm(), hepgof.KolmogorovSmirnov(), toys=19, rng=1, max_significance=None
    )
    explanation = hepgof.explain(result, data, stats.norm())
    assert explanation.ranking == {} and explanation.events() == []
    assert list(explanation.region.bounds.values()) == [pytest.approx((1.9, 2.1), abs=0.2)]


def test_bins_skip_a_sentinel_and_follow_whole_numbers(rng):
    x = np.where(rng.random(5000) < 0.4, -999, rng.normal(size=5000))
    counts = Projection.of("x", x[:500], x[500:], np.full(4500, 1 / 9))
    assert counts.edges[0] > -5 and counts.data[0] >= (x[:500] == -999).sum()
    jets = rng.integers(0, 4, 100).astype(float)
    assert Projection.of("n", jets, jets, np.ones(100)).edges.tolist() == [-0.5, 0.5, 1.5, 2.5, 3.5]


def test_notebooks_get_escaped_html(search):
    for html in (search.result._repr_html_(), search.explanation._repr_html_()):
        assert "&lt;b&gt;_$x^$" in html and "<b>" not in html
    assert search.result.verdict in search.result._repr_html_()


def test_the_fullest_fit_is_shown_and_not_the_step_that_fired(search):
    methods = [hepgof.LocalScan(), hepgof.KernelNPLM(sigma=(5.0, 0.7))]
    result = hepgof.goodness_of_fit(
        search.data, search.reference, methods, toys=19, rng=1, max_significance=None
    )
    assert hepgof.explain(result, search.data, search.reference).method == "KernelNPLM σ=0.7"
    wide = result.by_method["KernelNPLM"].by_channel["KernelNPLM σ=5"]
    assert hepgof.explain(wide, search.data, search.reference).method == wide.method


@pytest.mark.parametrize("bump", [0, 90])
def test_a_difference_in_the_rate_is_no_region(bump, rng):
    data = np.append(rng.random(3000), rng.uniform(0.6, 0.62, bump))
    reference = hepgof.Reference(rng.random(20_000), expected=2000)
    result = hepgof.goodness_of_fit(data, reference, hepgof.Deviance(), toys=3, rng=1, max_significance=None)
    explanation = hepgof.explain(result, data, reference)
    if bump:
        assert explanation.region.bounds["x0"] == pytest.approx((0.6, 0.62), abs=0.06)
    else:
        assert "Region: none stands out; in total 3,000 events, 2,000.0 expected" in str(explanation)


def test_a_family_is_explained_at_its_fit(rng):
    data = np.append(rng.normal(91, 2, 1000), rng.normal(94, 0.1, 50))
    result = hepgof.goodness_of_fit(
        data, stats.norm, hepgof.AndersonDarling(), toys=3, rng=1, max_significance=None
    )
    assert hepgof.explain(result, data, stats.norm).region.bounds["x0"] == pytest.approx(
        (93.8, 94.2), abs=0.4
    )
