import json

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from scipy import stats

from hepgof.cli import main

QUICK = ("--methods", "KolmogorovSmirnov", "--toys", "99", "--max-significance", "none")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command in a new folder, and returns its JSON or its one line of refusal."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["test", *map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        if not stop.value.code:
            return json.loads(out)
        assert not out and err.splitlines()[-1].startswith("error: ")
        return err.splitlines()[-1]

    return run


def save(name, **columns):
    pd.DataFrame(columns).to_csv(name, index=False)


def test_columns_match_by_name_and_bookkeeping_is_not_tested(run, rng):
    x, y = rng.normal(size=200), rng.normal(size=2000)
    save("d.csv", Kind="mu", Run=2, Event=rng.permutation(200), count=np.arange(200), X=x, energy=13)
    save(
        "r.csv", x=y, kind="mu", run=1, event=rng.permutation(2000), count=np.arange(2000), energy=13, true=y
    )
    result = run("d.csv", "r.csv", *QUICK)
    assert (result["features"], result["tested"]) == (["x"], "shape")
    assert result["statistic"] == pytest.approx(stats.ks_2samp(x, y).statistic, abs=0.01)
    for part in (
        "kind (text)",
        "run, event, count (they",
        "energy (the same",
        "true (only in the reference)",
    ):
        assert part in result["notes"][0]


def test_the_references_weights_are_found(run, rng):
    flat = rng.uniform(size=4000)
    save("d.csv", x=np.sqrt(rng.uniform(size=300)))
    save("r.csv", x=flat, genWeight=1e4 * flat)
    assert run("d.csv", "r.csv", *QUICK)["pvalue"] > 0.05
    assert run("d.csv", "r.csv", *QUICK, "--weight", "1")["is_bound"]
    assert "only the reference can be weighted" in run("r.csv", "d.csv", *QUICK)
    save("r.csv", x=flat, genWeight=flat, puWeight=flat)
    assert "choose with --weight" in run("d.csv", "r.csv", *QUICK)
    assert run("d.csv", "r.csv", *QUICK, "--weight", "2*genWeight", "--rate")["expected"] == pytest.approx(
        2 * flat.sum()
    )


def test_invalid_values_are_refused_dropped_or_filled_on_both_sides(run, rng):
    save("d.csv", x=[np.nan] * 3 + [*rng.normal(size=97)], run=1)
    save("r.csv", x=[np.inf] * 30 + [*rng.normal(size=970)], run=1)
    assert "(3 in 'x')" in run("d.csv", "r.csv", *QUICK)
    dropped = run("d.csv", "r.csv", *QUICK, "--invalid-values", "drop")
    assert (dropped["observed"], dropped["health"]["reference_events"]) == (97, 970)
    assert [note.split()[0] for note in dropped["notes"] if "dropped" in note] == ["3", "30"]
    filled = run("d.csv", "r.csv", *QUICK, "--invalid-values", "fill", "--fill-value", "-999")
    assert (filled["observed"], filled["health"]["reference_events"]) == (100, 1000)
    assert sum("filled" in note for note in filled["notes"]) == 2


def test_a_peak_is_found_beside_a_sentinel_and_its_events_are_named(run, rng, tmp_path):
    def events(count, peak):
        mass = np.concatenate([rng.exponential(size=count), rng.normal(4, 0.05, peak)])
        return {"mass": mass, "jet": np.where(rng.random(len(mass)) < 0.3, -999, rng.normal(size=len(mass)))}

    with uproot.recreate("d.root") as file:
        file["Events"] = events(500, 40) | {"event": 2**60 + np.arange(540)}
    np.savez("r.npz", **events(4000, 0))
    result = run(
        "d.root",
        "r.npz",
        "--toys",
        "49",
        "--max-significance",
        "None",
        "--cut",
        "mass > 0.1 && !(mass > 9)",
        "--output",
        "out",
    )
    explanation = result["explanation"]
    assert result["is_bound"] and next(iter(explanation["ranking"])) == "mass"
    identities = [event["identity"] for event in explanation["events"]]
    assert all(identity["event"] == 2**60 + identity["row"] for identity in identities)
    assert sum(identity["row"] >= 500 for identity in identities) >= 7
    assert json.loads((tmp_path / "out/result.json").read_text()) == result
    assert str(identities[0]["event"]) in (tmp_path / "out/report.html").read_text("utf-8")
    assert (
        uproot.open("out/export.root")["histograms/mass/data"].values(flow=True).sum() == result["observed"]
    )


def test_a_column_that_is_text_on_one_side_is_not_skipped(run, rng):
    save("d.csv", x=rng.normal(size=50), y=[f"{k} GeV" for k in range(50)])
    save("r.csv", x=rng.normal(size=500), y=rng.normal(size=500))
    assert "'y' of d.csv is text" in run("d.csv", "r.csv", *QUICK)
    assert "did you mean 'x'" in run("d.csv", "r.csv", "--features", "abs(xx)")
    assert "none of the 50 events" in run("d.csv", "r.csv", "--cut", "x > 9")


def test_the_four_lepton_statistics(run, public_data):
    file = public_data / "binned/atlas_four_lepton.csv"
    common = [
        file,
        file,
        "--data-cut",
        "type == 2",
        "--features",
        "invMass",
        "--rate",
        "--exact",
        "--toys",
        "19",
    ]
    common += ["--methods", "Pearson,Deviance", "--bins", "80,110,135,160,180,201"]
    for cut, expected in (("type == 0", [29.919, 22.619]), ("type < 2", [1.493, 1.399])):
        methods = run(*common, "--reference-cut", cut)["by_method"].values()
        assert [method["statistic"] for method in methods] == pytest.approx(expected, abs=1e-3)


