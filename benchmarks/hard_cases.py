"""Named analyses that are hard for a goodness-of-fit test. Each gives (data, reference) from a Generator.

The null is true in all but the `hole-` cases, in which data lie where the simulation cannot have any.
"""

from functools import partial

import numpy as np

from hepgof import Histogram, Nuisance, Process, Reference, Sample


def falling(slope):
    return lambda rng, n: rng.exponential(slope, n)


def peak(mean, width):
    return lambda rng, n: rng.normal(mean, width, n)


def z_boson(rng, n):
    return rng.normal(91.19, 1.2, n) + 1.25 * rng.standard_cauchy(n)


def threshold(rng, n):
    return 30 * (1 + rng.exponential(size=n))


def end_point(rng, n):
    return rng.triangular(0, 80, 80, n) * rng.normal(1, 0.01, n)


def simulated(rng, draw, expected, weight):
    count = rng.poisson(expected / weight)
    return Sample(draw(rng, count), np.full(count, weight))


def mixture(parts, rng):
    """Processes, each as its distribution, its yield and its weight."""
    data = np.concatenate([draw(rng, rng.poisson(expected)) for draw, expected, _ in parts])
    return data, Reference([Process(f"p{k}", simulated(rng, *part)) for k, part in enumerate(parts)])


def thin_process(weight):
    return partial(mixture, [(falling(1), 2000, 0.1), (falling(3), 200, weight)])


def reweighted(draw_weights, rng):
    x = rng.exponential(size=rng.poisson(20_000))
    return rng.exponential(size=rng.poisson(2000)), Reference(Sample(x, 0.1 * draw_weights(rng, len(x))))


def infinite_variance(rng):
    x = rng.pareto(3, rng.poisson(20_000))
    return rng.pareto(1.5, rng.poisson(2000)), Reference(Sample(x, (1 + x) ** 1.5 / 20))


def scale(draw, size, window, true, rng):
    """An energy scale that acts before a cut. With `true` None, ν is drawn from its constraint."""
    measured = 0.0 if true is None else rng.normal(true)
    true = rng.normal() if true is None else true

    def at(nu, events):
        x = events.values[:, 0] * (1 + size * nu)
        return Sample(x, events.weights, ids=np.arange(len(x)))[(x > window[0]) & (x < window[1])]

    events, data = simulated(rng, draw, 2000, 0.1), at(true, simulated(rng, draw, 2000, 1.0)).values
    nuisance = Nuisance("scale", up=at(1, events), down=at(-1, events), measured=measured)
    return data, Reference(at(0, events), nuisances=[nuisance])


def other_generator(rng):
    """The data follow a second generator, of which there are only as many events as data."""

    def first(rng, n):
        return rng.gamma(3, size=n)

    def second(rng, n):
        return np.where(rng.random(n) < 0.85, first(rng, n), rng.normal(3, 0.5, n))

    nuisance = Nuisance("generator", up=simulated(rng, second, 2000, 1.0), measured=rng.normal(1))
    return second(rng, rng.poisson(2000)), Reference(simulated(rng, first, 2000, 0.1), nuisances=[nuisance])


def repeated(copies, resolution, rng):
    """Each simulated event several times: as equal rows, or reconstructed anew under one id."""
    ids = np.repeat(np.arange(4000), copies)
    x, data = rng.exponential(size=4000)[ids], rng.exponential(size=rng.poisson(2000))
    x, data = (part * rng.lognormal(0, resolution, len(part)) for part in (x, data))
    return data, Reference(Sample(x, ids=ids if resolution else None), expected=2000)


def free_rates(rng):
    """Three well separated processes with free rates, and a few wildly mismeasured events."""

    def draw(k, n):
        x = np.column_stack([rng.poisson(2 + 7 * k, n), rng.normal(90 - 25 * k, 3 + 6 * k, n)])
        return x * np.column_stack([np.ones(n), 1 + (rng.random(n) < 0.003) * rng.pareto(0.8, n)])

    yields, true = (200, 300, 1500), (1.3, 0.8, 0.95)
    processes = [
        Process(f"p{k}", Sample(draw(k, 10 * n), np.full(10 * n, 0.1))) for k, n in enumerate(yields)
    ]
    rates = [Nuisance(p.name, norm=1, processes=[p.name], free=True) for p in processes]
    data = np.vstack([draw(k, rng.poisson(n * true[k])) for k, n in enumerate(yields)])
    return data, Reference(processes, nuisances=rates)


