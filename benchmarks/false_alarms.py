"""How often a true null is rejected at the 5% level, with everything drawn afresh in each trial.

    python -m benchmarks.false_alarms --trials 1000 --record false_alarms.jsonl [CASE ...]

It prints the table of docs/false-alarms.md. Trials already in the record are not run again, and several
processes can share one record if each takes its own cases or trials.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import stats

import hepgof
from hepgof.inference.calibration import prepare
from hepgof.model.auxiliary.measurements import fit_auxiliary

TOYS = 19  # the data are then rejected at 5% when they top every toy
SEED = 20270102
FAMILIES = {"search": ("default search", "KernelNPLM"), "binned": ("Deviance", "Pearson")}


def exponential(rng, n):
    return rng.exponential(size=n)


def heavy_tails(rng, n):
    return np.column_stack([rng.standard_cauchy(n), rng.pareto(1.5, n)])


def discrete(rng, n):
    jets = rng.poisson(2, n)
    return np.column_stack([jets, np.ones(n), np.where(jets > 0, rng.gamma(2, 20, n), -999)])


def muon_pairs(rng, n):
    """pT, η and φ of both muons of a toy Drell-Yan process, before any cut."""
    mass = np.abs(91 + 2 * rng.standard_cauchy(n)).clip(20, 2000)
    cosine, rapidity, phi = rng.uniform(-0.99, 0.99, n), rng.normal(0, 1.2, n), rng.uniform(-np.pi, np.pi, n)
    own = (mass / 2 * np.sqrt(1 - cosine**2) * np.exp(1j * phi))[:, None] * [1, -1]
    momenta = own + rng.exponential(5, (n, 1))
    return np.abs(momenta), rapidity[:, None] + np.arctanh(cosine)[:, None] * [1, -1], np.angle(momenta)


def dimuon_features(pairs, scale=0.0):
    """The five features after the cuts, with pT scaled by exp(scale), and thrice that in the endcaps."""
    pt, eta, phi = pairs
    pt = pt * np.exp(scale * np.where(np.abs(eta) < 1.2, 1, 3))
    order = np.argsort(-pt, axis=1)
    pt, eta, phi = (np.take_along_axis(part, order, 1) for part in (pt, eta, phi))
    dphi = (phi[:, 0] - phi[:, 1] + np.pi) % (2 * np.pi) - np.pi
    mass = np.sqrt(2 * pt.prod(axis=1) * (np.cosh(eta[:, 0] - eta[:, 1]) - np.cos(dphi)))
    return np.column_stack([pt, eta, dphi])[(mass > 60) & (pt[:, 1] > 20) & (np.abs(eta).max(axis=1) < 2.4)]


@dataclass(frozen=True)
class Plain:
    """Unweighted events, and a known yield."""

    draw: object = exponential
    times: int = 5
    expected: int = 2000
    truths = (None,)

    def reference(self, rng):
        return hepgof.Reference(self.draw(rng, self.times * self.expected), expected=self.expected)

    def data(self, rng, truth):
        return self.draw(rng, rng.poisson(self.expected))


@dataclass(frozen=True)
class Weighted(Plain):
    """Weights whose sum is the prediction. They depend on x, and are log-normal or 25% negative."""

    negative: bool = False

    def reference(self, rng):
        mean = self.times * self.expected
        x = rng.exponential(1.25, rng.poisson(mean))
        weights = 1.25 * np.exp(-0.2 * x) * self.expected / mean
        if self.negative:
            share = 0.15 + 0.2 * (1 - np.exp(-x / 1.25))
            weights *= np.where(rng.random(len(x)) < share, -1, 1) / (1 - 2 * share)
        else:
            weights *= rng.lognormal(-0.5, 1, len(x))
        return hepgof.Reference(hepgof.Sample(x, weights))


@dataclass(frozen=True)
class Expo:
    """Expo-1D with uncertain scale and normalisation. The varied samples are independent of the nominal."""

    width: float
    truths = (0, 1, -1)

    def reference(self, rng):
        nominal, up, down = (rng.exponential(np.exp(sign * self.width), 20_000) for sign in (0, 1, -1))
        nuisances = [hepgof.Nuisance("scale", up=up, down=down), hepgof.Nuisance("norm", norm=self.width)]
        return hepgof.Reference(nominal, expected=2000, nuisances=nuisances)

    def data(self, rng, truth):
        return rng.exponential(np.exp(truth * self.width), rng.poisson(2000 * np.exp(truth * self.width)))


@dataclass(frozen=True)
class Dimuon:
    """5D dimuons with a muon scale of width 3e-3, applied before the cuts, and 2.5% in the luminosity."""

    generated: int = 2800  # about 2000 pass the cuts
    truths = (0, 1, -1)

    def reference(self, rng):
        pairs = muon_pairs(rng, rng.poisson(5 * self.generated))
        nominal, up, down = (dimuon_features(pairs, sign * 3e-3) for sign in (0, 1, -1))
        nuisances = [hepgof.Nuisance("scale", up=up, down=down), hepgof.Nuisance("lumi", norm=0.025)]
        return hepgof.Reference(hepgof.Sample(nominal, np.full(len(nominal), 0.2)), nuisances=nuisances)

    def data(self, rng, truth):
        return dimuon_features(
            muon_pairs(rng, rng.poisson(self.generated * np.exp(0.025 * truth))), truth * 3e-3
        )


CASES = {
    "reference-1x": Plain(times=1),
    "reference-5x": Plain(),
    "reference-100x": Plain(times=100),
    "20-events": Plain(expected=20, times=100),
    "20000-events": Plain(expected=20_000),
    "heavy-tails": Plain(heavy_tails),
    "discrete-constant": Plain(discrete),
    "log-normal-weights": Weighted(times=10),
    "negative-weights": Weighted(times=10, negative=True),
    "expo-5%": Expo(0.05),
    "expo-15%": Expo(0.15),
    "dimuon": Dimuon(),
}


def trial(name, number, families=tuple(FAMILIES), seed=SEED):
    """Each row's p-values in one trial. The rows of a case share the reference, and nothing else."""
    case, rng = CASES[name], np.random.default_rng([seed, list(CASES).index(name), number])
    reference, toy_seed = case.reference(rng), int(rng.integers(2**32))
    methods = {"search": None, "binned": "binned" in families and [hepgof.Deviance(), hepgof.Pearson()]}
    calibrations = {family: prepare(reference, methods[family], TOYS, toy_seed) for family in families}
    model = calibrations[families[0]].model
    for truth in case.truths:
        if truth is not None:  # new auxiliary data, without learning the shapes again
            measured = [replace(nuisance, measured=rng.normal(truth)) for nuisance in reference.nuisances]
            model.auxiliary = fit_auxiliary(replace(reference, nuisances=measured))
        data, pvalues = case.data(rng, truth), {}
        for family, calibration in calibrations.items():
            calibration.model = model
            result = calibration.evaluate(data)
            pvalues |= {key: result.by_method.get(key, result).pvalue for key in FAMILIES[family]}
        yield name if truth is None else f"{name}, ν = {truth:+d}σ".replace("+0σ", "0"), pvalues


