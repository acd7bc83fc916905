"""Goodness of fit for LHC data: do the data agree with the prediction, and where do they not?"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each public name and its module. They load on first use, so that `hepgof --help` imports no numerics.
_PUBLIC = {
    "HepgofError": "errors",
    "Sample": "inputs.sample",
    "Process": "inputs.sample",
    "Reference": "inputs.reference",
    "Nuisance": "inputs.nuisance",
    "GaussianConstraint": "inputs.constraints",
    "LogNormalConstraint": "inputs.constraints",
    "PoissonConstraint": "inputs.constraints",
    "ControlRegion": "inputs.constraints",
    "CostConstraint": "inputs.constraints",
    "Histogram": "inputs.histogram",
    "BinnedFunction": "model.histograms.function",
    "DataBackground": "inputs.background",
    "Datacard": "model.histograms.datacard",
    "read_datacard": "io.datacard",
    "Measurement": "inputs.measurement",
    "read_measurement": "io.measurements",
    "unfolded_test": "inference.unfolded",
    "Parametric": "distributions.parametric",
    "Pearson": "classical.binned",
    "Deviance": "classical.binned",
    "KolmogorovSmirnov": "classical.edf",
    "CramerVonMises": "classical.edf",
    "AndersonDarling": "classical.edf",
    "Moran": "classical.spacings",
    "RPS": "classical.spacings",
    "C2ST": "classical.c2st",
    "KernelNPLM": "search.kernels.kernel",
    "FeatureNPLM": "search.kernels.kernel",
    "FineNPLM": "search.kernels.kernel",
    "LocalScan": "search.scans.scan",
    "TailScan": "search.scans.scan",
    "SubspaceScan": "search.subspaces.scan",
    "ObjectScan": "search.scans.objects",
    "Correlations": "search.correlations",
    "PublishedNPLM": "search.kernels.published",
    "NeuralNPLM": "search.networks.neural",
    "select_network": "studies.selection",
    "Calibration": "inference.calibration",
    "calibrate": "inference.calibration",
    "goodness_of_fit": "inference.calibration",
    "Result": "inference.result",
    "sensitivity": "studies.sensitivity",
    "closure": "studies.closure",
    "Monitor": "monitoring.monitor",
    "GeneratorValidator": "studies.generators",
    "explain": "studies.explain",
    "diagnose": "studies.diagnosis",
    "masked": "model.masking",
    "to_workspace": "studies.workspace",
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
