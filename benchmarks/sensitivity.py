"""The default search beside five rivals, on every signal of benchmarks/signals.py.

    python -m benchmarks.sensitivity [CASE ...] [--keep FOLDER]

It prints the tables of docs/sensitivity.md. It needs HEPGOF_TEST_DATA, HEPGOF_STANDINS and lightgbm.
"""

import argparse
import pickle
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import special
from scipy.spatial.distance import pdist

import hepgof
from benchmarks import rivals, signals, sources
from hepgof.inference.calibration import prepare
from hepgof.inference.judging import columns_of
from hepgof.inference.pvalues import rank_methods, shares_of, significance, tail_scores
from hepgof.inference.toys import Table
from hepgof.numerics.ragged import Ragged

SEED = 11
HIGHEST = 4.0  # Z; the toys' tail is continued this far
FOUND = significance(0.05)
ALL_DATA = "published, all the data"
RIVALS = {
    "published": None,
    "trees": rivals.Trees,
    "boxes": rivals.Boxes,
    "moments": rivals.SecondMoments,
    "MMD-FUSE": rivals.Fuse,
}


@dataclass(frozen=True)
class Trial:
    """One data set's statistics, its toys', and each method's name and channels."""

    observed: np.ndarray
    null: np.ndarray
    columns: dict[str, slice]

    @property
    def z(self):
        """The global Z. Beyond every toy, the best channel's tail is continued and pays its share."""
        columns = list(self.columns.values())
        standing, _ = rank_methods(self.observed, self.null, columns)
        pvalue = standing.pvalue if standing.exceeding else min(standing.pvalue, self._bounds().min())
        return min(significance(max(pvalue, special.ndtr(-HIGHEST)), standing.toys), HIGHEST)

    @property
    def fired(self):
        """The method of the best channel."""
        return next(name for name, part in self.columns.items() if self._bounds().argmin() < part.stop)

    def _bounds(self):
        scores = [tail_scores(column)[0] for column in np.vstack([self.observed, self.null]).T]
        return np.exp(-np.array(scores)) / shares_of(list(self.columns.values()))


def calibration_of(search, case, simulation, toys):
    """The search on a simulation, and the scaling that it needs of other events."""
    stated = {"expected" if case.rate else "size": case.events}
    if search == "default":
        return prepare(
            hepgof.Reference(simulation, objects=case.objects, **stated), None, toys, SEED
        ), np.asarray
    scale = sources.published_scaling(simulation)
    sigma = float(np.quantile(pdist(scale(simulation[:1000])), 0.9))
    method = hepgof.KernelNPLM.published(**{"sigma": sigma} | case.published)
    method = rivals.Rival(RIVALS[search]) if RIVALS.get(search) else method
    return prepare(hepgof.Reference(scale(simulation), **stated), method, toys, SEED), scale


def events_of(case, signal, trial):
    """A trial's events of a signal, which are the same for every search."""
    rng = np.random.default_rng([SEED, zlib.crc32(signal.name.encode()), trial])
    return signal.draw(rng, rng.poisson(signal.events) if case.rate else round(signal.events))


def with_one_simulation(search, case, toys, trials):
    """Each signal's trials, where one calibration serves them all."""
    calibration, scale = calibration_of(search, case, case.simulation, toys)
    job, null = calibration.blind_job, calibration.blind_toys.standard
    columns = dict(zip(calibration.names, columns_of(job.statistics), strict=True))
    for signal in case.signals:

        def injection(model, batch, signal=signal):
            parts = [scale(events_of(case, signal, toy - toys)) for toy in batch.toys]
            events = Ragged(np.concatenate(parts), np.cumsum([0, *map(len, parts)]))
            return model.with_events(batch, events, signal.instead)

        rows = replace(job, injection=injection)(range(toys, toys + trials)).standard
        yield [Trial(row, null, columns) for row in rows]


