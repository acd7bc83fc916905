"""One lepton, missing momentum and four jets: the 21 low-level features of the UCI HIGGS data set."""

from typing import Any

import awkward as ak

from .objects import ObjectProcessor, leading, missing


class HeavyHiggs(ObjectProcessor):
    """The lepton's pT, η and φ; the missing momentum and its φ; pT, η, φ and b-tag of four jets."""

    def select(self, events: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        leptons, jets = self.objects(events, "Lepton"), self.objects(events, "Jet")
        cuts = {"one lepton": ak.num(leptons) == 1, "four jets": ak.num(jets) >= 4}
        if not self.preselected:
            cuts["a b-tag"] = ak.any(jets.btag[:, :4] > 0, axis=1)
        return leading(leptons, "lepton") | missing(events) | leading(
            jets, "jet1", "jet2", "jet3", "jet4"
        ), cuts
