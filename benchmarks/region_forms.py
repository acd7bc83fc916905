"""A random analysis as several regions, with classes and a background from data."""

from dataclasses import replace

import numpy as np

import hepgof
from benchmarks.random_analyses import Events

_SIDES = {1: "up", -1: "down"}


def as_regions(drawn, auxiliary):
    """The data and the reference. `auxiliary` holds the analysis's control region, if it has one."""
    analysis, rng = drawn.analysis, drawn.rng
    layout, sideband = analysis.layout, None
    data = [drawn.data]
    if layout.fakes:
        data.append(analysis.sample(rng, layout.fakes, {}))
        sideband = _Sideband(analysis, rng)
    regions, observed = {}, {}
    for k, kind in enumerate(layout.kinds):
        region = _Region(drawn, k, kind)
        observed[f"r{k}"] = own = region.stated(_joined(data), counted=True)
        source = [hepgof.Process(name, region.stated(events)) for name, events in drawn.nominal.items()]
        settings = {"split_by": "class"} if kind == "classes" else {}
        if sideband:
            source.append(sideband.background(region))
        elif analysis.normalisation == "size":
            settings["size"] = max(round(own.values.sum()) if kind == "histogram" else len(own), 1)
        regions[f"r{k}"] = hepgof.Reference(source, nuisances=drawn.nuisances(region.each, True), **settings)
    fitted, tested = (
        [name for name, role in zip(regions, layout.roles, strict=True) if role in ("search", own)]
        for own in ("control", "predicted")
    )
    return observed, hepgof.Reference(regions, auxiliary=auxiliary, fit_in=fitted, test_in=tested)


class _Region:
    def __init__(self, drawn, number, kind):
        self.drawn, self.number, self.kind = drawn, number, kind

    def stated(self, events, counted=False):
        """Its part of these events, in its own form."""
        drawn, layout = self.drawn, self.drawn.analysis.layout
        kept = drawn.selected(events, False) & (layout.region(events) == self.number)
        if self.kind == "histogram":
            x = events.x[kept, 0].clip(drawn.edges[0], drawn.edges[-1])
            sums = (np.histogram(x, drawn.edges, weights=events.weights[kept] ** k)[0] for k in (1, 2))
            return hepgof.Histogram(*sums, edges=drawn.edges)
        columns = {f"x{j}": column for j, column in enumerate(events.x.T)}
        columns |= {"class": layout.class_of(events)} if self.kind == "classes" else {}
        ids = events.ids if drawn.with_ids and not counted else None
        return hepgof.Sample(columns, None if counted else events.weights, ids=ids)[kept]

    def each(self, processes):
        return {name: self.stated(events) for name, events in processes.items()}


class _Sideband:
    """The fakes over their factor, and some of the first process, with its effects at their true ν."""

    def __init__(self, analysis, rng):
        layout, first = analysis.layout, analysis.processes[0]
        self.analysis, self.rng, loose = analysis, rng, layout.fakes.expected / layout.factor
        real = replace(first, expected=layout.contamination * loose, control=0.0)
        real = replace(real, weight=max(min(first.weight, 1.0), real.expected / 3000))
        self.effects = [effect for effect in analysis.effects if first.name in effect.processes]
        truth = {effect: effect.true for effect in self.effects}
        fakes = analysis.sample(rng, replace(layout.fakes, expected=loose), {})
        self.data, self.nominal = (
            _joined([fakes, analysis.sample(rng, real, truth)]),
            analysis.simulate(rng, real),
        )
        self.varied = {
            (effect.name, sign): analysis.varied(rng, real, self.nominal, effect, sign)
            for effect in self.effects
            for sign in effect.sides
        }

    def background(self, region):
        layout, subtract = self.analysis.layout, None
        nominal, data = region.stated(self.nominal), region.stated(self.data, counted=True)
        if len(nominal.values) and nominal.values.any():
            subtract = hepgof.Reference(nominal, nuisances=[self._nuisance(e, region) for e in self.effects])
        if not layout.numerator:
            return hepgof.DataBackground("fakes", data, layout.factor, subtract=subtract)
        c, d = self.rng.poisson([layout.numerator, layout.numerator / layout.factor]).tolist()
        return hepgof.DataBackground.abcd("fakes", data, c, d, subtract=(subtract, None, None))

    def _nuisance(self, effect, region):
        given = {_SIDES[sign]: region.stated(self.varied[effect.name, sign]) for sign in effect.sides}
        given = {"norm": effect.size} if effect.is_rate else given
        return hepgof.Nuisance(
            effect.name, measured=effect.measured, free=effect.kind == "free rate", **given
        )


def _joined(parts):
    return Events(*(np.concatenate([vars(part)[key] for part in parts]) for key in vars(parts[0])))
