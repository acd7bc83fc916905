"""P-values beyond the toys."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

import hepgof
from benchmarks.tail import exact
from hepgof.method import Method, Statistic, Values
from hepgof.report import plots

MEANS = np.full(5, 1e6)  # so large that X² is a χ²
FLAT = hepgof.Reference(hepgof.Histogram(MEANS), exact=True)


def counts_at(z):
    return MEANS + np.eye(5)[0] * round(1000 * stats.chi2.isf(stats.norm.sf(z), 5) ** 0.5)


def follow(data, reference=FLAT, methods=hepgof.Pearson(), **options):  # noqa: B008
    return hepgof.goodness_of_fit(data, reference, methods, **{"toys": 19, "rng": 1} | options)


@pytest.fixture(scope="module")
def five_sigma():
    return follow(counts_at(5))


@pytest.mark.parametrize(
    "case", ["two-sample KS", "count, as a histogram", "count, as events", "scan of 30 bins"]
)
def test_exact_tails(case):
    *arguments, pvalue = exact.CASES[case](5)
    result = follow(*arguments)
    assert not result.is_bound
    assert result.significance == pytest.approx(stats.norm.isf(pvalue), abs=0.2)


def test_z_has_an_error_wherever_it_is_shown(five_sigma):
    assert abs(five_sigma.significance - 5) < 3 * five_sigma.significance_error < 0.45
    assert f"Z = {five_sigma.significance:.2f} ± {five_sigma.significance_error:.2f}" in str(five_sigma)
    record = json.loads(json.dumps(five_sigma.to_dict(), allow_nan=False))
    assert record["significance_error"] == five_sigma.significance_error
    assert record["local_pvalue"] == record["pvalue"] == five_sigma.pvalue
    assert five_sigma.by_method["Pearson"].pvalue == 1 / 20


def test_the_plot_continues_into_the_tail(five_sigma):
    levels, chances = plots.null_distribution(five_sigma).lines[0].get_data()
    assert levels[-1] == pytest.approx(five_sigma.statistic)
    np.testing.assert_allclose(stats.norm.isf(chances), stats.norm.isf(stats.chi2.sf(levels, 5)), atol=0.25)


def test_the_search_pays_for_every_method():
    result = follow(counts_at(4), methods=[hepgof.Pearson(), hepgof.Deviance()])
    assert stats.norm.isf(result.local_pvalue) == pytest.approx(4, abs=0.2)
    assert result.pvalue == 2 * result.local_pvalue


def test_the_limit_gives_a_bound_and_none_gives_plain_toys():
    assert follow(counts_at(9), max_significance=3).headline == "p ≤ 0.00135, Z ≥ 3.00"
    assert follow(counts_at(9), max_significance=None).pvalue == 1 / 20
    assert follow(counts_at(0)).tail is None
    for limit in (0, 21, np.nan, True, "6"):
        with pytest.raises(hepgof.HepgofError, match="max_significance must be"):
            follow(counts_at(0), max_significance=limit)


def test_threads_give_the_same_answer(five_sigma):
    with ThreadPoolExecutor(2) as pool:
        assert follow(counts_at(5), executor=pool).tail == five_sigma.tail


@pytest.mark.parametrize("percent", [0, 40])
def test_an_interrupt_keeps_a_true_bound(five_sigma, percent):
    def progress(done, total):
        if total == 100 and done >= percent:
            raise KeyboardInterrupt

    result = follow(counts_at(5), progress=progress)
    assert result.is_bound
    assert "interrupted" in result.notes[-1]
    assert five_sigma.pvalue < result.pvalue <= (1e-3 if percent else 1 / 20)
    json.dumps(result.to_dict(), allow_nan=False)


@dataclass(frozen=True)
class Custom(Method):
    """A function of a histogram's counts."""

    function: object

    def freeze(self, model):
        return Counted(self.function, model.points())


class Counted(Statistic):
    channels = ("Custom",)

    def __init__(self, function, points):
        self.function, self.points = function, points

    def __call__(self, batch):
        return Values(np.array([[self.function(row)] for row in self.points.read(batch).data()], float))


def test_chains_that_do_not_mix_give_a_bound():
    """No small move keeps a hash large, so a chain learns no more than plain toys would."""
    data = counts_at(0)
    method = Custom(lambda row: 2 if np.array_equal(row, data) else zlib.crc32(row.tobytes()) / 2**32)
    result = follow(data, methods=method)
    assert result.is_bound
    assert "could not be moved" in result.notes[-1]
    assert result.pvalue > 1 / result.tail.toys


def test_a_plateau_is_not_climbed():
    """The data's value has the chance of the rare step beyond the plateau, which no toy finds."""
    method = Custom(lambda row: min((row[0] - 1e6) / 1000, 2) + 10 * (row[1] > 1e6 + 4500))
    result = follow(np.add(MEANS, [2500, 5000, 0, 0, 0]), methods=method)
    assert result.pvalue > stats.norm.sf(2) * stats.norm.sf(4.5)
    assert result.is_bound


def test_a_failed_fit_of_the_pooled_data_is_no_discovery():
    calibration = hepgof.calibrate(FLAT, hepgof.Pearson(), toys=19, rng=1)
    plain = calibration.evaluate(counts_at(5), max_significance=None)
    result = replace(calibration, methods=(Custom(lambda row: np.nan),)).follow(
        replace(plain, by_method={"Custom": plain}), counts_at(5)
    )
    assert result.pvalue == 1 / 20
    assert "cannot be followed" in result.notes[-1]


def test_a_finite_simulation_limits_the_claim():
    """Against 3 simulated events of weight 2, 25 events are far less than the 5.8σ of a Poisson count."""
    result = follow([25], hepgof.Reference(hepgof.Histogram([6.0], [12.0])), hepgof.Deviance(), toys=4)
    data = np.arange(29)
    t = exact.on_off(data, 28 - data, 2.0)
    assert result.pvalue == pytest.approx(stats.binom.pmf(data, 28, 2 / 3)[t >= t[25]].sum(), rel=0.35)


@pytest.mark.parametrize("method", [hepgof.LocalScan(), hepgof.TailScan()])
def test_the_scans_follow_a_glaring_bump(method, rng):
    data = np.append(rng.exponential(size=200), rng.normal(4, 0.05, 40))
    reference = hepgof.Reference(rng.exponential(size=4000), expected=200)
    result = follow(data, reference, method, max_significance=5)
    assert result.tail.channel == result.method
    assert result.significance == pytest.approx(5)


def test_costly_toys_get_half_the_chains(five_sigma, monkeypatch):
    monkeypatch.setattr(Counted, "batch_size", 100)
    result = follow(counts_at(5), methods=Custom(lambda row: ((row - 1e6) ** 2).sum()))
    assert abs(result.significance - 5) < 3 * result.significance_error < 0.6
    assert result.tail.toys < 0.6 * five_sigma.tail.toys
