"""--workers and --scheduler."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from hepgof.errors import HepgofError

Workers = Annotated[
    int | None, typer.Option(min=1, help="Start a local dask cluster of this many processes.")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use a running dask scheduler.")]


@contextmanager
def connect(workers: int | None, scheduler: str | None) -> Iterator[Any]:
    """A dask Client for either option, and None for neither."""
    if workers is None and scheduler is None:
        yield None
        return
    if workers is not None and scheduler is not None:
        raise HepgofError("give --workers or --scheduler, not both")
    import distributed

    if scheduler is not None:
        try:
            client = distributed.Client(scheduler, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise HepgofError(f"cannot connect to the dask scheduler at {scheduler}: {error}") from error
        with client:
            yield client
        return
    with (
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            memory_limit=0,  # an equal share would kill workers that each hold the whole reference
            silence_logs=logging.CRITICAL,  # a task's error comes back as one line
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client
