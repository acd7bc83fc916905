# The example's script writes the ntuples, and beside them a copy of this file for the chosen size.
title: A heavy Higgs boson in 21 dimensions
data: ntuples/data.root
simulation: ntuples/simulation.root
processor: ../../processors/heavy_higgs.py:HeavyHiggs
expected: 4000
