"""Unfolded measurements, from arrays and from HEPData's files."""

import json
from itertools import pairwise

import numpy as np
import pytest
import uproot
from scipy import stats

import hepgof
from hepgof.cli import main

EDGES = [0.0, 10.0, 30.0, 60.0, 100.0]
BINS = list(pairwise(EDGES))
PREDICTED, MEASURED = np.array([40.0, 22.0, 9.0, 2.5]), np.array([42.5, 20.1, 9.9, 2.2])
STAT, SHIFT = np.array([1.5, 1.0, 0.6, 0.25]), 0.05 * MEASURED
CORRELATION = (-0.4) ** np.abs(np.subtract.outer(range(4), range(4)))
UNFOLDING = CORRELATION * np.outer(STAT, STAT)
TOTAL = UNFOLDING + np.outer(SHIFT, SHIFT)


def chi2(covariance, difference=MEASURED - PREDICTED):
    return difference @ np.linalg.solve(covariance, difference)


def test_closed_form():
    theory = np.diag(0.1 * PREDICTED)
    result = hepgof.unfolded_test(MEASURED, hepgof.Measurement(PREDICTED, theory), TOTAL, rng=1)
    assert (result.statistic, result.ndof) == (pytest.approx(chi2(TOTAL + theory)), 4)
    assert result.asymptotic_pvalue == pytest.approx(stats.chi2(4).sf(result.statistic))
    assert result.pvalue == pytest.approx(result.asymptotic_pvalue, abs=0.02)
    assert sum(own["pull"] ** 2 for own in result.details["directions"]) == pytest.approx(result.statistic)
    without = chi2((TOTAL + theory)[1:, 1:], (MEASURED - PREDICTED)[1:])
    assert result.details["conditional_pulls"][0] ** 2 == pytest.approx(result.statistic - without)


def test_a_free_normalisation():
    result = hepgof.unfolded_test(MEASURED, 7 * PREDICTED, TOTAL, shape_only=True, toys=10)
    weights = np.linalg.solve(TOTAL, PREDICTED)
    fitted = PREDICTED * (weights @ MEASURED) / (weights @ PREDICTED)
    assert (result.statistic, result.ndof) == (pytest.approx(chi2(TOTAL, MEASURED - fitted)), 3)
    assert result.details["predicted"] == pytest.approx(fitted)


def test_it_names_a_direction_that_no_single_bin_shows():
    result = hepgof.unfolded_test([10.7, 9.3, 5], [10, 10, 5], [[1, 0.98, 0], [0.98, 1, 0], [0, 0, 1]], rng=1)
    assert result.details["directions"][0]["pull"] == pytest.approx(7)
    assert "high in bin 1 against low in bin 2" in str(result) and "disagree" in result.verdict


