"""The short way to a step against the plain solve."""

import numpy as np
import pytest

from hepgof.numerics.scoring import scoring_step


@pytest.mark.parametrize("bins", [4, 30])
def test_a_step_solves_its_equations_with_free_and_held_parameters(rng, bins):
    slopes, weights = rng.normal(size=(5, bins, 20)), rng.uniform(1, 1e4, (5, bins))
    precision, gradient = np.diag([0.0] * 2 + [1.0] * 18)[None], rng.normal(size=(5, 20))
    room = np.where(np.arange(20) == 19, 0, np.inf)
    hessian = np.einsum("bnj,bn,bnk->bjk", slopes, weights, slopes) + precision
    step = scoring_step(slopes, weights, precision, gradient, room)
    expected = -np.linalg.solve(hessian[:, :19, :19], gradient[:, :19, None])[:, :, 0]
    np.testing.assert_allclose(step[:, :19], expected, atol=0.01 * np.abs(expected).max())
    assert not step[:, 19].any()
