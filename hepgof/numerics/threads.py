"""How many threads to use, and how they share a machine with other jobs. It never imports torch itself.

torch's threads wait for each other by spinning. That is fastest while each has a core. Where one of them has
to queue for its core, the others spin through their own turns, and every small operation takes milliseconds.
"""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

# The cores of a job under Slurm, Grid Engine, LSF, PBS Pro and Torque.
# HTCondor sets OMP_NUM_THREADS, which the libraries follow by themselves.
_SLOTS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NSLOTS", "LSB_DJOB_NUMPROC", "NCPUS", "PBS_NUM_PPN")
_WINDOW = 0.15  # seconds over which the load is measured; the system counts it in hundredths
_MISSING = 0.25  # of a core, that other jobs may take before threads stop spinning


def cores() -> int:
    """How many cores this process may use: the least of its affinity, its quota and its batch slot."""
    return math.ceil(min(len(_affinity()), _own_quota(), *map(_stated, _SLOTS)))


def _stated(variable: str) -> float:
    text = os.environ.get(variable, "").partition(",")[0]
    return (text.isdecimal() and int(text)) or math.inf


def quota(root: Path, groups: str) -> float:
    """The cores that cgroups mounted at `root` allow a process whose /proc/self/cgroup reads `groups`."""
    limits = [math.inf]
    for line in groups.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu/{}/cpu.cfs_quota_us", "cpu/{}/cpu.cfs_period_us") if controllers else ("{}/cpu.max",)
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # no such level here, or "max"
                allowed, period = " ".join((root / name.format(folder)).read_text() for name in names).split()
                limits.append(int(allowed) / int(period))
    return min(limit for limit in limits if limit > 0)


@cache
def _own_quota() -> float:
    groups = Path("/proc/self/cgroup")
    return quota(Path("/sys/fs/cgroup"), groups.read_text()) if groups.exists() else math.inf


def _affinity() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


class Load:
    """The cores that were idle or this process's own, between the last two looks."""

    def __init__(self) -> None:
        self.last, self.known = self._clocks(), math.inf

    def free(self) -> float:
        """Infinite until it has been measured."""
        if time.monotonic() - self.last[0] >= _WINDOW:
            before, self.last = self.last, self._clocks()
            self.known = (self.last[1] - before[1]) / max(self.last[0] - before[0], _WINDOW)
        return self.known

    def crowds(self, threads: int) -> bool:
        """Whether so many threads would queue for their cores."""
        return self.free() < threads - _MISSING

    @staticmethod
    def _clocks() -> tuple[float, float]:
        own = _affinity()
        idle = sum(times.idle for k, times in enumerate(psutil.cpu_times(percpu=True)) if k in own)
        return time.monotonic(), idle + time.process_time()


_load = Load()
_lock = threading.Lock()
_restore = ExitStack()  # the settings are the process's, so the last thread to leave puts them back
_inside = 0


@contextmanager
def fair_share() -> Iterator[None]:
    """Keep the numerical libraries to `cores`, and out of other jobs' way. Their settings are put back."""
    global _inside
    torch, most = sys.modules.get("torch"), cores()
    threads = torch.get_num_threads() if torch else 1  # each thread has its own number
    with _lock:
        if not _inside:
            _limit_numpy(most)
            _start_watching(min(threads, most))
        _inside += 1
    try:
        if torch and threads > most:
            torch.set_num_threads(most)
        yield
    finally:
        if torch and threads > most:
            torch.set_num_threads(threads)
        with _lock:
            _inside -= 1
            if not _inside:
                _restore.close()


@contextmanager
def serial_numpy() -> Iterator[None]:
    """Keep numpy and scipy to one thread. Between torch's calls, their idle threads would take its cores."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield


def map_threads[T, U](function: Callable[[T], U], items: Sequence[T], most: int) -> Iterator[U]:
    """The function of each item, in order, on at most so many threads. It should release the GIL."""
    if (threads := int(min(cores(), _stated("OMP_NUM_THREADS"), len(items), most))) < 2:
        yield from map(function, items)
        return
    with serial_numpy(), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)


def _limit_numpy(most: int) -> None:
    for library in _libraries().select(user_api="blas").lib_controllers:
        wanted = min(threads := library.num_threads, most)
        if (wanted := 1 if wanted > 1 and _load.crowds(wanted) else wanted) < threads:
            _restore.callback(library.set_num_threads, threads)
            library.set_num_threads(wanted)


def _start_watching(threads: int) -> None:
    if threads > 1 and (runtimes := _libraries().select(prefix="libgomp").lib_controllers):
        done = threading.Event()
        watcher = threading.Thread(target=_watch, args=(runtimes, threads, done), daemon=True)
        watcher.start()
        _restore.callback(watcher.join)
        _restore.callback(done.set)


def _watch(runtimes: Sequence[Any], threads: int, done: threading.Event) -> None:
    """Make OpenMP's threads sleep instead of spin, whenever the machine is crowded.

    GNU OpenMP reads its policy only when it is loaded. But it spins 100 times, not 300,000, while it has more
    threads than cores (its manual, under GOMP_SPINCOUNT), and a team that is left idle brings that about.
    The threads that compute are the same, so the results are too.
    """
    while not done.is_set():
        if not _load.crowds(threads):
            done.wait(_WINDOW)
            continue
        with ThreadPoolExecutor(1) as leader:  # its teams end with it
            for gomp in (runtime.dynlib for runtime in runtimes):
                team = gomp.omp_get_thread_num, None, gomp.omp_get_num_procs(), 0
                leader.submit(gomp.GOMP_parallel, *team).result()
            while not done.wait(_WINDOW) and _load.crowds(threads):
                pass


def _libraries() -> ThreadpoolController:
    """The thread pools that are loaded, found again after any import."""
    return _found(len(sys.modules))


@lru_cache(maxsize=1)
def _found(modules: int) -> ThreadpoolController:
    return ThreadpoolController()
