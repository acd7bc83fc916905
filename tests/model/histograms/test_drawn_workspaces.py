"""Workspaces drawn at random, against pyhf's own likelihood and fit."""

import numpy as np
import pytest
from scipy import optimize, special

import hepgof

pyhf = pytest.importorskip("pyhf")


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def assembled(channels, counts, settings=()):
    return {
        "version": "1.0.0",
        "channels": [{"name": name, "samples": samples} for name, samples in channels.items()],
        "observations": [{"name": name, "data": data} for name, data in counts.items()],
        "measurements": [{"name": "m", "config": {"poi": "", "parameters": list(settings)}}],
    }


def drawn_modifiers(rng, yields, place):
    """Variations that lie on both sides of the nominal, so that there is one minimum."""
    size, sign = len(yields), rng.choice([-1, 1], len(yields))
    ends = [(yields * (1 + s * rng.uniform(0.03, 0.08, size))).tolist() for s in (sign, -sign)]
    choices = [
        modifier("a", "histosys", {"hi_data": ends[0], "lo_data": ends[1]}),
        *(
            modifier(name, "normsys", {"hi": rng.uniform(1.1, 1.2), "lo": rng.uniform(0.8, 0.9)})
            for name in "abb"
        ),
        modifier("lumi", "lumi"),
        modifier("k", "normfactor"),
        modifier(f"own_{place}", "shapesys", (0.1 * yields * (rng.random(size) < 0.8)).tolist()),
    ]
    return [choices[k] for k in rng.permutation(len(choices)) if rng.random() < 0.4]


def drawn_settings(rng, model):
    for name in model.config.par_order:
        group, entry = model.config.param_set(name), {"name": name}
        size, start = group.n_parameters, int(group.suggested_init[0])
        options = {
            "inits": [start] * size if rng.random() < 0.7 else (start + rng.uniform(0, 0.05, size)).tolist(),
            "bounds": [[start - 0.1, start + 0.1]] * size,
            "fixed": bool(rng.random() < 0.5),
        }
        if hasattr(group, "factors"):
            options |= {key: rng.integers(80, 120, size).tolist() for key in ("factors", "auxdata")}
        elif group.constrained:
            options["auxdata"] = rng.choice([[start] * size, start + rng.normal(0, 0.03, size)]).tolist()
        if hasattr(group, "sigmas"):
            options["sigmas"] = rng.uniform(0.02, 0.2, size).tolist()
        entry |= {key: value for key, value in options.items() if rng.random() < 0.4}
        if hasattr(group, "factors") and 1 in group.factors:  # a bin without an error has τ = 1
            entry = {key: value for key, value in entry.items() if key not in ("factors", "auxdata")}
        yield LUMI | entry if name == "lumi" else entry


LUMI = {"name": "lumi", "auxdata": [1], "sigmas": [0.03], "inits": [1], "bounds": [[0.5, 2]]}


def drawn_workspace(rng):
    channels, counts, shared = {}, {}, rng.random() < 0.5
    for channel in rng.permutation(["SR", "CR", "a", "Z"])[: rng.integers(1, 4)].tolist():
        size, samples = rng.integers(1, 4), []
        for name, scale in (("main", 200), ("other", 40), ("interference", -5)):
            yields = np.round(scale * rng.uniform(0.5, 1, size))
            own = drawn_modifiers(rng, yields, channel + name) if scale > 0 else []
            errors = 0.05 * np.abs(yields) * (rng.random(size) < 0.8)
            own.append(modifier("stat" if shared else f"stat_{channel}", "staterror", errors.tolist()))
            if name == "other" and size == 2 and rng.random() < 0.5:
                own.append(modifier("free", "shapefactor"))
            samples.append({"name": name, "data": yields.astype(int).tolist(), "modifiers": own})
        channels[channel] = samples
        counts[channel] = rng.poisson(np.sum([sample["data"] for sample in samples], 0) * 1.05).tolist()
    counts = dict(sorted((counts | {"VR": [3]}).items()))
    model = pyhf.Workspace(assembled(channels, counts, [LUMI])).model()
    return assembled(channels, counts, drawn_settings(rng, model))


