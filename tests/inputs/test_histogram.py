"""Masks, labels and limits of other people's histograms."""

import hist
import numpy as np
import pytest
from roots import stored, th1
from scipy import special, stats

import hepgof
from hepgof import Histogram, Nuisance, Reference
from hepgof.io.tables import read
from hepgof.report import plots

COUNTS, MEANS, HIDDEN = np.array([101.0, 98, 400, 113]), np.full(4, 100.0), np.array([0, 0, 1, 0], bool)


def run(data, reference, **options):
    return hepgof.goodness_of_fit(data, reference, hepgof.Deviance(), **{"toys": 5, "rng": 1} | options)


def deviance(counts, means):
    return 2 * special.kl_div(counts, means).sum()


@pytest.mark.parametrize("side", ["data", "reference", "both"])
@pytest.mark.parametrize("wrap", [np.ma.asarray, Histogram, lambda values: (values, np.arange(5))])
def test_masked_bins_are_left_out(side, wrap):
    data = np.ma.array(COUNTS, mask=HIDDEN & (side != "reference"))
    means = np.ma.masked_invalid(np.where(HIDDEN & (side != "data"), np.nan, MEANS))
    result = run(wrap(data), Reference(wrap(means), exact=True), toys=1000)
    assert result.statistic == pytest.approx(deviance(COUNTS[~HIDDEN], 100))
    assert (result.ndof, result.observed, result.expected) == (3, 312, 300)
    assert result.null_distribution.mean() == pytest.approx(3, abs=0.3)
    assert "not tested: bin 2" in result.notes[0] and result.details["masked"].tolist() == HIDDEN.tolist()


def test_a_mask_acts_as_if_the_bin_were_not_there(tmp_path):
    up = np.array([110.5, 100, 300, 90])

    def reference(rows, **options):
        prediction = Histogram(MEANS[rows], 0.3 * MEANS[rows])
        return Reference(prediction, nuisances=[Nuisance("n", up=up[rows])], **options)

    for options in ({}, {"size": 312}):
        hepgof.calibrate(reference(slice(None), **options), toys=5, rng=1).save(tmp_path / "c")
        masked = hepgof.Calibration.load(tmp_path / "c").evaluate(np.ma.array(COUNTS, mask=HIDDEN))
        assert masked.statistic == pytest.approx(
            run(COUNTS[~HIDDEN], reference(~HIDDEN, **options)).statistic
        )


def test_sidebands_against_a_function_a_distribution_and_a_workspace():
    data, seen = Histogram(np.ma.array(COUNTS, mask=HIDDEN), edges=np.arange(5)), COUNTS[~HIDDEN]
    flat = hepgof.BinnedFunction(lambda x, n: n + 0 * x, np.arange(5), {"n": 50})
    for model in (flat, stats.uniform(0, 4)):
        assert run(data, model).statistic == pytest.approx(deviance(seen, seen.mean()), abs=1e-5)
    sample = {
        "name": "s",
        "data": [100] * 4,
        "modifiers": [{"name": "e", "type": "shapesys", "data": [10] * 4}],
    }
    spec = {
        "channels": [{"name": "c", "samples": [sample]}],
        "measurements": [{"config": {"parameters": []}}],
    }
    pooled = (seen + 100) / 2
    assert run(data, spec).statistic == pytest.approx(
        deviance(seen, pooled) + deviance(100, pooled), abs=1e-5
    )


def test_masks_that_leave_no_test_are_refused():
    with pytest.raises(hepgof.HepgofError, match="every bin is masked"):
        run(np.ma.array(COUNTS, mask=True), Histogram(MEANS))
    with pytest.raises(hepgof.HepgofError, match="up variation of 'n' is masked in bin 2"):
        run(
            COUNTS, Reference(Histogram(MEANS), nuisances=[Nuisance("n", up=np.ma.array(MEANS, mask=HIDDEN))])
        )


ABC, REPEATED = {1: "a", 2: "b", 3: "c"}, {1: "in", 2: "out", 3: "in"}


@pytest.mark.parametrize(
    ("data", "reference"),
    [
        (th1([120, 95, 60], {3: "c", 1: "a", 2: "b"}), th1([110, 100, 70], ABC)),
        (th1([60, 120, 95], {2: "a", 3: "b", 1: "c"}), th1([110, 100, 70], ABC)),
        (th1([120, 95, 60], REPEATED), th1([110, 100, 70], REPEATED)),
        (th1([120, 95, 60], {3: "more"}), th1([110, 100, 70])),
        (th1([95, 120, 60, 0], {1: "b", 2: "a", 3: "c"}), th1([110, 100, 70, 0, 0, 0], ABC)),
    ],
)
def test_root_labels_belong_to_their_bins_numbers(tmp_path, data, reference):
    both = np.array([[120, 95, 60], [110, 100, 70]])
    result = run(*stored(tmp_path / "h.root", a=data, b=reference))
    assert result.statistic == pytest.approx(deviance(both, both.mean(axis=0)))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({1: "a", 2: "b", 3: "a"}, "repeats the label 'a'"),
        ({1: "a", 2: "b"}, "bin 2 of the data has no label"),
    ],
)
def test_labels_that_cannot_be_matched(tmp_path, labels, cause):
    with pytest.raises(hepgof.HepgofError, match=cause):
        run(*stored(tmp_path / "h.root", a=th1([1, 2, 3], labels), b=th1([1, 2, 3], ABC)))


