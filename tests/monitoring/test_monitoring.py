import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof.cli import main


def events(rng, n, shift=0.0, correlation=0.0):
    a, b = rng.standard_normal((2, n))
    b = correlation * a + np.sqrt(1 - correlation**2) * b
    return {"a": a + shift, "b": np.exp(3 * b), "level": 0.1 * rng.poisson(2, n), "flag": np.zeros(n)}


@pytest.fixture(scope="module")
def monitor():
    return hepgof.Monitor.calibrate(events(np.random.default_rng(1), 12_000), toys=999, rng=1)


def test_good_batches_of_any_size_keep_the_false_alarm_rate(rng):
    pvalues = []
    for _ in range(60):
        monitor = hepgof.Monitor.calibrate(rng.exponential(size=2000), false_alarm=0.05, toys=99, rng=rng)
        sizes = np.exp(rng.uniform(np.log(100), np.log(20_000), 8)).astype(int)
        pvalues += [monitor.check(rng.exponential(size=n)).pvalue for n in sizes]
    assert 0.01 < np.mean(np.array(pvalues) <= 0.05) < 0.08
    assert 0.38 < np.mean(np.array(pvalues) <= 0.5) < 0.58


def test_the_spread_between_runs_is_part_of_the_null(rng):
    def run(n):
        return rng.normal(0.2 * rng.standard_normal(), 1, n)

    alarms = {True: [], False: []}
    for _ in range(40):
        good = [run(400) for _ in range(8)]
        for spread, found in alarms.items():
            monitor = hepgof.Monitor.calibrate(good, spread=spread, false_alarm=0.05, toys=99, rng=rng)
            found += [monitor.check(run(n)).status == "alarm" for n in (150, 700, 1500, 9000)]
    assert np.mean(alarms[True]) < 0.09
    assert np.mean(alarms[False]) > 0.5


def test_a_new_run_may_drift_in_more_ways_than_there_are_good_runs(rng):
    def run(n):
        return rng.normal(rng.normal(0, 0.15, 4), rng.lognormal(0, 0.15, 4), (n, 4))

    monitors = [hepgof.Monitor.calibrate([run(300) for _ in range(5)], toys=99, rng=rng) for _ in range(12)]
    assert (
        np.mean([monitor.check(run(3000)).pvalue <= 0.05 for monitor in monitors for _ in range(10)]) < 0.09
    )


def test_a_drift_in_one_feature_hides_no_fault_in_another(rng):
    monitor = hepgof.Monitor.calibrate(
        [events(rng, 3000, rng.normal(0, 0.3)) for _ in range(12)], toys=499, rng=1
    )
    batch = events(rng, 3000, 0.3)
    assert monitor.check(batch).status == "ok"
    assert monitor.check(batch | {"b": 2 * batch["b"]}).suspects == ("b",)


def test_the_statistic_in_cells_is_the_two_sample_chi_square(rng):
    good, batch = rng.integers(4, size=20_000), rng.choice(4, 2000, p=[0.28, 0.24, 0.24, 0.24])
    monitor = hepgof.Monitor.calibrate(good, toys=999, rng=1)
    size = 1 / (1 / len(batch) + 1 / monitor.events)
    u = (monitor.scorer.summary.sums(batch[:, None]) / len(batch) - monitor.mean) * np.sqrt(size)
    textbook = stats.chi2_contingency([np.bincount(good), np.bincount(batch)]).statistic
    assert monitor.scorer(u, size)[0][0] * 0.75 == pytest.approx(
        textbook, rel=0.15
    )  # it divides by p (1 - p)


def test_suspects(monitor, rng):
    assert monitor.check(events(rng, 2000)).status == "ok"
    shifted = [monitor.check(events(rng, 2000, shift=0.2)).suspects for _ in range(20)]
    assert all(suspects[0] == "a" for suspects in shifted) and shifted.count(("a",)) >= 17
    assert monitor.check(events(rng, 2000, correlation=0.2)).suspects == ("a", "b")


@pytest.mark.parametrize(("name", "value"), [("a", 1e30), ("a", -999), ("level", 0.15), ("flag", 1)])
def test_a_few_events_with_values_never_seen_raise_an_alarm(monitor, rng, name, value):
    batch = events(rng, 2000)
    batch[name][:15] = value
    assert monitor.check(batch).suspects == (name,)


def test_column_order_and_precision_do_not_matter(monitor, rng):
    batch = events(rng, 2000)
    saved = {name: batch[name].astype(np.float32) for name in reversed(batch)}
    assert monitor.check(saved).pvalue == pytest.approx(monitor.check(batch).pvalue, abs=0.01)


