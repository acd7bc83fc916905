"""No command loses a toy, or throws one twice."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import hepgof
from hepgof.analysis import steps
from hepgof.inference.toys import Job

PULLED = {"expected": 200, "nuisances": [{"name": "rate", "norm": 0.3}]}  # the data move the null
CHECKED = 4  # toys that confirm the stored ones


@pytest.fixture
def thrown(monkeypatch):
    """Gives how many toys were thrown since it was last asked."""
    counts, throw = [], Job.__call__

    def counting(job, toys):
        counts.append(len(toys))
        return throw(job, toys)

    def since():
        total = sum(counts)
        counts.clear()
        return total

    monkeypatch.setattr(Job, "__call__", counting)
    return since


def stored(study):
    return hepgof.Calibration.load(study.output / "calibration.npz")


def merged(study, toys, **keys):
    """A calibration that is the only copy of its toys, but for its shards."""
    for k in range(2):
        study.analysis(**keys).calibrate(toys=toys, shard=(k, 2))
    study.analysis(**keys).merge()
    shutil.rmtree(study.output / "toys")
    return stored(study).null_distribution


def upgrade(monkeypatch):
    monkeypatch.setattr(steps, "digest_of_files", lambda _: "another release")


def test_merging_again_keeps_the_toys_that_were_added(study, thrown):
    merged(study, 100)
    thrown()
    study.analysis().calibrate(toys=130)
    assert thrown() == 30 + CHECKED
    study.analysis().merge()
    assert stored(study).toys == 130
    assert not list(study.output.glob("earlier/*"))


@pytest.mark.parametrize("change", [{"seed": 1}, {"cuts": "x > 0.5"}, {"methods": "Moran"}])
def test_other_inputs_and_back(study, thrown, change):
    before = merged(study, 100)
    shutil.rmtree(study.output / "shards")
    assert study.analysis(**change).calibrate().toys == 40
    thrown()
    assert study.analysis().calibration.toys == 100
    study.analysis().calibrate()
    assert thrown() == CHECKED
    np.testing.assert_array_equal(stored(study).null_distribution, before)
    assert study.analysis(**change).calibration.toys == 40


def test_a_shard_outlives_another_of_its_name(study, thrown):
    study.analysis().calibrate(shard=(0, 2))
    study.analysis(seed=1).calibrate(shard=(0, 2))
    shutil.rmtree(study.output / "toys")
    thrown()
    study.analysis().calibrate()
    assert thrown() == 20 + CHECKED


def test_blind_toys_and_those_at_the_fit_lie_side_by_side(study, thrown):
    at_fit = study.analysis(**PULLED).calibrate(toys=100, at_fit=True).null_distribution
    shutil.rmtree(study.output / "toys")
    thrown()
    blind = study.analysis(**PULLED).calibrate()
    assert (thrown(), blind.thrown.at.tolist()) == (40, [0])
    np.testing.assert_array_equal(stored(study).null_distribution, at_fit)
    assert (study.analysis(**PULLED).evaluate().toys, thrown()) == (100, CHECKED)
    study.analysis(**PULLED).calibrate(toys=120)
    assert thrown() == 80
    result = study.analysis(**PULLED).evaluate()
    assert (result.toys, thrown()) == (120, 20 + CHECKED)
    fresh = study.analysis(**PULLED, output=study.folder / "fresh", toys=120)
    fresh.calibrate(at_fit=True)
    np.testing.assert_allclose(result.null_distribution, fresh.evaluate().null_distribution)


@pytest.mark.parametrize("lost", ["toys", "calibration.npz"])
def test_an_upgrade_that_changes_no_toy_keeps_them(study, thrown, monkeypatch, lost):
    study.analysis().calibrate(toys=100)
    (study.output / lost).rename(study.folder / "lost")
    upgrade(monkeypatch)
    thrown()
    more = study.analysis().calibrate(toys=110)
    assert thrown() == 10 + CHECKED
    fresh = study.analysis(output=study.folder / "fresh").calibrate(toys=110)
    np.testing.assert_allclose(more.null_distribution, fresh.null_distribution)


def test_an_upgrade_that_changes_the_toys_throws_them_again_and_keeps_the_old(study, monkeypatch):
    old = study.analysis().calibrate(toys=60).null_distribution
    upgrade(monkeypatch)
    throw = Job.__call__
    monkeypatch.setattr(Job, "__call__", lambda job, toys: throw(job, range(toys.start + 60, toys.stop + 60)))
    new = study.analysis().calibrate()
    np.testing.assert_allclose(new.null_distribution, new.blind_job(range(60)).statistic[:, 0])
    (earlier,) = study.output.glob("earlier/*.npz")
    np.testing.assert_array_equal(hepgof.Calibration.load(earlier).null_distribution, old)


def test_a_file_that_cannot_be_read_is_not_overwritten(study):
    study.output.mkdir()
    (study.output / "calibration.npz").write_bytes(b"of a later format")
    study.analysis().calibrate()
    assert [path.read_bytes() for path in study.output.glob("earlier/*")] == [b"of a later format"]


def test_stored_neural_toys_are_checked(rng):
    reference = hepgof.Reference(rng.exponential(size=1000), expected=100)
    calibration = hepgof.calibrate(reference, hepgof.NeuralNPLM((2,), 2.0, steps=20, starts=1), toys=8, rng=0)
    toys, job = calibration.thrown, calibration.job_for(None)

    def with_changed(rows):
        standard = toys.table.standard.copy()
        standard[rows] += 1
        return replace(toys, table=replace(toys.table, standard=standard))

    assert toys.reproduced_by(job)
    assert with_changed([0]).reproduced_by(job)  # one fit in another minimum
    assert not with_changed(slice(None)).reproduced_by(job)
