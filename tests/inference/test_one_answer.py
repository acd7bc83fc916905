"""`goodness_of_fit` is `calibrate` and then `evaluate`."""

import numpy as np
import pytest
from scipy import stats

import hepgof
from hepgof import Nuisance, Parametric, Reference

EVENTS = np.random.default_rng(3).normal(0.3, 1, 150)
COUNTS = np.histogram(EVENTS, 8, (-4, 4))
SHIFTED = Reference(stats.norm(), expected=150, nuisances=[Nuisance("shift", up=stats.norm(0.2))])
EXTENDED = Parametric(lambda x: 150 * stats.norm.pdf(x), box=(-5, 5), extended=True)


@pytest.mark.parametrize(("data", "methods"), [(COUNTS, None), (EVENTS, hepgof.AndersonDarling())])
@pytest.mark.parametrize(
    "reference", [stats.norm(), stats.norm, Reference(stats.norm(), size=150), SHIFTED, EXTENDED]
)
def test_both_ways_give_one_result(data, methods, reference):
    direct = hepgof.goodness_of_fit(data, reference, methods, toys=8, rng=1).to_dict()
    for given in (None, data):
        calibration = hepgof.calibrate(reference, methods, toys=8, rng=1, data=given)
        assert calibration.evaluate(data).to_dict() == direct


def test_a_saved_default_calibration_takes_a_histogram(tmp_path):
    hepgof.calibrate(SHIFTED, toys=4, rng=1).save(tmp_path / "toys.npz")
    result = hepgof.Calibration.load(tmp_path / "toys.npz").evaluate(COUNTS)
    assert result.to_dict() == hepgof.goodness_of_fit(COUNTS, SHIFTED, toys=4, rng=1).to_dict()
    assert result.method == "Deviance"
