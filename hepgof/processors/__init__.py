"""Events out of ntuples: `collect` for your own coffea processor, and the processor that configs use."""

from hepgof.processors.collection import Collected, collect

__all__ = ["Collected", "collect"]
