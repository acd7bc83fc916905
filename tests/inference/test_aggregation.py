import numpy as np
import pytest

import hepgof


def test_aggregating_batches_is_testing_all_their_events_at_once(rng):
    monitor = hepgof.Monitor.calibrate(rng.normal(size=(4000, 2)), toys=500, rng=1)
    batches = [rng.normal(0.03, 1, (size, 2)) for size in (30, 500, 170)]
    together, pooled = monitor.aggregate(batches), monitor.check(np.concatenate(batches))
    assert not pooled.is_bound
    assert (together.events, together.pvalue) == (700, pooled.pvalue)
    assert together.by_feature == pytest.approx(pooled.by_feature)