def with_equal_samples(search, case, toys, trials):
    """The same where toys permute both samples. The trees and boxes keep the first trial's toys."""
    for signal in case.signals:
        found = []
        for trial in range(trials):
            own = events_of(case, signal, trial)
            both = case.simulation(np.random.default_rng([SEED, trial]), 2 * case.events - len(own))
            calibration, scale = calibration_of(search, case, both[: case.events], toys)
            observation = calibration.model.observe(scale(np.vstack([both[case.events :], own])))
            job = calibration._job_on(observation.model, observation.at)
            observed = Table.of([statistic(observation.batch) for statistic in job.statistics]).standard[0]
            null = found[0].null if found and search in ("trees", "boxes") else job(range(toys)).standard
            found.append(
                Trial(observed, null, dict(zip(calibration.names, columns_of(job.statistics), strict=True)))
            )
        yield found


def measured(search, name, case, arguments):
    """{signal: its trials}, from the folder that keeps them if it has them."""
    path = arguments.keep and arguments.keep / f"{name}, {search}.pickle"
    if path and path.exists():
        return {key: [Trial(*row) for row in rows] for key, rows in pickle.loads(path.read_bytes()).items()}
    if search == ALL_DATA:
        doubled = [replace(signal, events=2 * signal.events) for signal in case.signals]
        case = replace(case, events=2 * case.events, signals=doubled)
    run = with_equal_samples if callable(case.simulation) else with_one_simulation
    trials = run(search, case, arguments.tree_toys if search == "trees" else arguments.toys, arguments.trials)
    found = dict(zip((signal.name for signal in case.signals), trials, strict=True))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            pickle.dumps({key: [tuple(vars(t).values()) for t in own] for key, own in found.items()})
        )
    return found


def print_table(title, rows):
    """`rows` is {signal: {search: its trials}}."""
    heads = ["signal", "default", "found", "best method", *RIVALS, "lead", ALL_DATA]
    print(f"\n{title}\n\n| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    leads, medians = [], []
    for name, searches in rows.items():
        z, own = {key: np.median([t.z for t in part]) for key, part in searches.items()}, searches["default"]
        fired, found = [t.fired for t in own], sum(t.z >= FOUND for t in own)
        leads.append(z["default"] - max(z.get(key, -np.inf) for key in RIVALS))
        medians.append([z.get(key, np.nan) for key in ("default", *RIVALS)])
        cells = [name, f"{z['default']:z.1f}", f"{found} of {len(own)}", max(sorted(fired), key=fired.count)]
        cells += [*(f"{z[key]:z.1f}" if key in z else "" for key in RIVALS), f"{leads[-1]:+z.1f}"]
        print(f"| {' | '.join(cells)} | {f'{z[ALL_DATA]:z.1f}' if ALL_DATA in z else ''} |")
    default, *others = (f"{mean:.1f}" for mean in np.nanmean(medians, axis=0))
    print(f"| mean | {default} | | | {' | '.join(others)} | {np.mean(leads):+.1f} | |")
    print(f"\nWithin 0.5 of the best rival: {sum(lead >= -0.5 for lead in leads)} of {len(leads)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(signals.CASES))
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=RIVALS)
    parser.add_argument("--toys", type=int, default=1000)
    parser.add_argument("--tree-toys", type=int, default=100, help="each trains two classifiers")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--keep", type=Path, help="a folder of results, which are then not measured again")
    arguments, tables = parser.parse_args(), {False: {}, True: {}}
    for name in arguments.cases or signals.CASES:
        case = signals.CASES[name]()
        for search in ("default", *arguments.rivals, *[ALL_DATA] * case.half):
            found = measured(search, name, case, arguments)
            for signal in case.signals:
                tables[signal.held_out].setdefault(signal.name, {})[search] = found[signal.name]
    for held_out, rows in tables.items():
        if rows:
            print_table("Held out" if held_out else "In view when the default was chosen", rows)


if __name__ == "__main__":
    main()
