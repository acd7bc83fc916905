"""Where the torch stage runs, and how much it may hold there."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from hepgof.errors import HepgofError

PANEL = 128  # columns in each product, where a triangle is computed in parts
_CPU_WORKSPACE = 2**30  # bytes for one batch of toys
_CPU_BASIS = 2**32  # bytes of one method's basis that are kept; the rest is computed again on each pass


def check_device(name: str) -> None:
    """Refuse a name that is no device."""
    kind, _, index = str(name).partition(":")
    if name not in ("auto", "cpu") and not (kind == "cuda" and (name == kind or index.isdigit())):
        raise HepgofError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}")


def find_device(name: str) -> torch.device:
    """The device of that name on this machine. 'auto' is a GPU if there is one."""
    check_device(name)
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    device = torch.device(name if name != "auto" else "cuda" if gpus else "cpu")
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise HepgofError(
            f"device={name!r} was asked for, but torch finds {gpus} GPUs here; use 'cpu' or 'auto'"
        )
    return device


def workspace(device: torch.device) -> int:
    """Bytes that one batch of toys may take."""
    return (
        _CPU_WORKSPACE if device.type == "cpu" else torch.cuda.get_device_properties(device).total_memory // 6
    )


def basis_memory(device: torch.device) -> int:
    """Bytes that a method may keep between batches."""
    return _CPU_BASIS if device.type == "cpu" else torch.cuda.get_device_properties(device).total_memory // 4


def block_elements(device: torch.device) -> int:
    """The size of a temporary array: one that stays in a CPU's cache, or one that fills a GPU."""
    return 2**18 if device.type == "cpu" else 2**26


@contextmanager
def serial_numpy() -> Iterator[None]:
    """Keep numpy and scipy to one thread. Between torch's calls, their idle threads would take its cores."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def empty(shape: tuple[int, int], device: torch.device) -> torch.Tensor:
    """A large float32 array. On a CPU numpy makes it, because numpy asks for huge pages."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty(shape, np.float32))
    return torch.empty(shape, dtype=torch.float32, device=device)


def tensor(values: Any, device: torch.device, dtype: torch.dtype = torch.float64) -> torch.Tensor:
    """An array on the device. On a CPU it shares the array's memory where it can."""
    if not getattr(getattr(values, "flags", None), "writeable", True):
        values = values.copy()
    return torch.as_tensor(values, dtype=dtype, device=device)