def table(records):
    """The rejection rates as Markdown. A star marks one outside the 99.9% range of a right test."""
    rows = defaultdict(lambda: defaultdict(list))
    for record in sorted(records, key=lambda record: list(CASES).index(record["case"])):
        for row, pvalues in record["rows"].items():
            for key, pvalue in pvalues.items():
                rows[row][key].append(pvalue <= 0.05)
    columns = [key for keys in FAMILIES.values() for key in keys]
    rows["all"] = {key: [rejected for row in rows.values() for rejected in row[key]] for key in columns}

    def cell(rejected):
        low, high = stats.binom.interval(0.999, len(rejected), 0.05)
        return f"{np.mean(rejected):.1%}{'' if low <= sum(rejected) <= high else ' *'}" if rejected else ""

    lines = [f"| case | trials | {' | '.join(columns)} |", "|---" * (len(columns) + 2) + "|"]
    for name, row in rows.items():
        trials = min(len(rejected) for rejected in row.values() if rejected)
        lines.append(f"| {name} | {trials} | {' | '.join(cell(row[key]) for key in columns)} |")
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES).replace("%", "%%"))
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first trial's number")
    parser.add_argument("--record", type=Path, default=Path("false_alarms.jsonl"))
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    arguments = parser.parse_args()

    def read():
        return [json.loads(line) for line in arguments.record.read_text().splitlines()]

    with arguments.record.open("a") as record:
        done = {(line["case"], line["trial"], family) for line in read() for family in line["families"]}
        for name in arguments.cases or CASES:
            for number in range(arguments.first, arguments.trials):
                if families := [
                    family for family in arguments.families if (name, number, family) not in done
                ]:
                    rows = dict(trial(name, number, families))
                    line = {"case": name, "trial": number, "families": families, "rows": rows}
                    print(json.dumps(line), file=record, flush=True)
    print(table(read()))


if __name__ == "__main__":
    main()
