"""Products in full single precision, whatever the user has told torch. It never imports torch itself."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

_lock = threading.Lock()
_restore = ExitStack()  # the settings are the process's, so the last thread to leave puts them back
_inside = 0


@contextmanager
def full_precision() -> Iterator[None]:
    """Switch off TF32, bfloat16 products and autocast, and leave them as they were.

    A kernel's basis is the difference of large numbers, which 10 bits turn into a t in the millions.
    """
    global _inside
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    with _lock:
        if not _inside:
            _require_ieee(torch)
        _inside += 1
    try:
        with ExitStack() as stack:
            for kind in ("cpu", "cuda"):
                if torch.is_autocast_enabled(kind):
                    stack.enter_context(torch.autocast(kind, enabled=False))
            yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                _restore.close()


def _require_ieee(torch: Any) -> None:
    """torch has an old switch and a new one for each back end, and refuses products if the two disagree."""
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    if all(backend.fp32_precision in ("none", "ieee") for backend in backends):
        return
    for backend in backends:
        _restore.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
    with suppress(RuntimeError):  # the user set only the new ones
        _restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for backend in backends:
        backend.fp32_precision = "ieee"
