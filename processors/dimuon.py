"""The two hardest muons of each event, as in the NPLM papers' dimuon search."""

from dataclasses import dataclass

import awkward as ak
import numpy as np
from coffea.analysis_tools import PackedSelection
from coffea.processor import ProcessorABC

from hepgof.processors import Collected, collect


@dataclass
class Dimuon(ProcessorABC):
    """Gives pt1, pt2, eta1, eta2, delta_phi and mass from the branches Muon_pt, Muon_eta and Muon_phi."""

    min_pt: float = 20.0
    max_eta: float = 2.4
    min_mass: float = 60.0

    def process(self, events: ak.Array) -> Collected:
        muons = ak.zip({"pt": events.Muon_pt, "eta": events.Muon_eta, "phi": events.Muon_phi})
        muons = muons[(muons.pt > self.min_pt) & (abs(muons.eta) < self.max_eta)]
        pair = ak.pad_none(muons[ak.argsort(muons.pt, ascending=False)], 2, clip=True)
        pt, eta, phi = (ak.to_numpy(ak.fill_none(pair[key], np.nan)).astype(float).T for key in pair.fields)
        delta_phi = (phi[0] - phi[1] + np.pi) % (2 * np.pi) - np.pi
        mass = np.sqrt(2 * pt[0] * pt[1] * (np.cosh(eta[0] - eta[1]) - np.cos(delta_phi)))

        selection = PackedSelection()
        selection.add("two muons", ak.num(muons) >= 2)
        selection.add("mass", mass > self.min_mass)
        columns = {"pt1": pt[0], "pt2": pt[1], "eta1": eta[0], "eta2": eta[1], "delta_phi": delta_phi}
        return collect(events, columns | {"mass": mass}, selection=selection)

    def postprocess(self, accumulator: Collected) -> Collected:
        return accumulator
