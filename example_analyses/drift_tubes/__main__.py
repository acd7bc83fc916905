"""Monitor a drift-tube chamber: calibrate on good runs, then judge batches with and without faults.

python -m example_analyses.drift_tubes
"""

from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
from coffea.nanoevents import BaseSchema
from coffea.processor import IterativeExecutor, Runner

import hepgof
from example_analyses.common.script import launch, options, write_ntuple
from example_analyses.drift_tubes.chamber import Chamber
from processors.drift_tubes import DriftTubes

ORIGIN = "a toy chamber as a stand-in, not recorded data"
SIZES = {"quick": (10, 4000, 2000), "paper": (20, 10_000, 5000)}  # good runs, events in each, and in a batch
FAULTS = {
    "normal": {},
    "cathode_90": {"cathode": 0.9},
    "cathode_75": {"cathode": 0.75},
    "threshold_75": {"threshold": 0.75},
    "threshold_50": {"threshold": 0.5},
}


def extract(files: dict[str, Path]) -> dict[str, hepgof.Sample]:
    """Each ntuple's six features."""
    runner = Runner(IterativeExecutor(status=False), schema=BaseSchema, metadata_cache={})
    fileset = {name: [str(path)] for name, path in files.items()}
    collected = runner(fileset, DriftTubes(), treename="Events").require(fileset)
    return {name: collected.data(name) for name in files}


def main() -> None:
    """Run the example."""
    given = options(__doc__).parse_args()
    (runs, run_events, batch_events), rng = SIZES[given.size], np.random.default_rng(1)
    folder = given.output / f"drift_tubes_{given.size}"
    plan = {f"good_{k}": ({}, run_events) for k in range(runs)}
    plan |= {name: (fault, batch_events) for name, fault in FAULTS.items()} | {"aborted": ({}, 30)}
    files = {name: folder / "ntuples" / f"{name}.root" for name in plan}
    for name, (fault, count) in plan.items():
        chamber = replace(Chamber().on_another_day(rng), **fault)
        write_ntuple(files[name], ak.Array(chamber.hits(count, rng)), ORIGIN)

    events = extract(files)
    monitor = hepgof.Monitor.calibrate([events.pop(f"good_{k}") for k in range(runs)], rng=1)
    monitor.save(folder / "monitor.npz")
    print(f"Events: {ORIGIN}.\n{monitor}")
    for name, batch in events.items():
        print(f"{name:<13} {monitor.check(batch)}")
        write_ntuple(
            folder / f"{name}.root", ak.Array(dict(zip(batch.labels, batch.values.T, strict=True))), ORIGIN
        )
    print(f"To judge them again: hepgof monitor {folder / 'monitor.npz'} {folder / '*.root'}")


if __name__ == "__main__":
    launch(main)
