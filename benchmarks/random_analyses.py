"""Whole analyses drawn at random, whose null hypothesis is true. Nothing here uses hepgof.

An analysis has processes, features, a cut on the first feature, and effects that the nuisances have on the
generated events. Data are thrown with every effect at its true ν. `benchmarks.analysis_forms` states an
analysis as events, as histograms, as a config or as several regions.
"""

from dataclasses import dataclass, replace

import numpy as np

MOST_SIMULATED = 12_000  # generated events in the search region, over all processes
_PILOT = 60_000  # events behind a cut's efficiency, whose error is then far below the data's
_LARGEST_WEIGHT_EFFECT = 0.3  # in the logarithm of a weight, at 1σ


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def pick(rng, chances):
    """One key of a mapping to relative probabilities."""
    p = np.array(list(chances.values()), float)
    return list(chances)[rng.choice(len(p), p=p / p.sum())]


@dataclass(frozen=True)
class Shape:
    """One process's distribution in one feature. `a` and `b`, from 0 to 1, choose within the family."""

    kind: str
    a: float
    b: float

    def __call__(self, rng, n):
        a, b = self.a, self.b
        match self.kind:
            case "falling":
                return 20 + rng.exponential(15 + 60 * a, n)
            case "power":
                return 20 + (40 + 80 * a) * rng.pareto(2.5 + 3 * b, n)
            case "broad":
                return rng.gamma(3 + 8 * b, (50 + 80 * a) / (3 + 8 * b), n)
            case "peak":
                width = 0.012 + 0.04 * b
                return (60 + 90 * a) * (1 + width * (rng.normal(size=n) + 0.4 * rng.standard_t(2, n)))
            case "threshold":
                return 45 + 60 * a + rng.exponential(15 + 40 * b, n)
            case "edge":
                return (70 + 80 * a) * np.sqrt(rng.random(n)) * rng.normal(1, 0.01 + 0.03 * b, n)
            case "angle":
                return np.pi * rng.beta(1 + 2 * a, 1 + 2 * b, n)
            case "rapidity":
                return rng.normal(0.6 * (a - 0.5), 0.8 + b, n)
            case "count":
                return 1.0 * rng.poisson(0.5 + 4 * a, n)
            case "charge":
                return np.where(rng.random(n) < 0.35 + 0.3 * a, 1.0, -1.0)
            case "missing":
                return np.where(rng.random(n) < 0.1 + 0.5 * b, -999, 25 + rng.exponential(20 + 40 * a, n))
            case "outliers":
                wrong = rng.random(n) < 0.004
                return rng.gamma(4, 10 + 15 * a, n) * (1 + wrong * rng.pareto(0.8, n))
        raise KeyError(self.kind)


SPECTRA = {"falling": 3, "power": 1.5, "broad": 2, "peak": 2.5, "threshold": 1, "edge": 1}
OTHERS = {
    "spectrum": 4,
    "angle": 1.5,
    "rapidity": 2,
    "count": 1.5,
    "charge": 0.5,
    "missing": 0.5,
    "outliers": 1,
}
EFFECTS = {"norm": 2, "process norm": 2, "free rate": 1, "weight": 3, "shift": 3, "other sample": 1}


@dataclass(frozen=True)
class Process:
    """What a process is, and how it is simulated."""

    name: str
    shapes: tuple[Shape, ...]
    expected: float  # in the search region
    control: float  # its events in the control region, for each one in the search region
    weight: float = 1.0  # the mean of a generated event
    spread: float = 0.0  # of the weights' logarithm
    negative: float = 0.0  # the share of negative weights
    enriched: bool = False  # hard events are simulated up to five times as finely
    efficiency: float = 1.0  # of the cut

    @property
    def variance_weight(self):
        """About Σw² / Σw."""
        return self.weight * np.exp(self.spread**2) / (1 - 2 * self.negative) ** 2


