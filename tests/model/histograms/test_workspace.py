import json

import numpy as np
import pytest
import uproot

import hepgof
from hepgof.model.histograms.workspace import Workspace

pyhf = pytest.importorskip("pyhf")


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def workspace(channels, observations, parameters=()):
    return {
        "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
        "observations": [{"name": name, "data": data} for name, data in observations.items()],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": list(parameters)}}],
        "version": "1.0.0",
    }


@pytest.fixture
def every_modifier():
    shape = modifier("jes", "histosys", {"hi_data": [56.0, 41, 22], "lo_data": [47.0, 38, 21]})
    main = [shape, modifier("jes", "normsys", {"hi": 1.1, "lo": 0.95}), modifier("lumi", "lumi")]
    signal = [modifier("mu", "normfactor"), modifier("stat", "staterror", [0.5, 1, 1])]
    return workspace(
        {
            "search": [
                {
                    "name": "main",
                    "data": [50.0, 40, 20],
                    "modifiers": [*main, modifier("stat", "staterror", [3, 2, 2])],
                },
                {"name": "signal", "data": [-1.0, 4, 9], "modifiers": signal},
                {"name": "fakes", "data": [9.0, 6, 3], "modifiers": [modifier("free", "shapefactor")]},
                {
                    "name": "rare",
                    "data": [5.0, 4, 2],
                    "modifiers": [modifier("own", "shapesys", [1.5, 1, 0.4])],
                },
            ],
            "control": [
                {"name": "fakes", "data": [90.0, 60, 30], "modifiers": [modifier("free", "shapefactor")]}
            ],
        },
        {"search": [75, 44, 39], "control": [100, 55, 33]},
        [{"name": "lumi", "auxdata": [1.0], "sigmas": [0.02], "inits": [1.0], "bounds": [[0.9, 1.1]]}],
    )


def agrees_with_pyhf(spec, toys=100):
    space = pyhf.Workspace(spec)
    model, result = space.model(poi_name=None), hepgof.goodness_of_fit(spec, space, toys=toys, rng=1)
    data = np.array(space.data(model))
    best, twice_nll = pyhf.infer.mle.fit(data, model, return_fitted_val=True, tolerance=1e-10)
    main, auxiliary = np.split(data, [model.config.nmaindata])
    centre = model.config.suggested_init()
    saturated = pyhf.probability.Poisson(main).log_prob(main).sum()
    saturated += model.constraint_logpdf(auxiliary, np.array(centre))
    assert result.statistic == pytest.approx(float(twice_nll + 2 * saturated), abs=1e-4)
    for name, value in zip(model.config.par_names, best, strict=True):
        if name in result.nuisances:
            assert result.nuisances[name]["value"] == pytest.approx(value, abs=0.01)
    assert (result.failed_toys, result.health["unconverged_toys"]) == (0, 0)
    return result, model, data


def test_every_modifier(every_modifier, rng, tmp_path):
    result, model, _ = agrees_with_pyhf(every_modifier, 1000)
    assert result.ndof == 2
    prediction, auxiliary = Workspace(every_modifier).predict(hepgof.Reference(every_modifier))
    effect, names = prediction.effect, auxiliary.names
    for alpha in (-1.7, -0.4, 0.6, 2.0):
        nu = rng.uniform(0.9, 1.1, len(names))
        nu[names.index("jes")] = alpha
        theirs = model.expected_actualdata([nu[names.index(name)] for name in model.config.par_names])
        assert effect.counts(nu[None])[0, :6] == pytest.approx(np.roll(theirs, 3))
        steps = 1e-6 * np.eye(len(nu))
        numeric = (effect.log_ratio(nu + steps) - effect.log_ratio(nu - steps)).T / 2e-6
        assert effect.slopes(nu[None])[0] == pytest.approx(numeric, abs=1e-7)
    hepgof.calibrate(hepgof.Reference(every_modifier), toys=5).save(tmp_path / "c")
    assert hepgof.Calibration.load(tmp_path / "c").evaluate(every_modifier).statistic == pytest.approx(
        result.statistic
    )


def test_a_fixed_parameter_costs_no_degree_of_freedom(every_modifier):
    every_modifier["measurements"][0]["config"]["parameters"].append({"name": "mu", "fixed": True})
    assert agrees_with_pyhf(every_modifier)[0].ndof == 3


def test_atlas_sbottom(public_data):
    agrees_with_pyhf(json.loads((public_data / "binned/atlas_sbottom_region_a.json").read_text()))


def test_cabinetry(public_data):
    fit = pytest.importorskip("cabinetry.fit")
    with uproot.open(public_data / "binned/cabinetry_histograms.root") as file:
        values = {
            key: file[f"SR/{key}"].values().tolist() for key in file["SR"].keys(cycle=False) if "/" in key
        }
        errors = {key: file[f"SR/{key}/Nominal"].errors().tolist() for key in ("Signal", "Background")}
    ends = {
        f"{end}_data": values[f"Background/WeightBasedModeling_{side}"]
        for end, side in (("hi", "Up"), ("lo", "Down"))
    }
    own = {"Signal": modifier("mu", "normfactor"), "Background": modifier("weights", "histosys", ends)}
    samples = [
        {
            "name": key,
            "data": values[f"{key}/Nominal"],
            "modifiers": [own[key], modifier("stat", "staterror", errors[key])],
        }
        for key in own
    ]
    result, model, data = agrees_with_pyhf(workspace({"SR": samples}, {"SR": values["Data/Nominal"]}))
    known = fit.fit(model, data.tolist(), goodness_of_fit=True)
    assert result.asymptotic_pvalue == pytest.approx(known.goodness_of_fit, rel=1e-3)


def test_a_pyhf_model_is_refused_with_a_remedy_that_works():
    model = pyhf.simplemodels.uncorrelated_background([5, 6], [50, 60], [5, 7])
    for source in (model, model.spec):
        with pytest.raises(hepgof.HepgofError, match=r"Workspace\.build"):
            hepgof.goodness_of_fit([55, 66], source)
    workspace = pyhf.Workspace.build(model, [55, 66])
    assert hepgof.goodness_of_fit(
        workspace, workspace, toys=9, max_significance=None
    ).statistic == pytest.approx(0, abs=1e-5)
