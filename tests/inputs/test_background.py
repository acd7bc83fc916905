"""Backgrounds from data: their yields and errors by hand, and their level."""

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import DataBackground, Deviance, Histogram, Nuisance, Process, Reference, Sample
from hepgof.model.build import build_model

PLAIN = {"rng": 1, "max_significance": None}
LUMI = Nuisance("lumi", norm=0.1)


def simulated(rng, count, total, **columns):
    return Sample({"x": rng.normal(2, 0.5, count)} | columns, np.full(count, total / count))


def yields_at(reference, **values):
    model = build_model(reference, 0)
    (whole,) = model.compositions(None, lambda *_: None)
    nu = np.array([values.get(name, 0.0) for name in model.auxiliary.names])
    return dict(zip(whole.processes, whole.contents(nu).sum(axis=1), strict=True))


def test_the_yield_is_the_factor_times_data_less_simulation(rng):
    prompt = Reference([Process("top", simulated(rng, 500, 200))], nuisances=[LUMI])
    fakes = DataBackground("fakes", {"x": rng.exponential(size=1000)}, 0.2, subtract=prompt, error=0.3)
    reference = Reference([Process("top", simulated(rng, 2000, 100)), fakes], nuisances=[LUMI])
    assert yields_at(reference) == pytest.approx({"top": 100, "fakes": 160})
    up = np.exp(0.1)
    assert yields_at(reference, lumi=1) == pytest.approx({"top": 100 * up, "fakes": 0.2 * (1000 - 200 * up)})
    assert yields_at(reference, **{"fakes factor 0.2": 1})["fakes"] == pytest.approx(160 * np.exp(0.3))


@pytest.mark.parametrize("factor", ["f", lambda columns: columns["f"]])
def test_a_fake_factor_for_each_event(rng, factor):
    data, f = {"x": rng.exponential(size=400), "f": rng.uniform(0.1, 0.3, 400)}, rng.uniform(0.1, 0.3, 300)
    fakes = DataBackground("fakes", data, factor, subtract=Reference(simulated(rng, 300, 60, f=f)))
    reference = Reference([Process("top", simulated(rng, 500, 50)), fakes])
    assert yields_at(reference)["fakes"] == pytest.approx(data["f"].sum() - 0.2 * f.sum())
    assert reference.dimension == 1


def test_abcd_has_the_error_of_its_counts_and_follows_their_simulation(rng):
    subtract = None, Reference(simulated(rng, 100, 50), nuisances=[LUMI]), None
    qcd = DataBackground.abcd("qcd", {"x": rng.exponential(size=300)}, 250, 800, subtract=subtract)
    assert qcd.factor == pytest.approx(200 / 800)
    assert qcd.error == pytest.approx(np.sqrt((250 + 25) / 200**2 + 1 / 800))
    assert yields_at(Reference([qcd]), lumi=1)["qcd"] == pytest.approx(300 * (250 - 55.25) / 800, rel=0.003)


def test_the_toys_carry_the_sidebands_error(rng):
    """With a factor of 1, one bin is a test of two Poisson counts against each other."""
    sideband, data = {"x": rng.random(400)}, {"x": rng.random(450)}
    exact = stats.binomtest(450, 850).pvalue
    for given, observed, method in [(sideband, data, Deviance(1)), (Histogram([400]), [450], Deviance())]:
        reference = Reference([DataBackground("fakes", given, 1.0)])
        result = hepgof.goodness_of_fit(observed, reference, method, toys=2000, **PLAIN)
        assert result.pvalue == pytest.approx(exact, abs=0.025)


def test_histograms_subtract_bin_by_bin(tmp_path):
    prompt = Reference(Histogram([20.0, 10], [4.0, 1]), nuisances=[LUMI])
    fakes = DataBackground("fakes", Histogram([120, 60]), [0.5, 0.25], subtract=prompt)
    reference = Reference([Process("top", Histogram([30.0, 30], [1.0, 1])), fakes], nuisances=[LUMI])
    np.testing.assert_allclose(reference.source[1].events.values, [50, 12.5])
    np.testing.assert_allclose(reference.source[1].events.variances, [124 / 4, 61 / 16])
    calibration = hepgof.calibrate(reference, toys=20, rng=1)
    calibration.save(tmp_path / "toys.npz")
    loaded = hepgof.Calibration.load(tmp_path / "toys.npz")
    assert loaded.fingerprint == calibration.fingerprint
    assert loaded.evaluate([80, 42]).pvalue > 0.9


def test_an_event_cannot_predict_itself(rng, tmp_path):
    x = rng.exponential(size=900)
    region = Reference([DataBackground("fakes", {"x": x[:800]}, 0.125)])
    hepgof.calibrate(region, Deviance(), toys=5).save(tmp_path / "toys.npz")
    with pytest.raises(hepgof.HepgofError, match="4 data events are also in the sideband of 'fakes'"):
        hepgof.Calibration.load(tmp_path / "toys.npz").evaluate({"x": x[796:]})
    data = {"a": {"x": x[800:850]}, "b": {"x": x[850:]}}
    with pytest.raises(
        hepgof.HepgofError, match="800 data events are in both the sideband of 'fakes' in 'a'"
    ):
        hepgof.goodness_of_fit(data, Reference({"a": region, "b": region}), Deviance())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DataBackground("f", [1.0, 2], 0), "factor of the background 'f' must be above 0"),
        (lambda: DataBackground("f", [1.0, 2], 1, subtract=[3.0]), "must be a hepgof.Reference"),
        (lambda: Reference([DataBackground("f", {"x": [1.0]}, "ff")]), "lacks the column 'ff'"),
        (lambda: Reference([DataBackground("f", Sample([1.0], [2.0]), 1)]), "are weighted"),
        (lambda: Reference([DataBackground("f", [1.0, 2], 1)], exact=True), "leave out exact"),
        (lambda: DataBackground.abcd("f", [1.0], 5, 0), "region D of the background 'f' has 0 events"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        make()