def halves(feature):
    return [
        "--features",
        feature,
        "--data-cut",
        "Entry$ < 20",
        "--reference-cut",
        "Entry$ >= 20 && Entry$ < 400",
    ]


NANO = [*halves("MET_pt"), "--weight", "1", *QUICK]
MUONS = [*halves("max(Muon_pt)"), "--invalid-values", "drop", *QUICK]
RNTUPLE = "formats/Run2012BC_DoubleMuParked_Muons_1000evts_rntuple_v1-0-0-0.root"
PUBLIC = [  # data, reference, options, and the refusal's cause or None
    ("binned/atlas_sbottom_region_a.json", None, ["--toys", "9"], None),
    ("binned/cabinetry_data.root", "binned/cabinetry_prediction.root", [], "3 trees"),
    ("binned/cabinetry_data.root", "binned/cabinetry_prediction.root:background", QUICK, None),
    ("binned/cabinetry_data.root", "binned/cabinetry_histograms.root:SR/Data/Nominal", [], "in one form"),
    (*(f"binned/cabinetry_histograms.root:SR/{name}/Nominal" for name in ("Data", "Background")), [], None),
    ("dimuon/eft.root", "dimuon/sm_0.root", [], "--features 'Muon_pt[0]'"),
    ("dimuon/eft.root", "dimuon/sm_1.root", MUONS, None),
    ("dimuon/sm_2.root", "dimuon/sm_3.root", MUONS, None),
    (RNTUPLE, "formats/cms_dimuon_100k.root", MUONS, None),
    ("formats/nano_dy.parquet", "formats/nano_dy_rntuple.root", NANO, None),
    ("formats/nanoAOD_2015_CMS_Open_Data_ttbar.root", "formats/nano_dy.root", NANO, None),
    ("formats/nano_dy.parquet", None, ["--weight", "1"], "choose some with --features"),
    ("formats/nano_dy_empty.root", "formats/qcd.root", [], "has no events"),
    ("formats/qcd.root", None, [], "unequal weights in 'EventWeight'"),
    ("formats/uproot-Zmumu.root", "formats/Zmumu_Run2011A.csv", [*halves("pt1"), *QUICK], None),
    ("formats/higgs_7000.tsv", None, [*halves("x1"), *QUICK], None),
    ("published_toys/expo1d_bulk_peak.npy", "published_toys/expo1d_null.npy", [*halves("x3"), *QUICK], None),
    ("published_toys/expo1d_tail_peak.npy", "formats/higgs_7000.tsv", [], "have 9 and the reference has 29"),
]  # fmt: skip


@pytest.mark.parametrize(("data", "reference", "options", "cause"), PUBLIC)
def test_public_files_give_a_result_or_a_cause(run, public_data, data, reference, options, cause):
    outcome = run(public_data / data, public_data / (reference or data), *options)
    if cause is None:
        assert isinstance(outcome, dict) and outcome["observed"] > 0 and np.isfinite(outcome["statistic"])
    else:
        assert cause in outcome


def test_bins_for_a_method_without_any(run):
    assert "--bins is for" in run("d.csv", "r.csv", "--methods", "NeuralNPLM.published", "--bins", "3")


def test_a_label_that_tells_the_sides_apart_is_not_tested(run, rng, tmp_path):
    save("both.csv", is_data=np.arange(1100) % 11 == 0, x=rng.normal(size=1100))
    cuts = ("--data-cut", "is_data", "--reference-cut", "!is_data", "--cut", "x > -2")
    result = run("both.csv", "both.csv", *cuts, *QUICK, "-o", "results")
    assert result["features"] == ["x"]
    assert "is_data (in a cut on one side)" in result["notes"][0]
    assert json.loads((tmp_path / "results" / "result.json").read_text()) == result


def test_tables_of_bins_are_tested_as_histograms(run):
    edges, predicted = np.arange(0, 50, 10), np.array([400, 200, 100, 60])
    for name, counts in (("d.csv", 1.5 * predicted), ("r.csv", predicted)):
        save(name, **{"M": edges[:-1] + 5, "M LOW": edges[:-1], "M HIGH": edges[1:], "Events": counts})
    result = run("d.csv", "r.csv", "--toys", "20", "--exact")
    assert result["statistic"] == pytest.approx(2 * 760 * (1.5 * np.log(1.5) - 0.5))
    assert result["details"]["labels"] == ["M"]
    assert run("d.csv", "r.csv", "--toys", "20", "--shape")["statistic"] == 0


@pytest.mark.parametrize("ending", ["root", "parquet", "npy"])
def test_the_fields_of_records_are_columns(run, rng, ending):
    pt, phi = rng.exponential(size=(2, 100))
    events = ak.Array({"gen_met": ak.zip({"pt": pt, "phi": phi})})
    if ending == "npy":
        np.save("d.npy", events.to_numpy())
    else:
        events["Muon"] = ak.singletons(ak.zip({"pt": phi}))
        if ending == "parquet":
            ak.to_parquet(events, "d.parquet")
        else:
            with uproot.recreate("d.root") as file:
                file["Events"] = events
    save("r.csv", gen_met_pt=pt + 0.2, Muon_pt=phi)
    data = f"d.{ending}"
    assert run(data, data, *QUICK)["features"] == ["gen_met.pt", "gen_met.phi"]
    for options in ((), ("--features", "2 * gen_met.pt")):
        statistic = run(data, "r.csv", *QUICK, "--exact", *(options or ("--features", "gen_met.pt")))[
            "statistic"
        ]
        assert statistic == pytest.approx(stats.ks_2samp(pt, pt + 0.2).statistic)
    assert "name a field, as in gen_met.pt" in run(data, data, "--features", "gen_met")
    if ending != "npy":
        assert run(data, data, *QUICK, "--features", "Muon.pt[0]")["observed"] == 100
