import json

import numpy as np
import pytest

import hepgof


@pytest.fixture(scope="module")
def validator():
    truth = np.random.default_rng(1).standard_normal((4000, 2))
    return hepgof.GeneratorValidator(truth, [50, 600], toys=199, trials=40, rng=1)


def test_a_wrong_correlation_shows_with_size_and_a_right_model_does_not(validator, rng):
    wrong = rng.multivariate_normal([0, 0], [[1, 0.35], [0.35, 1]], 10_000)
    calibration = validator.calibration(600)
    table = validator.compare({"right": rng.standard_normal((10_000, 2)), "wrong": wrong})
    assert validator.calibration(600) is calibration
    assert table["right"].seen_from() is None
    low, high = table["right"].by_size[50].band
    assert -1.6 < low < -0.4 and 0.4 < high < 1.6
    assert table["wrong"].seen_from() == 600
    assert table["wrong"].by_size[600].by_method["FeatureNPLM"].median < 1.5
    assert json.loads(json.dumps(table["wrong"].to_dict(), allow_nan=False))["significance"] > 2
    assert "≥ 2.6" in repr(table).splitlines()[2]


def test_a_small_sample_is_tested_at_its_own_size_and_never_resampled(validator, rng):
    validation = validator.test(rng.standard_normal((120, 2)))
    assert list(validation.by_size) == [50, 120]
    assert validation.significance < 2
    assert "too narrow" in repr(validation)


def test_refusals(validator, rng):
    x = rng.standard_normal((500, 2))
    with pytest.raises(hepgof.HepgofError, match=r"generator 'flow'.*NaN"):
        validator.compare({"flow": np.where(x > 2, np.nan, x)})
    with pytest.raises(hepgof.HepgofError, match="1 columns"):
        validator.test(x[:, 0])
    with pytest.raises(hepgof.HepgofError, match="unweight"):
        validator.test(hepgof.Sample(x, rng.random(500)))
    with pytest.raises(hepgof.HepgofError, match="from 10 to 100"):
        hepgof.GeneratorValidator(x, 400)
