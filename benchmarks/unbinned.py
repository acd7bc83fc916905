"""The speed of the unbinned tests, beside scipy's where it has them. Run it with one thread."""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import stats

import hepgof


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The least processor time of some runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def bootstrap(events: int, toys: int) -> None:
    """A parametric bootstrap with a fitted normal or exponential. The target is twice scipy's speed."""
    for family, fixed in ((stats.norm, {}), (stats.expon, {"loc": 0})):
        data = family.rvs(size=events, random_state=1)
        for method, name in ((hepgof.KolmogorovSmirnov(), "ks"), (hepgof.AndersonDarling(), "ad")):
            ours = partial(
                hepgof.goodness_of_fit, data, hepgof.Parametric(family, fixed=fixed), method, rng=1
            )
            theirs = partial(stats.goodness_of_fit, family, data, known_params=fixed, statistic=name, rng=1)
            ours(toys=10)
            repeats = 5 if events * toys <= 10**7 else 1
            mine = seconds(partial(ours, toys=toys), repeats)
            peer = seconds(partial(theirs, n_mc_samples=toys), repeats)
            print(
                f"{name.upper()}, fitted {family.name}, {events:,} events, {toys:,} toys: "
                f"{mine:.3f} s, scipy {peer:.3f} s, {peer / mine:.1f} times as fast"
            )


def multivariate(events: int, toys: int) -> None:
    """KS in five dimensions. An n × n matrix of bytes would take 10,000 MB at 100,000 events."""
    law = stats.multivariate_normal(np.zeros(5), 0.3 + 0.7 * np.eye(5))
    data, method = law.rvs(events, random_state=1), hepgof.KolmogorovSmirnov()
    hepgof.goodness_of_fit(data[:100], law, method, toys=2, max_significance=None)
    for name, reference in (("a normal law", law), ("simulated events", law.rvs(5 * events, random_state=2))):
        tracemalloc.start()
        taken = seconds(partial(hepgof.goodness_of_fit, data, reference, method, toys=toys, rng=1), 1)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"KS in 5D against {name}, {events:,} events, {toys} toys: {taken:.2f} s, {peak:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the toys at 10,000 events")
    quick = parser.parse_args().quick
    bootstrap(100, 10_000)
    bootstrap(10_000, 1000 if quick else 10_000)
    multivariate(100_000, 20 if quick else 100)