@pytest.mark.parametrize(
    ("histogram", "full"),
    [
        (th1([50, 2**24], dtype="f4"), True),
        (th1([50, 2**25 + 8], dtype="f4", entries=6e7), True),  # added up afterwards
        (th1([50, 2**24 + 8], dtype="f4", entries=3e7 + 50, squares=[50, 3e7]), True),
        (th1([5, 2**21], dtype="f4", entries=4e7, squares=[0.5, 4e5]), True),  # weights of 0.1
        (th1([50, 32767], dtype="i2", entries=5e4), True),
        (th1([50, 2**25 + 8], dtype="f4"), False),
        (th1([50, 2**24], entries=6e7), False),
        (th1([4, 2**21], dtype="f4", entries=1000, squares=[16, 5e9]), False),
    ],
)
def test_a_bin_that_stopped_counting_is_refused(tmp_path, histogram, full):
    (histogram,) = stored(tmp_path / "h.root", h=histogram)
    if full:
        with pytest.raises(hepgof.HepgofError, match=r"bin 1 .* of the histogram 'h' is saturated.*TH1D"):
            Reference(histogram)
    else:
        assert Reference(histogram).source.values[2] == histogram.values()[1]


def test_names_and_labels_reach_the_result_and_the_plot(tmp_path):
    data = hist.Hist(hist.axis.Regular(4, 0, 8, name="m", label="Mass [GeV]"), name="dimuon", label="Pairs")
    data[...] = COUNTS
    hepgof.calibrate(Reference(data), toys=5).save(tmp_path / "c")
    for result in (run(data, Histogram(MEANS)), hepgof.Calibration.load(tmp_path / "c").evaluate(COUNTS)):
        details, figure = result.to_dict()["details"], plots.residuals(result)
        assert [details[key] for key in ("name", "axes", "edges")] == ["dimuon", ["m"], [[0, 2, 4, 6, 8]]]
        assert (figure.axes[0].get_title("left"), figure.axes[1].get_xlabel()) == ("Pairs", "Mass [GeV]")
    (flow,) = stored(tmp_path / "h.root", h=th1([9, 8, 7], REPEATED, titles=("Cut flow", "Step")))
    top, bottom = plots.residuals(run(np.ma.array([9, 8, 7], mask=[0, 1, 0]), flow)).axes
    assert (top.get_title("left"), bottom.get_xlabel()) == ("Cut flow", "Step")
    assert [label.get_text() for label in bottom.get_xticklabels()] == ["in", "out", "in"]


def test_a_map_keeps_its_labels_and_mask_when_transposed():
    counts = np.ma.masked_greater([[9, 10, 99], [11, 8, 12]], 50)
    data = Histogram(counts, names=["x", "y"], labels=["X", "Y"])
    result = run(data, Reference(Histogram(np.full((3, 2), 10), names=["y", "x"]), exact=True))
    assert result.statistic == pytest.approx(deviance(counts.compressed(), 10))
    assert plots.residuals(result).axes[0].get_xlabel() == "Bin of Y"


def test_several_histograms_of_events_are_told_apart(rng):
    data, simulation = ({"mass": rng.normal(size=n), "pt": rng.normal(size=n)} for n in (200, 2000))
    data["pt"] += 1
    methods = [hepgof.Deviance(bins={name: [-1, 0, 1]}) for name in data]
    result = hepgof.goodness_of_fit(data, simulation, methods, toys=50, rng=1)
    assert result.method == "Deviance (pt)" and "Deviance (mass)" in str(result)
    assert [plots.residuals(result, name).axes[1].get_xlabel() for name in (None, "mass")] == ["pt", "mass"]


def test_read_gives_a_hist_only_where_that_keeps_the_labels(tmp_path):
    stored(
        path := tmp_path / "h.root",
        plain=th1([1, 2, 3], ABC),
        turned=th1([1, 2, 3], {3: "c", 2: "b", 1: "a"}),
    )
    assert isinstance(read(f"{path}:plain"), hist.Hist)
    assert read(f"{path}:turned").edges == (("a", "b", "c"),)
