"""Caches that stay behind when an object travels."""

from functools import cached_property
from typing import Any


class DropsCaches:
    """Copies and pickles leave out the cached properties, which are large or sit on a device."""

    def __getstate__(self) -> dict[str, Any]:
        kind = type(self)
        return {
            k: v for k, v in vars(self).items() if not isinstance(getattr(kind, k, None), cached_property)
        }
