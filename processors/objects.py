"""Leptons and jets from flat branches, for the SUSY and heavy Higgs processors."""

from dataclasses import dataclass
from typing import Any

import awkward as ak
from coffea.processor import ProcessorABC

from hepgof.processors import Collected, collect

_MAX_ETA = {"Lepton": 2.4, "Jet": 2.5}
_FIELDS = {"Lepton": ("pt", "eta", "phi"), "Jet": ("pt", "eta", "phi", "btag")}


@dataclass
class ObjectProcessor(ProcessorABC):
    """A selection on Lepton_*, Jet_* and MET_* branches, whose objects are stored hardest first.

    Args:
        min_pt: For leptons and jets, in GeV.
        preselected: Apply no cut to the objects. The UCI files need this, since their features are scaled.
    """

    min_pt: float = 20.0
    preselected: bool = False

    def select(self, events: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Each feature, and each cut's mask."""
        raise NotImplementedError

    def process(self, events: Any) -> Collected:
        columns, cuts = self.select(events)
        return collect(events, columns, selection=cuts)

    def postprocess(self, accumulator: Any) -> None:
        pass

    def objects(self, events: Any, kind: str) -> ak.Array:
        """The leptons or jets within the acceptance."""
        found = ak.zip({field: events[f"{kind}_{field}"] for field in _FIELDS[kind]})
        return (
            found if self.preselected else found[(found.pt > self.min_pt) & (abs(found.eta) < _MAX_ETA[kind])]
        )


def leading(objects: ak.Array, *names: str) -> dict[str, ak.Array]:
    """Every field of the first objects, one for each name; None in events that have too few."""
    padded = ak.pad_none(objects, len(names))
    return {
        f"{name}_{field}": padded[:, k][field] for k, name in enumerate(names) for field in objects.fields
    }


def missing(events: Any) -> dict[str, ak.Array]:
    """The missing transverse momentum."""
    return {"met": events["MET_pt"], "met_phi": events["MET_phi"]}
