import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, stats

import hepgof
from hepgof import ControlRegion, CostConstraint, HepgofError, Nuisance, Reference, Sample
from hepgof.model.auxiliary.measurements import fit_auxiliary

A, B, FREE = Nuisance("a", norm=0.1), Nuisance("b", up=[22.0, 28]), Nuisance("a", norm=1.0, free=True)


def reference(nuisances, *auxiliary):
    return Reference([20.0, 30], exact=True, nuisances=nuisances, auxiliary=auxiliary)


def test_a_covariance_replaces_the_unit_gaussians_and_is_redrawn():
    covariance = np.array([[1, 0.8], [0.8, 2]])
    found = fit_auxiliary(reference([A, B], hepgof.GaussianConstraint(["b", "a"], covariance, [0.5, -1])))
    assert found.values == pytest.approx([-1, 0.5])
    assert found.to_dict()["correlations"][0][1] == pytest.approx(0.8 / np.sqrt(2))
    centres = found.draw(1, range(20_000), np.zeros(2)).center
    assert np.cov(centres.T) == pytest.approx(covariance[::-1, ::-1], abs=0.06)


def test_log_normal():
    report = fit_auxiliary(reference([A], hepgof.LogNormalConstraint("a", 1.2, 1.05))).to_dict()
    assert [*report["values"], *report["errors"]] == pytest.approx(10 * np.log([1.05, 1.2]))


def test_poisson_has_its_likelihood_interval_and_redrawn_counts():
    found = fit_auxiliary(reference([FREE], hepgof.PoissonConstraint("a", 9, 6)))
    report = found.to_dict()
    ends = [optimize.brentq(lambda x: 18 * (np.expm1(x) - x) - 1, 0, side) for side in (-2, 2)]
    assert report["values"] == pytest.approx([np.log(1.5)], abs=1e-4)
    assert [*report["errors"], *report["minos"][0]] == pytest.approx([1 / 3, *ends], abs=2e-3)
    toys = found.draw(1, range(5000), found.values)
    counts = 6 * np.exp(toys.center[:, 0])
    assert counts == pytest.approx(np.round(counts), abs=1e-3)
    assert (counts.mean(), counts.var()) == pytest.approx((9, 9), rel=0.06)
    assert toys.precision[:, 0, 0] == pytest.approx(counts)


def test_a_control_region_agrees_with_minuit(tmp_path):
    y, m, up = np.array([260, 95]), np.array([200.0, 100]), np.array([220.0, 90])
    region = ControlRegion(y, Reference(m, exact=True, nuisances=[FREE, Nuisance("b", up=up)]))
    known = Minuit(lambda a, b: b**2 - 2 * stats.poisson.logpmf(y, m * np.exp(a) * (up / m) ** b).sum(), 0, 0)
    known.migrad().hesse()
    calibration = hepgof.calibrate(reference([FREE, B], region), toys=2000, rng=1)
    calibration.save(tmp_path / "c")
    report = hepgof.Calibration.load(tmp_path / "c").evaluate([25, 31]).health["auxiliary_fit"]
    assert [*report["values"], *report["errors"]] == pytest.approx([*known.values, *known.errors], abs=0.01)
    assert report["health"]["valid"]
    assert stats.kstest(calibration.null_distribution, stats.chi2(2).cdf).pvalue > 0.001


@pytest.mark.parametrize("ids", [False, True])
def test_an_event_cannot_be_in_two_regions(ids, rng):
    events = Sample(rng.random(400), ids=np.arange(400) if ids else None)
    control = ControlRegion(events[:200], Reference(rng.random(2000), expected=100, nuisances=[FREE]))
    search = Reference(rng.random(2000), expected=100, nuisances=[FREE], auxiliary=[control])
    result = hepgof.goodness_of_fit(events[200:], search, hepgof.Pearson(), toys=19, rng=1)
    assert result.nuisances["a"]["auxiliary"] == pytest.approx(np.log(2), abs=1e-3)
    with pytest.raises(HepgofError, match="1 data events are in both"):
        hepgof.goodness_of_fit(events[199:], search, hepgof.Pearson())


def test_rounded_values_that_meet_by_chance_are_not_shared_events(rng):
    control = ControlRegion(
        rng.random(500).round(3), Reference(rng.random(2000), expected=500, nuisances=[A])
    )
    found = fit_auxiliary(reference([A], control))
    found.require_disjoint(Sample(rng.random(500).round(3)))
    assert found.events


