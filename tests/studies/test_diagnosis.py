import json

import numpy as np
import pytest
from cards import write_card
from scipy import optimize, special, stats

import hepgof
from hepgof import Histogram, Nuisance, Process, Reference, Sample

PLAIN = {"toys": 60, "rng": 1, "max_significance": None}
A, B = np.array([400.0, 300, 200, 100, 50]), np.array([20.0, 40, 80, 160, 320])
EDGES = [0, 10, 20, 30, 40, 50]


def templates(*nuisances, **settings):
    processes = [
        Process(name, Histogram(values, edges=EDGES, names="mass")) for name, values in (("a", A), ("b", B))
    ]
    return Reference(processes, exact=True, nuisances=nuisances, **settings)


def diagnosed(data, reference, method=None, **more):
    calibration = hepgof.calibrate(reference, method, toys=60, rng=1)
    return hepgof.diagnose(calibration.evaluate(data, max_significance=None), data, calibration, **more)


@pytest.mark.parametrize(("change", "kind"), [(120, "excess"), (-90, "deficit")])
def test_the_place_in_a_histogram_has_its_name_and_counts(change, kind):
    data = A + B + change * np.array([0, 0, 1, 1, 0])
    found = diagnosed(data, templates())
    where = json.loads(json.dumps(found.to_dict(), allow_nan=False))["where"]
    assert (where["bounds"], where["kind"], where["expected"]) == ({"mass": [20, 40]}, kind, 540)
    assert f"{kind} at 20 ≤ mass < 40: {540 + 2 * change} observed, 540.0 expected" in str(found)


def test_fixing_and_freeing_give_the_closed_forms_and_name_the_cause():
    data = np.round(A + 1.3 * B)
    found = diagnosed(
        data, templates(Nuisance("lumi", norm=0.01), Nuisance("rate", norm=0.02, processes="b"))
    )

    def g2(precision):
        def loss(nu):
            return (
                2 * special.kl_div(data, np.exp(0.01 * nu[0]) * (A + B * np.exp(0.02 * nu[1]))).sum()
                + precision @ nu**2
            )

        return optimize.minimize(loss, [0.0, 0.0]).fun

    rate, lumi = found.systematics.impacts
    assert (rate.name, lumi.name) == ("rate", "lumi")
    statistics = rate.fixed[0], rate.freed[0], lumi.fixed[0], lumi.freed[0]
    assert statistics == pytest.approx(
        [g2(np.array(p)) for p in ((1, 1e6), (1, 0), (1e6, 1), (0, 1))], rel=3e-3, abs=1e-3
    )
    assert found.systematics.tested[1] == pytest.approx(
        stats.norm.isf(stats.chi2.sf(found.result.statistic, 5)), rel=0.2
    )
    assert "goes without the constraint on rate." in str(found)


@pytest.mark.parametrize("method", [hepgof.KernelNPLM(sigma=1.0), hepgof.LocalScan(), hepgof.Deviance(8)])
def test_freeing_among_events_is_the_test_with_that_nuisance_free(rng, method):
    a, b = (Sample(x, np.full(3000, 0.1)) for x in (rng.normal(size=3000), rng.normal(2, 0.7, 3000)))
    data, processes = (
        np.append(rng.normal(size=300), rng.normal(2, 0.7, 450)),
        [Process("a", a), Process("b", b)],
    )
    tight, free = (
        Reference(processes, nuisances=[Nuisance("b", norm=0.03, processes="b", free=f)])
        for f in (False, True)
    )
    calibration = hepgof.calibrate(tight, method, toys=40, rng=1, data=data)
    result = calibration.evaluate(data, max_significance=None)
    (impact,) = hepgof.diagnose(result, data, calibration).systematics.impacts
    freed = hepgof.goodness_of_fit(data, free, method, toys=2, rng=1, max_significance=None)
    assert impact.freed[0] == pytest.approx(
        freed.by_channel[result.fired[1]].statistic, abs=0.15 * result.statistic
    )
    assert impact.freed[1] < 2.5 < impact.fixed[1] and impact.fixed[0] > result.statistic