def signed_variation(rng):
    """A variation of the negative weights alone, truly at +1σ."""

    def change(x):
        return 0.3 * np.tanh(x)

    x = rng.exponential(size=rng.poisson(40_000))
    weights = rng.choice([0.1, -0.1], len(x), p=[0.75, 0.25])
    up, down = (Sample(x, weights * (1 + nu * (weights < 0) * change(x))) for nu in (1, -1))
    data = rng.exponential(size=rng.poisson(2000))
    nuisance = Nuisance("scales", up=up, down=down, measured=rng.normal(1))
    return data[rng.random(len(data)) > change(data) / 2], Reference(Sample(x, weights), nuisances=[nuisance])


def hole(draw, intruders, expected, rng):
    data = np.concatenate([draw(rng, rng.poisson(expected)), intruders(rng)])
    return data, Reference(draw(rng, 10 * expected), expected=expected)


def with_gap(rng, n):
    x = rng.exponential(size=n)
    return x + 0.1 * (x > 1)


def z_vetoed(rng, n):
    mass = 20 + rng.exponential(60, n)
    return np.column_stack([mass + 10 * (mass > 86), rng.exponential(40, n)])


def z_leak(rng):
    return np.column_stack([rng.normal(91, 1.5, 15), rng.exponential(40, 15)])


def charged(rng, n, charges=(-1.0, 1.0)):
    return np.column_stack([rng.exponential(size=n), rng.choice(charges, n)])


def binned(case, edges, rng):
    """A case of one feature as histograms, whose outer bins take what lies beyond."""
    data, reference = case(rng)

    def filled(source):
        if source is None:
            return None
        parts = [source] if isinstance(source, Sample) else [process.events for process in source]
        x = np.concatenate([part.values[:, 0] for part in parts]).clip(edges[0], edges[-1])
        weights = np.concatenate([part.weights for part in parts])
        return Histogram(*(np.histogram(x, edges, weights=weights**k)[0] for k in (1, 2)), edges=edges)

    nuisances = [
        Nuisance(n.name, up=filled(n.up), down=filled(n.down), measured=n.measured)
        for n in reference.nuisances
    ]
    counts = np.histogram(np.clip(data, edges[0], edges[-1]), edges)[0]
    return counts, Reference(filled(reference.source), nuisances=nuisances)


_ANYWHERE = (0, np.inf)
_BINNABLE = {
    "thin-process": (thin_process(20.0), (0, 8, 17)),
    "thin-process-5": (thin_process(5.0), (0, 8, 17)),
    "fine-process-in-tail": (
        partial(mixture, [(falling(1), 2000, 1.0), (peak(6, 0.5), 30, 0.02)]),
        (0, 8, 17),
    ),
    "uneven-weights": (partial(reweighted, lambda rng, n: rng.lognormal(-2, 2, n)), (0, 6, 21)),
    "infinite-variance": (infinite_variance, (0, 20, 21)),
    "z-peak-2-sigma": (partial(scale, z_boson, 0.01, (60, 120), 2), (60, 120, 61)),
    "z-peak-3-sigma": (partial(scale, z_boson, 0.01, (60, 120), -3), (60, 120, 31)),
    "z-peak-wide-scale": (partial(scale, z_boson, 0.02, (60, 120), None), (60, 120, 31)),
    "threshold": (partial(scale, threshold, 0.02, _ANYWHERE, None), (26, 126, 51)),
    "end-point": (partial(scale, end_point, 0.02, _ANYWHERE, None), (0, 90, 46)),
    "other-generator": (other_generator, (0, 10, 21)),
    "signed-variation": (signed_variation, (0, 6, 13)),
}
CASES = {name: case for name, (case, _) in _BINNABLE.items()} | {
    "repeated-rows": partial(repeated, 3, 0.0),
    "shared-ids": partial(repeated, 5, 0.05),
    "free-rates": free_rates,
    "hole-gap": partial(hole, with_gap, lambda rng: rng.uniform(1, 1.1, 30), 2000),
    "hole-veto": partial(hole, z_vetoed, z_leak, 1000),
    "hole-value": partial(hole, charged, lambda rng: charged(rng, 60, [0.0]), 1000),
}
CASES |= {
    f"{name}-binned": partial(binned, case, np.linspace(*edges)) for name, (case, edges) in _BINNABLE.items()
}
