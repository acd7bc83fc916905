"""Datacards as people type them, on the command line and in a config."""

import json

import numpy as np
import pytest

import hepgof
from hepgof.cli import main
from tests.cards import write_card

COUNTING = """\
Three counts
imax 3
jmax 1
kmax 2
bin a b c
observation 12 30 7
bin a a b c
process s bg bg bg
process 0 1 1 1
rate 2 8 25 10
lumi lnN 1.1 1.1 1.1 -
7 lnN - 1.2 - 0.9/1.3
"""


@pytest.fixture
def read(tmp_path):
    def read(text, **settings):
        (tmp_path / "counts.txt").write_bytes(text.encode())
        return hepgof.read_datacard(tmp_path / "counts.txt", **settings)

    return read


def totals(card, **parameters):
    return [sum(parts.values())[0] for parts in card.yields(parameters).values()]


@pytest.mark.parametrize(
    "text",
    [
        COUNTING,
        "\ufeff" + COUNTING.replace("\n", "\r\n").replace(" ", "\t"),
        COUNTING.replace("process s bg bg bg\nprocess 0 1 1 1", "process 0 1 1 1\nprocess s bg bg bg"),
        COUNTING.replace("bin a b c\nobs", "Obs").replace("imax 3", "imax * bins"),
        COUNTING.replace("25 10\n", "2.5e1 10. # events\n  ----- \n\n  # lnN 1.3\n").replace(
            "1.1 -", "1.1 –"
        ),
        COUNTING.replace("1.1 -", "1.1 0 with words").replace("- 1.2 -", "1.0 1.2 ---"),
    ],
)
def test_ways_to_type_one_card(read, text):
    card = read(text)
    assert [part.values[0] for part in card.observations.values()] == [12, 30, 7]
    assert totals(card, lumi=1, theta7=-1, r=3) == pytest.approx([6.6 + 8.8 / 1.2, 27.5, 9])


@pytest.mark.parametrize(
    ("lines", "parameters", "expected"),
    [
        ("k rateParam [ab]* b* 2 [0, 5]", {}, [18, 50, 10]),
        ("k rateParam b bg @0/x[1]+m f,m\nf rateParam c bg 2*m m\nm extArg 3", {}, [10, 125, 60]),
        ("k rateParam b bg MH/100 MH", {}, [10, 31.25, 10]),
        ("k rateParam b bg 1\nk param 1.2 -0.1/+0.3", {"k": -2}, [10, 25, 10]),
        ("k rateParam b bg 1\nk param 1.2 -0.1/+0.3", {"k": 1}, [10, 37.5, 10]),
        ("k rateParam b bg 1\nk param 1 0.1\nnuisance edit rename k q", {"q": 2}, [10, 50, 10]),
        ("nuisance edit rename lumi theta7", {"theta7": 1}, [2.2 + 8.8 * 1.2, 27.5, 13]),
        ("nuisance edit rename bg a|c lumi own", {"own": 1}, [10.8, 25, 10]),
        ("nuisance edit drop * b lumi\nnuisance edit freeze none ifexists", {"lumi": 1}, [11, 25, 10]),
    ],
)
def test_statements(read, lines, parameters, expected):
    card = read(COUNTING.replace("kmax 2", "kmax *") + lines, mass=125)
    assert totals(card, **parameters) == pytest.approx(expected)


def test_freezing_everything_leaves_the_plain_deviance(read):
    card = read(COUNTING + "all group = lumi\nnuisance edit freeze theta.*", freeze="all", signal=0)
    result, y, m = hepgof.goodness_of_fit(card, toys=50, rng=1), np.array([12, 30, 7]), np.array([8, 25, 10])
    assert not result.nuisances and result.statistic == pytest.approx(2 * (y * np.log(y / m) - y + m).sum())


