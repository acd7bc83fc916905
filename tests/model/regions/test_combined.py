"""Several regions under one fit: against closed forms, pyhf, and the same histograms in one mapping."""

import json

import numpy as np
import pytest
from scipy import optimize, stats

import hepgof
from hepgof import Deviance, Histogram, KolmogorovSmirnov, LocalScan, Nuisance, Reference
from hepgof.inference.calibration import prepare
from hepgof.model.build import build_model
from hepgof.numerics.drifting import Drifting

PLAIN = {"rng": 1, "max_significance": None}
FALLING = 80 * np.exp(-np.arange(8) / 4)
LUMI = Nuisance("lumi", norm=0.1)


def events(rng, expected, *nuisances, size=3000):
    return Reference({"x": rng.exponential(size=size)}, expected=expected, nuisances=nuisances)


def histograms(**settings):
    tilt = Nuisance("tilt", up=FALLING * np.linspace(0.9, 1.1, 8))
    regions = {
        "a": Reference(Histogram(FALLING), exact=True, nuisances=[LUMI, tilt]),
        "b": Reference(Histogram(2 * FALLING[:5]), exact=True, nuisances=[LUMI]),
    }
    return Reference(regions, **settings)


def test_a_shared_rate_has_its_closed_form(rng):
    """Events, a histogram and a density, which see 700 events where they expect 600."""
    regions = {
        "events": events(rng, 200),
        "bins": Reference(Histogram([60.0, 40]), exact=True),
        "law": Reference(stats.norm(), expected=300),
    }
    data = {"events": {"x": rng.exponential(size=260)}, "bins": [70, 30], "law": rng.normal(size=340)}
    reference = Reference(regions, nuisances=[LUMI])
    result = hepgof.goodness_of_fit(data, reference, KolmogorovSmirnov(), toys=20, **PLAIN)
    nu = optimize.brentq(lambda nu: 0.1 * (700 - 600 * np.exp(0.1 * nu)) - nu, -5, 5)
    assert result.nuisances["lumi"]["value"] == pytest.approx(nu, abs=0.005)
    assert result.nuisances["lumi"]["error"] == pytest.approx((1 + 6 * np.exp(0.1 * nu)) ** -0.5, rel=0.01)
    assert (result.observed, result.expected) == (700, pytest.approx(600))
    assert {name: (own.observed, round(own.expected)) for name, own in result.by_region.items()} == {
        "events": (260, 200),
        "bins": (100, 100),
        "law": (340, 300),
    }


@pytest.mark.parametrize("method", [Deviance(), LocalScan()])
def test_the_joint_fit_of_histograms_agrees_with_pyhf(method):
    pyhf = pytest.importorskip("pyhf")
    scale = {"name": "lumi", "type": "normsys", "data": {"hi": np.exp(0.1), "lo": np.exp(-0.1)}}
    rate = {"name": "top", "type": "normfactor", "data": None}
    contents = {"search": (FALLING, FALLING[::-1] / 4), "control": (FALLING[:3] / 5, np.full(3, 90.0))}
    data = {"search": [99, 71, 66, 50, 44, 46, 38, 50], "control": [140, 131, 144]}
    channels = [
        {
            "name": name,
            "samples": [
                {"name": "z", "data": z.tolist(), "modifiers": [scale]},
                {"name": "top", "data": top.tolist(), "modifiers": [scale, rate]},
            ],
        }
        for name, (z, top) in contents.items()
    ]
    model = pyhf.Model({"channels": channels}, poi_name="top")
    observed = [count for name in model.config.channels for count in data[name]] + model.config.auxdata
    best = dict(
        zip(model.config.par_order, pyhf.infer.mle.fit(observed, model, tolerance=1e-12), strict=True)
    )

    regions = {
        name: Reference(
            [hepgof.Process("z", Histogram(z)), hepgof.Process("top", Histogram(top))], exact=True
        )
        for name, (z, top) in contents.items()
    }
    top = Nuisance("top", norm=1.0, processes=["top"], free=True)
    result = hepgof.goodness_of_fit(data, Reference(regions, nuisances=[LUMI, top]), method, toys=10, **PLAIN)
    assert result.nuisances["lumi"]["value"] == pytest.approx(best["lumi"], abs=0.005)
    assert np.exp(result.nuisances["top"]["value"]) == pytest.approx(best["top"], abs=0.002)


