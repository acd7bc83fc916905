"""The signals on which searches are compared. Those `held_out` had no part in the newer families."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchmarks import sources

DATA, SIMULATED = 10_000, 50_000
MUONS = {"a": {"pt": "x0", "eta": "x2", "phi": "x4"}, "b": {"pt": "x1", "eta": "x3", "phi": 0}}


@dataclass(frozen=True)
class Signal:
    """`draw(rng, n)` gives its events. They are added to the data or, if `instead`, are all of them."""

    name: str
    draw: Callable
    events: float
    instead: bool = False
    held_out: bool = False


@dataclass(frozen=True)
class Case:
    """A simulation and its signals. Where `simulation` is a function, each trial draws both samples anew.

    Attributes:
        rate: The data's count is tested too. Otherwise a signal takes the place of as many other events.
        half: These are half the data of a paper, and the published statistic also runs on all of them.
        published: Its settings. The width is by default the papers' 90% quantile of the distances.
    """

    simulation: np.ndarray | Callable
    events: int
    signals: list[Signal]
    rate: bool = False
    half: bool = False
    published: dict = field(default_factory=dict)
    objects: dict | None = None


def among(events):
    return lambda rng, n: events[rng.choice(len(events), n, replace=n > len(events))]


def jets(noise):
    """The LHC Olympics' background and signal, with some Gaussian features that say nothing."""
    rng, folder = np.random.default_rng(3), sources.folder("HEPGOF_TEST_DATA", "public files") / "lhco"
    samples = (rng.permutation(np.load(folder / f"{name}.npy")[:, 1:]) for name in ("background", "signal"))
    return [np.column_stack([x, rng.normal(size=(len(x), noise))]) for x in samples]


def olympics(noise):
    background, signal = jets(noise)
    name = "LHC Olympics" + f", {noise} noise features" * bool(noise)
    return Case(
        background[:SIMULATED], DATA, [Signal(f"{name}, S = {n}", among(signal), n) for n in (100, 150)]
    )


def equal_olympics(noise, strength):
    (background, signal), size = jets(noise), 80_000
    name = "LHC Olympics, equal samples" + f", {noise} noise features" * bool(noise)
    return Case(
        among(background), size, [Signal(f"{name}, S/√B = {strength}", among(signal), strength * size**0.5)]
    )


def gaussians():
    def cluster(rng, n):
        x = rng.normal(size=(n, 20))
        x[:, [2, 7, 11, 16]] = rng.normal([1, -1, 0.8, -0.5], 0.15, (n, 4))
        return x

    def correlated(upper):
        root = np.linalg.cholesky(np.eye(20) + upper + upper.T)
        return lambda rng, n: rng.normal(size=(n, 20)) @ root.T

    rng, one = np.random.default_rng(4), np.zeros((20, 20))
    one[3, 12], every = 0.05, np.triu(0.008 * np.sign(rng.normal(size=(20, 20))), 1)
    signals = [
        Signal("a cluster in 4 of 20 features", cluster, 100),
        Signal("one correlation of 0.05 among 20 features", correlated(one), DATA, instead=True),
        Signal("all correlations at ±0.008", correlated(every), DATA, instead=True),
    ]
    return Case(rng.normal(size=(SIMULATED, 20)), DATA, signals)


def peak(with_mass):
    events, columns = sources.dimuon(), 5 + with_mass
    spare, how = events[SIMULATED:], "as a feature" if with_mass else "from objects"
    draw = among(spare[np.abs(spare[:, 5] - 75) < 0.5, :columns])
    signals = [
        Signal(f"a peak at 75 GeV, mass {how}, S = {n}", draw, n, held_out=with_mass) for n in (60, 150)
    ]
    return Case(events[:SIMULATED, :columns], DATA, signals, objects=None if with_mass else MUONS)


def classes():
    """Ten classes in 64 rotated features of falling spread, and a new class near two of them."""
    fixed, spread = np.random.default_rng(3), 1 / np.sqrt(np.arange(1, 65))
    centres = 1.5 * spread * fixed.normal(size=(10, 64))
    rotation, _ = np.linalg.qr(fixed.normal(size=(64, 64)))
    new = [0.6, 0.4] @ centres[:2] + 0.4 * spread * fixed.normal(size=64)

    def novel(rng, n):
        return rng.normal(new, spread, (n, 64)) @ rotation

    simulation = fixed.normal(fixed.choice(centres, SIMULATED), spread) @ rotation
    signals = [Signal(f"a new class in 64 features, S = {n}", novel, n, held_out=True) for n in (60, 150)]
    return Case(simulation, DATA, signals)


def mixture(name, size, centres, width, correlations):
    """Two of the tests of Liu et al., arXiv:2002.09116: Gaussians that the data tilt in two features."""

    def draw(rng, n, tilt=1):
        which, z = rng.integers(len(centres), size=n), rng.normal(size=(n, centres.shape[1]))
        rho = tilt * np.array(correlations)[which]
        z[:, 1] = np.sqrt(1 - rho**2) * z[:, 1] + rho * z[:, 0]
        return centres[which] + width * z

    return Case(lambda rng, n: draw(rng, n, 0), size, [Signal(name, draw, size, instead=True)])


