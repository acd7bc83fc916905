import json

import hist
import numpy as np
import pytest
import uproot
from scipy import optimize, special

import hepgof
from hepgof import Histogram, Nuisance, Process, Reference
from hepgof.analysis import Analysis

EDGES = np.linspace(0, 4, 7)


def filled(x, weight=None):
    return hist.Hist.new.Var(EDGES, name="x").Weight().fill(x, weight=weight)


def deviance(data, reference, method=None):
    return hepgof.goodness_of_fit(data, reference, method, toys=3, rng=1)


def test_a_rate_of_one_process_gives_the_closed_form():
    a, b, data = np.array([40.0, 30, 20]), np.array([90.0, 30, 5]), np.array([151, 74, 45])

    def g2(nu):
        return 2 * special.kl_div(data, a * np.exp(0.2 * nu) + b).sum() + nu**2

    processes = [Process("a", Histogram(a / 2), cross_section=4, luminosity=5, sum_of_weights=10)]
    processes.append(Process("b", Histogram(b)))
    reference = Reference(processes, exact=True, nuisances=[Nuisance("r", norm=0.2, processes="a")])
    result, best = deviance(data, reference), optimize.minimize_scalar(g2)
    assert (result.statistic, result.nuisances["r"]["value"]) == pytest.approx((best.fun, best.x), abs=1e-3)


def test_templates_give_the_statistic_of_their_events(rng, tmp_path):
    a, b, data = rng.exponential(size=4000), rng.normal(2, 0.7, 3000), rng.gamma(1.5, 1, 700)
    up, down = (0.1 * np.exp(sign * 0.1 * (b - 2)) for sign in (1, -1))

    def reference(make):
        shape = Nuisance("tilt", up={"b": make(b, up)}, down={"b": make(b, down)})
        processes = [Process("a", make(a, np.full(4000, 0.1))), Process("b", make(b, np.full(3000, 0.1)))]
        return Reference(processes, nuisances=[shape, Nuisance("rate", norm=1, processes="a", free=True)])

    events = deviance(data, reference(hepgof.Sample), hepgof.Deviance(EDGES))
    hepgof.calibrate(reference(filled), toys=3, rng=1).save(tmp_path / "c.npz")
    binned = hepgof.Calibration.load(tmp_path / "c.npz").evaluate(filled(data))
    assert binned.statistic == pytest.approx(events.statistic, rel=1e-4)


def test_mixed_or_unknown_processes_are_refused():
    a = Process("a", Histogram([5, 5]))
    with pytest.raises(hepgof.HepgofError, match="'a' is a histogram and 'b' is events"):
        Reference([a, Process("b", hepgof.Sample([1.0], [1.0]))])
    with pytest.raises(hepgof.HepgofError, match="unknown process 'c'"):
        deviance([5, 5], Reference([a], nuisances=[Nuisance("n", norm=0.1, processes="c")]))
    with pytest.raises(hepgof.HepgofError, match="process 'b' is not whole counts"):
        deviance([5, 5], Reference([a, Process("b", Histogram([0.5, 1]))]))


def test_a_config_reads_templates_by_their_patterns(rng, tmp_path):
    shapes = {
        name: filled(rng.exponential(size=3000), 0.1)
        for name in ("ee/top", "ee/jets", "mumu/top", "ee/jets_sUp", "ee/jets_sDown", "ee/top_halfUp")
    }
    data = {"ee": filled(rng.exponential(size=600)), "mumu": filled(rng.exponential(size=300))}
    with uproot.recreate(tmp_path / "s.root") as file:
        file.update(shapes | {f"{region}/data": counts for region, counts in data.items()})
    templates = {
        "regions": ["ee", "mumu"],
        "processes": ["top", "jets"],
        "data": "s.root:$REGION/data",
        "nominal": "s.root:$REGION/$PROCESS",
        "up": "s.root:$REGION/$PROCESS_$NUISANCEUp",
        "down": "s.root:$REGION/$PROCESS_$NUISANCEDown",
    }

    def analysis(*nuisances, **changes):
        config = {"templates": templates | changes, "nuisances": nuisances, "toys": 5}
        (tmp_path / "a.yaml").write_text(json.dumps(config))
        return Analysis(tmp_path / "a.yaml")

    processes = [
        Process("top", {"ee": shapes["ee/top"], "mumu": shapes["mumu/top"]}),
        Process("jets", {"ee": shapes["ee/jets"]}),
    ]
    sides = {side.lower(): {"jets": {"ee": shapes[f"ee/jets_s{side}"]}} for side in ("Up", "Down")}
    nuisances = [Nuisance("s", **sides), Nuisance("r", norm=0.1, processes="top")]
    by_hand = deviance(data, Reference(processes, nuisances=nuisances))
    result = analysis({"name": "s"}, {"name": "r", "norm": 0.1, "processes": "top"}).run()
    assert (result.expected, result.statistic) == pytest.approx((900, by_hand.statistic))
    for nuisances, changes, message in (
        ([{"name": "half"}], {}, "no histogram 'ee/top_halfDown'"),
        ([{"name": "none"}], {}, "nuisance 'none': .* no histogram"),
        ([{"name": "s", "processes": "top"}], {}, "no histogram 'ee/top_sUp'"),
        ([], {"processes": ["top", "jet"]}, "did you mean 'ee/jets'"),
        ([], {"regions": ["ee", "mu"]}, "did you mean 'mumu/top'"),
        ([], {"nominal": "s.root:ee/$PROCESS"}, r"needs \$REGION"),
    ):
        with pytest.raises(hepgof.HepgofError, match=message):
            analysis(*nuisances, **changes).check()
