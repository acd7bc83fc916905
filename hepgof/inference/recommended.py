"""The methods that run when the user names none."""

from typing import Any

from hepgof.inputs.reference import Reference, is_histogram
from hepgof.method import Method
from hepgof.model.build import build_model

_FEW_FEATURES = 3  # with more, the nearest 2% of pairs are over half as far apart as the nearest quarter
_FIRST_DEFAULT = 4  # methods, which are all that a stored calibration of 0.1.0 has


def recommended_methods(reference: Reference) -> tuple[Method, ...]:
    """G² for histograms. For events, the default search, with the families that suit their features."""
    return _binned() if reference.binned else search_methods(reference)


def search_methods(reference: Reference) -> tuple[Method, ...]:
    """The default search. A histogram has no features of single events, and so gets its first three."""
    from hepgof.search.correlations import Correlations
    from hepgof.search.kernels.kernel import FeatureNPLM, FineNPLM, KernelNPLM
    from hepgof.search.scans.objects import ObjectScan
    from hepgof.search.scans.scan import LocalScan, TailScan
    from hepgof.search.subspaces.scan import SubspaceScan

    several = (FeatureNPLM(), SubspaceScan(), Correlations()) if reference.dimension > 1 else ()
    fine = (FineNPLM(),) if 1 < reference.dimension <= _FEW_FEATURES else ()
    named = reference.has_objects
    objects = (ObjectScan(optional=not all(named)),) if any(named) else ()
    return KernelNPLM(), LocalScan(), TailScan(), *several, *fine, *objects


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
    recommended = recommended_methods(reference)
    return _binned() if methods in (recommended, recommended[:_FIRST_DEFAULT]) else methods


def _binned() -> tuple[Method, ...]:
    from hepgof.classical.binned import Deviance

    return (Deviance(),)
