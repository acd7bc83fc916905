"""Arrays and histograms from another framework, such as RDataFrame's AsNumpy. No coffea is involved."""

import hist
import numpy as np

import hepgof


def from_arrays(data: dict, simulation: dict, toys: int) -> hepgof.Result:
    """An unbinned test, with a weight variation and a shifted feature."""
    columns = {name: simulation[name] for name in data}

    def sample(weight: str = "weight", scale: float = 1.0) -> hepgof.Sample:
        return hepgof.Sample(columns | {"pt": columns["pt"] * scale}, simulation[weight])

    nuisances = [
        hepgof.Nuisance("pileup", up=sample("weight_up")),
        hepgof.Nuisance("scale", up=sample(scale=1.01), down=sample(scale=0.99)),
    ]
    reference = hepgof.Reference(sample(), nuisances=nuisances)
    return hepgof.goodness_of_fit(data, reference, hepgof.KernelNPLM(), toys=toys, rng=0)


def from_histograms(data: dict, simulation: dict, toys: int) -> hepgof.Result:
    """A binned test. Histograms that uproot reads from a ROOT file serve as they are."""

    def filled(events: dict, weight: str | None = None) -> hist.Hist:
        return hist.new.Reg(10, 0, 200, name="pt").Weight().fill(events["pt"], weight=events.get(weight))

    pileup = hepgof.Nuisance("pileup", up=filled(simulation, "weight_up"))
    reference = hepgof.Reference(filled(simulation, "weight"), nuisances=[pileup])
    return hepgof.goodness_of_fit(filled(data), reference, toys=toys, rng=0)


def main(toys: int = 1000) -> list[hepgof.Result]:
    rng = np.random.default_rng(0)
    data, simulation = ({"pt": rng.exponential(40, n), "eta": rng.normal(size=n)} for n in (1000, 10_000))
    simulation["weight"] = rng.normal(0.1, 0.01, 10_000)
    simulation["weight_up"] = simulation["weight"] * (1 + simulation["pt"] / 2000)
    return [test(data, simulation, toys) for test in (from_arrays, from_histograms)]


if __name__ == "__main__":
    print(*main(), sep="\n\n")
