# The example's script writes the ntuples, and beside them a copy of this file for the chosen size.
title: Expo-1D with nuisances
data: ntuples/data.root
simulation: ntuples/simulation.root
processor: ../../processors/expo_1d.py:Expo1D
expected: 2000
nuisances:
  - name: normalisation
    norm: 0.05
  - name: scale
    up: {shift: {x: x * exp(0.05)}}
    down: {shift: {x: x * exp(-0.05)}}
