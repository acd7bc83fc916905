"""The methods that run when the user names none."""

from hepgof.inputs.reference import Reference
from hepgof.inputs.sample import Sample
from hepgof.method import Method


def recommended_methods(reference: Reference) -> tuple[Method, ...]:
    """G² for histograms. For events: joint kernels, two scans and, among several, each feature alone."""
    if reference.kind == "histogram":
        from hepgof.classical.binned import Deviance

        return (Deviance(),)
    from hepgof.search.kernels.kernel import FeatureNPLM, KernelNPLM
    from hepgof.search.scans.scan import LocalScan, TailScan

    return (KernelNPLM(), LocalScan(), TailScan(), *([FeatureNPLM()] if _dimension(reference) > 1 else []))


def _dimension(reference: Reference) -> int:
    source = reference.source
    if reference.kind == "density":
        from hepgof.distributions.parametric import Parametric

        return len(reference.features or ()) or Parametric.of(source).law.dimension
    return len(reference.features or (source if isinstance(source, Sample) else source[0].events).labels)
