import json
import re
from html import unescape

import hist
import numpy as np
import pytest
import uproot

import hepgof
from hepgof.report.export import write_root
from hepgof.report.page import write_report
from hepgof.studies.stacks import blind_stacks


def test_the_page_is_whole_in_order_and_escaped(search, tmp_path):
    markup = "<script>alert(1)</script>"
    write_report(
        tmp_path / "report.html",
        result=search.result,
        calibration=search.calibration,
        data=search.data,
        identities=search.explanation.identities,
        cutflow={markup: {"all": (4000, 80.0), markup: (2150, 20.0)}},
        provenance={markup: markup},
        title=markup,
    )
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page and "<b>" not in page and unescape(page).count(markup) == 6
    assert (
        page.index(search.result.verdict)
        < page.index("There is an excess")
        < page.index("<img")
        < page.index("<h2>")
    )
    headings = ["Regions", "Is it a systematic?", "Before and after the fit", "Yields"]
    headings += ["Methods", "Where they differ", "Nuisances", "Cut flow", "Health checks", "To reproduce it"]
    assert re.findall("<h2>(.*?)</h2>", page) == headings
    assert set(re.findall(r'(?:src|href)="([^,]*)', page)) == {"data:image/png;base64"}
    for fact in (">25%<", "316187", search.calibration.fingerprint, search.explanation.region.selection):
        assert fact in unescape(page)


def test_a_blind_page_is_the_same_with_or_without_data(tmp_path, rng):
    for count, words in ((2000, "Median of the toys"), (150, "The toys need the data")):
        reference = hepgof.Reference(rng.normal(size=count), expected=100)
        calibration = hepgof.calibrate(reference, hepgof.KernelNPLM(sigma=1.0), toys=20, rng=1)
        write_report(tmp_path / "a.html", calibration=calibration)
        write_report(tmp_path / "b.html", calibration=calibration, data=rng.normal(size=123))
        page = (tmp_path / "a.html").read_text("utf-8")
        assert page == (tmp_path / "b.html").read_text("utf-8") and "Blind" in page and words in page


def test_toys_and_histograms_come_back_from_root(search, tmp_path):
    counts, filled = (
        search.explanation.projection("sum"),
        hist.Hist.new.Reg(2, 0, 1).Weight().fill([0.2], weight=3),
    )
    histograms = {"sum": counts, "a:b": {"x;1": filled, "x 1": 2 * filled}}
    write_root(tmp_path / "out.root", result=search.result, histograms=histograms)
    with uproot.open(tmp_path / "out.root") as file:
        assert file.classname_of("toys") == "TTree"
        np.testing.assert_array_equal(file["toys/statistic"].array(), search.result.null_distribution)
        assert file["observed/KernelNPLM_sigma_1"].array()[0] == search.result.statistic
        assert file["null_distribution"].values().sum() == 200
        assert json.loads(file["result"])["pvalue"] == search.result.pvalue
        np.testing.assert_allclose(file["histograms/sum/prediction"].variances(flow=True), counts.variance)
        assert [file[f"histograms/a_b/{name}"].values()[0] for name in ("x_1", "x_1_")] == [3, 6]


def test_a_failed_export_leaves_the_old_file(tmp_path):
    (tmp_path / "out.root").write_text("old")
    with pytest.raises(hepgof.HepgofError, match="histograms/bad"):
        write_root(tmp_path / "out.root", histograms={"bad": object()})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_blind_page_plots_a_binned_prediction(tmp_path):
    line = (
        hist.Hist.new.Reg(2, 0, 2, name="m").Weight().fill([-1, 0.5, 1.5, 1.5, 9], weight=[1, 20, 15, 15, 2])
    )
    grid = hepgof.Histogram(np.full((2, 3), 40))
    calibration = hepgof.calibrate(hepgof.Reference({"line": line, "grid": grid}), toys=20, rng=1)
    write_report(tmp_path / "a.html", calibration=calibration)
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "m in line, before the fit" in page and "Bin in grid, before the fit" in page
    counts = blind_stacks(calibration.model)[0]
    assert (counts.edges.tolist(), counts.expected.tolist()) == ([0, 1, 2], [1, 20, 30, 2])
