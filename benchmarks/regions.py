"""The cost of a general search: the same events in one class and in many of very unequal size.

python -m benchmarks.regions --classes 500
"""

import argparse
import resource
import time

import numpy as np

import hepgof


def events(rng, count, classes, features):
    """Class k has a share in proportion to k^-1.5, so the largest of 500 has 11,000 times the smallest's."""
    shares = np.arange(1, classes + 1) ** -1.5
    columns = {f"x{j}": rng.exponential(size=count) for j in range(features)}
    return columns | {"class": rng.choice(classes, count, p=shares / shares.sum())}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--classes", type=int, default=500)
    parser.add_argument("--simulated", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=2)
    parser.add_argument("--toys", type=int, default=1000)
    given, rng = parser.parse_args(), np.random.default_rng(1)
    expected = given.simulated / 10
    simulated, data = (
        events(rng, n, given.classes, given.features) for n in (given.simulated, rng.poisson(expected))
    )
    settings = {"split_by": "class"} if given.classes > 1 else {"features": list(simulated)[:-1]}
    lumi = hepgof.Nuisance("luminosity", norm=0.025)
    start = time.process_time()
    reference = hepgof.Reference(simulated, expected=expected, nuisances=[lumi], **settings)
    result = hepgof.goodness_of_fit(data, reference, toys=given.toys, rng=1, max_significance=None)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    seconds, count = time.process_time() - start, max(len(result.by_region), 1)
    print(f"{count} classes, {given.toys} toys: {seconds:.0f} CPU s, {memory:.1f} GB, {result.headline}")


if __name__ == "__main__":
    main()
