"""The steps: blindness, shards, more toys, resuming, and a full disk."""

import json
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import uproot
from ntuples import columns, same_events, write

import hepgof
from hepgof.analysis import Analysis


def toys(folder):
    return hepgof.Calibration.load(folder / "calibration.npz").null_distribution


def test_step_by_step_is_blind_until_evaluate_and_equals_the_library(study, cli):
    config = study.config(spectators="y", histograms={"y": [-9, 0, 9]}, title="<b>mine</b>")
    hidden = (study.folder / "data.root").rename(study.folder / "hidden.root")
    assert "run hepgof calibrate first" in cli("evaluate", config, fails=True)
    cli("extract", config, "--blind")
    cli("calibrate", config)
    cli("report", config)
    page = (study.output / "report.html").read_text()
    assert "Blind" in page
    assert "<b>mine" not in page
    assert uproot.open(study.output / "export.root")["histograms/y"].keys(cycle=False) == ["prediction"]
    cli("evaluate", config, "--data", hidden)
    cli("report", config, "--data", hidden)
    assert "Blind" not in (study.output / "report.html").read_text()
    stored = json.loads((study.output / "result.json").read_text())
    data = {key: study.data[key][study.data["x"] > 0.05] for key in "xy"}
    simulation = {"x": study.x[study.passing], "y": study.y[study.passing]}
    reference = hepgof.Reference(hepgof.Sample(simulation), expected=280, features=["x"])
    direct = hepgof.goodness_of_fit(
        hepgof.Sample(data), reference, hepgof.KolmogorovSmirnov(), toys=40, rng=0
    )
    assert (stored["statistic"], stored["pvalue"]) == pytest.approx((direct.statistic, direct.pvalue))
    np.testing.assert_allclose(stored["null_distribution"], direct.null_distribution)
    assert (study.output / "null_distribution.png").read_bytes()[1:4] == b"PNG"
    write(study.folder / "data.root", columns(300, 10))
    assert "other data" in cli("report", config, fails=True)


@pytest.mark.parametrize(
    "change", [{"cuts": "x > 0.06"}, {"seed": 1}, {"methods": "Moran"}, {"expected": 281}]
)
def test_evaluate_refuses_a_calibration_for_other_inputs(study, cli, change):
    cli("calibrate", study.config())
    assert "made for other inputs" in cli("evaluate", study.config(**change), fails=True)


def test_shape_only_needs_the_data(study, cli):
    config = study.config(expected=None, shape_only=True)
    assert "--at-fit" in cli("calibrate", config, fails=True)
    cli("calibrate", config, "--at-fit")
    assert Analysis(config).evaluate().tested == "shape"


def test_more_toys_later(study, cli):
    config = study.config()
    cli("calibrate", config)
    cli("calibrate", config, "--toys", 90)
    cli("calibrate", config)  # toys are never thrown away
    np.testing.assert_allclose(
        toys(study.output), study.analysis(output=study.folder / "b", toys=90).calibrate().null_distribution
    )
    assert Analysis(config).evaluate().toys == 90


def test_merged_shards_equal_one_run(study, cli):
    config, jobs = study.config(), [study.folder / f"job{k}" for k in range(3)]
    whole = study.analysis(output=study.folder / "whole")
    for k, job in enumerate(jobs):
        cli("extract", config, "--shard", f"{k + 1}/3", "-o", job)
    assert "missing: 2/3" in cli("merge", config, jobs[0], jobs[2], fails=True)
    assert "twice" in cli(
        "merge", config, *jobs, shutil.copytree(jobs[0], study.folder / "again"), fails=True
    )
    cli("merge", config, *jobs)
    assert len(list((study.output / "chunks").iterdir())) == 7
    assert same_events(
        Analysis(config).inputs.reference.source[0].events, whole.inputs.reference.source[0].events
    )
    for k in (2, 0):
        cli("calibrate", config, "--shard", f"{k}/3")
    assert "1 of 3 calibrate shards are missing" in cli("merge", config, fails=True)
    cli("calibrate", study.config(seed=5), "--shard", "1/3")
    assert "another analysis" in cli("merge", study.config(), fails=True)
    cli("calibrate", config, "--shard", "1/3")
    cli("merge", config)
    np.testing.assert_allclose(toys(study.output), whole.calibrate().null_distribution)
    assert Analysis(config).evaluate().pvalue == whole.evaluate().pvalue
    assert "another analysis" in cli("merge", study.config(cuts="x > 1"), *jobs, fails=True)
    assert "I/N" in cli("extract", config, "--shard", "4/3", fails=True)


