"""How often a true null is rejected, over whole analyses drawn at random.

    python -m benchmarks.false_alarms --seed 1 --stop 4000 --workers 4
    python -m benchmarks.false_alarms --seed 1 --replay 17
    python -m benchmarks.false_alarms --cases thin-process hole-gap --stop 300

Analysis i depends only on the seed and i. Each adds a line to the record, and those already there are not
run again, so give changed code a new record. The summary covers the record's lines for this seed and range.
"""

import argparse
import json
import multiprocessing
import time
import traceback
import zlib
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import hepgof
from benchmarks import analysis_forms
from benchmarks.hard_cases import CASES
from benchmarks.random_analyses import draw_analysis, properties

TOYS = 99  # the fewest with which a p-value can reach 1%
THREE_SIGMA = 0.0013499  # which needs 740 toys, or --max-significance above 3
FORMS = ("events", "histograms", "config", "regions")
RANDOM = "random"  # the case that is drawn whole


def analysis_of(seed, number):
    """A random analysis, and the generator that goes on to draw its events."""
    rng = np.random.default_rng([seed, number])
    return draw_analysis(rng), rng


def result_of(seed, number, case=RANDOM, toys=TOYS, methods=(), max_significance=None):
    """One trial's result, from the methods named or by default."""
    methods = [getattr(hepgof, name)() for name in methods] or None
    if case == RANDOM:
        analysis, rng = analysis_of(seed, number)
        return analysis_forms.run(
            analysis_forms.Drawn(analysis, rng), toys, int(rng.integers(2**32)), methods, max_significance
        )
    rng = np.random.default_rng([seed, number, zlib.crc32(case.encode())])
    return hepgof.goodness_of_fit(
        *CASES[case](rng), methods, toys=toys, rng=rng, max_significance=max_significance
    )


def trial(seed, number, case=RANDOM, toys=TOYS, methods=(), forms=FORMS, max_significance=None):
    """One line of the record, or None for an analysis of another form."""
    line = {"seed": seed, "number": number, "case": case, "methods": list(methods)}
    line |= {"toys": toys, "max_significance": max_significance}
    if case == RANDOM:
        line["properties"] = properties(analysis_of(seed, number)[0])
        if line["properties"]["form"] not in forms:
            return None
    start = time.process_time()
    try:
        result = result_of(seed, number, case, toys, methods, max_significance)
        by_method = {name: own.pvalue for name, own in result.by_method.items()}
        line |= {"pvalue": result.pvalue, "fired": result.method, "by_method": by_method}
    except hepgof.HepgofError as error:
        line["refused"] = str(error)
    except Exception:
        line["crashed"] = traceback.format_exc(limit=-3)
    return line | {"seconds": round(time.process_time() - start, 3)}


def pull(pvalues, level):
    """How many standard errors the share of p-values up to `level` lies above it."""
    return (np.mean(np.array(pvalues) <= level) - level) / np.sqrt(level * (1 - level) / len(pvalues))


def _row(name, lines, pvalues=None):
    pvalues = np.array([line["pvalue"] for line in lines if "pvalue" in line] if pvalues is None else pvalues)
    rates = [""] * 7
    if len(pvalues):
        rates = [f"{np.mean(pvalues <= 0.05):.1%}", f"{pull(pvalues, 0.05):+.1f}"]
        rates += [f"{np.mean(pvalues <= 0.01):.1%}", f"{pull(pvalues, 0.01):+.1f}"]
        rates += [f"{np.mean(pvalues <= THREE_SIGMA):.3%}", f"{pull(pvalues, THREE_SIGMA):+.1f}"]
        rates += [f"{pvalues.mean():.2f}"]
    refused, crashed = (sum(key in line for line in lines) for key in ("refused", "crashed"))
    seconds = np.mean([line["seconds"] for line in lines])
    cells = [name, len(lines), *rates, f"{refused / len(lines):.1%}", crashed, f"{seconds:.2f}"]
    return f"| {' | '.join(map(str, cells))} |"


