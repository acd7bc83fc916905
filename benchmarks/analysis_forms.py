"""A random analysis as a user would state it: as events, histograms, regions, or a config with its files."""

import json
import tempfile
from pathlib import Path

import numpy as np

import hepgof
from benchmarks.random_analyses import features_seen, log_uniform
from benchmarks.region_forms import as_regions
from hepgof.analysis import Analysis


class Drawn:
    """The data and every simulated sample of one analysis."""

    def __init__(self, analysis, rng):
        self.analysis, self.data, self.rng = analysis, analysis.data(rng), rng
        self.nominal = {process.name: analysis.simulate(rng, process) for process in analysis.processes}
        self.varied = {
            (effect.name, sign): {
                process.name: analysis.varied(rng, process, self.nominal[process.name], effect, sign)
                for process in analysis.processes
                if process.name in effect.processes
            }
            for effect in analysis.effects
            for sign in effect.sides
        }
        self.with_ids = analysis.repeats == "ids" or (analysis.repeats == "none" and rng.random() < 0.6)
        self.edges = _edges(analysis, rng, round(log_uniform(rng, 5, min(50, analysis.expected / 3))))
        self.control_edges = _edges(analysis, rng, int(rng.integers(1, 7)))

    def selected(self, events, control):
        return self.analysis.passes(events.x) & (events.control == control)

    def normalisation(self, count):
        stated = {"expected": self.analysis.expected, "size": count}
        return {key: value for key, value in stated.items() if key == self.analysis.normalisation}

    def nuisances(self, stated, by_process):
        """`stated` makes a source of the processes that change. Histograms have no rates `by_process`."""
        found = []
        for effect in self.analysis.effects:
            given = {"measured": effect.measured, "free": effect.kind == "free rate"}
            if effect.is_rate and len(effect.processes) == len(self.nominal):
                given["norm"] = effect.size
            elif effect.is_rate and by_process:
                given |= {"norm": effect.size, "processes": effect.processes}
            else:
                given |= {_SIDES[sign]: stated(self.varied[effect.name, sign]) for sign in effect.sides}
            found.append(hepgof.Nuisance(effect.name, **given))
        return found


_SIDES = {1: "up", -1: "down"}


def _edges(analysis, rng, bins):
    """Equal bins over most of the true spectrum. The outer ones take what lies beyond."""
    x = np.concatenate(
        [p.shapes[0](rng, int(2000 * p.expected / analysis.expected)) for p in analysis.processes]
    )
    low, high = np.quantile(x[analysis.passes(x[:, None])], [0.002, rng.uniform(0.97, 0.998)])
    margin = rng.uniform(0, 0.1) * (high - low)
    return np.linspace(max(low - margin, analysis.cut[0]), min(high + margin, analysis.cut[1]), bins + 1)


def as_events(drawn):
    """The data and the reference."""

    def region(control):
        def stated(processes):
            kept = {name: drawn.selected(events, control) for name, events in processes.items()}
            return {
                name: hepgof.Sample(e.x, e.weights, ids=e.ids if drawn.with_ids else None)[kept[name]]
                for name, e in processes.items()
            }

        source = [hepgof.Process(name, events) for name, events in stated(drawn.nominal).items()]
        return drawn.data.x[drawn.selected(drawn.data, control)], source, drawn.nuisances(stated, True)

    return _joined(drawn, region, len, {"bins": {"x0": list(drawn.control_edges)}})


def as_histograms(drawn):
    """The data and the reference."""

    def region(control):
        edges = [drawn.control_edges if control else drawn.edges]
        if features_seen(drawn.analysis) == 2 and not control:
            counted = drawn.analysis.columns[1] == "count"
            edges.append(np.array([-0.5, 1.5, 3.5, 20] if counted else [-1.5, 0, 1.5]))

        def filled(events, power):
            kept = drawn.selected(events, control)
            x = np.clip(events.x[kept, : len(edges)], [e[0] for e in edges], [e[-1] for e in edges])
            return np.histogramdd(x, edges, weights=events.weights[kept] ** power)[0]

        def stated(changed):
            parts = (drawn.nominal | changed).values()
            return hepgof.Histogram(*(sum(filled(part, k) for part in parts) for k in (1, 2)), edges=edges)

        return (
            hepgof.Histogram(filled(drawn.data, 0), edges=edges),
            stated({}),
            drawn.nuisances(stated, False),
        )

    return _joined(drawn, region, lambda data: round(data.values.sum()), {})


