"""Real worker processes: a dask cluster on loopback, and a process pool."""

import multiprocessing
import os
import platform
import shutil
import signal
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import distributed
import numpy as np
import pytest
from ntuples import same_events

import hepgof
from hepgof.cli.workers import connect
from hepgof.inference.executors import map_blocks

PROCESSOR = """
import os, signal, sys
from hepgof.processors import collect
from .helpers import doubled

class Own:
    def __init__(self, marker=None):
        self.marker = marker

    def process(self, events):
        if self.marker and events.metadata["entrystart"] > 0 and not os.path.exists(self.marker):
            open(self.marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return collect(events, {"u": doubled(events.x)})
"""


@pytest.fixture(scope="module")
def client():
    with connect(2, None) as client:
        yield client


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def keys(study):
    (study.folder / "own.py").write_text(PROCESSOR)
    (study.folder / "helpers.py").write_text("def doubled(x):\n    return 2 * x\n")
    return {"processor": "own.py:Own", "features": None, "nuisances": [{"name": "s", "up": {"factor": "sf"}}]}


def test_every_executor_gives_the_same_events_and_toys(study, keys, client, pool, cli):
    here = study.analysis(**keys)
    expected = here.calibrate()
    for name, executor in {"dask": client, "pool": pool}.items():
        there = study.analysis(executor, study.folder / name, **keys)
        calibration = there.calibrate()
        assert same_events(calibration.reference.source[0].events, expected.reference.source[0].events)
        assert same_events(there.inputs.data, here.inputs.data)
        np.testing.assert_allclose(calibration.null_distribution, expected.null_distribution, rtol=1e-6)
    assert not any(client.run(lambda: "torch" in sys.modules).values())
    cli(
        "calibrate", study.config(**keys), "--scheduler", client.scheduler.address, "-o", study.folder / "cli"
    )
    stored = hepgof.Calibration.load(study.folder / "cli" / "calibration.npz")
    np.testing.assert_allclose(stored.null_distribution, expected.null_distribution, rtol=1e-6)


def test_every_executor_follows_the_same_tail(client, pool, rng):
    reference = hepgof.Reference(rng.normal(size=12_000), expected=2500)
    calibration = hepgof.calibrate(reference, hepgof.Pearson(bins=4), toys=9, rng=1)
    data = rng.normal(0.08, 1, 2500)
    here = calibration.evaluate(data, max_significance=2.5)
    assert here.followed
    for executor in (client, pool):
        assert calibration.evaluate(data, executor=executor, max_significance=2.5).tail == here.tail


def test_a_job_is_unpacked_once_for_each_worker_and_runs_on_one_thread(client, pool):
    class Job:
        def __call__(self, block):
            from threadpoolctl import threadpool_info

            self.stamp = getattr(self, "stamp", None) or os.urandom(8)
            return os.getpid(), self.stamp, max(library["num_threads"] for library in threadpool_info())

    for executor in (client, pool):
        outcomes = list(map_blocks(executor, Job(), range(30)))
        assert sorted(k for k, _ in outcomes) == list(range(30))
        processes, stamps, threads = map(set, zip(*(outcome for _, outcome in outcomes), strict=True))
        assert len(stamps) == len(processes)
        assert threads == {1}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_a_dask_worker_does_not_map_each_temporary_array_anew(client):
    def faults(_):
        import resource

        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(100):
            np.ones(2**17)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    assert dict(map_blocks(client, faults, [0]))[0] < 5 * 256  # each array has 256 pages


def test_a_pool_is_sent_the_job_about_once_for_each_worker():
    sent = []

    class Counting(ThreadPoolExecutor):
        def submit(self, function, token, payload, block):
            sent.append(payload is not None)
            return super().submit(function, token, payload, block)

    with Counting(1) as threads:
        assert dict(map_blocks(threads, abs, range(50))) == {k: k for k in range(50)}
    assert sum(sent) == 1


def test_gpu_work_goes_to_workers_that_declare_the_resource(client):
    def where(block):
        return distributed.get_worker().address

    assert len(dict(map_blocks(client, where, range(4), on_gpu=True))) == 4  # none declares one: any will do
    chosen = min(client.scheduler_info()["workers"])

    async def declare(dask_worker):
        await dask_worker.set_resources(GPU=1)

    client.run(declare, workers=[chosen])
    assert set(dict(map_blocks(client, where, range(12), on_gpu=True)).values()) == {chosen}


LATE = """
from hepgof.processors import collect

def process(events):
    import helpers
    from corrections.muons import SHIFT
    from . import relative
    return collect(events, {"u": helpers.FACTOR * events.x + SHIFT + relative.MORE})
"""


def test_imports_within_process_work_on_workers_without_the_folder(study, client, pool):
    code = study.folder / "code"
    for factor, executor in [(2, client), (4, client), (8, pool)]:
        (code / "corrections").mkdir(parents=True)
        (code / "own.py").write_text(LATE)
        (code / "helpers.py").write_text(f"FACTOR = {factor}")
        (code / "relative.py").write_text("MORE = 0.25")
        (code / "corrections" / "muons.py").write_text("from corrections.constants import SHIFT")
        (code / "corrections" / "constants.py").write_text("SHIFT = 0.5")
        analysis = study.analysis(executor, processor="code/own.py:process", features=None, cuts=None)
        analysis.extraction.plan(analysis.inputs.simulated[0])  # loads the processor
        shutil.rmtree(code)
        values = analysis.inputs.prediction.nominal()["simulation"].values[:, 0]
        np.testing.assert_allclose(values, factor * study.x + 0.75, rtol=1e-6)


def test_equal_blocks_are_separate_tasks(client):
    assert len(set(dict(map_blocks(client, os.urandom, [8] * 4)).values())) == 4


def test_a_worker_s_error_is_one_line(study, client):
    with pytest.raises(hepgof.HepgofError, match=r"^\S+: in 'z': there is no branch 'z'.*$"):
        study.analysis(client, features="z").extract()


def test_a_worker_killed_during_extraction(study, keys, client):
    marker = study.folder / "killed"
    there = study.analysis(client, **keys, processor_options={"marker": str(marker)})
    np.testing.assert_array_equal(
        there.inputs.reference.source[0].events.values[:, 0], 2 * study.x[study.passing]
    )
    assert marker.exists()


def test_a_worker_killed_during_toys(study, client):
    reference, method = hepgof.Reference(study.x, expected=200), hepgof.KolmogorovSmirnov()
    killed = []

    def kill_one(done, total):
        if not killed:
            busy = max(client.processing().items(), key=lambda item: len(item[1]))[0]
            killed.append(client.run(os.getpid, workers=[busy])[busy])
            os.kill(killed[0], signal.SIGKILL)

    there = hepgof.calibrate(reference, method, toys=3000, rng=1, executor=client, progress=kill_one)
    here = hepgof.calibrate(reference, method, toys=3000, rng=1)
    np.testing.assert_allclose(there.null_distribution, here.null_distribution, rtol=1e-6)


def test_a_broken_pool_is_one_line():
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, context) as pool,
        pytest.raises(hepgof.HepgofError, match="worker process died"),
    ):
        list(map_blocks(pool, os._exit, [1]))
