"""Type aliases."""

from collections.abc import Callable
from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
type Progress = Callable[[int, int], None]  # called with (done, total)
