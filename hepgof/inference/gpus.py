"""What the toy loop does about GPUs: larger batches, a check on first use, and workers that can use one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample
from hepgof.model.build import build_model
from hepgof.numerics.placement import elsewhere
from hepgof.numerics.precision import full_precision
from hepgof.numerics.randomness import fixed_stream
from hepgof.numerics.threads import fair_share

_TOLERANCE = 0.05  # in t: what single precision may cost against a fit in double


def room(name: str | None) -> int:
    """How many times a CPU's batch the device of that name holds here. A GPU is checked on its first use."""
    if name in (None, "cpu"):
        return 1
    from hepgof.numerics.device import batch_factor, find_device

    device = find_device(str(name))
    if device.type == "cuda":
        check(str(device))
    return batch_factor(device)


@cache
@full_precision()
def check(name: str) -> None:
    """Refuse a GPU on which a few toys of a small search differ from the CPU's.

    The search has signed weights, a fitted kernel and sums over windows, so it passes through the draws, the
    products and the sparse sums of any other.
    """
    from hepgof.search.kernels.kernel import KernelNPLM
    from hepgof.search.scans.scan import TailScan

    rng = fixed_stream("check of a GPU")
    events = Sample(rng.exponential(size=(3000, 2)), np.where(rng.random(3000) < 0.1, -0.1, 0.1))
    model, found = build_model(Reference(events), 0), []
    for device in ("cpu", name):
        batch = model.draw(range(4), np.empty(0))
        methods = KernelNPLM(2.0, device), TailScan(device)
        found.append(np.hstack([method.freeze(model)(batch).statistic for method in methods]))
    if not np.allclose(found[0], found[1], rtol=0, atol=_TOLERANCE):
        raise HepgofError(
            f"toys on {name!r} differ from the CPU's by up to {np.abs(found[1] - found[0]).max():.3g} in t; "
            "check its driver and any variable that forces TF32, or give the methods device='cpu'"
        )


@contextmanager
def driving(executor: Any, wants_gpu: bool) -> Iterator[None]:
    """While toys go to this executor, its workers may have the GPU that this machine lacks.

    A forked process cannot use CUDA once its parent has, so a pool that forks starts its workers first.
    """
    pool = getattr(executor, "executor", executor)
    context = getattr(pool, "_mp_context", None)
    if wants_gpu and context is not None and context.get_start_method() == "fork" and not pool._processes:
        if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
            raise HepgofError(
                "this process has used a GPU, and workers forked from it cannot; make the pool with "
                "mp_context=multiprocessing.get_context('spawn')"
            )
        pool.submit(int).result()
    with elsewhere(pool is not None), full_precision(), fair_share():
        yield