def summary(lines, slices=True):
    """Markdown: the rates among the analyses that got a p-value, in all and in each slice."""
    cases, sliced, by_method = defaultdict(list), defaultdict(list), defaultdict(list)
    for line in lines:
        cases[line["case"]].append(line)
        for item in line.get("properties", {}).items() if slices else ():
            sliced[item].append(line)
        for name in line.get("by_method", ()) if line["case"] == RANDOM or line["methods"] else ():
            by_method[line["case"], name].append(line)
    rows = [
        "| | analyses | at 5% | pull | at 1% | pull | at 3σ | pull | mean p | refused | crashed | CPU s |",
        "|---" * 12 + "|",
    ]
    rows += [_row(case, own) for case, own in cases.items()]
    for (case, name), own in by_method.items():
        rows.append(_row(f"{case}, {name} alone", own, [line["by_method"][name] for line in own]))
    rows += [_row(f"{key}: {value}", sliced[key, value]) for key, value in sorted(sliced, key=str)]
    for key in ("refused", "crashed"):
        kinds = defaultdict(list)
        for line in lines:
            if key in line:
                text = line[key].strip().splitlines()[-1]
                kinds["".join(filter(str.isalpha, text))[:30]].append((line["number"], text))
        for own in sorted(kinds.values(), key=len, reverse=True)[:10]:
            rows.append(f"\n{len(own)} {key} as number {own[0][0]}: {own[0][1]}")
    fired = Counter(line["fired"] for line in lines if line.get("pvalue", 1) <= 0.05)
    return "\n".join([*rows, f"\nFired at 5%: {dict(fired.most_common(8))}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--start", type=int, default=0, help="the first analysis")
    parser.add_argument("--stop", type=int, default=4000, help="one past the last")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--cases", nargs="+", choices=[RANDOM, *CASES], default=[RANDOM], metavar="CASE")
    parser.add_argument("--methods", nargs="+", default=[], help="by class name, in place of the default")
    parser.add_argument("--toys", type=int, default=TOYS)
    parser.add_argument("--max-significance", type=float, metavar="Z", help="follow tails up to it")
    parser.add_argument("--workers", type=int, default=1, help="processes")
    parser.add_argument("--record", type=Path, default=Path("false_alarms.jsonl"))
    parser.add_argument(
        "--replay", type=int, metavar="I", help="run one analysis, and print it and its result"
    )
    parser.add_argument("--summary", action="store_true", help="run nothing")
    parser.add_argument("--no-slices", action="store_true")
    parser.epilog = f"The named cases: {', '.join(CASES)}"
    given = parser.parse_args()
    settings = {key: vars(given)[key] for key in ("toys", "methods", "max_significance")}
    if given.replay is not None:
        if given.cases[0] == RANDOM:
            print(analysis_of(given.seed, given.replay)[0])
        print(result_of(given.seed, given.replay, given.cases[0], **settings))
        return
    numbers = range(given.start, given.stop)

    def read():
        return [
            line
            for line in map(json.loads, given.record.read_text().splitlines())
            if line["seed"] == given.seed
            and all(line.get(key, value) == value for key, value in settings.items())
            and line["number"] in numbers
            and line["case"] in given.cases
            and (line["case"] != RANDOM or line["properties"]["form"] in given.forms)
        ]

    with ExitStack() as stack:
        record, run = stack.enter_context(given.record.open("a")), map
        if given.workers > 1:
            run = stack.enter_context(
                ProcessPoolExecutor(given.workers, multiprocessing.get_context("spawn"))
            ).map
        done = {(line["case"], line["number"]) for line in read()}
        for case in () if given.summary else given.cases:
            one = partial(trial, given.seed, case=case, forms=given.forms, **settings)
            for line in filter(None, run(one, [k for k in numbers if (case, k) not in done])):
                print(json.dumps(line), file=record, flush=True)
    print(summary(read(), slices=not given.no_slices))


if __name__ == "__main__":
    main()
