# The example's script writes the ntuples, and beside them a copy of this file.
title: Dimuon search in five features
processor: ../../processors/dimuon.py:Dimuon
processor_options: {min_pt: 20, max_eta: 2.4, min_mass: 60}

data: ntuples/data.root
simulation: ntuples/simulation.root
expected: 20000

features: [pt1, pt2, eta1, eta2, delta_phi]
spectators: [mass]

define:
  muon_scale: "0.003 * (abs(Muon_eta) < 1.2 ? 1 : 3)"  # three times larger in the endcaps

nuisances:
  - {name: luminosity, norm: 0.025}
  - name: muon_scale
    up: {shift: {Muon_pt: Muon_pt * exp(muon_scale)}}
    down: {shift: {Muon_pt: Muon_pt * exp(-muon_scale)}}

toys: 1000
