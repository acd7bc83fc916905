# The example's script writes the ntuples, and beside them a copy of this file for the chosen size.
title: Chargino pairs in eight dimensions
data: ntuples/data.root
simulation: ntuples/simulation.root
processor: ../../processors/susy.py:Susy
expected: 5000
