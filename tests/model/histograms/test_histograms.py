import json
import pickle
import subprocess
import sys

import hist
import numpy as np
import pytest
import uproot
from iminuit import Minuit
from scipy import stats

import hepgof
from hepgof import Deviance, HepgofError, Histogram, Nuisance, Pearson, Reference, goodness_of_fit

BOTH = [Pearson(), Deviance()]


def run(data, reference, methods=BOTH, toys=19):
    return goodness_of_fit(data, reference, methods, toys=toys, rng=1, max_significance=None)


def statistics(result):
    return [part.statistic for part in result.by_method.values()]


def filled(x, bins=4, name="x", **options):
    return hist.Hist(hist.axis.Regular(bins, 0, 4, name=name, **options)).fill(x)


def test_poisson_and_multinomial_agree_with_scipy():
    y, m = np.array([22, 31, 9, 40]), np.array([25.0, 27.5, 12.0, 30.0])
    rate = run(y, Reference(m, exact=True))
    saturated = stats.poisson.logpmf(y, y).sum() - stats.poisson.logpmf(y, m).sum()
    assert statistics(rate) == pytest.approx([((y - m) ** 2 / m).sum(), 2 * saturated])
    assert (rate.tested, rate.ndof) == ("rate and shape", 4)
    shape = run(y, Reference(Histogram(m), exact=True, size=102))
    for part, power in zip(shape.by_method.values(), (1, 0), strict=True):
        known = stats.power_divergence(y, m * 102 / m.sum(), lambda_=power)
        assert (part.statistic, part.asymptotic_pvalue) == pytest.approx(tuple(known))
    assert (shape.tested, shape.ndof) == ("shape", 3)


def test_data_against_data_is_a_contingency_table():
    a, b = np.array([12, 0, 30, 7, 3]), np.array([40, 5, 55, 31, 0])
    result = run(a, Reference(Histogram(b), size=52))
    assert statistics(result) == pytest.approx([stats.chi2_contingency([a, b], lambda_=k)[0] for k in (1, 0)])
    assert "bin 4" in result.notes[0]


def test_nuisances_and_the_predictions_error_are_profiled_as_minuit_does():
    y, m, k = np.array([130, 70, 52]), np.array([100.0, 80, 40]), np.array([400, 160, 80])
    up, down = m * [1.1, 1.0, 0.8], m * [0.95, 1.0, 1.1]
    nuisances = [Nuisance("lumi", norm=0.05, measured=0.5), Nuisance("shape", up=up, down=down, at=2)]

    def cost(p):
        a, b, x = np.log(up / m), np.log(down / m), p[1] / 2
        means = np.append(p[2:] * m * np.exp(0.05 * p[0] + x * (a - b) / 2 + x**2 * (a + b) / 2), p[2:] * k)
        n = np.append(y, k)
        return 2 * (means - n + n * np.log(n / means)).sum() + (p[0] - 0.5) ** 2 + p[1] ** 2

    known = Minuit(cost, [0, 0, 1, 1, 1]).migrad()
    result = run(y, Reference(Histogram(m, m**2 / k), nuisances=nuisances), Deviance())
    assert result.statistic == pytest.approx(known.fval, abs=1e-3)
    assert result.nuisances["shape"]["value"] == pytest.approx(known.values[1], abs=0.02)
    assert result.ndof == 3


def test_only_parameters_that_float_cost_a_degree_of_freedom():
    twice = [Nuisance(name, norm=1.0, free=True) for name in "ab"]
    assert run([50, 60, 70], Reference([55.0, 55, 55], exact=True, nuisances=twice)).ndof == 2
    spent = run([50], Reference([55.0], exact=True, nuisances=twice[0]))
    assert (spent.ndof, spent.asymptotic_pvalue, spent.pvalue) == (None, None, 1)


def test_empty_data_and_empty_bins_count_and_ties_are_not_lost():
    result = run([0, 0, 0], Reference([1.0, 0.5, 0], exact=True), Deviance(), 20_000)
    y = np.mgrid[:15, :15].reshape(2, -1).T
    chance = stats.poisson.pmf(y, [1, 0.5]).prod(axis=1)
    deviance = 2 * np.log(stats.poisson.pmf(y, y).prod(axis=1) / chance)
    assert result.statistic == pytest.approx(3)
    assert result.pvalue == pytest.approx(chance[deviance > 3 - 1e-9].sum(), abs=0.012)
    assert (result.asymptotic_pvalue, result.ndof, result.failed_toys) == (None, 2, 0)


def test_ties_survive_a_free_normalisation():
    reference = Reference([1.0, 2, 3], exact=True, nuisances=Nuisance("a", norm=1.0, free=True))
    assert run([0, 0, 0], reference, toys=200).pvalue == 1
    for part in run([1, 0, 1], reference, toys=2000).by_method.values():
        tied = part.null_distribution[np.abs(part.null_distribution - part.statistic) < 1e-3]
        assert len(tied) > 20
        assert tied == pytest.approx(part.statistic, rel=1e-10)


