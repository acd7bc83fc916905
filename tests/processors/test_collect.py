"""collect() inside someone's own processor, under coffea's own Runner and executors."""

import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import numpy as np
import pytest
from coffea import processor
from coffea.analysis_tools import PackedSelection, Weights
from coffea.nanoevents import BaseSchema, NanoAODSchema
from ntuples import Study, columns, nominal, same_events, write

import hepgof
from hepgof.inputs.simulation import read_simulation
from hepgof.processors import Collected, collect


def process(events):
    weights = gen = None
    if events.metadata["dataset"] != "data":
        weights, gen = Weights(len(events)), events.genWeight
        weights.add("gen", gen)
        weights.add("sf", events.sf, weightUp=events.sf * (events.x < 3))

    def selected(x, **more):
        selection = PackedSelection()
        selection.add("x cut", x > 0.05)
        selection.add("unused", x > 100)
        return collect(events, {"x": x}, selection=selection, cuts=["x cut"], weights=weights, **more)

    found = selected(events.x, generator_weights=gen)
    if weights is not None:
        found += selected(events.x * 2, variation="scaleUp") + selected(events.x / 2, variation="scaleDown")
    return {"hepgof": found, "entries": len(events)}


def run(fileset, function=process, executor=None, confirm=True, **options):
    settings = {"schema": BaseSchema, "chunksize": 700, "metadata_cache": {}} | options
    runner = processor.Runner(executor or processor.IterativeExecutor(status=False, retries=0), **settings)
    files = {name: [str(path) for path in paths] for name, paths in fileset.items()}
    output = runner(files, function, treename="Events")
    for found in output.values() if isinstance(output, dict) else [output]:
        if confirm and isinstance(found, Collected):
            found.require(files)
    return output


@pytest.fixture
def study(tmp_path):
    study = Study(tmp_path)
    study.paths = sorted(tmp_path.glob("mc_*.root"))
    return study


def test_data_and_reference(study):
    found = run({"mc": study.paths, "data": [study.folder / "data.root"]})["hepgof"]
    reference = found.reference({"mc": 0.03}, luminosity=1e4, nuisances=[hepgof.Nuisance("lumi", norm=0.02)])
    weights = study.weight * study.sf * 300 / study.weight.sum()
    simulation = read_simulation(reference)
    ours = sorted(zip(simulation.sample.values[:, 0], simulation.weights, strict=True))
    np.testing.assert_allclose(ours, sorted(zip(study.x[study.passing], weights[study.passing], strict=True)))
    _, scale, sf = reference.nuisances
    assert len(scale.up["mc"]) == (study.x > 0.025).sum()
    assert np.isin(reference.source[0].events.ids, scale.up["mc"].ids).all()
    assert sf.down is None  # coffea would offer 1 / Up, which is infinite here
    assert sf.up["mc"].values is reference.source[0].events.values
    np.testing.assert_allclose(sf.up["mc"].weights, (study.weight * study.sf * (study.x < 3))[study.passing])
    chosen = study.data["x"] > 0.05
    np.testing.assert_array_equal(found.data("data").values[:, 0], study.data["x"][chosen])
    np.testing.assert_array_equal(
        found.dataset("data").numbers["event"], study.data["event"][chosen].astype(np.int64)
    )
    assert found.dataset("data").cutflow == {"all events": (300, 300), "x cut": (chosen.sum(), chosen.sum())}


def test_order_of_arrival_chunks_and_executor_do_not_matter(study):
    first = run({"mc": study.paths})["hepgof"]
    with ThreadPoolExecutor(2) as pool:
        futures = processor.FuturesExecutor(pool=pool, status=False)
        second = run({"mc": study.paths[::-1]}, executor=futures, chunksize=450)["hepgof"]
    backwards = processor.accumulate(Collected([piece]) for piece in first.pieces()[::-1])
    for other in (second, backwards):
        for key, events in first.dataset("mc").samples.items():
            assert same_events(events, other.dataset("mc").samples[key])


def test_a_file_listed_twice_or_copied_counts_once(study):
    copy = shutil.copy(study.paths[0], study.folder / "z.root")
    output = run({"mc": [*study.paths, study.paths[0], copy]})
    assert output["entries"] == 8000  # coffea's own count is wrong
    dataset = output["hepgof"].dataset("mc")
    np.testing.assert_array_equal(nominal(dataset).values[:, 0], study.x[study.passing])
    assert dataset.generated == study.weight.sum()
    with pytest.raises(hepgof.HepgofError, match="count twice"):
        run({"a": study.paths, "b": [copy]})["hepgof"].reference(["a", "b"])


def test_lost_chunks_are_refused(study):
    with pytest.raises(hepgof.HepgofError, match=r"entries 1334 to 1999 of .*mc_0.root are missing"):
        run({"mc": study.paths}, confirm=False, maxchunks=2)["hepgof"].dataset("mc")

    def flaky(events):
        if events.metadata["entrystart"] == 667:
            raise OSError("a scale factor's file")
        return process(events)

    with pytest.warns(UserWarning, match="Skipping"):
        found = run({"mc": study.paths}, flaky, confirm=False, skipbadfiles=True)["hepgof"]
    with pytest.raises(hepgof.HepgofError, match="entries 667 to 1333"):
        found.reference("mc")


def test_a_stale_metadata_cache_is_noticed(study):
    cache = {}
    run({"mc": study.paths[:1]}, metadata_cache=cache)
    write(study.paths[0], columns(2500, 0))
    with pytest.raises(hepgof.HepgofError, match="entries 2000 to 2499"):
        run({"mc": study.paths[:1]}, metadata_cache=cache)["hepgof"].dataset("mc")


