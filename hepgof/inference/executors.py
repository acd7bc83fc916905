"""Blocks of toys on the workers of a dask Client or a concurrent.futures executor."""

import os
import sys
from collections.abc import Callable, Generator, Sequence
from concurrent import futures
from functools import lru_cache
from typing import Any

from hepgof.errors import HepgofError


def map_blocks(
    executor: Any, job: Callable[[range], Any], blocks: Sequence[range], on_gpu: bool = False
) -> Generator[tuple[int, Any], None, None]:
    """(k, job(blocks[k])) for every block, as they finish."""
    import cloudpickle

    payload, driver = cloudpickle.dumps(job), os.getpid()
    if isinstance(executor, futures.Executor):
        tasks = {executor.submit(_run, payload, block, driver): k for k, block in enumerate(blocks)}
        finished: Any = futures.as_completed(tasks)
    elif hasattr(executor, "scheduler_info"):
        import distributed

        shared = executor.submit(bytes, payload, pure=False)  # a task, so that it survives a lost worker
        tasks = {executor.submit(_run, shared, block, driver, pure=False): k for k, block in enumerate(blocks)}
        finished = distributed.as_completed(tasks, loop=executor.loop)
    else:
        raise HepgofError(f"executor must be a dask Client or a concurrent.futures executor, not {executor!r}")
    try:
        for task in finished:
            yield tasks[task], task.result()
    finally:
        for task in tasks:
            task.cancel()


@lru_cache(maxsize=1)
def _load(payload: bytes) -> Callable[[range], Any]:
    """A worker builds the job's caches once, for all its blocks."""
    import cloudpickle

    return cloudpickle.loads(payload)


def _run(payload: bytes, block: range, driver: int) -> Any:
    job = _load(payload)
    if os.getpid() != driver:  # the workers are the parallelism, so each task gets one thread
        from threadpoolctl import threadpool_limits

        threadpool_limits(1)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
    return job(block)
