"""Blocks of work, here or on the workers of a dask Client or a concurrent.futures executor."""

import ctypes
import os
import platform
import socket
import sys
import threading
import uuid
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hepgof.errors import HepgofError

GPU_RESOURCE = "GPU"
_DIED = "probably for lack of memory; use fewer workers, or give each more memory"
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the numbers of these settings in glibc's malloc.h
_LARGEST_REUSED = 2**25  # bytes: as far as glibc raises the second by itself, with the first at twice that
_held = threading.local()  # a worker thread's current job, with the caches that it has built


class Delegate(ABC):
    """An executor that decides for itself how blocks are run."""

    @abstractmethod
    def map_blocks(self, job: Any, blocks: Sequence[Any], on_gpu: bool) -> Iterator[tuple[int, Any]]:
        """As the function of this name."""


class Recurring:
    """A job for several calls of `map_blocks`. Workers keep it, with its caches, from one to the next."""

    def __init__(self, job: Callable[[Any], Any]) -> None:
        self.job = job

    def __call__(self, block: Any) -> Any:
        return self.job(block)

    @cached_property
    def packed(self) -> tuple[bytes, "_Token"]:
        """What goes to the workers."""
        return _packed(self.job)


def map_blocks(
    executor: Any, job: Callable[[Any], Any], blocks: Sequence[Any], on_gpu: bool = False
) -> Iterator[tuple[int, Any]]:
    """(k, job(blocks[k])) for every block, once each, as they finish. The job goes to each worker once."""
    if executor is None:
        return ((k, job(block)) for k, block in enumerate(blocks))
    if isinstance(executor, Delegate):
        return executor.map_blocks(job, blocks, on_gpu)
    if isinstance(executor, futures.Executor):
        return _on_pool(executor, job, blocks)
    if hasattr(executor, "scheduler_info"):
        return _on_cluster(executor, job, blocks, on_gpu)
    raise HepgofError(f"executor must be a dask Client or a concurrent.futures executor, not {executor!r}")


def _on_pool(pool: futures.Executor, job: Any, blocks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """A pool cannot address its workers, so the job goes with the first tasks, and again on request."""
    payload, token = _packed(job)
    workers = getattr(pool, "_max_workers", None) or os.cpu_count() or 1
    waiting = deque((k, k < workers) for k in range(len(blocks)))
    running: dict[futures.Future[Any], int] = {}
    try:
        while waiting or running:
            while waiting and len(running) < 2 * workers:
                k, with_job = waiting.popleft()
                running[pool.submit(_run, token, payload if with_job else None, blocks[k])] = k
            for task in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                k = running.pop(task)
                if isinstance(task.result(), _NeedsJob):
                    waiting.appendleft((k, True))
                else:
                    yield k, task.result()
    except futures.BrokenExecutor as error:
        raise HepgofError(f"a worker process died, {_DIED}") from error
    finally:
        for task in running:
            task.cancel()


def _on_cluster(client: Any, job: Any, blocks: Sequence[Any], on_gpu: bool) -> Iterator[tuple[int, Any]]:
    import distributed

    payload, token = _packed(job)
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if on_gpu else ()
    declared = any(GPU_RESOURCE in worker["resources"] for worker in workers)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(bytes, payload, pure=False)  # a task, not scattered: it outlives its worker
        options = {"pure": False, "resources": {GPU_RESOURCE: 1} if declared else None}
        running = {client.submit(_run, token, shared, block, **options): k for k, block in enumerate(blocks)}
    try:
        for task in distributed.as_completed(list(running), loop=client.loop):
            yield running.pop(task), task.result()
    except distributed.KilledWorker as error:
        raise HepgofError(f"one task killed several workers in turn, {_DIED}") from error
    except futures.CancelledError as error:
        raise HepgofError(
            f"the cluster cancelled the work; is its scheduler still running? ({error})"
        ) from error
    finally:
        if client.status == "running":
            client.cancel(list(running))


@dataclass(frozen=True)
class _Token:
    """Names a job, and the process that it came from."""

    job: str
    driver: tuple[str, int]


class _NeedsJob:
    """A worker's answer to a task whose job it has not been sent."""


def _process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _packed(job: Any) -> tuple[bytes, _Token]:
    import cloudpickle

    if isinstance(job, Recurring):
        return job.packed
    return cloudpickle.dumps(job), _Token(uuid.uuid4().hex, _process())


def _run(token: _Token, payload: bytes | None, block: Any) -> Any:
    if getattr(_held, "token", None) != token:
        if payload is None:
            return _NeedsJob()
        import cloudpickle

        _held.token = _held.job = None
        _held.job = cloudpickle.loads(payload)
        _held.token = token
        if token.driver != _process():
            _use_one_thread()
            _reuse_memory()
    return _held.job(block)


def _use_one_thread() -> None:
    """The workers are the parallelism. The variables reach the libraries that are not loaded yet."""
    from threadpoolctl import threadpool_limits

    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _reuse_memory() -> None:
    """Let a worker keep freed blocks, as other processes do.

    dask starts its workers with MALLOC_TRIM_THRESHOLD_. Then glibc maps every temporary array anew.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _LARGEST_REUSED)
        mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)