def test_stacks_have_the_processes_and_bands_before_and_after_the_fit():
    data = np.round(A + 1.5 * B)
    control = hepgof.ControlRegion(
        Histogram([150]),
        Reference(Histogram([100]), exact=True, nuisances=[Nuisance("b", norm=1, free=True)]),
        name="side",
    )
    reference = templates(
        Nuisance("a", norm=0.1, processes="a"),
        Nuisance("b", norm=1, processes="b", free=True),
        auxiliary=[control],
    )
    found = diagnosed(data, reference)
    before, after, control_before, control_after = found.yields
    assert before.processes["b"][1:-1] == pytest.approx(B) and before.error[1:-1] == pytest.approx(
        0.1 * A, rel=1e-3
    )
    assert after.processes["b"][1:-1] == pytest.approx(1.5 * B, rel=1e-3)
    slopes = np.array([0.1 * A, 1.5 * B])
    covariance = np.linalg.inv(slopes / data @ slopes.T + np.diag([1, 150]))
    assert after.error[1:-1] ** 2 == pytest.approx(
        np.einsum("ki,kl,li->i", slopes, covariance, slopes), rel=0.02
    )
    assert (control_after.region, control_after.role, control_after.observed) == ("side", "control", 150)
    assert (control_before.total[0], control_after.total[0]) == pytest.approx((100, 150), rel=1e-3)
    assert found.result.nuisances["b"]["factor"] == pytest.approx(1.5, rel=1e-3)
    assert f"×1.50 ± 0.12 → ×1.50 ± {1.5 * covariance[1, 1] ** 0.5:.2f}" in str(found.result)
    assert found.yield_table()[1] == [
        "search region",
        "before the fit",
        "1,050 ± 105",
        "620.0",
        "1,670 ± 105",
        "1,980",
    ]


def test_a_datacard_has_its_yields_and_a_ranking_without_its_bins_errors(tmp_path):
    card = hepgof.read_datacard(write_card(tmp_path, "sr autoMCStats 10"), mass=125)
    result = hepgof.goodness_of_fit(card, **PLAIN)
    found = hepgof.diagnose(result, card)
    for stack in (stack for stack in found.stacks if stack.fitted):
        for name, values in card.yields(result.nuisances)[stack.region].items():
            assert stack.processes.get(name, np.zeros(len(values) + 2))[1:-1] == pytest.approx(values)
    ranked = {impact.name: impact for impact in found.systematics.impacts}
    assert {"jes", "mu"} <= set(ranked) and not any("prop_bin" in name for name in ranked)
    frozen = hepgof.read_datacard(tmp_path / "card.txt", mass=125, freeze=["jes"])
    assert ranked["jes"].fixed[0] == pytest.approx(
        hepgof.goodness_of_fit(frozen, toys=2, rng=1).statistic, abs=0.02
    )


def test_a_workspace_has_the_samples_of_pyhf_at_its_fit():
    pyhf = pytest.importorskip("pyhf")
    model = pyhf.simplemodels.correlated_background([5, 10, 2], [50, 60, 40], [55, 61, 35], [46, 58, 44])
    workspace = pyhf.Workspace.build(model, [63, 75, 31])
    found = hepgof.diagnose(hepgof.goodness_of_fit(workspace, **PLAIN), workspace)
    best = pyhf.infer.mle.fit(workspace.data(model), model)
    samples = dict(
        zip(model.config.samples, model.main_model.expected_data(best, return_by_sample=True), strict=True)
    )
    for name, values in samples.items():
        assert found.stacks[1].processes[name][1:-1] == pytest.approx(values, abs=0.02)
    assert {impact.name for impact in found.systematics.impacts} == set(model.config.par_order)


