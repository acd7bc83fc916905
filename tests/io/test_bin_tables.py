"""Text tables whose rows are bins."""

import numpy as np
import pytest

import hepgof
from hepgof.io.tables import read

PREAMBLE = """#: table_doi: 10.17182/hepdata.0.v1/t1
#: name: Table 1
#: description: Events by mass, in
two lines

#: data_file: table_1.yaml
"""
HEADER = "M [GEV],M [GEV] LOW,M [GEV] HIGH,Events"
TWO = f"""{PREAMBLE}#: Process,,,Data
{HEADER}
5.0,0.0,10.0,120
14.2,10.0,20.0,-
40.0,30.0,50.0,7

#: Process,,,Background
{HEADER},error +,error -
5.0,0.0,10.0,110.5,10%,-10%
14.2,10.0,20.0,60.0,5%,-15%
40.0,30.0,50.0,8.0,25%,-25%
"""


@pytest.fixture
def table(tmp_path):
    def table(text, name=""):
        (tmp_path / "t.csv").write_text(text, "utf-8")
        return read(f"{tmp_path / 't.csv'}:{name}")

    return table


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n5,0,10,30\n15,10,20,20\n25,20,30,7\n",
        f"{PREAMBLE}{HEADER},stat +,stat -\n5,0,10,30,6.5,-5.4\n15,10,20,20,5.5,-4.4\n25,20,30,7,3.8,-2.6\n",
        f"{PREAMBLE}M [GEV],N\n5,30\n15,20\n25,7\n",
        f"sep=,\n{PREAMBLE}Stat,stat +,N / bin,M HIGH,M LOW,remark\n"
        "-5,6,30,10,0,a\n,4,20,20,10,b\n-3,3,7,30,20,\n",
        "bin;x_min;x_max;n\n3;20;30;7\n1;0;10;30\n2;10;20;20\n",
        "# xlow xhigh val errminus errplus\n0 10 30 5.5 5.5\n10 20 20 4.5 4.5\n20 30 7 2.6 2.6\n",
        "a,b,seen\n0,10,30\n10,20,20\n20,30,7\n",
        "0 10 30\n10 20 20\n20 30 7\n",
        ",bin_center,y\n0,5,30\n1,15,20\n2,25,7\n",
        "bin edge,count\n0,30\n10,20\n20,7\n",
        "mass,events\n5,30\n15,20\n25,7\n",
    ],
)
def test_forms_of_one_histogram(table, text):
    histogram = table(text)
    assert (histogram.edges[0].tolist(), histogram.values.tolist()) == ([0, 10, 20, 30], [30, 20, 7])
    assert histogram.variances is None


def test_a_hepdata_file_with_two_quantities(table):
    data, background = table(TWO, "data"), table(TWO, "2")
    assert (data.labels, data.title, data.masked.tolist()) == (
        ("M [GEV]",),
        "Events",
        [False, True, True, False],
    )
    assert background.variances == pytest.approx([11.05**2, 36, 0, 4])
    assert hepgof.goodness_of_fit(data, background, toys=5, max_significance=None).details[
        "observed"
    ].tolist() == [120, 0, 0, 7]
    with pytest.raises(hepgof.HepgofError, match=r"2 tables \(1 Data, 2 Background\); name one"):
        table(TWO)


def test_two_axes_categories_and_several_contents(table):
    grid = table("x LOW,x HIGH,y LOW,y HIGH,N\n0,1,0,5,4\n0,1,5,6,3\n1,2,0,5,2\n1,2,5,6,1\n")
    assert grid.values.tolist() == [[4, 3], [2, 1]] and grid.labels == ("x", "y")
    assert table("region,yield\nSR1,5\nSR2,9\n").edges == (("SR1", "SR2"),)
    simulated = table("low,high,data,mc,mc_err\n0,1,5,4.5,0.5\n1,2,9,8.5,1\n", "mc")
    assert (simulated.values.tolist(), simulated.variances.tolist()) == ([4.5, 8.5], [0.25, 1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("low,high,data,mc\n0,1,5,4\n1,2,9,8\n", r"2 columns of contents \(data, mc\)"),
        (f"{HEADER}\n5,0,10,30\n10,0,20,50\n", "overlap"),
        (f"{HEADER}\n5,0,10,30\n15,10,20,5\n{HEADER}\n5,0,10,31\n15,10,20,6\n", "lists a bin twice"),
        (
            f"{HEADER},stat +,stat -,sys +,sys -\n5,0,10,3.5,1,-1,2,-2\n15,10,20,5,1,-1,2,-2\n",
            "the error 'sys'",
        ),
    ],
)
def test_what_is_ambiguous_is_refused(table, text, cause):
    with pytest.raises(hepgof.HepgofError, match=cause):
        table(text)


def test_events_with_such_names_stay_events(table, rng):
    low, high = np.sort(rng.exponential(size=(2, 40)), axis=0)
    for header, columns in (
        ("pt_low,pt_high,m", (low, high, low + high)),
        ("bin_low,bin_high,m", (low // 1, low // 1 + 1, low)),
        ("bin,m,pt", (low // 1, low, high)),
        ("energy,count,entries", (np.sort(low), high // 1, low // 1)),
    ):
        rows = "\n".join(",".join(map(str, row)) for row in zip(*columns, strict=True))
        assert len(table(f"{header}\n{rows}\n")) == 40
