"""Data where the simulation has none."""

import numpy as np
import pytest

import hepgof


def run(data, reference, method=None, **settings):
    return hepgof.goodness_of_fit(
        data, reference, method, toys=49, rng=1, **{"max_significance": None} | settings
    )


def vetoed(rng, n):
    x = rng.exponential(size=(2 * n, 2))
    return x[np.abs(x[:, 1] - 1) > 0.05][:n]


@pytest.mark.parametrize("simulated", [2000, 10_000])  # permuted, and split
def test_data_in_a_gap_are_found_and_placed(rng, simulated):
    leak = np.column_stack([rng.exponential(size=22), rng.uniform(0.96, 1.04, 22)])
    reference = hepgof.Reference(vetoed(rng, simulated), expected=1000)
    result = run(np.vstack([vetoed(rng, 1000), leak]), reference, hepgof.KernelNPLM(sigma=3))
    assert result.is_bound
    assert result.details["features"] == ["x1"]
    assert result.details["between"] == pytest.approx([0.95, 1.05], abs=0.01)
    assert "where the simulation has none" not in str(run(vetoed(rng, 1000), reference))


def test_the_chance_at_an_edge_is_that_of_the_labels(rng):
    """Each of the outermost events is data with the chance 1 / 11. There are two ends, at half the level."""
    reference = hepgof.Reference(rng.random(5000), expected=500)
    result = run(np.append(rng.uniform(0, 0.999, 494), 2 + rng.random(6)), reference, hepgof.KernelNPLM())
    assert result.health["hole_chance"] == pytest.approx(4 / 11**6)


def test_a_value_that_was_never_simulated(rng):
    def draw(n, charges):
        return np.column_stack([rng.exponential(size=n), rng.choice(charges, n)])

    reference = hepgof.Reference(draw(5000, [-1, 1]), expected=1000)
    result = run(np.vstack([draw(1000, [-1, 1]), draw(20, [0])]), reference, max_significance=6)
    assert result.significance >= 6


def test_rounded_data_make_no_hole(rng):
    result = run(rng.normal(size=2000).round(2), hepgof.Reference(rng.normal(size=20_000), expected=2000))
    assert "hole_chance" not in result.health


def test_a_thin_heavy_process_may_fill_the_tail_that_it_missed(rng):
    light = hepgof.Process("light", hepgof.Sample(rng.exponential(size=20_000), np.full(20_000, 0.1)))
    heavy = hepgof.Process("heavy", hepgof.Sample(np.linspace(0.2, 5, 10), np.full(10, 20.0)))
    data = np.concatenate([rng.exponential(size=2000), rng.uniform(0, 5, 185), rng.uniform(13, 20, 15)])
    assert run(data, hepgof.Reference([light, heavy])).pvalue > 0.05