def test_none_fails_a_mask_and_is_refused_in_a_column(study):
    def leading(events):
        pt = ak.firsts(events.Muon_pt)
        return {
            "cut": collect(events, {"pt": pt}, selection=~(pt > 20)),
            "all": collect(events, {"pt": pt, "y": events.y}),
            "short": collect(events, {"pt": events.Muon_pt[events.nMuon > 0, 0]}, selection=events.nMuon > 0),
        }

    found, pt = run({"mc": study.paths}, leading), ak.firsts(study.mc.Muon_pt)
    assert len(found["cut"].data()) == ak.sum(pt <= 20)
    with pytest.raises(hepgof.HepgofError, match=f"{ak.sum(ak.is_none(pt))} in 'pt'"):
        found["all"].data()
    assert same_events(found["all"].data(invalid_values="drop").select(["pt"]), found["short"].data())


def test_none_fails_a_packed_cut_and_its_inverse(study):
    def both(events):
        selection, hard = PackedSelection(), ak.firsts(events.Muon_pt) > 20
        selection.add_multiple({"hard": hard, "soft": ~hard})
        return {
            cut: collect(events, {"x": events.x}, selection=selection, cuts=[cut]) for cut in selection.names
        }

    assert sum(len(found.data()) for found in run({"mc": study.paths}, both).values()) == ak.sum(
        study.mc.nMuon > 0
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda e: collect(e[e.x > 1], {"x": e.x[e.x > 1]}), "pass the cuts as selection"),
        (lambda e: collect(e, {"pt": e.Muon_pt}), "a list for each event"),
        (lambda e: collect(e, {"x": e.x[:5]}), "has 5 values"),
        (lambda e: collect(e, {"x": e.x}, variation="jes"), "Up or Down"),
        (lambda e: collect(e, {"x": e.x}) + collect(e, {"x": e.y}), "collected twice"),
    ],
)
def test_misuse_is_named(study, function, message):
    with pytest.raises(Exception, match=message):
        run({"mc": study.paths[:1]}, function)


def test_a_cross_section_needs_the_generator_weights(study):
    found = run({"mc": study.paths}, lambda e: collect(e, {"x": e.x}, weights=e.sf))
    with pytest.raises(hepgof.HepgofError, match="generator_weights"):
        found.reference({"mc": 1.0}, luminosity=1)
    assert found.reference({"mc": 3.0}, luminosity=2, sums_of_weights={"mc": 12}).source[0].scale == 0.5


@pytest.mark.filterwarnings("ignore:Missing cross-reference")
def test_nanoaod_and_its_empty_tree(public_data):
    def muons(events):
        return collect(events, {"n": ak.num(events.Muon)}, weights=events.genWeight)

    files = [public_data / "formats" / name for name in ("nano_dy.root", "nano_dy_empty.root")]
    dataset = run({"dy": files}, muons, schema=NanoAODSchema).dataset("dy")
    assert (len(nominal(dataset)), (nominal(dataset).weights < 0).sum()) == (40, 9)
    assert list(dataset.numbers) == ["run", "luminosityBlock", "event"]


@pytest.mark.filterwarnings("ignore")
def test_a_whole_file_that_was_skipped_is_named(study):
    copy = shutil.copy(study.paths[0], study.folder / "copy.root")
    fileset = {"mc": [*study.paths, copy, study.folder / "missing.root"]}
    found = run(fileset, confirm=False, skipbadfiles=True)["hepgof"]
    assert found.require({"mc": {"files": dict.fromkeys(fileset["mc"][:3], "Events")}}) is found
    with pytest.raises(hepgof.HepgofError, match=r"missing\.root of dataset 'mc'"):
        found.require(fileset)


def test_generator_weights_that_are_summed_and_not_applied_are_refused(study):
    found = run({"mc": study.paths}, lambda e: {"": collect(e, {"x": e.x}, generator_weights=e.genWeight)})[
        ""
    ]
    with pytest.raises(hepgof.HepgofError, match="pass them in weights= too"):
        found.reference({"mc": 1.0}, luminosity=1)


def test_dropped_events_are_reported(study):
    found = run({"mc": study.paths}, lambda e: {"": collect(e, {"pt": ak.firsts(e.Muon_pt)})})[""]
    with pytest.warns(
        UserWarning, match=f"{ak.sum(study.mc.nMuon == 0):,} events of dataset 'mc' were dropped"
    ):
        found.data("mc", invalid_values="drop")


def test_a_yield_that_a_lost_file_would_spoil_asks_for_the_fileset(study):
    fileset = {"mc": study.paths, "data": [study.folder / "data.root"]}
    found = run(fileset, confirm=False, chunksize=5000, maxchunks=1)["hepgof"]
    with pytest.raises(hepgof.HepgofError, match=r"mc_\d.root of dataset 'mc'"):
        found.require(fileset)
    uses = [
        lambda found: found.data("data"),
        lambda found: found.reference("mc"),
        lambda found: found.reference("mc", expected=None),
        lambda found: found.reference({"mc": 1}, luminosity=1, sums_of_weights={"mc": 1}),
    ]
    for use in uses:
        with pytest.raises(hepgof.HepgofError, match=r"call \.require\(fileset\)"):
            use(found)
    whole = run(fileset)["hepgof"].require(fileset)
    with warnings.catch_warnings(action="error"):
        found.reference({"mc": 1}, luminosity=1)
        found.reference("mc", expected=10)
        for use in uses:
            use(whole)
    more = run({"mc": [study.folder / "data.root"]}, confirm=False)["hepgof"]
    assert len((whole + more).data("data")) == len(whole.data("data"))
    whole += more
    with pytest.raises(hepgof.HepgofError, match="the yield of mc would be wrong"):
        whole.reference("mc")
    with pytest.raises(hepgof.HepgofError, match="name the datasets that are the data"):
        whole.data()
