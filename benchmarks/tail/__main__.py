"""Far tails against exact ones and against brute force, and their cost. Each part runs alone.

python -m benchmarks.tail [exact] [brute-force] [5D] [21D]
"""

import argparse
from pathlib import Path

from benchmarks.tail import brute_force, cost, exact


def main():
    parts = {
        "exact": lambda: exact.run(given.seeds),
        "brute-force": lambda: brute_force.run(given.toys, given.sets, given.keep),
        "5D": cost.five_features,
        "21D": cost.twenty_one_features,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=list(parts), metavar="PART", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=10, help="for each exact tail")
    parser.add_argument("--toys", type=int, default=1_000_000, help="of brute force")
    parser.add_argument("--sets", type=int, default=2, help="of data for each signal and Z, in brute-force")
    parser.add_argument("--keep", type=Path, help="a file that keeps the toys of brute force for a rerun")
    given = parser.parse_args()
    for name in given.parts or parts:
        print(f"\n## {name}\n", flush=True)
        parts[name]()


if __name__ == "__main__":
    main()
