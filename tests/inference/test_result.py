"""How a result shows its parameters."""

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof.report import plots

EVENTS = np.random.default_rng(0).power(0.7, 400)  # they fall faster than any allowed slope
EDGES = np.linspace(0, 1, 6)
LINE = hepgof.Parametric(lambda x, a: 1 + a * x, free={"a": 0.5}, limits={"a": (-0.1, 1)}, box=(0, 1))


def workspace(counts):
    signal = {
        "name": "s",
        "data": [1.0, 9.0],
        "modifiers": [{"name": "a", "type": "normfactor", "data": None}],
    }
    samples = [signal, {"name": "b", "data": [50.0, 40.0], "modifiers": []}]
    return {
        "version": "1.0.0",
        "channels": [{"name": "SR", "samples": samples}],
        "observations": [{"name": "SR", "data": counts}],
        "measurements": [{"name": "m", "config": {"poi": "", "parameters": []}}],
    }


def binned_line():
    return hepgof.BinnedFunction(
        lambda x, a: 80 + 80 * a * (x - 0.5), EDGES, {"a": 0.5}, limits={"a": (-0.1, 1)}
    )


@pytest.mark.parametrize(
    ("given", "limit"),
    [
        (lambda: (EVENTS, LINE, hepgof.KolmogorovSmirnov()), -0.1),
        (lambda: (np.histogram(EVENTS, EDGES), LINE), -0.1),
        (lambda: (np.histogram(EVENTS, EDGES)[0], binned_line()), -0.1),
        (lambda: (workspace([50, 30]), workspace([50, 30])), 0),
    ],
)
def test_a_parameter_on_a_limit_is_said_to_be(given, limit):
    result = hepgof.goodness_of_fit(*given(), toys=3, rng=1, max_significance=None)
    fit = result.to_dict()["nuisances"]["a"]
    assert (fit["at_limit"], fit["limit"], fit["error"]) == (True, limit, None)
    for shown in (str(result), result._repr_html_()):
        assert f"at its limit of {limit}" in shown and "±" not in shown
    assert "at its limit" in plots.pulls(result).get_yticklabels()[0].get_text()


def test_a_parameter_near_a_limit_keeps_its_error():
    result = hepgof.goodness_of_fit(
        workspace([50, 41]), workspace([50, 41]), toys=3, rng=1, max_significance=None
    )
    assert not result.nuisances["a"]["at_limit"]


def test_small_values_keep_their_digits():
    events = 1e-4 * stats.norm.ppf((np.arange(200) + 0.5) / 200)
    result = hepgof.goodness_of_fit(
        events, stats.norm, hepgof.KolmogorovSmirnov(), toys=3, rng=1, max_significance=None
    )
    assert result.nuisance_rows[1][2] == "+0.0000997 ± 0.0000050"