def test_a_cost_is_profiled_and_stored_as_its_gaussian(tmp_path):
    def cost(a, other):
        return ((a + other - 0.3) ** 2 / 0.09 + other**2 / 0.16) / 2

    cost.errordef = 0.5
    calibration = hepgof.calibrate(reference([FREE], CostConstraint(cost)), toys=50, rng=1)
    calibration.save(tmp_path / "c")
    result = hepgof.Calibration.load(tmp_path / "c").evaluate([25, 42])
    assert result.to_dict() == calibration.evaluate([25, 42]).to_dict()
    found = result.nuisances["a"]
    assert (found["auxiliary"], found["auxiliary_error"]) == pytest.approx((0.3, 0.5), abs=1e-3)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (lambda: CostConstraint(lambda a, c: (a + c) ** 2), "not sound"),
        (lambda: CostConstraint(lambda a: (a + 1) ** 2, start={"a": 1}, limits={"a": (0, 2)}), "at limit"),
        (lambda: CostConstraint(lambda c: c**2), "no parameter"),
        (lambda: hepgof.GaussianConstraint("A"), "did you mean 'a'"),
        (lambda: hepgof.GaussianConstraint(["a", "b"], np.ones((2, 2))), "positive definite"),
        (lambda: hepgof.PoissonConstraint("a", 0, 3), "do not determine 'a'"),
        (lambda: hepgof.PoissonConstraint("b", 3), "norm="),
        (
            lambda: ControlRegion([1.5], Reference([2.0], exact=True, nuisances=FREE), name="top"),
            "'top'.*bin 0",
        ),
    ],
)
def test_bad_measurements_are_named(constraint, message):
    with pytest.raises(HepgofError, match=message):
        fit_auxiliary(reference([FREE, B], constraint()))


def two_processes(rng):
    return [
        hepgof.Process(name, Sample(rng.normal(mean, 1, 20_000), np.full(20_000, 0.05)))
        for name, mean in (("a", 0), ("b", 2))
    ]


def test_a_control_region_of_events_measures_a_rate_far_from_the_nominal(rng):
    rate, processes = Nuisance("a", norm=1.0, processes=["b"], free=True), two_processes(rng)
    data = np.append(rng.normal(0, 1, 1000), rng.normal(2, 1, 8000))
    region = ControlRegion(data, Reference(processes, nuisances=rate), bins=[-1, 0, 1, 2, 3])
    assert fit_auxiliary(reference([FREE], region)).values == pytest.approx([np.log(8)], abs=0.04)


def test_a_rate_that_the_control_region_lets_vanish_stays_finite(rng):
    rate = Nuisance("a", norm=1.0, processes=["b"], free=True)
    processes = [two_processes(rng)[0], hepgof.Process("b", Sample(rng.random(100), np.full(100, 0.1)))]
    region = ControlRegion(rng.normal(0, 1, 950), Reference(processes, nuisances=rate), bins=1)
    found = fit_auxiliary(reference([FREE], region))
    assert -1 < found.values[0] < 0
    assert np.abs(found.draw(1, range(200), found.values).center).max() < 3


def test_a_small_varied_sample_widens_what_a_control_region_measures(rng):
    def mean(nu):
        return 20_000 * np.diff(stats.expon(scale=np.exp(0.1 * nu)).cdf(np.linspace(0, 4, 6)))

    def simulated(nu, ratio):
        counts = rng.poisson(ratio * mean(nu))
        return hepgof.Histogram(counts / ratio, counts / ratio**2)

    pulls = []
    for _ in range(60):
        scale = Nuisance("b", up=simulated(1, 0.05), measured=rng.normal(1))
        region = ControlRegion(rng.poisson(mean(1)), Reference(simulated(0, 10), nuisances=scale))
        found = fit_auxiliary(reference([B], region))
        pulls.append((found.values[0] - 1) * np.sqrt(found.precision[0, 0]))
    assert np.sqrt(np.mean(np.square(pulls))) < 1.6  # about 7 with that sample taken for exact


def test_a_control_region_of_few_events_measures_what_their_histogram_does(rng):
    x, weights, data = rng.uniform(size=12), rng.uniform(2, 8, 12), rng.uniform(size=90)
    histogram = hepgof.Histogram([weights.sum()], [weights @ weights])
    events, binned = (
        fit_auxiliary(reference([FREE], ControlRegion(seen, Reference(source, nuisances=FREE), bins=bins)))
        for seen, source, bins in ((data, Sample(x, weights), 1), ([90], histogram, None))
    )
    assert events.values == pytest.approx(np.log([90 / weights.sum()]), abs=1e-3)
    assert events.precision == pytest.approx(binned.precision, rel=1e-3)
    assert 1 / events.precision[0, 0] == pytest.approx(1 / 90 + weights @ weights / weights.sum() ** 2, 0.02)
