"""A dimuon search in several regions, with a control region and a background from data.

python -m example_analyses.dimuon_regions FOLDER [--signal-events 30] [--signal-region barrel]
    [--faulty-run 17]
"""

from pathlib import Path

import awkward as ak
import numpy as np

from example_analyses.common.dimuon import ORIGIN, as_events, find, passes, read, take
from example_analyses.common.dimuon_options import dimuon_parser, parsed
from example_analyses.common.script import launch
from example_analyses.common.search import config_text, run_in
from hepgof import HepgofError

EXPECTED = 20_000  # Drell-Yan pairs that pass the preselection
COMBINATORIAL = 1200  # pairs of unrelated muons, of any sign and mass
WRONG_CHARGE = 0.004  # of Drell-Yan pairs
Z_MASS, SIGNAL_MASS = 91.19, 250.0
REGIONS = ("endcaps", "overlap", "barrel")  # by the number of muons in the barrel
RUNS, FAULT = 40, 1.6  # a faulty run multiplies the momenta in one endcap by this


def unrelated(pairs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Pairs whose muons come from different events, and point anywhere in φ."""
    mixed = np.stack([pairs[0::2, 0][: len(pairs) // 2], pairs[1::2, 1]], axis=1)
    mixed[:, 0, 2] = rng.uniform(-np.pi, np.pi, len(mixed))
    return mixed


def resonance(pairs: np.ndarray, region: str, count: int) -> np.ndarray:
    """Z decays in one region, with their momenta scaled up to the signal's mass."""
    in_barrel = (np.abs(pairs[:, :, 1]) < 1.2).sum(axis=1)
    chosen = pairs[passes(pairs, 85) & ~passes(pairs, 97) & (in_barrel == REGIONS.index(region))][:count]
    if len(chosen) < count:
        raise HepgofError(f"there are only {len(chosen)} pairs for a signal in the {region}; ask for fewer")
    return chosen * np.array([SIGNAL_MASS / Z_MASS, 1, 1], np.float32)


def recorded(pairs: np.ndarray, faulty: int | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs as they are measured, and their runs, which are of unequal size and count from 1."""
    rng = np.random.default_rng([seed, RUNS])
    runs = 1 + rng.choice(RUNS, len(pairs), p=rng.dirichlet(np.full(RUNS, 10)))
    pairs = pairs.copy()
    pairs[:, :, 0][(runs == faulty)[:, None] & (pairs[:, :, 1] > 1.2)] *= FAULT
    return pairs, runs


def with_charges(pairs: np.ndarray, same_sign: np.ndarray, rng: np.random.Generator) -> ak.Array:
    """The pairs as events. The files have no charges, so each has the same sign with the given chance."""
    first = rng.choice([-1, 1], len(pairs))
    charges = np.column_stack([first, np.where(rng.random(len(pairs)) < same_sign, first, -first)])
    events = as_events(pairs)
    return ak.with_field(events, ak.from_regular(charges.astype(np.int32)), ("Muon", "charge"))


def main() -> None:
    """Run the example."""
    parser = dimuon_parser(__doc__, "sm_*.root", "of a resonance at 250 GeV", 160_000)
    parser.add_argument("--signal-region", choices=REGIONS, default="barrel", help="where they are")
    parser.add_argument(
        "--faulty-run",
        type=int,
        choices=range(1, RUNS + 1),
        metavar="N",
        help="in which an endcap is misaligned",
    )
    given = parsed(parser)

    def ntuples() -> tuple[ak.Array, ak.Array]:
        rng = np.random.default_rng(given.seed)
        counts = [given.simulated, rng.poisson(EXPECTED), 2 * rng.poisson(COMBINATORIAL), 10_000]
        files = find(given.folder, "sm_*.root", "DiLepton_SM")
        simulation, pairs, singles, spare = take(map(read, files), counts, rng)
        parts = pairs, unrelated(singles, rng), resonance(spare, given.signal_region, given.signal_events)
        same_sign = np.repeat([WRONG_CHARGE, 0.5, 0], [len(part) for part in parts])
        measured, runs = recorded(np.concatenate(parts), given.faulty_run, given.seed)
        data = ak.with_field(with_charges(measured, same_sign, rng), runs, "run")[rng.permutation(len(runs))]
        simulated = with_charges(simulation, np.array(WRONG_CHARGE), rng)
        return data, ak.with_field(simulated, EXPECTED / given.simulated, "weight")

    label = (
        f"{ORIGIN}, with made-up charges, runs and unrelated pairs; {given.signal_events} signal events added"
    )
    label += f"; a fault in run {given.faulty_run}" if given.faulty_run else ""
    config = config_text(Path(__file__).with_name("analysis.yaml"), label, {"seed": given.seed})
    name = f"dimuon_regions_{given.simulated}_{given.signal_region}-{given.signal_events}_seed-{given.seed}"
    name += f"_fault-{given.faulty_run}" if given.faulty_run else ""
    run_in(given.output / name, config, ntuples, ORIGIN, given)


if __name__ == "__main__":
    launch(main)
