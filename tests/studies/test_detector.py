import numpy as np
import pytest
from scipy import stats

from hepgof.studies.detector import check_detector


def taken(rng, count=4000, runs=150):
    """Runs of very unequal size, with 30 lumi blocks each."""
    run = 1000 + rng.choice(runs, count, p=rng.dirichlet(np.full(runs, 0.7)))
    return {"runNumber": run, "lumiBlock": rng.integers(30, size=count), "event": np.arange(count)}


@pytest.mark.parametrize(("excess", "side"), [(True, "greater"), (False, "less")])
def test_two_runs_give_fishers_test_twice_over(excess, side):
    run, marked = np.repeat([7, 9, 7, 9], [30, 10, 170, 290]), np.repeat([True, False], [40, 460])
    table = [[30, 10], [170, 290]] if excess else [[10, 30], [290, 170]]
    check = check_detector(marked, excess, {"run": run}, {})
    assert check.pvalue == pytest.approx(2 * stats.fisher_exact(table, side).pvalue)
    assert check.gatherings[0].selection == ("run 7" if excess else "run 9")


def test_the_p_value_pays_for_every_run_block_and_spectator(rng):
    numbers, spectators = taken(rng), {"vertices": rng.poisson(30, 4000) * 1.0}
    pvalues = np.array(
        [check_detector(rng.random(4000) < 0.1, True, numbers, spectators).pvalue for _ in range(200)]
    )
    assert (pvalues <= 0.05).sum() <= 10 and (pvalues <= 0.5).sum() <= 100 and (pvalues < 1).any()


def test_it_names_the_run_the_blocks_and_the_spectators_values(rng):
    numbers, chance = taken(rng), rng.random(4000)
    run, blocks = np.bincount(numbers["runNumber"]).argmax(), numbers["lumiBlock"]
    found = check_detector(chance < 0.03 + 0.4 * (numbers["runNumber"] == run), True, numbers, {})
    assert found.gatherings[0].selection == f"run {run}"
    assert {item.runs for item in found.gatherings} == {(run, run)}
    noisy = (numbers["runNumber"] == run) & (blocks >= 8) & (blocks < 12)
    found = check_detector((chance < 0.03) | noisy, True, numbers, {})
    assert found.gatherings[0].selection == f"run {run}, lumi block 8 to 11"
    voltage = np.where(chance < 0.02, np.nan, rng.normal(size=4000))
    found = check_detector(chance < 0.05, True, numbers, {"voltage": voltage})
    assert [item.selection for item in found.gatherings] == ["voltage undefined"]


def test_one_run_alone_gives_no_check():
    assert check_detector(np.arange(9) < 3, True, {"run": np.ones(9, int), "event": np.arange(9)}, {}) is None