@dataclass(frozen=True)
class Effect:
    """What one nuisance does, and what its ν is."""

    name: str
    kind: str
    processes: tuple[str, ...]
    size: float
    column: int
    moves: bool  # it scales the column; otherwise it changes weights
    bend: float  # the even part of a weight's logarithm, beside its odd part
    sides: tuple[int, ...]
    sample: float  # for "other sample", its events beside the nominal's
    true: float = 0.0
    measured: float = 0.0

    @property
    def is_rate(self):
        return self.kind in ("norm", "process norm", "free rate")

    def log_factor(self, x, nu):
        """On the weight of each generated event."""
        if self.moves:
            return np.zeros(len(x))
        if self.is_rate:
            return np.full(len(x), self.size * nu)
        return self.size * np.tanh(x[:, self.column] / 50 - 1.4) * (nu + self.bend * nu**2)

    def most(self, nu):
        """An upper limit of `log_factor`."""
        if self.moves:
            return 0.0
        return self.size * (nu if self.is_rate else abs(nu + self.bend * nu**2))


@dataclass(frozen=True)
class Events:
    """Events before the cut."""

    generated: np.ndarray  # what weight variations depend on
    x: np.ndarray
    weights: np.ndarray
    ids: np.ndarray
    control: np.ndarray  # whether each belongs to the control region


@dataclass(frozen=True)
class Layout:
    """How the events are divided among regions, and a process that is only known from a sideband."""

    shares: tuple[float, ...]
    kinds: tuple[str, ...]  # "events", "histogram" or "classes"
    roles: tuple[str, ...]
    threshold: float  # the first two regions trade their events above this x0, so shifts move events across
    falling: float  # a class has this share of the one before
    fakes: Process | None = None
    factor: float = 1.0
    contamination: float = 0.0  # of the sideband, beside its fakes
    numerator: float = 0.0  # the expected events in C, where ABCD measures the factor

    def region(self, events):
        """From digits of the generated x0 that nothing else depends on."""
        drawn = np.searchsorted(np.cumsum(self.shares)[:-1], events.generated[:, 0] * 1e4 % 1)
        return np.where((events.x[:, 0] > self.threshold) & (drawn < 2), 1 - drawn, drawn)

    def class_of(self, events):
        return np.floor(np.log1p(-(events.generated[:, 0] * 1e7 % 1)) / np.log(self.falling))


