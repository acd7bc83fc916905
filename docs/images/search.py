"""Draws search.png: a resonance found in two muons' momenta, and seen in the mass that no test was given.

The events are synthetic. Run it as `python docs/images/search.py`.
"""

from pathlib import Path

import numpy as np

import hepgof
from hepgof.report import plots

rng = np.random.default_rng(1)


def pairs(mass):
    """Central, back-to-back muons from pairs of these masses."""
    boost, half_gap = rng.normal(0, 0.8, len(mass)), np.arctanh(rng.uniform(-0.5, 0.5, len(mass)))
    pt1, pt2 = mass / (2 * np.cosh(half_gap)) * rng.lognormal(0, 0.02, (2, len(mass)))
    measured = 2 * np.sqrt(pt1 * pt2) * np.cosh(half_gap)
    return {"pt1": pt1, "pt2": pt2, "eta1": boost + half_gap, "eta2": boost - half_gap, "mass": measured}


def continuum(count):
    return 100 * (1 + rng.pareto(3, count))


features = ["pt1", "pt2", "eta1", "eta2"]
reference = hepgof.Reference(pairs(continuum(40_000)), expected=3000, features=features)
data = pairs(np.concatenate([continuum(rng.poisson(3000)), rng.normal(400, 8, 70)]))
result = hepgof.goodness_of_fit(data, reference, toys=1000, rng=1)
explanation = hepgof.explain(result, data, reference)
print(result, explanation, sep="\n")

figure = plots.projection(
    explanation, "mass", np.linspace(100, 700, 25), name="Dimuon mass (GeV), not an input"
)
figure.axes[0].set_title(f"Synthetic data: {result.headline}", loc="left", fontsize=11)
figure.axes[0].set_title("", loc="right")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100, metadata={"Software": None})
