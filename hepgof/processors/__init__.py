"""Events out of ntuples: `collect` for your own coffea processor, and the processor that configs use."""

from hepgof.processors.collected import Collected
from hepgof.processors.collection import collect

__all__ = ["Collected", "collect"]
