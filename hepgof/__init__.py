"""Goodness of fit for LHC data: do the data agree with the prediction, and where do they not?"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each public name and its module. They load on first use, so that `hepgof --help` imports no numerics.
_PUBLIC = {
    "HepgofError": "errors",
    "Sample": "model.sample",
    "Process": "model.sample",
    "Reference": "model.reference",
    "Nuisance": "model.nuisance",
    "GaussianConstraint": "model.constraints",
    "LogNormalConstraint": "model.constraints",
    "PoissonConstraint": "model.constraints",
    "ControlRegion": "model.constraints",
    "CostConstraint": "model.constraints",
    "Histogram": "model.histogram",
    "BinnedFunction": "model.function",
    "Parametric": "model.parametric",
    "Pearson": "classical.binned",
    "Deviance": "classical.binned",
    "KolmogorovSmirnov": "classical.edf",
    "CramerVonMises": "classical.edf",
    "AndersonDarling": "classical.edf",
    "Moran": "classical.spacings",
    "RPS": "classical.spacings",
    "C2ST": "classical.c2st",
    "KernelNPLM": "nplm.kernel",
    "FeatureNPLM": "nplm.kernel",
    "LocalScan": "nplm.scan",
    "TailScan": "nplm.scan",
    "PublishedNPLM": "nplm.published",
    "NeuralNPLM": "nplm.neural",
    "select_network": "inference.selection",
    "Calibration": "inference.calibration",
    "calibrate": "inference.calibration",
    "goodness_of_fit": "inference.calibration",
    "Result": "inference.result",
    "sensitivity": "inference.sensitivity",
    "closure": "inference.closure",
    "Monitor": "inference.monitoring",
    "GeneratorValidator": "inference.generators",
    "explain": "inference.explain",
}
__all__ = sorted(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name in ("analysis", "processors", "report"):
        return import_module(f"hepgof.{name}")
    if name not in _PUBLIC:
        raise AttributeError(f"module 'hepgof' has no attribute {name!r}")
    return getattr(import_module(f"hepgof.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
