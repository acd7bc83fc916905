"""Simulated rows that are not independent, and the order of rows."""

import numpy as np
import pytest

import hepgof
from hepgof.inputs.simulation import read_simulation
from hepgof.numerics.ordering import ranked


def simulation_of(x, ids=None, **settings):
    return read_simulation(hepgof.Reference(hepgof.Sample(x, np.ones(len(x)), ids=ids), **settings))


COPIED = {
    "continuous": lambda rng: rng.exponential(size=(2000, 1)),
    "with a count": lambda rng: np.column_stack([rng.poisson(2, 2000), rng.normal(size=2000)]),
    "rounded in five features": lambda rng: rng.normal(size=(2000, 5)).round(2),
    "single precision": lambda rng: rng.normal(size=(2000, 2)).astype(np.float32),
}
TIED = {
    "a count": lambda rng: rng.poisson(300, (6000, 1)),
    "rounded": lambda rng: rng.normal(size=(6000, 1)).round(2),
    "a logarithm of counts": lambda rng: np.log(rng.poisson(1000, (6000, 1))),
    "three counts": lambda rng: rng.poisson(8, (6000, 3)),
    "a spike": lambda rng: np.where(rng.random((6000, 1)) < 0.3, -999, rng.normal(size=(6000, 2))),
}


@pytest.mark.parametrize("kind", COPIED)
def test_copies_are_one_event_with_their_summed_weight(rng, kind):
    x, times = COPIED[kind](rng), rng.integers(1, 6, 2000)
    simulation = simulation_of(rng.permutation(np.repeat(x, times, axis=0)))
    np.testing.assert_array_equal(
        simulation.weights[np.lexsort(simulation.sample.values.T)], times[np.lexsort(x.T)]
    )


@pytest.mark.parametrize("kind", TIED)
def test_true_ties_are_no_copies(rng, kind):
    assert len(simulation_of(TIED[kind](rng)).weights) == 6000


def test_copies_in_a_process_of_five_events(rng):
    many = hepgof.Process("many", hepgof.Sample(rng.normal(size=3000), np.ones(3000)))
    few = hepgof.Process("few", hepgof.Sample(rng.normal(size=5).repeat(3), np.ones(15)))
    simulation = read_simulation(hepgof.Reference([many, few]))
    assert simulation.weights[simulation.process == 1].tolist() == [3] * 5


def test_events_of_one_id_are_one_and_their_variations_follow(rng):
    ids = np.arange(3000).repeat(4)
    x = rng.exponential(size=3000)[ids] * rng.lognormal(0, 0.05, len(ids))
    shifted = hepgof.Nuisance("s", up=hepgof.Sample(1.01 * x, np.ones(len(x)), ids=ids))
    simulation = simulation_of(x, ids, nuisances=shifted)
    side, kept = simulation.variations[0].sides[1], simulation.sample
    assert sorted(kept.ids) == list(range(3000))
    assert set(simulation.weights) == set(side.added.weights) == {4}
    assert kept.values.mean() == pytest.approx(x.mean(), abs=0.005)
    np.testing.assert_allclose(side.added.values, 1.01 * kept.values[side.partner])


def test_independent_samples_with_the_same_ids_are_not_paired(rng):
    x, other = rng.normal(size=(2, 1000, 2))
    nuisance = hepgof.Nuisance("g", up=hepgof.Sample(other, np.ones(1000), ids=np.arange(1000)))
    assert (simulation_of(x, np.arange(1000), nuisances=nuisance).variations[0].sides[1].partner < 0).all()


def test_ranked_is_a_lexical_sort(rng):
    x = rng.integers(3, size=(500, 4))
    order, rank = ranked(x.T)
    distinct, inverse = np.unique(x, axis=0, return_inverse=True)
    np.testing.assert_array_equal(rank, inverse)
    np.testing.assert_array_equal(x[order], distinct[np.sort(inverse)])


@pytest.mark.parametrize("simulated", [600, 4000])  # permuted, and split
def test_the_datas_statistics_depend_on_neither_the_seed_nor_the_order(rng, simulated):
    x, data, weights = (
        rng.gamma(3, size=(simulated, 2)),
        rng.gamma(3, size=(300, 2)),
        rng.lognormal(0, 0.3, simulated),
    )
    methods = [
        hepgof.KernelNPLM(),
        hepgof.LocalScan(),
        hepgof.TailScan(),
        hepgof.FeatureNPLM(),
        hepgof.C2ST(),
        hepgof.KolmogorovSmirnov(),
        hepgof.Deviance(),
    ]

    def statistics(rows, data, seed):
        nominal, up = (hepgof.Sample(factor * x[rows], weights[rows]) for factor in (1, 1.01))
        reference = hepgof.Reference(nominal, expected=300, nuisances=hepgof.Nuisance("s", up=up))
        result = hepgof.goodness_of_fit(data, reference, methods, toys=3, rng=seed, max_significance=None)
        return [part.statistic for method in result.by_method.values() for part in method.by_channel.values()]

    first = statistics(np.arange(simulated), data, 1)
    assert statistics(rng.permutation(simulated), rng.permutation(data), 2) == pytest.approx(first, rel=1e-6)
