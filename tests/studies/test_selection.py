import json

import hist
import numpy as np
import pytest
import uproot
from scipy import stats

import hepgof
from hepgof.cli import main
from hepgof.inference import calibration as module
from hepgof.report import plots

QUICK = hepgof.NeuralNPLM((2,), None, steps=30, starts=1)


@pytest.fixture(scope="module")
def reference():
    return hepgof.Reference(np.random.default_rng(0).exponential(size=20_000), expected=500)


@pytest.fixture
def thrown(monkeypatch):
    """The toys that are thrown, step by step."""
    steps, throw = [], module.throw
    monkeypatch.setattr(
        module, "throw", lambda job, toys, *rest: steps.append(toys) or throw(job, toys, *rest)
    )
    return steps


def test_the_selected_clip_gives_a_chi_square_on_fresh_toys(reference):
    selection = hepgof.select_network(reference, hepgof.NeuralNPLM((2,), 0.3, steps=40), toys=60, rng=1)
    first = selection.trials[0]
    assert first.weight_clip == 0.3
    assert first.pvalue < 1e-4
    null = hepgof.calibrate(reference, selection.method, toys=150, rng=2).null_distribution
    assert stats.kstest(null, stats.chi2(7).cdf).pvalue > 0.01
    (ax,) = plots.clip_scan(selection).axes
    medians = [np.median(t.statistic) for t in sorted(selection.trials, key=lambda t: t.weight_clip)]
    assert any(np.array_equal(line.get_ydata(), medians) for line in ax.lines)


def test_the_largest_compatible_candidate_wins(reference):
    """A chain of single units has many parameters and can do little with them."""
    candidates = [(1,), (1, 1, 1, 1, 1, 1, 1, 1), (2,)]
    selection = hepgof.select_network(
        reference,
        hepgof.NeuralNPLM(None, None, steps=30, starts=1),
        candidates=candidates,
        toys=20,
        rng=1,
    )
    assert selection.method.layers == (2,)
    assert list(dict.fromkeys(t.layers for t in selection.trials)) == [candidates[1], (2,)]


def test_no_compatible_clip_is_an_error_with_the_trials_kept(reference):
    selection = hepgof.select_network(reference, hepgof.NeuralNPLM((6,), 40, steps=1), toys=10, rng=1)
    assert selection.chosen is None
    assert "64" in str(selection)
    with pytest.raises(hepgof.HepgofError, match="no weight clip"):
        _ = selection.method


def test_an_interrupted_selection_resumes(reference, tmp_path, thrown):
    path = tmp_path / "selection.npz"

    def interrupt(done, total):
        if len(thrown) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hepgof.select_network(reference, QUICK, toys=20, rng=5, checkpoint=path, progress=interrupt)
    resumed = hepgof.select_network(reference, QUICK, toys=20, checkpoint=path)
    assert thrown.count(thrown[0]) == 1
    assert resumed.to_dict() == hepgof.select_network(reference, QUICK, toys=20, rng=5).to_dict()
    before = path.read_bytes()
    with pytest.raises(hepgof.HepgofError, match="another reference, optimiser or seed"):
        hepgof.select_network(reference, QUICK, rng=6, checkpoint=path)
    assert path.read_bytes() == before


def test_calibrate_selects_once_on_other_toys(reference, tmp_path, thrown):
    hepgof.calibrate(reference, QUICK, toys=9, rng=1).save(tmp_path / "calibration.npz")
    *selecting, own = thrown
    assert own == range(9)
    assert min(toys.start for toys in selecting) >= 9
    calibration = hepgof.Calibration.load(tmp_path / "calibration.npz")
    result = calibration.evaluate(np.linspace(0, 3, 500), max_significance=None)
    assert thrown == [*selecting, own]
    assert result.details["weight_clip"] > 0


def test_a_simulation_too_small_to_split_needs_no_data(rng):
    small = hepgof.Reference(rng.exponential(size=1500), expected=500)
    selection = hepgof.select_network(small, QUICK, toys=20, rng=1)
    assert selection.trials[0].statistic.mean() > 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"toys": 3}, "at least 10"),
        ({"candidates": []}, "candidates"),
        ({"candidates": [(0,)]}, "layers"),
        ({"method": hepgof.KernelNPLM()}, "NeuralNPLM"),
        ({"reference": hepgof.Reference(hist.Hist.new.Reg(2, 0, 2).Double().fill([0, 1]))}, "needs events"),
    ],
)
def test_bad_input(reference, settings, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.select_network(**{"reference": reference} | settings)


def test_the_command_is_blind_and_calibrate_reuses_its_toys(reference, tmp_path, thrown, capsys):
    with uproot.recreate(tmp_path / "simulation.root") as file:
        file["Events"] = {"x": reference.source.values[:, 0]}
    config = tmp_path / "analysis.yaml"
    config.write_text(
        "data: absent.root\nsimulation: simulation.root\nexpected: 500\nfeatures: [x]\ntoys: 5\n"
        "methods:\n  - NeuralNPLM: {layers: [2], weight_clip: null, steps: 30, starts: 1}\n"
    )

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*arguments, str(config)])
        return stop.value.code

    assert run("select") == 0
    trials = json.loads((tmp_path / "output" / "selection.json").read_text())["trials"]
    (clip,) = [trial["weight_clip"] for trial in trials if trial["selected"]]
    assert f"weight_clip: {clip:g}" in capsys.readouterr().out
    assert (tmp_path / "output" / "selection.png").read_bytes().startswith(b"\x89PNG")
    steps = len(thrown)
    assert run("calibrate") == 0
    assert thrown[steps:] == [range(5)]
    assert hepgof.Calibration.load(tmp_path / "output" / "calibration.npz").methods[0].weight_clip == clip
    assert run("select", "--layers", "five") == 1
    assert "--layers takes" in capsys.readouterr().err


def test_default_candidates_suit_the_expected_count():
    x = np.random.default_rng(0).exponential(size=20_000)
    method = hepgof.NeuralNPLM(None, None, steps=10, starts=1)
    for expected, largest in ((100, (2,)), (2000, (4,))):
        selection = hepgof.select_network(hepgof.Reference(x, expected=expected), method, toys=10, rng=1)
        assert selection.trials[0].layers == largest