def test_references_of_histograms_give_what_a_plain_mapping_does(rng):
    data = {"a": rng.poisson(1.1 * FALLING), "b": rng.poisson(2.2 * FALLING[:5])}
    tilt = Nuisance("tilt", up={"a": Histogram(FALLING * np.linspace(0.9, 1.1, 8))})
    plain = Reference(
        {"a": Histogram(FALLING), "b": Histogram(2 * FALLING[:5])}, exact=True, nuisances=[LUMI, tilt]
    )
    one, other = (hepgof.goodness_of_fit(data, r, toys=2000, **PLAIN) for r in (plain, histograms()))
    assert other.statistic == pytest.approx(one.statistic, abs=1e-4)
    assert other.ndof == one.ndof == 13
    assert other.pvalue == pytest.approx(stats.chi2.sf(one.statistic, 13), abs=0.04)
    for name in data:
        assert other.by_region[name].statistic == pytest.approx(one.by_region[name].statistic, abs=1e-3)
        assert other.by_region[name].pvalue == pytest.approx(one.by_region[name].pvalue, abs=0.06)


def test_regions_share_the_auxiliary_draw_and_nothing_else(rng):
    region = events(rng, 100, LUMI)
    model = build_model(Reference({"a": region, "b": region}), 5)
    for toys in (range(600), Drifting(rng, np.ones(600))):
        batch = model.draw(toys, np.zeros(1))
        a, b = (batch.part(name) for name in "ab")
        assert abs(np.corrcoef(a.counts, b.counts)[0, 1]) < 0.13
        # The auxiliary measurement and the other region's 100 events each have a precision of 1.
        told = (batch.constraint.center[:, 0] + 0.1 * (b.counts - 100)) / 2
        np.testing.assert_allclose(a.constraint.center[:, 0], told, atol=0.01)
        np.testing.assert_allclose(a.constraint.precision, 2, rtol=0.01)


def test_what_each_region_absorbs_alone_stands_out_together(rng):
    regions = {"up": events(rng, 500, LUMI, size=6000), "down": events(rng, 500, LUMI, size=6000)}
    data = {
        name: {"x": stats.expon.ppf((np.arange(n) + 0.5) / n)} for name, n in [("up", 600), ("down", 410)]
    }
    settings = {"methods": Deviance(2), "toys": 200} | PLAIN
    assert min(hepgof.goodness_of_fit(data[n], regions[n], **settings).pvalue for n in data) > 0.02
    assert hepgof.goodness_of_fit(data, Reference(regions), **settings).is_bound


def test_a_search_names_the_region_and_follows_its_tail(rng):
    reference = Reference({"ee": events(rng, 150), "mumu": events(rng, 200)}, nuisances=[LUMI])
    bump = np.append(rng.exponential(size=200), rng.normal(3, 0.1, 25))
    data = {"ee": {"x": rng.exponential(size=150)}, "mumu": {"x": bump}}
    result = hepgof.goodness_of_fit(data, reference, LocalScan(), toys=100, rng=1, max_significance=3)
    assert result.region == "mumu"
    assert result.by_region["mumu"].is_bound
    assert result.by_region["ee"].pvalue > 0.02
    assert result.significance == pytest.approx(3)
    assert result.tail.trials == len(result.by_channel) == 2 * len(result.by_region["ee"].by_channel)
    assert "mumu" in str(result)
    low, high = hepgof.explain(result, data, reference).region.bounds["x"]
    assert 2 < low < 3 < high
    assert json.loads(json.dumps(result.to_dict()))["by_region"]["ee"]["role"] == "search"


