"""The methods that run when the user names none."""

from typing import Any

from hepgof.inputs.reference import Reference, is_histogram
from hepgof.method import Method
from hepgof.model.build import build_model


def recommended_methods(reference: Reference) -> tuple[Method, ...]:
    """G² for histograms. For events: joint kernels, two scans and, among several, each feature alone."""
    if reference.binned:
        return _binned()
    from hepgof.search.kernels.kernel import FeatureNPLM, KernelNPLM
    from hepgof.search.scans.scan import LocalScan, TailScan

    return (KernelNPLM(), LocalScan(), TailScan(), *([FeatureNPLM()] if reference.dimension > 1 else []))


def card_methods(reference: Reference) -> tuple[Method, ...]:
    """For a datacard or a workspace in a command: G², and a scan unless every region is a single count."""
    layout = build_model(reference, 0).bins().regions
    if len(layout) == len(layout.parts):
        return _binned()
    from hepgof.search.scans.scan import LocalScan

    return (*_binned(), LocalScan())


def suited_to(data: Any, reference: Reference, methods: tuple[Method, ...]) -> tuple[Method, ...]:
    """These methods, unless they are the recommended ones for events and the data come as a histogram."""
    if not is_histogram(data) or any(method.binned for method in methods):
        return methods
    return _binned() if methods == recommended_methods(reference) else methods


def _binned() -> tuple[Method, ...]:
    from hepgof.classical.binned import Deviance

    return (Deviance(),)
