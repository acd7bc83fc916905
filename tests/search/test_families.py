"""The subspace scan, the correlations, the fine kernel and the empty patches."""

import numpy as np
import pytest

import hepgof
from hepgof.inference.calibration import prepare

PLAIN = {"toys": 49, "rng": 1, "max_significance": None}
NEW = [hepgof.SubspaceScan(), hepgof.Correlations(), hepgof.FineNPLM(), hepgof.LocalScan()]


def test_the_scores_of_subspaces_are_those_of_plain_sums(rng):
    simulation, data = rng.normal(size=(6000, 5)), rng.normal(size=(1000, 5))
    calibration = prepare(hepgof.Reference(simulation, expected=1000), hepgof.SubspaceScan(), 1, 1)
    (scan,), batch = calibration.statistics, calibration.model.observe(data).batch
    values, table, s = scan(batch), scan.windows.table, 1 / 6
    bins, a = [scan.axes(x) for x in (data, simulation)], (1 + 2 * s) / 3

    def score(y, w, y2, w2):
        residual = y - s * w
        return residual**2 / (a * y2 + ((1 - a) * s + s**2) * w2 + 0.2) + np.log(16) * residual.clip(-1, 0)

    best, cost = -np.inf, scan.windows.cost
    for i, j in scan.pairs:
        sums = [(table[own[:, i]] ** p).T @ table[own[:, j]] ** p for p in (1, 2) for own in bins]
        best = max(best, (score(*sums) - cost - cost[:, None]).max())
    deep = values.fitted[1]
    heights = [table[own[:, deep.axes[0, 0]], deep.factors[0, 0].numpy()].prod(axis=1) for own in bins]
    narrowest = score(*((k**p).sum() for p in (1, 2) for k in heights))
    assert values.statistic[0] == pytest.approx([best, narrowest], abs=0.02)


def test_a_cluster_in_three_of_twelve_features_is_found_and_named(rng):
    data = rng.normal(size=(2000, 12))
    data[:45, [1, 5, 9]] = rng.normal([1, -1, 0.5], 0.15, (45, 3))
    result = hepgof.goodness_of_fit(data, rng.normal(size=(10_000, 12)), hepgof.SubspaceScan(), **PLAIN)
    found = result.by_channel["SubspaceScan in more features"]
    assert result.is_bound and found.is_bound
    for name, centre in {"x1": 1, "x5": -1, "x9": 0.5}.items():
        low, high = found.details["ranges"][name]
        assert centre - 1 < low < centre < high < centre + 1
        assert f"{name} from " in found.details["found"]


def test_correlations_have_a_chi_square_null_and_name_their_pair(rng):
    weights = rng.lognormal(0, 0.5, 30_000)
    reference = hepgof.Reference(hepgof.Sample(rng.normal(size=(30_000, 6)), weights), expected=3000)
    calibration = hepgof.calibrate(reference, hepgof.Correlations(), toys=300, rng=1)
    assert calibration.null_distribution[:, 1].mean() == pytest.approx(15, rel=0.1)
    data = rng.normal(size=(3000, 6))
    data[:, 4] = 0.15 * data[:, 2] + np.sqrt(1 - 0.15**2) * data[:, 4]
    found = calibration.evaluate(data, max_significance=None).by_channel["Correlations of one pair"]
    assert found.is_bound
    assert found.details["found"].startswith("a correlation of x2 and x4 that is higher by 0.1")


def test_the_fine_kernel_sees_ripples(rng):
    data = rng.uniform(size=(4000, 2))
    data = data[rng.random(4000) < (1 + 0.9 * np.sin(25 * data).prod(axis=1)) / 2]
    methods = [hepgof.FineNPLM(), hepgof.KernelNPLM()]
    result = hepgof.goodness_of_fit(data, rng.uniform(size=(2000, 2)), methods, **PLAIN)
    assert result.by_method["FineNPLM"].is_bound
    assert not result.by_method["KernelNPLM"].is_bound


@pytest.mark.parametrize(("vetoed", "reach"), [(2, 0.3), (3, 0.7)])
def test_a_few_events_in_an_empty_patch_are_found(rng, vetoed, reach):
    simulation, data = (
        x[(np.abs(x[:, :vetoed]) > reach).any(axis=1)] for x in rng.normal(size=(2, 30_000, 4))
    )
    reference, data = hepgof.Reference(simulation, size=2000), data[:2000]
    calibration = hepgof.calibrate(reference, hepgof.LocalScan(), toys=49, rng=1)
    name = "LocalScan where the simulation is empty"
    assert not calibration.evaluate(data, max_significance=None).by_channel[name].is_bound
    data[:5, :vetoed] = rng.normal(0, 0.03, (5, vetoed))
    result = calibration.evaluate(data, max_significance=None)
    assert result.is_bound and result.method == name
    assert result.details["found"].startswith("an excess with x0 from ")


@pytest.mark.parametrize("size", [2, 30, 600])
@pytest.mark.parametrize("varying", [0, 1, 4])
def test_discrete_constant_and_repeated_features(rng, size, varying):
    def draw(n):
        flag = rng.integers(2, size=n)
        columns = [flag, flag, rng.poisson(1, n), rng.integers(2, size=n)][:varying]
        return np.column_stack([*columns, np.ones(n), np.zeros(n)])

    reference = hepgof.Reference(draw(6 * size), size=size)
    result = hepgof.goodness_of_fit(draw(size), reference, NEW, **PLAIN | {"toys": 5})
    assert result.failed_toys == 0
    assert all(np.isfinite(part.null_distribution).all() for part in result.by_method.values())


def test_a_profiled_nuisance_absorbs_a_correlation(rng):
    x = hepgof.Sample(rng.normal(size=(12_000, 3)))
    up, down = (hepgof.Sample(x, np.exp(sign * 0.1 * x.values[:, :2].prod(axis=1))) for sign in (1, -1))
    data = rng.multivariate_normal(np.zeros(3), np.linalg.inv([[1, -0.2, 0], [-0.2, 1, 0], [0, 0, 1]]), 2000)
    for nuisances in ([], [hepgof.Nuisance("tilt", up=up, down=down)]):
        reference = hepgof.Reference(x, size=2000, nuisances=nuisances)
        result = hepgof.goodness_of_fit(data, reference, NEW[:2], **PLAIN)
        assert [part.is_bound for part in result.by_method.values()] == [not nuisances] * 2
