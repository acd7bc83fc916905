"""An analysis config and its steps."""

from hepgof.analysis.steps import Analysis, load_reference

__all__ = ["Analysis", "load_reference"]