def blobs():
    tilts = np.array([-20, -22, -24, -26, 0, 20, 22, 24, 26]) / 30
    return mixture("nine tilted blobs, 360 events", 360, np.argwhere(np.ones((3, 3))), 0.03**0.5, tilts)


def modes():
    centres = np.outer([0, 0.5], np.ones(10))
    return mixture("two tilted modes in 10 features, 1000 events", 1000, centres, 1, [0.5, -0.5])


def dimuons():
    """Regions of the NPLM authors' Standard Model sample, added again; and their EFT sample."""
    events = sources.dimuon()
    spare = events[120_000:]
    pt1, pt2, eta1, eta2, dphi, mass = spare.T
    chosen = {
        "opposite η": (np.abs(eta1 + eta2) < 0.15, 488),
        "both muons in one endcap": ((eta1 < -1.6) & (eta2 < -1.6), 188),
        "a cluster in four features": (
            np.hypot(pt1 - 38, pt2 - 33) / 8 + np.hypot(eta1 - 1, eta2) < 0.5,
            292,
        ),
        "both muons central": (np.hypot(eta1, eta2) < 0.4, 250),
        "a hot spot in η1 and pT2": ((np.abs(eta1 - 1.7) < 0.1) & (np.abs(pt2 - 25) < 3), 150),
        "forward-backward tilt": (np.random.default_rng(11).random(len(mass)) < (eta1 + eta2) / 4.8, 700),
        "mass 65 to 70 GeV": ((mass > 65) & (mass < 70), 200),
        "a gap of over 3 in η": (np.abs(eta1 - eta2) > 3, 50),
        "pT1 over twice pT2": (pt1 > 2 * pt2, 250),
    }
    held_out = {
        "mass 100 to 105 GeV": ((mass > 100) & (mass < 105), 512),
        "mass 120 to 125 GeV": ((mass > 120) & (mass < 125), 150),
        "mass 140 to 150 GeV": ((mass > 140) & (mass < 150), 141),
        "mass above 160 GeV": (mass > 160, 80),
        "pT2 above 70 GeV": (pt2 > 70, 69),
        "pT1 of 58 to 62 GeV": ((pt1 > 58) & (pt1 < 62), 355),
        "Δφ of 2 to 2.4": ((np.abs(dphi) > 2) & (np.abs(dphi) < 2.4), 349),
        "boosted pairs": ((np.abs(dphi) < 2) & (pt1 > 60), 60),
        "soft and forward": ((pt1 < 30) & (eta1 > 1.5) & (eta2 > 1), 80),
    }
    signals = [
        Signal(f"5D, {name}", among(spare[inside, :5]), count / 2, held_out=name in held_out)
        for name, (inside, count) in (chosen | held_out).items()
    ]
    signals.append(
        Signal("5D, EFT", among(sources.dimuon("eft")[:, :5]), 10_026, instead=True, held_out=True)
    )
    return Case(events[:120_000, :5], 10_000, signals, rate=True, half=True, published={"sigma": 3.0})


def zprimes():
    signals = [
        Signal(
            f"5D, Z' {m} GeV", among(sources.standin("dimuon", f"zprime{m}")[:, :5]), n / 2, held_out=m < 600
        )
        for m, n in {200: 80, 300: 45, 600: 20}.items()
    ]
    simulation = sources.standin("dimuon", "sm")[:120_000, :5]
    return Case(simulation, 10_000, signals, rate=True, half=True, published={"sigma": 3.0})


def standin(name, title, events, sigma):
    """For 100,000 expected events the papers have `events` of signal. A smaller stand-in keeps S/√B."""
    simulation = sources.standin(name)
    expected = len(simulation) // 6
    draw, count = among(sources.standin(name, "signal")), events * (expected / 100_000) ** 0.5
    signals = [Signal(f"{title}, {len(simulation):,} simulated", draw, count / 2, held_out=True)]
    return Case(simulation, expected // 2, signals, rate=True, half=True, published={"sigma": sigma})


def exponential():
    signals = []
    for name, stated in sources.expo_signals().items():
        source = stated.get("signal", stated.get("alternative"))
        events = source if isinstance(source, np.ndarray) else source.rvs(2_000_000, random_state=1)
        count, instead = stated.get("yields", sources.EXPO_EVENTS), "alternative" in stated
        signals.append(Signal(f"Expo-1D, {name}", among(events[:, None]), count, instead, held_out=True))
    simulation = np.random.default_rng(11).exponential(size=(sources.EXPO_REFERENCE + sources.EXPO_EVENTS, 1))
    return Case(
        simulation, sources.EXPO_EVENTS, signals, rate=True, published={"sigma": 2.4, "penalty": 1e-10}
    )


CASES = {
    "olympics": lambda: olympics(0),
    "olympics-noise": lambda: olympics(10),
    "equal": lambda: equal_olympics(0, 0.8),
    "equal-noise": lambda: equal_olympics(10, 1.2),
    "gaussians": gaussians,
    "objects": lambda: peak(with_mass=False),
    "mass": lambda: peak(with_mass=True),
    "classes": classes,
    "blobs": blobs,
    "modes": modes,
    "dimuons": dimuons,
    "zprimes": zprimes,
    "susy": lambda: standin("susy", "8D, SUSY", 400, 4.5),
    "higgs": lambda: standin("higgs", "21D, heavy Higgs", 2200, 7.0),
    "expo": exponential,
}
