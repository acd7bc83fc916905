"""A seeded part of benchmarks/false_alarms.py, and checks that its null is true."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.false_alarms import analysis_of, result_of, summary, trial


@pytest.mark.parametrize(
    ("form", "stop"), [("histograms", 400), ("events", 60), ("config", 40), ("regions", 25)]
)
def test_false_alarms_in_a_quick_part_of_the_study(form, stop):
    lines = list(filter(None, (trial(1, k, toys=19, forms=[form]) for k in range(stop))))
    pvalues = np.array([line["pvalue"] for line in lines if "pvalue" in line])
    assert lines and not any("crashed" in line for line in lines), summary(lines)
    assert len(lines) - len(pvalues) <= stats.binom.isf(0.001, len(lines), 0.05), summary(lines)
    assert (pvalues <= 0.05).sum() <= stats.binom.isf(0.001, len(pvalues), 0.05), summary(lines)
    room = 3.3 / np.sqrt(12 * len(pvalues))
    assert 0.525 - room < pvalues.mean() < 0.6 + room  # thin or signed simulation makes a test cautious


def test_the_simulation_predicts_the_data():
    pulls = []
    for k in range(150):
        analysis, rng = analysis_of(2, k)
        process, effects = analysis.processes[0], analysis.effects[:1]
        events = analysis.simulate(rng, process)
        for effect in effects:
            if process.name in effect.processes:
                events = analysis.varied(rng, process, events, effect, 1)
        data = replace(analysis, processes=(process,), effects=[replace(e, true=1) for e in effects]).data(
            rng
        )
        count, passing = analysis.passes(data.x).sum(), analysis.passes(events.x)
        weights = np.bincount(events.ids[passing], events.weights[passing])
        pulls.append((count - weights.sum()) / np.sqrt(count + weights @ weights))
    assert stats.kstest(pulls, "norm").pvalue > 0.001


def test_a_free_rate_in_a_test_of_the_shape_is_no_discovery():
    """This analysis has two parameters for one normalisation, between which the fit can run away."""
    result = result_of(7006, 61, toys=19)
    assert result.by_method["KernelNPLM"].statistic < 200
    assert result.pvalue > 0.05
