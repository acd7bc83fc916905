"""The loops for the data, and for the members of balls, against plain arrays."""

import numpy as np
import pytest
import torch

import hepgof
from hepgof.inference.calibration import prepare
from hepgof.search.bags import Bags
from hepgof.search.scans.shells import pairs_within


def test_pairs_are_those_of_the_distances(rng):
    x, centers, masks = rng.normal(size=(700, 4)), rng.normal(size=(4000, 4)), rng.random((4000, 4)) < 0.8
    radii = np.sort(rng.uniform(0.1, 1, (4000, 3)), axis=1)
    distances = np.sqrt(((x[:, None] - centers) ** 2 * masks).sum(axis=2))
    rows, near = np.nonzero(distances <= radii[:, -1])
    shells = 3 * near + (distances[rows, near, None] > radii[near]).sum(axis=1)
    np.testing.assert_array_equal(pairs_within(x, centers, masks, radii), (rows, shells))
    assert not len(pairs_within(x[:0], centers, masks, radii)[0])


def test_one_column_is_summed_in_its_lists(rng):
    rows, lists, weights = rng.integers(50, size=300), 2 * rng.integers(10, size=300), rng.normal(size=50)
    found = Bags(torch.from_numpy(rows), torch.from_numpy(lists), 21)(torch.from_numpy(weights)[:, None])
    np.testing.assert_allclose(found[:, 0], np.bincount(lists, weights[rows], 21))


def test_a_result_does_not_depend_on_the_data_before(rng):
    x = rng.exponential(size=(6000, 2))
    reference = hepgof.Reference(x, expected=400, nuisances=hepgof.Nuisance("n", norm=0.01))
    first, second = (prepare(reference, hepgof.KernelNPLM(1.0), 5, 1) for _ in range(2))
    data = rng.exponential(size=(2, 400, 2))
    found = [first.evaluate(part, max_significance=None).statistic for part in (*data, data[0])]
    assert found[1] == pytest.approx(second.evaluate(data[1], max_significance=None).statistic, abs=1e-6)
    assert found[0] == found[2] != found[1]