@pytest.mark.parametrize("binned", [False, True])
def test_a_distribution_has_a_place_and_a_ranking(rng, binned):
    x = np.append(rng.normal(size=1000), rng.normal(1.5, 0.05, 90))
    data = np.histogram(x, np.linspace(-5, 5, 41)) if binned else x
    reference = Reference(stats.norm(0, 1), expected=1000, nuisances=[Nuisance("lumi", norm=0.02)])
    found = diagnosed(data, reference, hepgof.Deviance() if binned else hepgof.LocalScan())
    low, high = found.place.bounds["x0"]
    (impact,) = found.systematics.impacts
    assert 1 < low < 1.5 < high < 2 and impact.freed[0] < found.result.statistic < impact.fixed[0]


def test_observations_that_are_not_whole_have_a_place():
    sample = {
        "name": "b",
        "data": [50.0] * 6,
        "modifiers": [{"name": "n", "type": "normfactor", "data": None}],
    }
    counts = {"a": [50.4] * 6, "b": [50.4, 50.4, 120.4, 50.4, 50.4, 50.4]}
    workspace = {
        "channels": [{"name": name, "samples": [sample]} for name in counts],
        "observations": [{"name": name, "data": values} for name, values in counts.items()],
        "measurements": [{"name": "m", "config": {"poi": "n", "parameters": []}}],
    }
    place = diagnosed(workspace, Reference(workspace), hepgof.LocalScan()).place
    assert (place.region, place.selection, place.observed) == ("b", "bin 2", 120)


def test_columns_of_other_events_are_refused(rng):
    x = rng.normal(size=300) + 1
    with pytest.raises(hepgof.HepgofError, match="'voltage' has shape"):
        diagnosed(
            x, Reference(rng.normal(size=3000), size=300), hepgof.Deviance(), spectators={"voltage": x[1:]}
        )


def classes(rng, count):
    return {"jets": rng.geometric(0.3, count).clip(max=14), "ht": rng.exponential(100, count)}


@pytest.mark.parametrize("jets", [2, 12])
def test_the_place_and_the_run_are_named_in_a_searched_and_in_a_counted_class(rng, jets):
    reference = Reference(
        {
            "ee": Reference(classes(rng, 10_000), expected=1000, split_by="jets"),
            "mumu": Reference({"mass": rng.normal(size=2000)}, expected=200),
            "side": Reference(Histogram([100, 50]), exact=True),
        },
        nuisances=[Nuisance("lumi", norm=0.02)],
        fit_in=["ee", "mumu"],
        test_in=["ee", "mumu"],
    )
    fault = {"jets": np.full(50, jets), "ht": rng.uniform(150, 160, 50)}
    ee = {name: np.append(values, fault[name]) for name, values in classes(rng, 1000).items()}
    data = {"ee": ee, "mumu": {"mass": rng.normal(size=200)}, "side": Histogram([95, 60])}
    runs = {
        "ee": {"run": np.append(rng.integers(20, size=1000), [7] * 50)},
        "mumu": {"run": rng.integers(20, size=200)},
    }
    found = diagnosed(data, reference, hepgof.Deviance(), identities=runs)
    low, high = found.place.bounds["ht"]
    assert found.place.region == f"ee: jets={jets}" and 100 < low < 153 and 157 < high < 220
    assert found.detector.gatherings[0].selection == "run 7"
    assert {stack.role for stack in found.stacks if stack.region == "side"} == {"validation"}
    assert sum(stack.total[0] for stack in found.yields if not stack.fitted) == pytest.approx(1350)
    window = (ee["jets"] == jets) & (ee["ht"] >= low) & (ee["ht"] < high)
    assert found.place.observed == window.sum()
    left, _ = hepgof.masked(data, reference, window=found.place.bounds, region=found.place.region)
    assert (len(left["ee"]), len(left["mumu"])) == (1050 - window.sum(), 200)
    assert hepgof.masked(data, reference, region="mumu")[1].masked == ("mumu",)
    channels = [channel["name"] for channel in hepgof.to_workspace(reference, data)["channels"]]
    assert len(channels) == 15 and "side" not in channels