def _as_regions(drawn):
    whole = as_histograms if set(drawn.analysis.layout.kinds) == {"histogram"} else as_events
    return as_regions(drawn, whole(drawn)[1].auxiliary if drawn.analysis.has_control else ())


def _joined(drawn, region, count, bins):
    auxiliary = []
    if drawn.analysis.has_control:
        data, source, nuisances = region(True)
        auxiliary.append(hepgof.ControlRegion(data, hepgof.Reference(source, nuisances=nuisances), **bins))
    data, source, nuisances = region(False)
    normalisation = drawn.normalisation(count(data))
    return data, hepgof.Reference(source, nuisances=nuisances, auxiliary=auxiliary, **normalisation)


def write_config(drawn, folder, toys, seed):
    """ROOT files of the events before any cut, and the config that reads them."""
    import uproot

    analysis = drawn.analysis
    features = [f"x{k}" for k in range(len(analysis.columns))]

    def write(name, events, **branches):
        branches |= dict(zip(features, events.x.T.copy(), strict=True)) | {"loose": 1 * events.control}
        with uproot.recreate(folder / f"{name}.root", compression=None) as file:
            file.mktree("Events", {key: values.dtype for key, values in branches.items()}).extend(branches)
        return f"{name}.root"

    nuisances, weights = [], {name: {"w": events.weights} for name, events in drawn.nominal.items()}
    for effect in analysis.effects:
        entry = {"name": effect.name, "measured": effect.measured, "free": effect.kind == "free rate"}
        entry |= {"processes": list(effect.processes)} if effect.kind != "norm" else {}
        entry |= {"norm": effect.size} if effect.is_rate else {}
        for sign in () if effect.is_rate else effect.sides:
            varied, label = drawn.varied[effect.name, sign], f"{effect.name}_{_SIDES[sign]}"
            if effect.kind == "other sample":
                (events,) = varied.values()
                entry[_SIDES[sign]] = {"files": write(label, events, w=events.weights)}
            elif effect.moves:
                column = features[effect.column]
                entry[_SIDES[sign]] = {"shift": {column: f"{column} * {np.exp(sign * effect.size):.17g}"}}
            else:
                entry[_SIDES[sign]] = {"weight": label}
                for name, events in varied.items():
                    weights[name][label] = events.weights
        nuisances.append(entry)
    config = {
        "data": write("data", drawn.data),
        "simulation": {
            name: {"files": write(name, events, **weights[name]), "weight": "w"}
            for name, events in drawn.nominal.items()
        },
        "preselection": [f"x0 {op} {at}" for op, at in zip("><", analysis.cut, strict=True) if abs(at) < 1e9],
        "cuts": ["loose == 0"],
        "features": features,
        "nuisances": nuisances,
        "shape_only": analysis.normalisation == "size",
        "toys": toys,
        "seed": seed,
    }
    if analysis.normalisation == "expected":
        config["expected"] = analysis.expected
    if analysis.has_control:
        histogram = {"expression": "x0", "edges": drawn.control_edges.tolist()}
        config["control_regions"] = {"loose": {"cuts": ["loose == 1"], "histogram": histogram}}
    (folder / "analysis.yaml").write_text(json.dumps(config, indent=1))
    return folder / "analysis.yaml"


def run(drawn, toys, seed, methods=None, max_significance=None):
    """The result of an analysis in its own form. A config always runs the default methods."""
    if drawn.analysis.form != "config":
        given = {"events": as_events, "histograms": as_histograms, "regions": _as_regions}[
            drawn.analysis.form
        ](drawn)
        return hepgof.goodness_of_fit(*given, methods, toys=toys, rng=seed, max_significance=max_significance)
    with tempfile.TemporaryDirectory() as folder:
        analysis = Analysis(write_config(drawn, Path(folder), toys, seed), max_significance=max_significance)
        analysis.calibrate(at_fit=True)
        return analysis.evaluate()
