"""Threads keep to the cores that a job was given, and sleep while other jobs need them."""

import math
import os
import subprocess
import sys
import threading
import time

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from hepgof.numerics import threads

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs affinities and GNU OpenMP")
two_cores = pytest.mark.skipif(threads.cores() < 2, reason="it needs two cores")


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with threadpool_limits(2, "blas"):
        yield
    torch.set_num_threads(before)


def settings():
    blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    return torch.get_num_threads(), blas


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        (
            "3:cpuset:/x\n2:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": 3000, "cpu/cpu.cfs_period_us": 1000},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1000}, math.inf),
    ],
)
def test_the_quota_is_the_least_of_a_group_and_its_parents(tmp_path, groups, files, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert threads.quota(tmp_path, groups) == cores


@two_cores
@pytest.mark.parametrize("variable", ["SLURM_CPUS_PER_TASK", "NSLOTS"])
def test_a_slot_limits_the_threads_and_the_settings_come_back(two_threads, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    with pytest.raises(ZeroDivisionError), threads.fair_share(), threads.fair_share():
        inside = settings()
        raise ZeroDivisionError
    assert (inside, settings()) == ((1, {1}), (2, {2}))


@linux
def test_the_affinity_limits_the_cores():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        assert threads.cores() == 1
    finally:
        os.sched_setaffinity(0, before)


@linux
@two_cores
def test_threads_stop_spinning_beside_other_jobs(two_threads):
    def wasted():
        """The CPU time that other threads take while this one pauses between its operations."""
        x, start = torch.ones(100_000), time.process_time() - time.thread_time()
        for _ in range(50):
            x += 1
            time.sleep(0.004)
        return time.process_time() - time.thread_time() - start

    before, own = os.sched_getaffinity(0), sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, own)
    jobs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in own]
    try:
        spinning, running = wasted(), threading.active_count()
        if spinning < 0.02:
            pytest.skip("this OpenMP hardly spins")
        with threads.fair_share():
            time.sleep(0.4)
            assert torch.get_num_threads() == 2
            assert wasted() < spinning / 3
        assert threading.active_count() == running
    finally:
        os.sched_setaffinity(0, before)
        for job in jobs:
            job.kill()
            job.wait()