def test_residuals_keep_their_shape_and_axes_match_by_name(rng):
    x, flavour = hist.axis.Regular(3, 0, 1, name="x"), hist.axis.StrCategory(["e", "mu"], name="lepton")
    reference = hist.Hist(x, flavour)
    reference[...] = m = rng.uniform(20, 90, (3, 2))
    data = hist.Hist(hist.axis.StrCategory(["mu", "e"], name="lepton"), x)
    y = rng.poisson(m)
    data[...] = y.T[::-1]
    result = run(data, Reference(reference, exact=True), Pearson())
    assert result.details["residuals"] == pytest.approx((y - m) / np.sqrt(m))
    assert result.ndof == 6
    json.dumps(result.to_dict(), allow_nan=False)


def test_regions_have_their_shares():
    reference = Reference({"a": Histogram([10.0, 20]), "b": Histogram([[40.0]])}, exact=True)
    result = run({"b": [[60]], "a": [10, 30]}, reference, Pearson())
    assert {name: part["share"] for name, part in result.details["regions"].items()} == pytest.approx(
        {"a": 5, "b": 10}
    )
    with pytest.raises(HepgofError, match=r"\['b'\].*missing"):
        run({"a": [1, 2]}, reference)


def test_no_flow_event_is_lost_silently(rng):
    x = rng.uniform(0, 4, 400)
    more = np.append(x, [9.0] * 30)
    assert run(filled(more), filled(x), toys=99).is_bound
    assert "30 data events" in run(filled(more), filled(x, flow=False)).notes[0]
    without = run(filled(x).values(), filled(more))
    assert without.statistic == 0
    assert "30 events predicted" in without.notes[0]
    with pytest.raises(HepgofError, match=r"overflow.*axis 'x'"):
        run(filled(more), Reference(filled(x), exact=True))


def test_root_histograms_and_weights_without_variances(tmp_path, rng):
    x = rng.uniform(0, 5, 300)
    with uproot.recreate(tmp_path / "h.root") as file:
        file["data"], file["reference"] = filled(x[:140]), filled(x[140:])
        file["weighted"] = weighted = filled([]).fill(x, weight=rng.random(300))
    with uproot.open(tmp_path / "h.root") as file:
        assert statistics(run(file["data"], file["reference"])) == statistics(
            run(filled(x[:140]), filled(x[140:]))
        )
        for reference in (weighted, file["weighted"]):
            with pytest.raises(HepgofError, match=r"Weight storage.*exact=True"):
                run(file["data"], reference)


@pytest.mark.parametrize(
    ("data", "reference", "message"),
    [
        ([1, 2.5], Reference([1.0, 2], exact=True), "2.5 in bin 1"),
        ([1, -2], Reference([1.0, 2], exact=True), "-2 in bin 1"),
        ([1, np.nan], Reference([1.0, 2], exact=True), "NaN.*bin 1"),
        (Histogram([2, 4], [4, 8]), Reference([1.0, 2], exact=True), "weighted.*bin 0"),
        ([1, 2], Histogram([3, -0.5], [1, 1]), "negative total -0.5 in bin 1"),
        ([1, 2], Reference([3.0, 0], exact=True), "expects no events.*bin 1"),
        ([1, 2, 3], Histogram([3, 4]), "axis 0.*3 bins"),
        (Histogram([1, 2], edges=[0, 1, 2]), Histogram([1, 2], edges=[0, 1.5, 2]), "axis 0.*edge 1"),
        (Histogram([1, 2], edges=["a", "b"]), Histogram([1, 2], edges=["a", "c"]), r"\['b'\].*\['c'\]"),
        (filled([1], name="pt"), filled([1], name="eta"), "'pt'.*'eta'"),
        (
            [1, 2],
            Reference([3.0, 4], exact=True, nuisances=Nuisance("jes", up=[3, 0])),
            "'jes' is -100%.*bin 1",
        ),
        ([1, 2], Reference(Histogram([3, 4]), size=5), "3 events.*size=5"),
        ([10, 20, 30], [12.5, 20.0, 31.0], "Histogram.*Sample"),
    ],
)
def test_bad_input_is_named(data, reference, message):
    with pytest.raises(HepgofError, match=message):
        run(data, reference)


def test_toys_survive_shards_files_and_pickles(tmp_path, rng):
    x = rng.uniform(0, 4, 900)
    reference = Reference(filled(x), nuisances=Nuisance("s", up=filled(x * 0.99)))
    whole = hepgof.calibrate(reference, BOTH, toys=300, rng=3)
    shards = [hepgof.calibrate(reference, BOTH, toys=300, rng=3, shard=(i, 7)) for i in range(7)]
    assert hepgof.Calibration.merge(shards).null_distribution == pytest.approx(
        whole.null_distribution, abs=1e-3
    )
    whole.save(tmp_path / "c")
    data = filled(rng.uniform(0, 4, 900))
    for copy in (hepgof.Calibration.load(tmp_path / "c"), pickle.loads(pickle.dumps(whole))):
        assert copy.evaluate(data).to_dict() == whole.evaluate(data).to_dict()