@pytest.mark.parametrize("digits", [17, 3])
def test_normalised_and_rounded_measurements_keep_their_level(rng, digits):
    rounded, pvalues = np.vectorize(lambda x: float(f"{x:.{digits - 1}e}")), []
    for _ in range(300):
        share, widths = rng.dirichlet(np.full(6, 8)), rng.uniform(1, 5, 6)
        covariance = (np.diag(share) - np.outer(share, share)) / 3000 / np.outer(widths, widths)
        measured = rng.multinomial(3000, share) / 3000 / widths
        result = hepgof.unfolded_test(rounded(measured), rounded(share / widths), rounded(covariance), toys=1)
        assert (result.ndof, result.tested) == (5, "shape")
        pvalues.append(result.asymptotic_pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((MEASURED, PREDICTED), "covariance once"),
        ((MEASURED, PREDICTED, STAT), "np.diag"),
        ((MEASURED, PREDICTED[:3], TOTAL), "3 predicted"),
        ((MEASURED, PREDICTED, np.tril(TOTAL)), "not symmetric"),
        (([1, np.nan], [1, 1], np.eye(2)), "entry 2"),
        (([1, 2], [1, 1], [[1, 2], [2, 1]]), "not positive"),
        (([0.4, 0.6], [4, 6], [[0.01, -0.01], [-0.01, 0.01]]), "test the shape only"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(hepgof.HepgofError, match=message):
        hepgof.unfolded_test(*arguments)


def document(axes, *variables):
    return json.dumps(
        {
            "independent_variables": [
                {"header": {"name": "pT"}, "values": [{"low": a, "high": b} for a, b in axis]}
                for axis in axes
            ],
            "dependent_variables": [{"header": {"name": name}, "values": rows} for name, rows in variables],
        }
    )


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Writes the tables in each form, and gives the command's χ² or its refusal."""
    monkeypatch.chdir(tmp_path)
    sides = {"label": "sys,lumi", "asymerror": {"plus": "6%", "minus": "-4%"}}
    rows = [
        {"value": v, "errors": [{"label": "stat", "symerror": e}, sides]}
        for v, e in zip(MEASURED, STAT, strict=True)
    ]
    files = {"table.yaml": document([BINS], ("data", rows), ("theory", [{"value": v} for v in PREDICTED]))}
    pairs = [(i, j) for i in (2, 0, 3, 1) for j in range(i + 1)]
    for name, matrix in {
        "total": TOTAL,
        "stat": UNFOLDING,
        "percent": 100 * CORRELATION,
        "small": TOTAL / 1e3,
    }.items():
        axes = [[BINS[pair[k]] for pair in pairs] for k in (0, 1)]
        files[f"{name}.yaml"] = document(axes, (name, [{"value": matrix[pair]} for pair in pairs]))
    head = "#: table_doi: 10.0/x\n#: name: Table 1\n"
    files["table.csv"] = f"{head}pT,pT LOW,pT HIGH,xs [pb],stat +,stat -,lumi +,lumi -\n" + "".join(
        f"{(a + b) / 2},{a},{b},{v},{e},{-e},5%,-5%\n"
        for (a, b), v, e in zip(BINS, MEASURED, STAT, strict=True)
    )
    files["total.csv"] = f"{head}bin,bin,covariance\n" + "".join(
        f"{i + 1},{j + 1},{TOTAL[i, j]}\n" for i, j in pairs
    )
    points = [
        {"x": [{"low": str(a), "high": str(b)}], "y": [row]} for (a, b), row in zip(BINS, rows, strict=True)
    ]
    files["page.json"] = json.dumps(
        {"headers": [{"name": "pT"}, {"name": "xs"}], "x_count": 1, "values": points}
    )
    files["excel.csv"] = files["table.csv"].replace(",", "; ").replace(".", ",").replace("\n", "\r\n")
    files["cut.csv"] = "\n".join(line.rsplit(",", 1)[0] for line in files["table.csv"].splitlines())
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    np.savetxt("matrix.csv", TOTAL, delimiter=",")
    np.save("theory.npy", PREDICTED)
    with uproot.recreate("all.root") as file:
        file["covariance"], file["other"] = (
            (TOTAL, np.array(EDGES), np.array(EDGES)),
            (PREDICTED, np.arange(5.0)),
        )

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(["unfolded", *line.split(), "--json", "--toys", "10"])
        out, err = capsys.readouterr()
        return err if stop.value.code else json.loads(out)["statistic"]

    return run


def test_files(run):
    for line in (
        "table.yaml:data table.yaml:2 --covariance total.yaml",
        "table.yaml:1 theory.npy --covariance stat.yaml --systematics correlated",
        "table.csv table.yaml:theory --covariance percent.yaml --systematics correlated",
        "page.json table.yaml:theory --covariance total.yaml",
        "excel.csv table.yaml:theory --covariance stat.yaml --systematics correlated",
        "table.csv theory.npy --covariance total.csv",
        "table.csv theory.npy --covariance matrix.csv",
        "table.csv theory.npy --covariance all.root:covariance",
    ):
        assert run(line) == pytest.approx(chi2(TOTAL)), line
    assert run("table.csv theory.npy --systematics independent") == pytest.approx(
        chi2(np.diag(np.diag(TOTAL)))
    )
    for line, message in {
        "table.yaml theory.npy": "2 variables (data, theory)",
        "cut.csv theory.npy": "must keep HEPData's header",
        "table.csv theory.npy": "no covariance covers the errors lumi",
        "table.csv theory.npy --covariance stat.yaml": "no covariance covers",
        "table.csv theory.npy --covariance small.yaml": "smaller errors",
        "table.csv all.root:other --covariance total.csv": "no bin (0, 10)",
    }.items():
        assert message in run(line)