def test_shards_at_the_fit_serve_evaluate(study, cli):
    config = study.config(expected=200, nuisances=[{"name": "rate", "norm": 0.3}])
    for k in range(2):
        cli("calibrate", config, "--at-fit", "--shard", f"{k}/2")
    cli("merge", config)
    shutil.rmtree(study.output / "toys")
    result = Analysis(config).evaluate()
    assert "fitted parameters" in result.notes[0]
    assert not (study.output / "toys").exists()  # none was thrown again


KILLED = """
import contextlib, os, signal, sys
from hepgof.analysis import Analysis

def bars(title):
    def progress(done, total):
        if title == sys.argv[2] and done >= total / 2:
            os.kill(os.getpid(), signal.SIGKILL)
    return contextlib.nullcontext(progress)

Analysis(sys.argv[1], bars=bars).calibrate()
"""


def test_a_killed_driver_carries_on(study):
    config, kept = study.config(), {}
    for step, count in [("Reading chunks", 3), ("Throwing toys", 6 + 4)]:
        assert subprocess.run([sys.executable, "-c", KILLED, config, step]).returncode == -signal.SIGKILL
        kept = {path: path.stat().st_mtime_ns for path in study.output.rglob("*.npz")} | kept
        assert len(kept) == count
    resumed = Analysis(config).calibrate()
    assert all(path.stat().st_mtime_ns == time for path, time in kept.items())
    fresh = study.analysis(output=study.folder / "fresh").calibrate()
    np.testing.assert_allclose(resumed.null_distribution, fresh.null_distribution)


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_gives_an_error_and_then_the_right_answer(study):
    config = study.config()
    expected = study.analysis(output=study.folder / "roomy").calibrate().null_distribution
    for size, name in [(3000, "chunks"), (30_000, "calibration.npz")]:
        with pytest.raises(hepgof.HepgofError, match=f"cannot write .*{name}"), files_of_at_most(size):
            Analysis(config).calibrate()
        assert not [*study.output.rglob(".*"), *study.output.glob("calibration*")]
    np.testing.assert_allclose(Analysis(config).calibrate().null_distribution, expected)


def test_help_loads_no_numerics():
    code = "import sys, hepgof.cli; print([m for m in ('numpy', 'pydantic', 'rich') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
    assert "calibrate" in subprocess.check_output([sys.executable, "-m", "hepgof", "--help"], text=True)
    assert hepgof.__version__ in subprocess.check_output(
        [sys.executable, "-m", "hepgof", "--version"], text=True
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"expected": None}, "predicts no yield"),
        ({"simulation": "mc.csv", "skip_unreadable": True}, "give it to hepgof test"),
        (
            {
                "luminosity": 1,
                "simulation": {
                    "files": "mc_*.root",
                    "cross_section": 1,
                    "sum_of_weights": {"events": "genWeight"},
                },
            },
            "sum of genWeight, but its events have no weight",
        ),
        (
            {
                "nuisances": [{"name": "lumi", "norm": 0.1}],
                "constraints": [{"GaussianConstraint": {"nuisances": ["lumy"]}}],
            },
            "did you mean 'lumi'",
        ),
    ],
)
def test_check_finds_what_would_fail_after_extraction(study, cli, changes, message):
    assert message in cli("check", study.config(**changes), fails=True)


def test_data_events_in_two_files_are_refused(study, cli):
    branches = study.data | {"run": np.ones(300, int)}
    write(study.folder / "first.root", branches)
    write(study.folder / "second.root", {name: column[:50] for name, column in branches.items()})
    twice = (study.data["x"][:50] > 0.05).sum()
    error = cli("run", study.config(data=["first.root", "second.root"]), fails=True)
    assert f"{twice} data events are there twice" in error


def test_a_new_result_does_not_lie_beside_the_old_one_s_page(study, cli):
    config = study.config()
    cli("run", config)
    cli("evaluate", config)
    assert (study.output / "report.html").exists()
    write(study.folder / "other.root", columns(300, 8))
    cli("evaluate", config, "--data", study.folder / "other.root")
    assert not (study.output / "report.html").exists() and not (study.output / "export.root").exists()
