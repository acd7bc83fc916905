# The example's script writes the ntuples, and beside them a copy of this file for the chosen size.
title: Expo-1D
data: ntuples/data.root
simulation: ntuples/simulation.root
processor: ../../processors/expo_1d.py:Expo1D
expected: 2000
