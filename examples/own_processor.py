"""hepgof inside a coffea processor of your own, on the ntuples that `hepgof demo` writes.

python examples/own_processor.py hepgof-demo/ntuples
"""

import sys
from pathlib import Path

import awkward as ak
from coffea import processor
from coffea.analysis_tools import PackedSelection, Weights
from coffea.nanoevents import BaseSchema

import hepgof
from hepgof.processors import collect


class Analysis(processor.ProcessorABC):
    def process(self, events):
        pt = ak.pad_none(events.Muon_pt, 2)
        selection = PackedSelection()
        selection.add("two muons", pt[:, 1] > 20)
        weights = generated = None
        if events.metadata["dataset"] != "data":
            weights, generated = Weights(len(events)), events.genWeight
            weights.add("generator", generated)
            efficiency = ak.ones_like(generated)
            weights.add("efficiency", efficiency, efficiency + pt[:, 0] / 5000, efficiency - pt[:, 0] / 5000)
        columns = {"pt1": pt[:, 0], "pt2": pt[:, 1]}
        found = collect(events, columns, selection=selection, weights=weights, generator_weights=generated)
        return {"entries": len(events), "hepgof": found}

    def postprocess(self, accumulator):
        return accumulator


def main(folder: Path, toys: int = 1000, max_significance: float = 6) -> hepgof.Result:
    fileset = {
        name: [str(path) for path in folder.glob(f"{name}*.root")] for name in ("data", "drell_yan", "top")
    }
    runner = processor.Runner(processor.IterativeExecutor(), schema=BaseSchema, metadata_cache={})
    found = runner(fileset, Analysis(), treename="Events")["hepgof"].require(fileset)
    reference = found.reference(
        {"drell_yan": 24, "top": 2}, luminosity=100, nuisances=[hepgof.Nuisance("luminosity", norm=0.025)]
    )
    data, method = found.data("data"), hepgof.KernelNPLM()
    return hepgof.goodness_of_fit(
        data, reference, method, toys=toys, rng=0, max_significance=max_significance
    )


if __name__ == "__main__":
    print(main(Path(sys.argv[1])))
