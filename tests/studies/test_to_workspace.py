import numpy as np
import pytest
from cards import write_card
from scipy import stats

import hepgof
from hepgof import Histogram, Nuisance, Process, Reference, Sample

pyhf = pytest.importorskip("pyhf")


def fitted(spec):
    """pyhf's saturated G² and its best parameters by name."""
    workspace = pyhf.Workspace(spec)
    model = workspace.model()
    data = workspace.data(model)
    best, twice = pyhf.infer.mle.fit(data, model, return_fitted_val=True)
    counts = np.array(data[: model.config.nmaindata])
    saturated = stats.poisson.logpmf(counts, counts).sum()
    saturated += model.constraint_logpdf(
        pyhf.tensorlib.astensor(model.config.auxdata), pyhf.tensorlib.astensor(model.config.suggested_init())
    )
    return float(twice + 2 * saturated), {
        name: best[model.config.par_slice(name)][0] for name in model.config.par_order
    }


def test_pyhf_fits_the_workspace_of_events_as_hepgof_fits_them(rng):
    a, b, edges = rng.exponential(size=40_000), rng.normal(2, 0.7, 30_000), np.linspace(0, 4, 7)
    up, down = ({"b": Sample({"x": b}, 0.01 * np.exp(sign * 0.05 * (b - 1.5)))} for sign in (1, -1))
    processes = [Process(name, Sample({"x": x}, np.full(len(x), 0.01))) for name, x in (("a", a), ("b", b))]
    rate = Nuisance("rate", norm=1, processes="a", free=True)
    side = Reference(Histogram([200]), exact=True, nuisances=[Nuisance("rate", norm=1, free=True)])
    reference = Reference(
        processes,
        nuisances=[Nuisance("tilt", up=up, down=down), Nuisance("lumi", norm=0.03), rate],
        auxiliary=[hepgof.ControlRegion(Histogram([215]), side, name="side")],
    )
    data = {"x": np.append(rng.exponential(size=430), rng.normal(2, 0.7, 310))}
    ours = hepgof.goodness_of_fit(
        data, reference, hepgof.Deviance(edges), toys=2, rng=1, max_significance=None
    )
    spec = hepgof.to_workspace(reference, data, bins={"x": edges})
    g2, best = fitted(spec)
    assert [channel["name"] for channel in spec["channels"]] == ["search", "side"]
    assert g2 == pytest.approx(ours.statistic, abs=0.1)
    assert best["rate"] == pytest.approx(ours.nuisances["rate"]["factor"], abs=0.003)
    assert [best[name] for name in ("tilt", "lumi")] == pytest.approx(
        [ours.nuisances[name]["value"] for name in ("tilt", "lumi")], abs=0.03
    )


def test_a_free_rate_also_scales_what_a_background_from_data_subtracts():
    rate, z, prompt, side = (
        Nuisance("rate", norm=0.1, free=True),
        np.array([80, 40]),
        np.array([8, 1]),
        np.array([50, 30]),
    )
    subtract = Reference([Process("Z", Histogram(prompt))], nuisances=[rate])
    fakes = hepgof.DataBackground("fakes", Histogram(side), factor=0.5, subtract=subtract)
    model = pyhf.Workspace(
        hepgof.to_workspace(Reference([Process("Z", Histogram(z)), fakes], nuisances=[rate]))
    ).model()
    parameters = model.config.suggested_init()
    parameters[model.config.par_slice("rate")] = [1.3]
    assert model.expected_actualdata(parameters) == pytest.approx(
        1.3 * z + 0.5 * (side - 1.3 * prompt), rel=2e-3
    )


def test_a_signal_gets_the_limit_of_the_same_model_in_pyhf():
    signal, background = [5.0, 10.0], [50.0, 60.0]
    processes = [Process("s", Histogram(signal)), Process("b", Histogram(background))]
    reference = Reference(processes, exact=True, nuisances=[Nuisance("n", norm=0.1, processes="b")])
    workspace = pyhf.Workspace(hepgof.to_workspace(reference, signal="s"))
    assert workspace.observations == {"search": background}
    modifiers = (
        {"name": "mu", "type": "normfactor", "data": None},
        {"name": "n", "type": "normsys", "data": {"hi": np.exp(0.1), "lo": np.exp(-0.1)}},
    )
    samples = [
        {"name": name, "data": values, "modifiers": [own]}
        for name, values, own in zip("sb", (signal, background), modifiers, strict=True)
    ]
    models = workspace.model(), pyhf.Model({"channels": [{"name": "c", "samples": samples}]}, poi_name="mu")
    ours, theirs = (pyhf.infer.hypotest(2.0, [*background, 0], model) for model in models)
    assert float(ours) == pytest.approx(float(theirs), rel=0.01)


def test_a_datacard_keeps_its_yields_at_one_sigma_or_is_refused(tmp_path):
    path = write_card(tmp_path)
    with pytest.raises(hepgof.HepgofError, match="'mu' is not one factor"):
        hepgof.to_workspace(hepgof.read_datacard(path, mass=125))
    card = hepgof.read_datacard(path, mass=125, freeze=["mu"])
    model = pyhf.Workspace(hepgof.to_workspace(card, card)).model()
    assert model.config.poi_name == "r"
    assert model.config.param_set("loose").suggested_bounds[0] == pytest.approx([1 / 1.2, 1.2])
    for name, value in (("jes", 1), ("jes", -1), ("res", -1), ("btag", 1), ("r", 2.5)):
        parameters = model.config.suggested_init()
        parameters[model.config.par_slice(name)] = [value]
        ours = np.concatenate([sum(card.yields({name: value})[c].values()) for c in model.config.channels])
        assert model.expected_actualdata(parameters) == pytest.approx(ours)