def deviance_of(spec):
    """pyhf's model and data, and -2 log of its likelihood over the saturated one."""
    space = pyhf.Workspace(spec)
    model = space.model()
    data, config = np.array(space.data(model), float), model.config
    main, fixed = data[: config.nmaindata], np.array(config.suggested_fixed())
    best = np.array(config.suggested_init(), float)
    for name in config.auxdata_order:
        group, rows = config.param_set(name), config.par_slice(name)
        best[rows] = np.where(fixed[rows], best[rows], np.divide(group.auxdata, getattr(group, "factors", 1)))
    saturated = (special.xlogy(main, main) - main - special.gammaln(main + 1)).sum()
    saturated += model.constraint_logpdf(data[len(main) :], best) if config.nauxdata else 0
    return model, data, lambda values: float(2 * (saturated - model.logpdf(values, data)[0]))


def require_agreement(spec):
    model, data, deviance = deviance_of(spec)
    result, config = hepgof.goodness_of_fit(spec, spec, toys=3, rng=1, max_significance=None), model.config
    floating = {
        name for name, fixed in zip(config.par_names, config.suggested_fixed(), strict=True) if not fixed
    }
    assert set(result.nuisances) == floating
    ours = [
        result.nuisances[name]["value"] if name in floating else float(start)
        for name, start in zip(config.par_names, config.suggested_init(), strict=True)
    ]
    assert result.statistic == pytest.approx(deviance(np.array(ours)), abs=1e-4)
    if floating:
        theirs = pyhf.infer.mle.fit(
            data, model, init_pars=list(map(float, config.suggested_init())), tolerance=1e-8
        )
        assert result.statistic == pytest.approx(deviance(theirs), abs=5e-3)
    return result


@pytest.mark.parametrize("seed", range(20))
def test_a_drawn_workspace_has_pyhfs_statistic(seed):
    require_agreement(drawn_workspace(np.random.default_rng([2027, seed])))


def simple(*modifiers, counts=(62, 33), settings=()):
    return assembled(
        {"SR": [{"name": "main", "data": [50, 40], "modifiers": list(modifiers)}]},
        {"SR": list(counts)},
        settings,
    )


NORM = modifier("a", "normsys", {"hi": 1.1, "lo": 0.9})


def test_the_last_sample_of_a_name_counts_and_channels_of_a_name_are_one():
    spec = simple(NORM)
    samples = [{"name": name, "data": [30, 20], "modifiers": [NORM]} for name in ("main", "other")]
    spec["channels"].append({"name": "SR", "samples": samples})
    assert "lists the sample 'main' 2 times" in require_agreement(spec).notes[0]


def test_asimov_observations():
    result = require_agreement(simple(NORM, counts=(51.5, 38.2)))
    assert result.observed == 90 and "not whole counts" in result.notes[0]


def test_nothing_floats():
    require_agreement(simple(NORM, settings=[{"name": "a", "inits": [1], "fixed": True}]))


@pytest.mark.parametrize("kind", ["staterror", "shapesys"])
def test_the_error_of_a_negative_sample_counts(kind):
    samples = [
        {"name": "main", "data": [200], "modifiers": []},
        {"name": "interference", "data": [-50], "modifiers": [modifier("e", kind, [10])]},
    ]
    result = hepgof.goodness_of_fit(
        *[assembled({"SR": samples}, {"SR": [185]})] * 2, toys=3, rng=1, max_significance=None
    )

    def deviance(factor):
        constraint = 25 * (factor - 1) ** 2 if kind == "staterror" else 2 * special.kl_div(25, 25 * factor)
        return 2 * special.kl_div(185, 200 - 50 * factor) + constraint

    assert result.statistic == pytest.approx(
        optimize.minimize_scalar(deviance, bounds=(0.1, 2)).fun, abs=1e-5
    )
    assert "pyhf drops it" in result.notes[0]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (simple(NORM, modifier("a", "normfactor")), "as a normsys and as a normfactor"),
        (simple(NORM, settings=[{"name": "a", "sigmas": [2]}]), "a normsys has none"),
        (simple(NORM, settings=[{"name": "a", "inits": [0, 0]}]), "2 inits for 'a', which needs 1"),
        (simple(NORM, settings=[{"name": "a"}, {"name": "a"}]), "sets 'a' 2 times"),
        (simple(modifier("e", "staterror", [1])), "staterror 'e' of sample 'main' in 'SR' needs 2"),
        (simple(modifier("lumi", "lumi")), "give lumi its sigmas"),
        (simple(NORM, counts=(3, -1)), "non-negative"),
        (
            simple(NORM) | {"observations": [{"name": "CR", "data": [1]}]},
            r"\['SR'\] of the reference are missing",
        ),
    ],
)
def test_a_faulty_workspace_is_refused(spec, cause):
    with pytest.raises(hepgof.HepgofError, match=cause):
        hepgof.goodness_of_fit(spec, spec, toys=3)
