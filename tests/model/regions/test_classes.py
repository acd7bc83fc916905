"""A general search: classes from `split_by`, most of them tiny."""

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import KolmogorovSmirnov, Nuisance, Reference, Sample
from hepgof.model.build import build_model

SETTINGS = {"methods": KolmogorovSmirnov(), "rng": 1, "max_significance": None}


def draw(rng, count):
    return {
        "jets": rng.geometric(0.45, count),
        "leptons": rng.geometric(0.8, count),
        "ht": rng.exponential(size=count),
    }


def classes(rng, count=8000, expected=400, **settings):
    sample = Sample(draw(rng, count), np.full(count, expected / count))
    return Reference(sample, split_by=["jets", "leptons"], **settings)


def with_more(data, count, jets, leptons):
    more = {
        "jets": np.full(count, jets),
        "leptons": np.full(count, leptons),
        "ht": np.linspace(0.5, 2, count),
    }
    return {name: np.append(column, more[name]) for name, column in data.items()}


def test_every_class_has_its_counts_and_the_small_ones_are_counted(rng):
    reference, data = classes(rng, nuisances=[Nuisance("lumi", norm=0.05)]), draw(rng, 400)
    result = hepgof.goodness_of_fit(data, reference, toys=50, **SETTINGS)
    simulated = reference.source.values
    assert len(result.by_region) >= len(np.unique(simulated[:, :2], axis=0)) > 30
    for jets, leptons in [(1, 1), (3, 2), (9, 1)]:
        own = result.by_region[f"jets={jets}, leptons={leptons}"]
        assert own.observed == ((data["jets"] == jets) & (data["leptons"] == leptons)).sum()
        assert own.expected == pytest.approx(0.05 * (simulated[:, :2] == [jets, leptons]).all(axis=1).sum())
    assert list(result.by_region["jets=1, leptons=1"].by_method) == ["KolmogorovSmirnov"]
    assert list(result.by_region["jets=9, leptons=1"].by_method) == ["CountScan"]
    assert result.pvalue > 0.02


@pytest.mark.parametrize(("jets", "leptons", "simulated"), [(7, 2, True), (2, 9, False)])
def test_an_excess_in_a_tiny_class_is_found(rng, jets, leptons, simulated):
    data = with_more(draw(rng, 400), 12, jets, leptons)
    result = hepgof.goodness_of_fit(data, classes(rng), toys=200, **SETTINGS)
    assert result.is_bound
    assert result.region == f"jets={jets}, leptons={leptons}"
    assert any(f"never simulated: {result.region!r} (12)" in note for note in result.notes) != simulated


def test_a_class_that_was_never_simulated_has_the_chance_of_its_events_being_data(rng):
    """Each event is data with the odds 0.25, so both of two are with the chance 0.2²."""
    data = with_more(draw(rng, 500), 2, 2, 9)
    result = hepgof.goodness_of_fit(data, classes(rng, 2000, 500), toys=2000, **SETTINGS)
    assert result.by_region["jets=2, leptons=9"].pvalue == pytest.approx(0.04, abs=0.013)


def test_the_trials_factor_of_many_small_classes_is_exact(rng):
    pvalues = []
    for k in range(25):
        simulated = Sample({"kind": rng.geometric(0.15, 1000)}, np.full(1000, 0.2))
        data = {"kind": rng.geometric(0.15, rng.poisson(200))}
        settings = SETTINGS | {"toys": 50, "rng": k}
        pvalues.append(hepgof.goodness_of_fit(data, Reference(simulated, split_by="kind"), **settings).pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_the_far_tail_of_a_tiny_class_has_its_closed_form():
    """7 events where an exact class expects 0.5, and the other class could have been as far out."""
    kinds = np.repeat([0, 1], [2000, 10])
    reference = Reference(Sample({"kind": kinds}, np.full(2010, 0.05)), split_by="kind", exact=True)
    data = {"kind": np.repeat([0, 1], [100, 7])}
    result = hepgof.goodness_of_fit(data, reference, toys=200, rng=1)
    t = 2 * (7 * np.log(14) - 6.5)
    y = np.arange(1, 300)
    other = stats.poisson.pmf(y, 100)[2 * (y * np.log(y / 100) - y + 100) >= t].sum()
    assert result.region == "kind=1"
    assert result.significance == pytest.approx(stats.norm.isf(stats.poisson.sf(6, 0.5) + other), abs=0.25)


def test_rounded_values_meet_by_chance_among_many_regions(rng):
    regions = {f"r{k}": Reference(rng.exponential(size=20), expected=8) for k in range(60)}
    data = {name: rng.exponential(size=8).round(3) for name in regions}
    assert hepgof.goodness_of_fit(data, Reference(regions), toys=20, **SETTINGS).observed == 480
    with pytest.raises(
        hepgof.HepgofError, match="8 data events are in both the region 'r0' and the region 'r1'"
    ):
        hepgof.goodness_of_fit(data | {"r1": data["r0"]}, Reference(regions), toys=20, **SETTINGS)


def test_studies_before_unblinding_take_classes(rng):
    reference = classes(rng, 600, 200, nuisances=[Nuisance("lumi", norm=0.05)])
    study = hepgof.closure(reference, KolmogorovSmirnov(), toys=30, rng=1)
    assert all(case.false_alarms < 0.3 for case in study.cases)
    signal = with_more(draw(rng, 0), 50, 5, 1)
    found = hepgof.sensitivity(
        reference, KolmogorovSmirnov(), signal=signal, yields=50, trials=5, toys=30, rng=1
    )
    assert found.outcomes[0].is_bound


def test_events_that_a_variation_moves_change_their_class(rng):
    columns = draw(rng, 8000)
    shifted = columns | {"jets": columns["jets"] + (rng.random(8000) < 0.05)}
    reference = Reference(columns, expected=400, split_by="jets", nuisances=[Nuisance("jes", up=shifted)])
    model = build_model(reference, 0)
    change = [(part["jets"] == 1).sum() for part in (shifted, columns)]
    response = model.regions()["jets=1"].model.points().columns[:, 0].mean()
    assert response == pytest.approx(np.log(change[0] / change[1]), rel=0.1)


def test_only_the_shape_is_tested_where_the_size_is_fixed(rng):
    reference = Reference(draw(rng, 4000), size=300, split_by="jets")
    result = hepgof.goodness_of_fit(draw(rng, 300), reference, toys=50, **SETTINGS)
    assert result.tested == "shape"
    assert result.pvalue > 0.02


def test_a_continuous_column_is_refused(rng):
    with pytest.raises(hepgof.HepgofError, match="split_by needs whole numbers, and 'ht' has"):
        hepgof.calibrate(Reference(draw(rng, 100), expected=10, split_by="ht"))
