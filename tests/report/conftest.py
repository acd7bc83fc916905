from types import SimpleNamespace

import numpy as np
import pytest

import hepgof

AWKWARD = "<b>_$x^$ \\frac 質"  # a name that means something to HTML, to mathtext and to legends


@pytest.fixture(scope="package")
def search():
    """150 events around (u, v) = (1.5, 1.5), on 2000 of a Gaussian. The third feature is noise."""
    rng = np.random.default_rng(5)

    def sample(x):
        return hepgof.Sample({"u": x[:, 0], "v": x[:, 1], AWKWARD: x[:, 2], "sum": x[:, 0] + x[:, 1]})

    signal = rng.normal([1.5, 1.5, 0], [0.2, 0.2, 1], (150, 3))
    data = sample(np.vstack([rng.normal(size=(2000, 3)), signal]))
    nuisances = [hepgof.Nuisance(AWKWARD, norm=0.01), hepgof.Nuisance("lumi", norm=0.01)]
    reference = hepgof.Reference(
        sample(rng.normal(size=(16_000, 3))), expected=2000, features=["u", "v", AWKWARD], nuisances=nuisances
    )
    calibration = hepgof.calibrate(reference, hepgof.KernelNPLM(sigma=1.0), toys=200, rng=1)
    result = calibration.evaluate(data, max_significance=None)
    numbers = {"run": np.full(2150, 316187), "event": 2**60 + np.arange(2150)}
    explanation = hepgof.explain(result, data, calibration, identities=numbers)
    return SimpleNamespace(
        data=data,
        reference=reference,
        calibration=calibration,
        result=result,
        explanation=explanation,
        name=AWKWARD,
    )