@dataclass(frozen=True)
class Analysis:
    """The truth, and how it is handed over."""

    form: str
    columns: tuple[str, ...]  # the kind of each feature
    processes: tuple[Process, ...]
    effects: tuple[Effect, ...]
    cut: tuple[float, float]
    correlation: float  # further spectra are scaled by this power of the first
    repeats: str  # "none", "rows" or "ids"
    copies: int
    normalisation: str  # "weights", "expected" or "size"
    truth: str  # "drawn" or "2 sigma"
    layout: Layout | None = None

    @property
    def expected(self):
        return sum(process.expected for process in self.processes)

    @property
    def has_control(self):
        return any(process.control for process in self.processes)

    def passes(self, x):
        return (x[:, 0] > self.cut[0]) & (x[:, 0] < self.cut[1])

    def data(self, rng):
        """Unweighted events of every process, with each ν at its true value."""
        truth = {effect: effect.true for effect in self.effects}
        parts = [self.sample(rng, process, truth) for process in self.processes]
        x, control = (np.concatenate([getattr(part, key) for part in parts]) for key in ("x", "control"))
        order = rng.permutation(len(x))
        return Events(x[order], x[order], np.ones(len(x)), np.arange(len(x)), control[order])

    def sample(self, rng, process, nus):
        """Unweighted events of one process at these ν, by rejection."""
        acting = {effect: nu for effect, nu in nus.items() if process.name in effect.processes}
        most = sum(effect.most(nu) for effect, nu in acting.items())
        generated, control = self._generate(rng, process, np.exp(most))
        chance = sum((e.log_factor(generated, nu) for e, nu in acting.items()), np.zeros(len(control))) - most
        kept = rng.random(len(control)) < np.exp(chance)
        count = int(kept.sum())
        x = self.reconstruct(rng, generated[kept])
        for effect, nu in acting.items():
            x = moved(x, effect, nu)
        return Events(generated[kept], x, np.ones(count), np.arange(count), control[kept])

    def simulate(self, rng, process, share=1.0):
        """Weighted events at ν = 0, whose weights sum to the yield on average."""
        density = share / process.weight * (2 if process.enriched else 1)
        generated, control = self._generate(rng, process, density)
        chance = np.clip(generated[:, 0] / 150, 0.2, 1) if process.enriched else np.ones(len(control))
        kept = rng.random(len(control)) < chance
        generated, control, count = generated[kept], control[kept], int(kept.sum())
        weights = rng.lognormal(-(process.spread**2) / 2, process.spread, count) / (density * chance[kept])
        weights *= np.where(rng.random(count) < process.negative, -1, 1) / (1 - 2 * process.negative)
        ids = np.repeat(np.arange(count), self.copies)
        x = self.reconstruct(rng, generated[ids])
        return Events(generated[ids], x, weights[ids] / self.copies, ids, control[ids])

    def varied(self, rng, process, nominal, effect, sign):
        """A process's simulation at ν = ±1: the nominal's events, or a sample of its own."""
        events = self.simulate(rng, process, effect.sample) if effect.kind == "other sample" else nominal
        weights = events.weights * np.exp(effect.log_factor(events.generated, sign))
        return replace(events, x=moved(events.x, effect, sign), weights=weights)

    def reconstruct(self, rng, x):
        """Where each event is reconstructed several times, spectra have a resolution of 3%."""
        if self.repeats != "ids":
            return x
        smeared = np.array([kind == "spectrum" for kind in self.columns[: x.shape[1]]])
        return x * rng.lognormal(0, 0.03 * smeared, x.shape)

    def _generate(self, rng, process, density):
        count = rng.poisson(density * process.expected * (1 + process.control) / process.efficiency)
        x = np.column_stack([shape(rng, count) for shape in process.shapes])
        for k, kind in enumerate(self.columns):
            if k and kind == "spectrum" and process.shapes[k].kind in ("falling", "power", "broad"):
                x[:, k] *= (np.abs(x[:, 0]) / 70 + 0.1) ** self.correlation
        return x, rng.random(count) < process.control / (1 + process.control)


def moved(x, effect, nu):
    """The features under an effect that may scale one."""
    if not effect.moves:
        return x
    return x * np.where(np.arange(x.shape[1]) == effect.column, np.exp(effect.size * nu), 1)


def draw_analysis(rng):
    """One analysis."""
    form = pick(rng, {"events": 55, "histograms": 40, "config": 5})
    columns = ("spectrum", *(pick(rng, OTHERS) for _ in range(pick(rng, _counts(1, 8, 0.75)) - 1)))
    repeats = pick(rng, {"none": 86, "rows": 7 * (form != "histograms"), "ids": 7 * (form == "events")})
    copies = 1 if repeats == "none" else int(rng.integers(2, 6))
    cut = pick(rng, {(-np.inf, np.inf): 3, (30.0, np.inf): 3, (50.0, np.inf): 2, (40.0, 160.0): 2})
    count = pick(rng, {0: 0.9} | _counts(1, 10, 0.78))
    controlled = count > 0 and rng.random() < 0.25
    normalisation = pick(rng, {"weights": 7, "expected": 1.5 * (not controlled), "size": 1.5})
    truth = pick(rng, {"drawn": 7, "2 sigma": 3 * (count > 0)})
    correlation = float(rng.choice([0, 0.3, 0.6]))
    analysis = Analysis(form, columns, (), (), cut, correlation, repeats, copies, normalisation, truth)
    shares = rng.dirichlet(np.full(pick(rng, _counts(1, 6, 0.85)), 0.8)) + 0.01
    yields = np.sort(shares / shares.sum())[::-1] * log_uniform(rng, 30, 3000)
    processes = [_process(rng, analysis, f"p{k}", float(y), controlled) for k, y in enumerate(yields)]
    analysis = replace(analysis, processes=_simulated(rng, processes, copies))
    effects = []
    for k in range(count):
        effects.append(_effect(rng, analysis, f"nu{k}", effects, extreme=truth == "2 sigma" and k < 3))
    analysis, (own,) = replace(analysis, effects=tuple(effects)), rng.spawn(1)
    if form == "config" or own.random() > 0.2:
        return analysis
    stated = "size" if normalisation == "size" else "weights"
    return replace(analysis, form="regions", normalisation=stated, layout=_layout(own, analysis))