def test_the_global_p_value_is_uniform_with_the_nuisance_off_centre(rng):
    pvalues = []
    for k in range(40):
        reference = histograms()
        factor = np.exp(0.1 * rng.normal())
        data = {"a": rng.poisson(factor * FALLING), "b": rng.poisson(factor * 2 * FALLING[:5])}
        settings = {"toys": 50, "rng": k, "max_significance": None}
        pvalues.append(hepgof.goodness_of_fit(data, reference, KolmogorovSmirnov(), **settings).pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


@pytest.mark.parametrize("method", [Deviance(), LocalScan()])
def test_a_region_outside_the_fit_is_predicted(method):
    data = {"a": np.round(FALLING), "b": np.round(3 * FALLING[:5])}
    validated = histograms(fit_in=["a"], test_in=["a"])
    result = hepgof.goodness_of_fit(data, validated, method, toys=100, **PLAIN)
    assert abs(result.nuisances["lumi"]["value"]) < 0.1
    assert result.pvalue > 0.9
    assert (result.by_region["b"].role, result.by_region["b"].is_bound) == ("validation", True)
    tested = hepgof.goodness_of_fit(data, histograms(fit_in=["a"], test_in=["b"]), method, toys=100, **PLAIN)
    assert (tested.is_bound, tested.region, tested.by_region["a"].role) == (True, "b", "control")
    masked = hepgof.goodness_of_fit({"a": data["a"]}, histograms(masked=["b"]), method, toys=100, **PLAIN)
    assert (list(masked.by_region), masked.observed) == (["a"], data["a"].sum())


def test_each_function_keeps_its_own_free_parameters(rng):
    regions = {name: Reference(hepgof.Parametric(stats.norm), size=200) for name in "ab"}
    data = {"a": rng.normal(5, 1, 200), "b": rng.normal(-3, 2, 200)}
    result = hepgof.goodness_of_fit(data, Reference(regions), KolmogorovSmirnov(), toys=50, **PLAIN)
    assert result.nuisances["a: loc"]["value"] == pytest.approx(data["a"].mean(), abs=1e-3)
    assert result.nuisances["b: scale"]["value"] == pytest.approx(data["b"].std(), abs=1e-3)
    assert result.pvalue > 0.02


def test_a_rate_that_nothing_determines_stays_where_it_starts(rng):
    rate, x = Nuisance("rate", norm=0.3, free=True), rng.exponential(size=(2, 1000))
    tilts = [Nuisance("tilt", up=hepgof.Sample(own, np.exp(0.1 * own))) for own in x]
    regions = {
        n: Reference(own, size=50, nuisances=[rate, t]) for n, own, t in zip("ab", x, tilts, strict=True)
    }
    data = {name: rng.exponential(size=50) for name in regions}
    result = hepgof.goodness_of_fit(data, Reference(regions), KolmogorovSmirnov(), toys=20, **PLAIN)
    assert result.nuisances["rate"]["value"] == pytest.approx(0, abs=0.01)


def test_each_region_gets_the_default_methods_that_suit_it(rng):
    regions = {"plane": Reference(rng.normal(size=(600, 2)), expected=50), "bins": histograms().source["b"]}
    data = {"plane": rng.normal(size=(50, 2)), "bins": rng.poisson(2 * FALLING[:5])}
    result = hepgof.goodness_of_fit(data, Reference(regions), toys=5, **PLAIN)
    assert list(result.by_region["bins"].by_method) == ["KernelNPLM", "LocalScan", "TailScan"]
    assert list(result.by_region["plane"].by_method) == list(result.by_method)
    assert "SubspaceScan" in result.by_method


def test_a_signal_reaches_only_its_region():
    signal = {"b": Histogram([0, 0, 1.0, 0, 0])}
    job = prepare(histograms(), Deviance(), 10, 1).blind_job
    batch = job.model.draw(range(400), job.at)
    injected = job.model.injection(signal, 50, False)(job.model, batch)
    np.testing.assert_array_equal(injected.drawn("a").counts.data, batch.drawn("a").counts.data)
    assert injected.drawn("b").counts.data[:, 2].mean() == pytest.approx(2 * FALLING[2] + 50, abs=2)
    assert (
        hepgof.sensitivity(histograms(), signal=signal, yields=80, trials=20, toys=200, rng=1)
        .outcomes[0]
        .is_bound
    )


def test_an_event_in_two_regions_is_refused(rng):
    reference = Reference({"a": events(rng, 100), "b": events(rng, 100)})
    x = rng.exponential(size=200)
    by_rows = {"a": {"x": x[:100]}, "b": {"x": x[97:]}}
    ids = {
        "a": hepgof.Sample(x[:100], ids=np.arange(100)),
        "b": hepgof.Sample(x[100:], ids=np.arange(97, 197)),
    }
    for data in (by_rows, ids):
        with pytest.raises(
            hepgof.HepgofError, match="3 data events are in both the region 'a' and the region 'b'"
        ):
            hepgof.goodness_of_fit(data, reference, Deviance(), toys=5)


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, {"a": FALLING.round()}, r"\['b'\] are missing"),
        ({}, {"a": FALLING.round(), "c": [1]}, "unknown region 'c'"),
        ({}, {"a": FALLING.round(), "b": [1, 2]}, "in the region 'b'"),
        ({"masked": ["a", "b"]}, {}, "no region is left"),
        ({"fit_in": ["aa"]}, {}, "fit_in names the unknown region 'aa'"),
        ({"expected": 5}, {}, "each region's own Reference"),
        ({"nuisances": [Nuisance("n", norm=1, processes=["c"])]}, {}, "neither a region nor a process"),
        (
            {"nuisances": [Nuisance("n", norm=1, processes=["b"], free=True)], "fit_in": ["a"]},
            {},
            "'n' is free, and acts only on regions that are not fitted",
        ),
    ],
)
def test_mistakes_are_named(settings, data, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.goodness_of_fit(data, histograms(**settings), toys=5)
