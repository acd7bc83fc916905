"""The weights that data events would have had in the simulation."""

import numpy as np
import pytest

import hepgof
from hepgof.model.build import build_model
from hepgof.model.events.donors import draw_donors


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("slope", [1.5, 2.0])
def test_weights_that_rise_to_the_simulations_end_go_on_rising(rng, slope, sign):
    """A power law that is reweighted to a harder one, and by chance has no event above 15."""

    def weight(x):
        return slope / 30 * (1 + x) ** (3 - slope)

    simulated, data = rng.pareto(3, 20_000), rng.pareto(slope, 4000)
    simulated = simulated[simulated < 15]
    reference = hepgof.Reference(hepgof.Sample(sign * simulated, weight(simulated)))
    pool, beyond = build_model(reference, 0).pool, data > simulated.max()
    donors = draw_donors(pool, sign * data[:, None])
    drawn = (pool.weights[donors.rows] * donors.factors)[beyond]
    assert beyond.sum() > 10
    # How many of those events a toy leaves in its reference, where the real one has none.
    assert np.sum(1 / (1 + drawn)) == pytest.approx(np.sum(1 / (1 + weight(data[beyond]))), rel=0.25)