def _layout(rng, analysis):
    count = pick(rng, _counts(2, 5, 0.6))
    shares = rng.dirichlet(np.full(count, 2.0)) + 0.03
    kinds = {"events": 3, "histogram": 1, "classes": 1} if analysis.form == "events" else {"histogram": 1}
    roles = {"search": 7, "control": 1, "validation": 1, "predicted": 1}
    layout = Layout(
        tuple(shares / shares.sum()),
        tuple(pick(rng, kinds) for _ in range(count)),
        ("search", *(pick(rng, roles) for _ in range(count - 1))),
        rng.uniform(50, 120) if analysis.repeats != "ids" and rng.random() < 0.4 else np.inf,
        rng.uniform(0.3, 0.9),
    )
    if analysis.normalisation == "size" or rng.random() < 0.4:
        return layout
    return replace(
        layout,
        fakes=_process(rng, analysis, "fakes", log_uniform(rng, 0.05, 1) * analysis.expected, False),
        factor=log_uniform(rng, 0.1, 1.5),
        contamination=log_uniform(rng, 0.02, 0.4),
        numerator=log_uniform(rng, 20, 1000) * (rng.random() < 0.35),
    )


def _counts(low, high, ratio):
    return {k: ratio**k for k in range(low, high + 1)}


def _process(rng, analysis, name, expected, controlled):
    kinds = [pick(rng, SPECTRA) if kind == "spectrum" else kind for kind in analysis.columns]
    shapes = tuple(Shape(kind, rng.random(), rng.random()) for kind in kinds)
    efficiency = 1.0
    if np.isfinite(analysis.cut[0]):
        efficiency = analysis.passes(analysis.reconstruct(rng, shapes[0](rng, _PILOT)[:, None])).mean()
    control = log_uniform(rng, 0.1, 3) * controlled
    return Process(name, shapes, expected, control, efficiency=float(efficiency))


def _simulated(rng, processes, copies):
    """The processes with their weights. The largest is well simulated; another may have five events."""
    chosen, most = [], MOST_SIMULATED / copies / len(processes)
    for k, process in enumerate(processes):
        finest = max(0.01, process.expected / most)
        coarsest = max(finest, min(20, process.expected / 5) if k else 1.0)
        chosen.append(
            replace(
                process,
                weight=log_uniform(rng, finest, coarsest),
                spread=pick(rng, {0.0: 5, 0.3: 2.5, 0.7: 1.5, 1.2: 1}),
                negative=pick(rng, {0.0: 7.5, 0.05: 1, 0.15: 1, 0.25: 0.5}),
                enriched=rng.random() < 0.15,
            )
        )
    # Nobody tests against a simulation worth under a third of the data, or under 60 events.
    expected = sum(process.expected for process in chosen)
    while sum(parts := [p.expected * p.variance_weight for p in chosen]) > expected * min(3, expected / 60):
        k = int(np.argmax(parts))
        chosen[k] = replace(chosen[k], weight=chosen[k].weight * 0.8)
    return tuple(chosen)


