"""Two leptons and missing momentum: the eight low-level features of the UCI SUSY data set."""

from typing import Any

import awkward as ak

from .objects import ObjectProcessor, leading, missing


class Susy(ObjectProcessor):
    """pT, η and φ of each lepton, then the missing momentum and its φ."""

    def select(self, events: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        leptons = self.objects(events, "Lepton")
        return leading(leptons, "lepton1", "lepton2") | missing(events), {"two leptons": ak.num(leptons) == 2}
