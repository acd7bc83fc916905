"""The methods that run when the user names none."""

from hepgof.method import Method
from hepgof.model.reference import Reference


def recommended_methods(reference: Reference) -> tuple[Method, ...]:
    """G² for histograms, and NPLM for events."""
    if reference.kind == "histogram":
        from hepgof.classical.binned import Deviance

        return (Deviance(),)
    from hepgof.nplm.kernel import KernelNPLM

    return (KernelNPLM(),)