def _effect(rng, analysis, name, earlier, extreme):
    kind, names = pick(rng, EFFECTS), [process.name for process in analysis.processes]
    own = names[rng.integers(len(names))]
    if kind == "free rate" and any(e.kind == kind and own in e.processes for e in earlier):
        kind = "process norm"
    everywhere = kind == "norm" or (kind in ("weight", "shift") and rng.random() < 0.65)
    moves = kind == "shift" or (kind == "other sample" and rng.random() < 0.4)
    spectra = [k for k, column in enumerate(analysis.columns) if column == "spectrum"]
    column = 0 if analysis.form == "histograms" or rng.random() < 0.5 else int(rng.choice(spectra))
    sizes = {"norm": (0.01, 0.15), "process norm": (0.03, 0.4), "free rate": (0.3, 0.3)}
    size = log_uniform(rng, *sizes.get(kind, (0.003, 0.025) if moves else (0.02, _LARGEST_WEIGHT_EFFECT)))
    one_sided = rng.random() < {"weight": 0.2, "shift": 0.2, "other sample": 0.5}.get(kind, 0)
    bend = 0.0 if one_sided or rng.random() < 0.6 else rng.uniform(-0.25, 0.25)
    sides = (int(rng.choice([1, -1])),) if one_sided else (1, -1)
    true, measured = float(rng.normal()), 0.0
    if extreme and kind != "free rate":
        true = float(rng.choice([-2, 2]))
        measured = float(rng.normal(true))
    processes, sample = tuple(names) if everywhere else (own,), log_uniform(rng, 0.15, 1)
    return Effect(name, kind, processes, size, column, moves, bend, sides, sample, true, measured)


def properties(analysis):
    """What the study slices by."""
    processes, effects = analysis.processes, analysis.effects
    weights = [process.weight for process in processes]
    shapes = {shape.kind for process in processes for shape in process.shapes[: features_seen(analysis)]}
    found = {
        "form": analysis.form,
        "processes": len(processes),
        "features": features_seen(analysis),
        "expected": _band(analysis.expected, (100, 300, 1000)),
        "nuisances": _band(len(effects), (1, 3, 6)),
        "heaviest weight": _band(max(weights), (0.2, 1, 5)),
        "weight ratio": _band(max(weights) / min(weights), (3, 30, 300)),
        "fewest simulated": _band(min(p.expected / p.weight for p in processes), (15, 100, 1000)),
        "weight spread": max(process.spread for process in processes),
        "negative weights": any(process.negative for process in processes),
        "enriched": any(process.enriched for process in processes),
        "cut": bool(np.isfinite(analysis.cut[0])),
        "repeats": analysis.repeats,
        "yield": analysis.normalisation,
        "truth": analysis.truth,
        "control region": analysis.has_control,
        "one-sided": any(len(effect.sides) == 1 for effect in effects),
        "largest shift": _band(max((e.size for e in effects if e.moves), default=0), (0.001, 0.01)),
        "discrete": bool(shapes & {"count", "charge", "missing"}),
    }
    if layout := analysis.layout:
        fakes = "none" if not layout.fakes else "ABCD" if layout.numerator else "factor"
        found |= {"regions": len(layout.kinds), "background from data": fakes}
        found |= {f"has a region: {key}": True for key in {*layout.kinds, *layout.roles} - {"search"}}
    found |= {kind: kind in shapes for kind in ("peak", "threshold", "edge", "outliers")}
    return found | {kind: any(effect.kind == kind for effect in effects) for kind in EFFECTS}


def features_seen(analysis):
    """How many features the test sees. A histogram has the first, and a second if that is discrete."""
    if analysis.form != "histograms":
        return len(analysis.columns)
    return 1 + (analysis.columns[1:2] in (("count",), ("charge",)))


def _band(value, edges):
    k = int(np.searchsorted(edges, value, "right"))
    return (
        f"< {edges[0]}"
        if k == 0
        else f">= {edges[-1]}"
        if k == len(edges)
        else f"{edges[k - 1]} to {edges[k]}"
    )
