import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pytest

import hepgof
from hepgof.method import Method, Statistic, Values

METHODS = [hepgof.KernelNPLM(sigma=1), hepgof.Pearson(bins=5)]


@pytest.fixture(scope="module")
def reference():
    x = np.random.default_rng(0).exponential(size=5000)
    nuisances = [
        hepgof.Nuisance("scale", up=1.02 * x, down=x / 1.02, measured=0.3),
        hepgof.Nuisance("n", norm=0.01),
    ]
    return hepgof.Reference({"x": x}, expected=400, nuisances=nuisances)


@pytest.fixture(scope="module")
def calibration(reference):
    return hepgof.calibrate(reference, METHODS, toys=300, rng=7)


@pytest.fixture
def data(rng):
    return rng.exponential(size=400)


def same(first, second):
    np.testing.assert_allclose(first, second, atol=0.02)


def test_a_toy_depends_only_on_the_seed_and_its_number(reference, calibration):
    null = calibration.null_distribution
    same(hepgof.calibrate(reference, METHODS[1], toys=7, rng=7).null_distribution, null[:7, 1])
    same(hepgof.calibrate(reference, METHODS, toys=40, rng=7).extend(260).null_distribution, null)
    with ThreadPoolExecutor(2) as pool:
        same(hepgof.calibrate(reference, METHODS, toys=300, rng=7, executor=pool).null_distribution, null)
    assert (
        np.abs(hepgof.calibrate(reference, METHODS, toys=7, rng=8).null_distribution - null[:7]).mean() > 0.5
    )


def test_one_call_is_both_steps(reference, calibration, data):
    assert (
        hepgof.goodness_of_fit(data, reference, METHODS, toys=300, rng=7).to_dict()
        == calibration.evaluate(data).to_dict()
    )


def test_result(calibration, data):
    result = calibration.evaluate(data)
    kernel = result.by_method["KernelNPLM"]
    assert kernel.pvalue == (1 + (kernel.null_distribution >= kernel.statistic).sum()) / 301
    assert kernel.tau - kernel.delta == pytest.approx(kernel.statistic)
    assert result.pvalue >= min(part.pvalue for part in result.by_method.values())
    assert result.pvalue_interval[0] < result.pvalue < result.pvalue_interval[1]
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["pvalue"] == result.pvalue
    assert "compatible" in str(result)
    strong = calibration.evaluate(np.append(data, np.full(60, 3.0)), max_significance=None)
    assert strong.pvalue == 1 / 301
    assert "p ≤ 0.00332" in str(strong)


def test_shards_merge_and_mistakes_are_refused(reference, calibration, data):
    shards = [hepgof.calibrate(reference, METHODS, toys=300, rng=7, shard=(k, 3)) for k in range(3)]
    merged = hepgof.Calibration.merge(shards[::-1])
    same(merged.null_distribution, calibration.null_distribution)
    other = hepgof.calibrate(replace(reference, expected=401), METHODS, toys=300, rng=7, shard=(2, 3))
    for parts, message in (
        (shards[:2], "200 to 299 are missing"),
        ([*shards, shards[1]], "toy 100 is in two"),
        ([*shards[:2], other], "differ"),
    ):
        with pytest.raises(hepgof.HepgofError, match=message):
            hepgof.Calibration.merge(parts)
    with pytest.raises(hepgof.HepgofError, match="merge"):
        shards[0].evaluate(data)


def test_toys_thrown_for_the_data_are_used_again(rng, data):
    small = hepgof.Reference(rng.exponential(size=400), expected=400)
    calibration = hepgof.calibrate(small, METHODS, toys=20, rng=1, data=data)
    thrown = []
    calibration.evaluate(data, progress=lambda done, total: thrown.append(done), max_significance=None)
    assert not thrown
    calibration.evaluate(data[1:], progress=lambda done, total: thrown.append(done), max_significance=None)
    assert thrown == [20]


def test_save_and_load(calibration, data, tmp_path):
    calibration.save(tmp_path / "c.npz")
    loaded = hepgof.Calibration.load(tmp_path / "c.npz")
    assert loaded.fingerprint == calibration.fingerprint
    assert loaded.evaluate(data).to_dict() == calibration.evaluate(data).to_dict()
    with np.load(tmp_path / "c.npz", allow_pickle=False) as archive:
        assert json.loads(dict(archive)["header"].tobytes())["version"] == 1


def test_stored_toys_of_another_statistic_are_thrown_again(calibration, data, tmp_path):
    replace(calibration, methods=(hepgof.KernelNPLM(sigma=0.3), METHODS[1])).save(tmp_path / "c.npz")
    result = hepgof.Calibration.load(tmp_path / "c.npz").evaluate(data)
    assert "thrown again" in result.notes[-1]
    assert (
        result.by_method["KernelNPLM"].null_distribution.mean()
        > 1.5 * calibration.null_distribution[:, 0].mean()
    )


def test_bad_files(calibration, tmp_path):
    path = tmp_path / "c.npz"
    calibration.save(path)
    (tmp_path / "cut.npz").write_bytes(path.read_bytes()[:5000])
    header = json.dumps({"format": "hepgof calibration", "version": 99}).encode()
    np.savez(tmp_path / "new.npz", header=np.frombuffer(header, np.uint8))
    zipfile.ZipFile(tmp_path / "other.npz", "w").close()
    for name, message in (
        ("cut", "damaged"),
        ("new", "version 99"),
        ("other", "not a hepgof"),
        ("none", "No such"),
    ):
        with pytest.raises(hepgof.HepgofError, match=message):
            hepgof.Calibration.load(tmp_path / f"{name}.npz")


class Fragile(Statistic):
    channels = ("count",)

    def __call__(self, batch):
        failed = np.array([batch.toys is not None and toy == 3 for toy in batch.toys or [0]])
        return Values(np.where(failed, np.nan, batch.counts)[:, None])


@dataclass(frozen=True)
class Count(Method):
    def freeze(self, model):
        return Fragile()


def test_a_failed_toy_is_counted(reference, rng):
    result = hepgof.goodness_of_fit(
        rng.exponential(size=600), replace(reference, nuisances=()), Count(), toys=9
    )
    assert (result.failed_toys, result.pvalue) == (1, 0.2)
    assert "1 failed" in str(result)