def test_could_not_test_is_never_ok(monitor, rng):
    batch = events(rng, 500)
    broken = {
        "needs 100": events(rng, 99),
        "0 events": events(rng, 0),
        "NaN": batch | {"a": np.full(500, np.nan)},
        "differ": {"a": batch["a"]},
        "weights": hepgof.Sample(batch, np.full(500, 2.0)),
    }
    for cause, bad in broken.items():
        verdict = monitor.check(bad)
        assert verdict.status == "could not test" and cause in verdict.reason
        assert verdict.to_dict()["pvalue"] is None


def test_aggregation_sees_what_single_batches_miss(monitor, rng):
    batches = [events(rng, 200, shift=0.06) for _ in range(100)]
    assert np.mean([monitor.check(batch).status == "alarm" for batch in batches]) < 0.1
    together = monitor.aggregate(iter(batches))
    assert (together.events, together.suspects) == (20_000, ("a",))
    assert "same events" in monitor.aggregate([batches[0]] * 2).reason


@pytest.mark.parametrize(
    ("runs", "settings", "message"),
    [
        ([500], {}, "needs 1,000"),
        ([900, 900], {}, "spread=False"),
        ([900] * 4 + [5], {}, "good run 5 has 5 events"),
        ([2000], {"false_alarm": 5}, "between 0 and 1"),
        ([2000], {"false_alarm": 1e-3, "toys": 500}, "could never raise an alarm"),
    ],
)
def test_refusals(rng, runs, settings, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.Monitor.calibrate([events(rng, n) for n in runs], **settings)


def test_a_saved_monitor_judges_alike_without_torch(monitor, rng, tmp_path):
    batch = np.column_stack(list(events(rng, 1000).values()))
    monitor.save(tmp_path / "monitor.npz")
    np.save(tmp_path / "batch.npy", batch)
    script = """import sys, hepgof, numpy
print(hepgof.Monitor.load('monitor.npz').check(numpy.load('batch.npy')).pvalue, 'torch' in sys.modules)"""
    printed = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    assert printed.split() == [str(monitor.check(batch).pvalue), "False"]


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    return stop.value.code, *capsys.readouterr()


def write(path, columns):
    np.savetxt(
        path, np.column_stack(list(columns.values())), "%.7g", ",", header=",".join(columns), comments=""
    )


def test_command_line(rng, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write("good.csv", {"event": np.arange(4000)} | events(rng, 4000))
    write("fine.csv", {name.upper(): column for name, column in events(rng, 700).items()})
    write("shifted.csv", events(rng, 700, shift=0.5))
    (tmp_path / "empty.csv").touch()
    assert command(capsys, "monitor-calibrate", "good.csv", "--toys", "499")[0] == 0
    assert command(capsys, "monitor", "monitor.npz", "fine.csv")[0] == 0
    assert command(capsys, "monitor", "monitor.npz", "fine.csv", "absent.csv")[0] == 4
    code, out, _ = command(capsys, "monitor", "monitor.npz", "empty.csv", "shifted.csv", "fine.csv", "--json")
    records = [json.loads(line) for line in out.splitlines()]
    assert code == 3
    assert [record["status"] for record in records] == ["could not test", "alarm", "ok"]
    assert (records[1]["file"], records[1]["suspects"]) == ("shifted.csv", ["a"])
    code, out, _ = command(capsys, "monitor", "monitor.npz", "fine.csv", "shifted.csv", "--aggregate")
    assert code == 3 and "1,400 events" in out
    assert command(capsys, "monitor", "good.csv", "fine.csv")[0] == 1
    assert "not a monitor" in command(capsys, "monitor-calibrate", "good.csv", "--output", "fine.csv")[2]
    write("timed.csv", {"seconds": np.linspace(0, 1, 4000)} | events(rng, 4000))
    assert "--features" in command(capsys, "monitor-calibrate", "timed.csv")[2]


def test_command_line_takes_an_ordinary_calibration(rng, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    reference = hepgof.Reference(rng.standard_normal((3000, 2)), size=300)
    hepgof.calibrate(reference, hepgof.FeatureNPLM(), toys=299, rng=1).save("calibration.npz")
    np.save("fine.npy", rng.standard_normal((300, 2)))
    np.save("shifted.npy", rng.normal([0, 0.6], 1, (250, 2)))
    code, out, _ = command(capsys, "monitor", "calibration.npz", "fine.npy", "shifted.npy", "--json")
    assert code == 3
    assert [json.loads(line)["suspects"] for line in out.splitlines()] == [[], ["x1"]]
