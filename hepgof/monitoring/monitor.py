"""Data-quality monitoring: calibrate once on good runs, then judge each batch in milliseconds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inference.pvalues import rank
from hepgof.inference.toys import Job, throw
from hepgof.inputs.sample import Sample, join
from hepgof.io import storage
from hepgof.monitoring.deviations import GridToys, Scorer, run_spread
from hepgof.monitoring.good_batches import GoodBatches
from hepgof.monitoring.summaries import Summary
from hepgof.monitoring.verdict import DEFAULT_FALSE_ALARM, DEFAULT_MIN_EVENTS, Verdict, checked_rate
from hepgof.numerics.randomness import seed_from, stream
from hepgof.types import Array, Progress

MAX_FEATURES = 100  # their pairs, each with a term of its own, are then 4950
MAX_TOYS = 1_000_000  # enough for a false-alarm rate of 1 in 100,000
_FEWEST_GOOD = 1000  # events in all good runs
_FEWEST_RUNS = 5  # from which a spread is estimated
_MOST_POOLED = 100_000  # events that toys are drawn from; the reference's means come from all
_MOST_DRAWN = 8000  # events in a toy


@dataclass(frozen=True, eq=False, repr=False)
class Monitor:
    """Tests whether batches of any size have the distribution of the good runs. Their rate is not tested.

    Make one with `Monitor.calibrate` or `Monitor.load`.

    Attributes:
        names: The features, if the good runs name them.
        false_alarm: The share of good batches that raise an alarm, at most.
        min_events: Smaller batches are not tested.
        events: The number of reference events.
        runs: The number of good runs whose spread is part of the null; 0 if there is none.
        sizes: The grid of effective batch sizes.
        null: The toys, (sizes, toys, channels).
    """

    names: tuple[str, ...] | None
    false_alarm: float
    min_events: int
    events: int
    runs: int
    seed: int
    sizes: Array
    null: Array
    mean: Array
    scorer: Scorer

    @classmethod
    def calibrate(
        cls,
        good: Any,
        *,
        false_alarm: float = DEFAULT_FALSE_ALARM,
        spread: bool = True,
        min_events: int = DEFAULT_MIN_EVENTS,
        toys: int | None = None,
        rng: Any = None,
        executor: Any = None,
        progress: Progress | None = None,
    ) -> "Monitor":
        """Learn what good batches look like.

        Args:
            good: The events of a good run, or a list of several runs.
            spread: With several runs, a batch may differ from their mean as much as they do. False pools
                them, which suits the files of a single run.
            toys: By default 10 / `false_alarm`, and at least 2000.
        """
        toys = max(2000, round(10 / checked_rate(false_alarm))) if toys is None else toys
        if not (isinstance(toys, int | np.integer) and 1 <= toys <= MAX_TOYS):
            raise HepgofError(f"a monitor takes from 1 to {MAX_TOYS:,} toys, not {toys!r}")
        false_alarm, seed = checked_rate(false_alarm, toys), seed_from(rng)
        runs = _read_runs(good, spread, min_events)
        whole = join(runs)
        chosen = stream(seed, "pool").choice(len(whole), min(len(whole), _MOST_POOLED), replace=False)
        largest = min(len(chosen) // 4, _MOST_DRAWN)
        model, pool = GoodBatches(len(chosen), largest, seed), whole.values[chosen]
        summary = Summary.of(pool[model.set_aside], stream(seed, "centres"))

        used = np.ones(len(whole), bool)
        used[chosen[model.set_aside]] = False
        masks = np.split(used, np.cumsum([len(run) for run in runs])[:-1])
        sums = np.array([summary.sums(run.values[mask]) for run, mask in zip(runs, masks, strict=True)])
        counts = np.array([mask.sum() for mask in masks], float)
        events = int(counts.sum())
        shifts = run_spread(summary, sums / counts[:, None], counts) if len(runs) > 1 else sums[:0]
        scorer = Scorer(summary, (shifts**2).sum(axis=0) / len(runs), largest)

        smallest = max(int(_effective(min_events, events)), 1)
        sizes = (
            np.geomspace(smallest, events, int(np.ceil(np.log2(events / smallest))) + 1).round().astype(int)
        )
        pickable = np.delete(pool, model.set_aside, axis=0)
        mean = summary.sums(pickable) / len(pickable)
        statistic = GridToys(scorer, summary.encode(pool), mean, len(pickable), sizes, shifts)
        table = throw(Job(model, [statistic], np.empty(0)), range(toys), executor, progress)
        null = np.ascontiguousarray(table.standard.reshape(toys, len(sizes), -1).swapaxes(0, 1))
        mean = sums.sum(axis=0) / events
        return cls(whole.names, false_alarm, min_events, events, len(shifts), seed, sizes, null, mean, scorer)

    @property
    def features(self) -> tuple[str, ...]:
        """The features' names; x0, x1, ... where they have none."""
        return self.names or tuple(f"x{j}" for j in range(len(self.scorer.summary.edges)))

    @property
    def toys(self) -> int:
        """The number of toys at each size."""
        return self.null.shape[1]

    @property
    def channels(self) -> tuple[str, ...]:
        """What is tested, under one global p-value."""
        single = [f"{name} {view}" for view in ("in cells", "smoothed") for name in self.features]
        joint = ["the narrow joint kernel", "the wide joint kernel", "a correlation"]
        return tuple(single + joint * (len(self.features) > 1))

    def check(self, batch: Any, *, false_alarm: float | None = None) -> Verdict:
        """Judge one batch. One that is too small or malformed has the status "could not test"."""
        return self.aggregate([batch], false_alarm=false_alarm)

    def aggregate(self, batches: Iterable[Any], *, false_alarm: float | None = None) -> Verdict:
        """Judge many batches as one, to see a fault too slight for each. They are read one at a time."""
        rate = checked_rate(self.false_alarm if false_alarm is None else false_alarm, self.toys)
        sums, count, seen = np.zeros(len(self.mean)), 0, set()
        try:
            for batch in batches:
                if len(x := self._read(batch)):
                    part = self.scorer.summary.sums(x)
                    if len(x) >= self.min_events and part.tobytes() in seen:
                        raise HepgofError("two batches hold the same events; give each once")
                    seen.add(part.tobytes())
                    sums, count = sums + part, count + len(x)
        except HepgofError as error:
            return Verdict(rate, reason=str(error))
        if count < self.min_events:
            return Verdict(
                rate, count, reason=f"there are {count} events, and a test needs {self.min_events}"
            )
        return self._judge(sums, count, rate)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, atomically and without pickle. It holds no events."""
        summary = {key: getattr(self.scorer.summary, key) for key in Summary.__dataclass_fields__}
        storage.save(path, "monitor", vars(self) | {"scorer": vars(self.scorer) | {"summary": summary}})

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Monitor":
        """Read what `save` wrote."""
        content = storage.load(path, "monitor")
        scorer = Scorer(**content["scorer"] | {"summary": Summary(**content["scorer"]["summary"])})
        return cls(**content | {"scorer": scorer})

    def __repr__(self) -> str:
        runs = f", with the spread of {self.runs} runs" if self.runs else ""
        return (
            f"<Monitor of {', '.join(self.features)}: {self.events:,} good events{runs}; "
            f"false-alarm rate {self.false_alarm:g}; {self.toys:,} toys>"
        )

    def _read(self, batch: Any) -> Array:
        like = Sample(np.empty((0, len(self.features))), names=self.names)
        return _unweighted(Sample(batch).aligned(like, "the batch")).values

    def _judge(self, sums: Array, count: int, rate: float) -> Verdict:
        """Rank the batch among the toys of the sizes on either side of its own. The larger p-value counts."""
        size, d = _effective(count, self.events), len(self.features)
        u = (sums / count - self.mean) * np.sqrt(size)
        statistic, offset, scale = self.scorer(u, size)
        observed = (statistic - offset) / scale
        above = int(np.clip(np.searchsorted(self.sizes, size), 1, len(self.sizes) - 1))
        nulls = self.null[above - 1 : above + 1]
        shares = np.array([0.15 / d] * d + [0.35 / d] * d + [0.15, 0.15, 0.2] * (d > 1))
        standing = max((rank(observed, null, shares) for null in nulls), key=lambda r: r.pvalue)
        local = np.array(
            [max(rank(observed[[c]], null[:, [c]]).pvalue for null in nulls) for c in range(len(observed))]
        )
        alone = np.minimum(2 * np.minimum(local[:d], local[d : 2 * d]), 1)
        verdict = Verdict(
            rate,
            count,
            standing.pvalue,
            standing.exceeding == 0,
            self.toys,
            self.channels[standing.channel],
            by_feature=dict(zip(self.features, alone.tolist(), strict=True)),
        )
        if verdict.status != "alarm":
            return verdict
        worst = np.argsort(-np.maximum(observed[:d], observed[d : 2 * d]))
        limit = max(min(rate, 0.05 / d), 2 / (self.toys + 1))
        suspects = [j for j in worst if alone[j] <= limit or standing.channel in (j, d + j)]
        if not suspects and local[-1] <= rate:
            summary = self.scorer.summary
            suspects = list(summary.pair(int(self.scorer.terms(u, size)[0][summary.starts[-1] :].argmax())))
        return replace(verdict, suspects=tuple(self.features[j] for j in suspects))


def _effective(count: int, reference: int) -> float:
    return 1 / (1 / count + 1 / reference)


def _unweighted(sample: Sample) -> Sample:
    if sample.weights is not None and (sample.weights != 1).any():
        raise HepgofError("the events have weights other than 1; a monitor compares recorded events")
    return sample


def _read_runs(good: Any, spread: bool, min_events: int) -> Sequence[Sample]:
    """The good runs with the same columns, as one run if they are pooled."""
    if not (isinstance(min_events, int | np.integer) and min_events >= 10):
        raise HepgofError(f"min_events must be a whole number from 10 up, not {min_events!r}")
    several = isinstance(good, list | tuple) and good and not isinstance(good[0], list | tuple | float | int)
    given = [_unweighted(Sample(run).observed()) for run in (good if several else [good])]
    runs = [run.aligned(given[0], f"good run {k + 1}") for k, run in enumerate(given)]
    if (features := len(runs[0].labels)) > MAX_FEATURES:
        raise HepgofError(f"a monitor takes up to {MAX_FEATURES} features, not {features}; choose some")
    if (total := sum(map(len, runs))) < (needed := max(_FEWEST_GOOD, 4 * min_events)):
        raise HepgofError(f"the good runs have {total:,} events, and a monitor needs {needed:,}")
    digests = [storage.digest(run.values) for run in runs if len(run)]
    if len(set(digests)) < len(digests):
        raise HepgofError("two good runs hold the same events; give each once")
    if len(runs) == 1 or not spread:
        return [join(runs)]
    remedy = "pool the runs with spread=False (--pooled)"
    if len(runs) < _FEWEST_RUNS:
        raise HepgofError(
            f"the spread between good runs needs {_FEWEST_RUNS} of them, not {len(runs)}; "
            f"give more, or {remedy}"
        )
    for k, run in enumerate(runs):
        if len(run) < min_events:
            raise HepgofError(
                f"good run {k + 1} has {len(run)} events, too few for the spread; leave it out, or {remedy}"
            )
    return runs
