"""A second device for a machine without one. Its tensors are in the CPU's memory, and marked."""

from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda:0")
WAITS = {
    "item",
    "tolist",
    "cpu",
    "nonzero",
    "argwhere",
    "unique",
    "bincount",
    "__bool__",
    "__int__",
    "__float__",
}
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm"}


def marked(value):
    return isinstance(value, torch.Tensor) and "on_gpu" in vars(value)


class EmulatedGPU(TorchFunctionMode):
    """It refuses what CUDA refuses, counts the waits, and follows torch's switch for TF32.

    Args:
        largest: Bytes beyond which one tensor runs out of memory.
        faulty: Products are rounded whatever the switch says.
    """

    def __init__(self, memory=2**33, largest=np.inf, faulty=False):
        super().__init__()
        self.memory, self.largest, self.faulty, self.calls = memory, largest, faulty, Counter()

    @property
    def waits(self):
        return sum(self.calls[name] for name in WAITS)

    def __enter__(self):
        self.patches = ExitStack()
        answers = {
            "is_available": True,
            "device_count": 1,
            "_lazy_init": None,
            "mem_get_info": (self.memory,) * 2,
        }
        for name, answer in (answers | {"memory_reserved": 0, "memory_allocated": 0}).items():
            self.patches.enter_context(patch.object(torch.cuda, name, lambda *_, answer=answer: answer))
        return super().__enter__()

    def __exit__(self, *error):
        self.patches.close()
        return super().__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        leaves = tree_leaves([args, kwargs])
        here, sent = any(map(marked, leaves)), str(kwargs.get("device")).startswith("cuda")
        if name == "__get__" and here and function.__self__.__name__ == "device":
            return GPU
        if not (here or sent):
            return function(*args, **kwargs)
        self.calls[name] += 1
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU is no numpy array")
        indexing = name in ("__getitem__", "__setitem__")
        for value in (args[:1] if indexing else leaves) if here and name != "copy_" else ():
            if isinstance(value, np.ndarray | torch.Tensor) and value.ndim and not marked(value):
                raise RuntimeError(f"{name} has arguments on two devices")
        if name in PRODUCTS and (self.faulty or torch.backends.cuda.matmul.fp32_precision == "tf32"):
            args = [part.half().float() if part.dtype == torch.float32 else part for part in args]
        result = function(*args, **kwargs | ({"device": "cpu"} if sent else {}))
        if name == "cpu" or (sent and name == "as_tensor" and not here):
            result = result.clone()
        for value in (
            tree_leaves(list(result) if isinstance(result, tuple) else result) if name != "cpu" else ()
        ):
            if isinstance(value, torch.Tensor):
                if value._base is None and value.nbytes > self.largest:
                    raise torch.OutOfMemoryError(f"{name} needs {value.nbytes} bytes")
                value.on_gpu = True
        return result
