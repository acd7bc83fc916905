"""Every family of scipy.stats against its own events: each must accept them, or refuse and say why.

    python -m benchmarks.families [name ...] [--forms frozen fitted new] [--seed 0]

A family is taken frozen, as a family to fit, and as one of scipy's new classes. The shapes are those of
scipy's own tests, with a loc and a scale far from 0 and 1.
"""

import argparse
import signal
import time
import warnings
from collections import Counter

import numpy as np
from scipy import stats
from scipy.stats._distr_params import distcont, distdiscrete

import hepgof

FORMS = ("frozen", "fitted", "new")
EVENTS, TOYS = 200, 9
PLACE = {"loc": 91.0, "scale": 2.0}
# √n D exceeds this for a true law once in 1000 trials, and more rarely after a fit.
KOLMOGOROV = 1.95
# A fit fails if the truth's log-likelihood is this much higher, as that of a value 2σ away would be lower.
SHORTFALL = 2.0
SHAPES = {name: tuple(shapes) for name, shapes in reversed(distcont + distdiscrete) if isinstance(name, str)}
CIRCULAR = ("vonmises", "vonmises_line", "wrapcauchy")


class OutOfTime(BaseException):
    pass


def model_of(name, form):
    """The true law, and the reference in this form; None if scipy has no such form."""
    family = getattr(stats, name)
    shapes = dict(zip((family.shapes or "").replace(",", " ").split(), SHAPES[name], strict=True))
    place = {} if isinstance(family, stats.rv_discrete) or name in CIRCULAR else PLACE
    truth = family(**shapes, **place)
    if form == "frozen":
        return truth, truth
    if form == "fitted":
        fixed = {
            info.name: shapes[info.name]
            for info in family._shape_info()
            if info.integrality and name != "nbinom"
        }
        return truth, hepgof.Parametric(
            family, fixed=fixed | ({"loc": 0, "scale": 1} if name in CIRCULAR else {})
        )
    try:
        law = stats.make_distribution(family)(**shapes)
    except (NotImplementedError, ValueError):
        return None
    return truth, law * place["scale"] + place["loc"] if place else law


def outcome(name, form, seed=0):
    """The verdict, which is accepted, refused, absent or WRONG, and the reason.

    Few toys give no small p-value, so the distances of the data and of the toys are judged by their size.
    """
    try:
        if (pair := model_of(name, form)) is None:
            return "absent", ""
        truth, reference = pair
        events = np.asarray(truth.rvs(EVENTS, random_state=seed), float)
        result = hepgof.goodness_of_fit(
            events, reference, hepgof.KolmogorovSmirnov(), toys=TOYS, rng=seed, max_significance=None
        )
    except hepgof.HepgofError as error:
        return "refused", str(error)
    distance, typical = np.sqrt(EVENTS) * np.array([result.statistic, np.median(result.null_distribution)])
    if not (distance < KOLMOGOROV and typical < KOLMOGOROV):
        return "WRONG", f"√n D is {distance:.2f} in the data and {typical:.2f} in the median toy"
    if form == "fitted":
        family, given = truth.dist, dict(reference.fixed)
        log = family.logpmf if isinstance(family, stats.rv_discrete) else family.logpdf
        values = given | {key: fit["value"] for key, fit in result.nuisances.items()}
        if not (gap := log(events, **truth.kwds).sum() - log(events, **values).sum()) < SHORTFALL:
            return "WRONG", f"the truth's log-likelihood is {gap:.1f} above that of {values}"
    return "accepted", f"p = {result.pvalue:.2f}"


def capped(name, form, seed, seconds):
    def stop(*_):
        raise OutOfTime

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, 0.1)
    try:
        return outcome(name, form, seed)
    except OutOfTime:
        return "SLOW", f"over {seconds:g} CPU-seconds"
    except Exception as error:
        return "CRASH", repr(error)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=sorted(SHAPES))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=10, help="the CPU time allowed for each")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    outcome("norm", "frozen")  # compiles the loops
    for form in options.forms:
        verdicts, low, start = Counter(), 0, time.process_time()
        for name in options.names:
            before = time.process_time()
            verdict, reason = capped(name, form, options.seed, options.seconds)
            seconds = time.process_time() - before
            verdicts[verdict] += 1
            low += reason == f"p = {1 / (TOYS + 1):.2f}"
            if verdict not in ("accepted", "absent") or seconds > 1:
                print(f"{form} {name}: {verdict} in {seconds:.1f} s: {reason}", flush=True)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        seconds = time.process_time() - start
        print(f"{form}: {counts}; {low} beyond all {TOYS} toys; {seconds:.0f} CPU-seconds", flush=True)


if __name__ == "__main__":
    main()
