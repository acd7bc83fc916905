"""Where the torch stage runs, and how much it may hold there."""

from typing import Any

import numpy as np
import torch

from hepgof.errors import HepgofError
from hepgof.numerics.placement import TOYS_ELSEWHERE

PANEL = 128  # columns in each product, where a triangle is computed in parts
WORKSPACE = 2**30  # bytes for one batch of toys on a CPU, for which methods state their batch's size
_CPU_BASIS = 2**32  # bytes of one method's basis that are kept; the rest is computed again on each pass
_KEPT = 0.4  # the share of a GPU's free memory for all methods' bases together; batches get as much
_GPU_OVERHEAD = 3  # a GPU also holds the numbers that draw a toy, and each toy's weights twice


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
        if TOYS_ELSEWHERE.get():
            return torch.device("cpu")
        raise HepgofError(
            f"device={name!r} was asked for, but torch finds {gpus} GPUs here; use 'cpu' or 'auto'"
        )
    return device


def batch_factor(device: torch.device) -> int:
    """How many of a CPU's batches fit on the device at once."""
    return 1 if device.type == "cpu" else max(1, int(_KEPT * _budget(device)) // (_GPU_OVERHEAD * WORKSPACE))


def basis_memory(device: torch.device) -> int:
    """Bytes that a method may keep between batches. On a GPU, that is what the others have left."""
    if device.type == "cpu":
        return _CPU_BASIS
    return max(0, int(2 * _KEPT * _budget(device)) - torch.cuda.memory_allocated(device)) // 2


def _budget(device: torch.device) -> int:
    """The GPU's memory that other processes leave to this one."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)


def block_elements(device: torch.device) -> int:
    """The size of a temporary array: one that stays in a CPU's cache, or one that fills a GPU."""
    return 2**18 if device.type == "cpu" else 2**26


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
