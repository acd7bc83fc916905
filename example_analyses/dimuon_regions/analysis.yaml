# The example's script writes the ntuples, and beside them a copy of this file.
title: Dimuon search in several regions
data: ntuples/data.root
simulation:
  Drell-Yan: {files: ntuples/simulation.root, weight: weight}

define:
  mass: pair_mass(Muon_pt[0], Muon_eta[0], Muon_phi[0], Muon_pt[1], Muon_eta[1], Muon_phi[1])
  in_barrel: sum(abs(Muon_eta) < 1.2)
  same_sign: Muon_charge[0] == Muon_charge[1]
  muon_scale: "0.003 * (abs(Muon_eta) < 1.2 ? 1 : 3)"  # three times larger in the endcaps

preselection: [min(Muon_pt) > 20, max(abs(Muon_eta)) < 2.4, mass > 60]
cuts: {opposite sign: not same_sign}
features: {mass: mass, leading_pt: max(Muon_pt)}

regions:
  barrel: {cuts: [mass > 110, in_barrel == 2]}
  overlap: {cuts: [mass > 110, in_barrel == 1]}
  endcaps: {cuts: [mass > 110, in_barrel == 0]}
  Z peak:
    role: control
    cuts: [mass > 80, mass <= 110]
    histogram: {expression: mass, bins: 15, range: [80, 110]}
  low mass:
    role: validation
    cuts: [mass <= 80]
    histogram: {expression: mass, bins: 5, range: [60, 80]}

backgrounds:
  # Unrelated muons have either sign equally often. Drell-Yan pairs with a wrong charge are subtracted.
  combinatorial: {cuts: [same_sign], factor: 1}

nuisances:
  - {name: Drell-Yan rate, norm: 0.1, processes: [Drell-Yan], free: true}
  - {name: endcap efficiency, norm: 0.02, regions: [overlap]}
  - {name: endcap efficiency, norm: 0.04, regions: [endcaps]}
  - {name: sign ratio, norm: 0.05, processes: [combinatorial]}
  - name: muon scale
    up: {shift: {Muon_pt: Muon_pt * exp(muon_scale)}}
    down: {shift: {Muon_pt: Muon_pt * exp(-muon_scale)}}

toys: 1000
