# Written by `hepgof demo`. The data hold a resonance at 250 GeV that the simulation lacks.
title: Dimuon demo
output: .
luminosity: 100  # 1/pb

data: ntuples/data.root
simulation:
  drell_yan:
    files: ntuples/drell_yan_*.root
    cross_section: 24  # pb
    weight: genWeight
    sum_of_weights: {events: genWeight}
  top:
    files: ntuples/top.root
    cross_section: 2
    weight: genWeight
    sum_of_weights: {events: genWeight}

cuts:
  two muons: nMuon >= 2
  acceptance: Muon_pt[1] > 20 && abs(Muon_eta[0]) < 2.4 && abs(Muon_eta[1]) < 2.4

features:
  pt1: Muon_pt[0]
  pt2: Muon_pt[1]
  delta_eta: abs(Muon_eta[0] - Muon_eta[1])
spectators:  # plotted, and withheld from the test
  mass: pair_mass(Muon_pt[0], Muon_eta[0], Muon_phi[0], Muon_pt[1], Muon_eta[1], Muon_phi[1])

nuisances:
  - {name: luminosity, norm: 0.025}
  - {name: top_rate, norm: 0.1, processes: top}
  - name: muon_scale
    up: {shift: {Muon_pt: Muon_pt * 1.005}}
    down: {shift: {Muon_pt: Muon_pt * 0.995}}

toys: 500
