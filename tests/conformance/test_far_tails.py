"""Far tails on every kind of reference: moved toys keep the null, and a signal is followed or bounded."""

from functools import cache

import numpy as np
import pytest
from conformance.test_methods import METHODS, MUST_WORK, SETTINGS, case
from scipy import stats

import hepgof
from hepgof.inference.calibration import prepare
from hepgof.inference.regions import applied
from hepgof.inference.toys import Job
from hepgof.numerics.drifting import Drifting

# For each kind, the method that is followed.
FOLLOWED = {
    "signed weights": hepgof.KernelNPLM(sigma=1.0),
    "a small simulation": hepgof.CramerVonMises(),
    "a learned shape": hepgof.TailScan(),
    "a control region": hepgof.Deviance(bins=4),
    "exact events": hepgof.Pearson(bins=4),
    "a fitted family": hepgof.Moran(),
    "a density in 2D": hepgof.Deviance(bins=2),
    "a histogram": hepgof.LocalScan(),
    "a shape in bins": hepgof.AndersonDarling(),
    "regions with a shared rate": hepgof.TailScan(),
    "a workspace": hepgof.Deviance(),
    "a datacard": hepgof.Pearson(),
}
CARD = """\
bin a b c
observation 30 {} 3
bin a b c
process b b b
process 1 1 1
rate 30 12 3
lumi lnN 1.05 1.05 -
side gmN 6 - - 0.5
"""


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """Gives a reference, and data with or without a glaring signal."""

    @cache
    def of(kind, signal=False):
        if kind in MUST_WORK:
            return case(kind)
        rng, rate = np.random.default_rng(15), hepgof.Nuisance("rate", free=True, norm=1.0)
        x, data = rng.normal(size=1200), np.append(rng.normal(size=60), rng.normal(2, 0.1, 40 * signal))
        if kind == "signed weights":
            return hepgof.Reference(hepgof.Sample(x, rng.choice([-0.07, 0.07], 1200, p=[0.15, 0.85]))), data
        if kind == "a small simulation":
            return hepgof.Reference(x[:80], size=len(data)), data
        if kind == "a learned shape":
            shift = hepgof.Nuisance("shift", up=rng.normal(0.02, 1, 1200))
            return hepgof.Reference(x, expected=60, nuisances=[shift]), data
        if kind == "a control region":
            control = hepgof.Reference([200.0, 100.0], exact=True, nuisances=[rate])
            region = hepgof.ControlRegion([210, 95], control)
            return hepgof.Reference(x, expected=60, nuisances=[rate], auxiliary=[region]), data
        if kind == "regions with a shared rate":
            shared = [hepgof.Nuisance("luminosity", norm=0.05)]
            own = {"a": hepgof.Reference(x, expected=60, nuisances=shared)}
            own["b"] = hepgof.Reference(rng.exponential(size=1200), expected=50, nuisances=shared)
            return hepgof.Reference(own), {"a": data, "b": rng.exponential(size=50)}
        if kind == "exact events":
            return hepgof.Reference(x, expected=60, exact=True), data
        if kind == "a fitted family":
            return hepgof.Reference(stats.norm, size=len(data)), data
        if kind == "a density in 2D":
            return hepgof.Reference(stats.multivariate_normal([0, 0]), expected=60), np.c_[data, data[::-1]]
        if kind == "a datacard":
            (path := tmp_path_factory.mktemp("card") / "card.txt").write_text(CARD.format(12 + 40 * signal))
            return hepgof.Reference(card := hepgof.read_datacard(path)), card
        bump = 60 * signal * (np.arange(12) == 6)
        if kind == "a workspace":
            workspace = case("workspace")[1]
            counts = (workspace["observations"][0]["data"] + bump).tolist()
            workspace = workspace | {"observations": [{"name": "a", "data": counts}]}
            return hepgof.Reference(workspace), workspace
        reference, counts = case("histogram")
        if kind == "a shape in bins":
            reference = hepgof.Reference(reference.source, size=int((counts + bump).sum()))
        return reference, counts + bump

    return of


def tail_job(reference, data, method):
    observation = prepare(reference, method, 1, 3).model.observe_pooled(data, method.unbounded)
    first = next(iter(applied([method], observation.model).values()))
    return Job(observation.model, [first.freeze(observation.model)], observation.at)


def drifted(job, toys, moves, rho):
    """The first channel of new toys, and of the same toys after each move."""
    rng, numbers, values = np.random.default_rng(1), None, []
    for _ in range(1 + moves):
        moved = Drifting(rng, np.full(toys, rho), numbers)
        values.append(job.measure(job.model.draw(moved, job.at)).standard[:, 0])
        numbers = moved.numbers
    return values


@pytest.mark.parametrize("kind", FOLLOWED)
def test_moved_toys_keep_the_null(kinds, kind):
    job = tail_job(*kinds(kind), FOLLOWED[kind])
    plain, values = job(range(1500)).standard[:, 0], drifted(job, 1500, 3, 0.15)
    assert stats.ks_2samp(plain.round(6), values[-1].round(6)).pvalue > 1e-3
    assert 0.25 < stats.spearmanr(values[0], values[1]).statistic < 0.97


@pytest.mark.parametrize("kind", FOLLOWED)
def test_a_signal_is_followed_up_to_the_limit(kinds, kind):
    reference, data = kinds(kind, signal=True)
    result = hepgof.goodness_of_fit(data, reference, FOLLOWED[kind], toys=4, rng=1, max_significance=1.8)
    assert result.is_bound
    assert result.significance == pytest.approx(1.8)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_takes_moved_toys_wherever_it_takes_plain_ones(kinds, name):
    method = getattr(hepgof, name)(**SETTINGS.get(name, {}))
    for kind in (*MUST_WORK, *FOLLOWED):
        try:
            job = tail_job(*kinds(kind), method)
            plain = job(range(3)).standard
        except hepgof.HepgofError:
            assert name not in MUST_WORK.get(kind, ()), kind
            continue
        assert np.isfinite(drifted(job, 3, 1, 0.3)).all() or not np.isfinite(plain).all(), kind