def test_a_sideband_without_events_can_still_explain_some(read):
    text = "bin a\nobservation 2\nbin a a\nprocess s b\nprocess 0 1\nrate 1 0\nside gmN 0 - 0.5"
    result = hepgof.goodness_of_fit(read(text, signal=0), toys=50, rng=1)
    assert result.nuisances["side"]["value"] == pytest.approx(2 / 1.5, abs=1e-3)
    assert result.statistic == pytest.approx(4 * np.log(3), abs=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("imax 3", "imax 2", r"line 2 .*has 3 bins"),
        ("kmax 2", "kmax 3", r"line 4 .*has 2 nuisances"),
        ("12 30 7", "12 30", r"line 6 .*2 values for 3"),
        ("12 30 7", "12 30 -1", r"line 6 .*no observed count"),
        ("bin a a b c", "bin a a b d", r"line 7 .*'d' has no observation"),
        ("rate 2", "Rate 2", r"line 10 .*lower case"),
        ("rate 2 8", "rate 2 8,5", r"line 10 .*with a point"),
        ("lumi lnN", "lumi lnn", r"line 11 .*did you mean 'lnN'"),
        ("lumi lnN", "lumi trG", r"line 11 .*does not take trG"),
        ("1.1 -\n", "1.1\n", r"line 11 .*3 values for 4"),
        ("0.9/1.3", "-0.1/1.3", r"line 12 .*positive"),
        ("lumi lnN 1.1 1.1 1.1", "n gmN 10 - 2 -", r"line 11 .*not the rate"),
        ("imax 3", "shapes * * w.root w:$PROCESS", r"line 2 .*RooFit"),
        ("imax 3", "shapes * * s$MASS.root $PROCESS", r"line 2 .*--mass"),
        ("imax 3", "shapes * * none.root $PROCESS", r"line 2 .*does not exist"),
        *(
            ("1.3\n", f"1.3\n{line}", f"line 13 .*{message}")
            for line, message in [
                ("k rateParam d bg 1", "no bin matches"),
                ("k rateParam a bg 7 [0,5]", "outside"),
                ("k rateParam a bg @0 q", "'q' is not defined"),
                ("k rateParam a bg @0 k", "depends on itself"),
                ("k rateParam a bg @1 r", "no argument @1"),
                ("k rateParam a bg print(@0) r", "no function print"),
                ("k rateParam a bg @0.real r", "not plain arithmetic"),
                ("g group = lumy", "did you mean 'lumi'"),
                ("nuisance edit freeze lumy", "matches no nuisance"),
                ("nuisance edit flip * * lumi p2n", "takes the edits"),
            ]
        ),
    ],
)
def test_a_refusal_names_the_line(read, old, new, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        read(COUNTING.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("113.2", "120", r"line 13 .*sums to 113.2"),
        ("-1  212", "170 212", r"line 9 .*180 events"),
        ("jes   shape ", "jer   shape ", r"no nuisance 'jes'"),
        ("res   shape?", "res   shape", r"line 5 .*no histogram 'sr/fake_resDown'"),
        ("res   shape?", "res   shapeN?", r"line 19 .*both shape and shapeN"),
    ],
)
def test_text_and_histograms_must_agree(tmp_path, old, new, message):
    path = write_card(tmp_path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.read_datacard(path, mass=125)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        return err if stop.value.code else out

    return run


def test_the_command_the_config_and_python_agree(run, tmp_path):
    path = write_card(tmp_path, "sr autoMCStats 0", "nuisance edit rename * sr jes scale")
    card = hepgof.read_datacard(path, mass=125, signal=(-5, 5), freeze=["lumi"])
    expected = hepgof.goodness_of_fit(card, toys=50, rng=0)
    options = "--mass", 125, "--signal", "-5,5", "--freeze", "lumi", "--toys", 50, "--methods", "Deviance"
    printed = json.loads(run("test", path, *options, "--json"))
    config = tmp_path / "analysis.yaml"
    config.write_text(
        "datacard: {file: card.txt, mass: 125, signal: [-5, 5], freeze: lumi}\ntoys: 50\nmethods: Deviance"
    )
    assert "7 bins and 13 parameters" in run("check", config)
    assert "compatible" in run("run", config) and (tmp_path / "output" / "report.html").exists()
    for record in (printed, json.loads((tmp_path / "output" / "result.json").read_text())):
        assert (record["statistic"], record["pvalue"]) == (expected.statistic, expected.pvalue)
        assert record["nuisances"]["r"] == expected.nuisances["r"] and "scale" in record["nuisances"]
    assert "leave out the options" in run("test", path, "--mass", 125, "--shape")
    assert "give a reference" in run("test", tmp_path / "shapes.root")
    config.write_text("datacard: card.txt\nfeatures: x")
    assert "leave out features" in run("check", config)


def test_a_cards_toys_in_shards(run, tmp_path):
    path, config = write_card(tmp_path), tmp_path / "analysis.yaml"
    config.write_text("datacard: {file: card.txt, mass: 125}\ntoys: 60\nmethods: Deviance")
    for part in ("1/2", "2/2"):
        assert not run("calibrate", config, "--at-fit", "--shard", part)
    assert not run("merge", config)
    assert hepgof.goodness_of_fit(hepgof.read_datacard(path, mass=125), toys=60, rng=0).headline in run(
        "evaluate", config
    )


def test_data_that_nothing_predicts_are_refused(read):
    with pytest.raises(hepgof.HepgofError, match=r"expects no events .* region 'b'"):
        hepgof.goodness_of_fit(read(COUNTING + "k rateParam b bg 0 [0,0]"), toys=5)


def test_a_group_follows_a_renaming(read):
    card = read(COUNTING + "g group = lumi\nnuisance edit rename lumi new", freeze="g")
    assert list(hepgof.goodness_of_fit(card, toys=5).nuisances) == ["r", "theta7"]


def test_the_text_keeps_the_signal_strength_and_the_largest_pulls(read):
    lines = "".join(f"n{k} lnN - - {1 + k / 500} -\n" for k in range(1, 41))
    text = str(hepgof.goodness_of_fit(read(COUNTING.replace("kmax 2", "kmax *") + lines), toys=5))
    assert all(part in text for part in ("  r ", "n40 ", "13 more")) and "n1 " not in text


def test_a_workspace_alone(run, tmp_path):
    signal = {"name": "s", "data": [4, 1], "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]}
    workspace = {
        "channels": [{"name": "a", "samples": [signal, {"name": "b", "data": [10, 20], "modifiers": []}]}],
        "observations": [{"name": "a", "data": [18, 22]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    }
    (path := tmp_path / "workspace.json").write_text(json.dumps(workspace))
    options = "--toys", 20, "--methods", "Deviance", "--json"
    assert json.loads(run("test", path, *options))["nuisances"]["mu"]["value"] == pytest.approx(2, abs=1e-3)
    y, m = np.array([18, 22]), np.array([10, 20])
    fixed = json.loads(run("test", path, "--signal", 0, *options))
    assert fixed["statistic"] == pytest.approx(2 * (y * np.log(y / m) - y + m).sum())
    assert hepgof.goodness_of_fit(workspace, toys=20, rng=1).statistic == pytest.approx(0, abs=1e-5)
    (tmp_path / "analysis.yaml").write_text("workspace: {file: workspace.json, signal: 0}\nmethods: Deviance")
    assert f"Deviance: {fixed['statistic']:.5g}" in run("run", tmp_path / "analysis.yaml")
    with pytest.raises(hepgof.HepgofError, match="give a reference too"):
        hepgof.goodness_of_fit([1.0, 2.0])
