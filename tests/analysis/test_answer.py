import json
import shlex

import numpy as np
import pytest
import uproot
from cards import write_card
from ntuples import write

from hepgof.analysis import Analysis

PLAIN = {"toys": 60, "max_significance": "none"}
CONFIG = PLAIN | {
    "data": "data.root",
    "simulation": {name: {"files": f"{name}.root", "weight": 0.1} for name in ("a", "b")},
    "signals": {"peak": {"files": "peak.root", "weight": 0.02}},
    "histograms": {"x": {"bins": 16, "range": [0, 4]}},
    "data_spectators": {"low voltage": "voltage < 0"},
    "nuisances": [{"name": "lumi", "norm": 0.02}],
}


@pytest.fixture
def faulty(tmp_path, rng):
    """A config whose data have 90 events too many, all of run 7 and at a low voltage."""
    for name, x in (
        ("a", rng.exponential(size=6000)),
        ("b", rng.uniform(0, 4, 4000)),
        ("peak", rng.normal(3, 0.05, 1000)),
    ):
        write(tmp_path / f"{name}.root", {"x": x})
    x = np.concatenate([rng.exponential(size=600), rng.uniform(0, 4, 400), rng.uniform(2, 2.5, 90)])
    run, voltage = (
        np.append(rng.integers(1, 11, 1000), [7] * 90),
        np.append(rng.normal(1, 1, 1000), [-1] * 90),
    )
    write(tmp_path / "data.root", {"x": x, "run": run, "event": np.arange(1090), "voltage": voltage})
    (tmp_path / "analysis.yaml").write_text(json.dumps(CONFIG))
    return tmp_path / "analysis.yaml"


def stored(folder, name="result.json"):
    return json.loads((folder / name).read_text())


def test_a_fault_is_placed_named_and_masked(faulty, cli):
    printed, output = cli("run", faulty), faulty.parent / "output"
    result = stored(output)
    assert result["where"]["bounds"] == {"x": [2, 2.5]} and "excess at 2 ≤ x < 2.5" in printed
    assert [item["selection"] for item in result["detector"]["gatherings"]] in (
        ["run 7", "low voltage 1"],
        ["low voltage 1", "run 7"],
    )
    assert {name: own["yield"] for name, own in result["yields"][0]["processes"].items()} == pytest.approx(
        {"a": 600, "b": 400}
    )
    with uproot.open(output / "export.root") as file:
        stack = file["stacks/search/x/postfit"]
        assert stack["data"].values(flow=True).sum() == 1090
        assert stack["total"].values() == pytest.approx(
            stack["processes/a"].values() + stack["processes/b"].values()
        )
    cli(*shlex.split(printed.partition("To test the rest: hepgof ")[2].splitlines()[0]))
    rest = stored(output / "masked")
    assert rest["pvalue"] > 0.05 and rest["observed"] < 950 and stored(output) == result


def test_regions_in_bins_and_of_events_give_the_same_answers(faulty, cli):
    regions = {
        "low": {"cuts": "x < 1.5", "features": "x"},
        "high": {"cuts": "x >= 1.5", "histogram": {"expression": "x", "edges": [1.5, 2, 2.5, 3.5, 4]}},
    }
    config = CONFIG | {
        "regions": regions,
        "histograms": {},
        "methods": "Deviance",
        "mask": {"runs": 7, "luminosity": 0.9},
    }
    faulty.write_text(json.dumps(config))
    analysis = Analysis(faulty)
    analysis.calibrate()
    analysis.evaluate()
    assert "region high at 2 ≤ x < 2.5" in analysis.answer and "--mask-runs=7" in analysis.answer
    rest, run = (
        analysis.mask().result,
        uproot.open(faulty.parent / "data.root")["Events/run"].array(library="np"),
    )
    assert (rest.observed, rest.expected) == ((run != 7).sum(), pytest.approx(900)) and rest.pvalue > 0.02
    assert analysis.sensitivity(yields=[100], trials=5)["peak"].outcomes[0].is_bound
    channels = json.loads(analysis.workspace().read_text())["channels"]
    assert [(own["name"], own["samples"][-1]["name"]) for own in channels] == [("low", "b"), ("high", "peak")]


def test_sensitivity_and_the_workspace_need_no_data(faulty, cli):
    pyhf = pytest.importorskip("pyhf")
    (faulty.parent / "data.root").unlink()
    cli("sensitivity", faulty, "--trials", 30)
    outcomes = stored(faulty.parent / "output", "sensitivity.json")["signals"]["peak"]
    assert [part["events"] for part in outcomes] == pytest.approx([7.9, 16, 20, 32, 63, 130])
    assert outcomes[0]["median"] < 1 and outcomes[-1]["is_bound"]
    assert "did you mean 'peak'" in cli("sensitivity", faulty, "--signal", "peek", fails=True)
    assert "still blind" in cli("workspace", faulty)
    workspace = pyhf.Workspace(stored(faulty.parent / "output", "workspace.json"))
    model = workspace.model()
    assert sum(workspace.observations["search"]) == pytest.approx(1000)
    assert model.expected_actualdata(model.config.suggested_init()).sum() == pytest.approx(1020)


def test_a_cards_signal_is_its_own_and_its_mask_is_in_the_config(tmp_path, cli):
    write_card(tmp_path)
    config, card = tmp_path / "analysis.yaml", {"file": "card.txt", "mass": 125}
    config.write_text(json.dumps(PLAIN | {"datacard": card}))
    assert "would absorb the signal" in cli("sensitivity", config, fails=True)
    config.write_text(json.dumps(PLAIN | {"datacard": card | {"signal": 0}, "mask": {"region": "far"}}))
    assert "18.3 events" in cli("sensitivity", config, "--trials", 5)
    cli("mask", config, "--toys", 5)
    assert stored(tmp_path / "output" / "masked")["observed"] == 180 + 212


def test_two_files_give_the_same_answer(faulty, cli):
    files = faulty.parent / "data.root", faulty.parent / "a.root"
    options = "--bins", "0,1,2,2.5,3", "--toys", 50, "--max-significance", "none"
    printed = cli("test", *files, *options, "--spectators", "voltage < 0")
    assert "run 7:" in printed and "voltage < 0 1:" in printed and "--mask-runs=7" in printed
    rest = cli("test", *files, *options, "--json", "--mask-runs", "2-3, 7", "--mask-window", "x=2,")
    assert "without x from 2 to inf and run 2 to 3, 7" in rest