def test_toys_move_to_nuisances_that_the_data_pull():
    result = run([9, 8, 12], Reference([1.0, 1, 1], exact=True, nuisances=Nuisance("k", norm=2.0)), toys=2000)
    assert "at the fitted parameters" in result.notes[0]
    assert result.by_method["Pearson"].null_distribution.mean() == pytest.approx(3, abs=0.25)


@pytest.mark.parametrize("kind", ["broadcasts", "scalar"])
def test_a_function_is_refitted_in_every_toy(kind, rng):
    def model(x, n, slope):
        return n * np.exp(-(slope if kind == "broadcasts" else float(slope)) * x)

    edges = np.linspace(0, 2, 11)
    x = edges[1:] - 0.1
    y = rng.poisson(model(x, 200, 1.0))
    known = Minuit(lambda n, s: -2 * stats.poisson.logpmf(y, model(x, n, s)).sum(), 200, 1).migrad()
    source = hepgof.BinnedFunction(model, edges, {"n": 10, "slope": 0}, limits={"n": (0, None)})
    result = run(y, source, Deviance(), 400)
    assert result.statistic == pytest.approx(known.fval + 2 * stats.poisson.logpmf(y, y).sum(), abs=1e-3)
    assert result.ndof == 8
    assert stats.kstest(result.null_distribution, stats.chi2(8).cdf).pvalue > 0.001


def test_a_histogram_against_a_distribution(rng):
    data = filled(rng.normal(2, 1, 2000), 8)
    y, chances = data.values(flow=True), np.diff(stats.norm(2).cdf([-np.inf, *data.axes[0].edges, np.inf]))
    assert run(data, stats.norm(2), Pearson()).statistic == pytest.approx(
        stats.chisquare(y, 2000 * chances)[0]
    )
    fitted = run(data, stats.norm, None, 400)
    assert fitted.ndof == 7
    assert stats.kstest(fitted.null_distribution, stats.chi2(7).cdf).pvalue > 0.001


def test_a_plain_test_loads_nothing_heavy():
    code = (
        "import sys, hepgof as h; h.goodness_of_fit([9, 8], h.Histogram([7, 9]), h.Pearson());"
        "assert not {'numba', 'torch', 'scipy.stats', 'iminuit'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_category_that_a_growing_axis_lacks_is_empty():
    def counted(labels, **options):
        return hist.Hist(hist.axis.StrCategory(**options)).fill(labels)

    reference = Reference(Histogram([3.0, 1.5, 2.0], edges=["ee", "em", "mm"]), exact=True)
    labels = ["mm", "ee", "mm", "ee", "ee", "ee"]
    result = run(counted(labels, categories=[], growth=True), reference, Pearson())
    assert result.statistic == pytest.approx(1 / 3 + 1.5 + 0)
    assert result.ndof == 3
    with pytest.raises(HepgofError, match=r"only the reference has \['em'\]"):
        run(counted(labels, categories=["ee", "mm"]), reference)


def test_numpy_histograms_of_two_dimensions(rng):
    x, y, edges = rng.random((200, 2)), rng.random((300, 2)), [[0, 0.3, 1], [0, 0.2, 0.6, 1]]
    data, other = np.histogram2d(*x.T, edges), np.histogramdd(y, edges)
    result = run(data, Reference(other, size=200), Pearson())
    assert result.statistic == pytest.approx(stats.chi2_contingency([data[0].ravel(), other[0].ravel()])[0])
    assert result.details["residuals"].shape == (2, 3)


def test_the_last_bin_of_numpy_holds_its_edge(rng):
    data = np.histogram(rng.poisson(2, 5000), np.arange(5))
    chances = np.add.reduceat(stats.poisson(2).pmf(range(5)), range(4))
    expected = data[0].sum() * chances / chances.sum()
    assert run(data, stats.poisson(2), Pearson()).statistic == pytest.approx(
        stats.chisquare(data[0], expected)[0]
    )


@pytest.mark.parametrize(("span", "left_out"), [(None, 1), ((-np.pi, np.pi), 0), ((-1.25, 10 / 3), 0)])
def test_events_that_set_numpy_s_range_are_left_out(span, left_out, rng):
    counts, edges = np.histogram(rng.normal(size=2000), 6, span)
    kept, chances = counts - left_out * np.array([1, 0, 0, 0, 0, 1]), np.diff(stats.norm.cdf(edges))
    answer = stats.chisquare(kept, kept.sum() * chances / chances.sum()).statistic
    for reference in (stats.norm(), Reference((chances, edges), size=counts.sum(), exact=True)):
        assert run((counts, edges), reference, Pearson()).statistic == pytest.approx(answer)
