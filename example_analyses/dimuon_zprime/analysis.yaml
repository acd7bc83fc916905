# The example's script writes the ntuples, and beside them a copy of this file for the chosen size.
title: A Z' in five dimensions
data: ntuples/data.root
simulation: ntuples/simulation.root
processor: ../../processors/dimuon.py:Dimuon
expected: 4000
features: [pt1, pt2, eta1, eta2, delta_phi]
spectators: [mass]
