import gzip

import numpy as np
import pandas as pd
import pytest

from hepgof import HepgofError
from hepgof.io import columns, delimited
from hepgof.io.tables import opened, read

VALUES = np.array([[54.75, -0.5, 1], [1024.5, 2.25, -1], [31.0, 0.125, 1], [7.5, -1.75, -1]])
CLEAN = "pt,eta,charge\n54.75,-0.5,1\n1024.5,2.25,-1\n31.0,0.125,1\n7.5,-1.75,-1\n"
HEADER, BODY = CLEAN.split("\n", 1)
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with blanks": " " + CLEAN.replace(",", "   "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": "Muons of 2011, run A\n\n" + CLEAN,
    "padded title": "Muons,,\nRun:,165617,\n,,\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN.replace("31.0", "# a gap\n31.0"),
    "header in a comment": "# " + CLEAN,
    "another case": CLEAN.upper(),
    "blanks around cells": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "typographic minus": CLEAN.replace("-", "−"),
    "files joined": CLEAN.replace("31.0", HEADER + "\n31.0"),
    "no header": BODY,
}
REFUSED = {
    "is empty": "\n\n",
    "no rows of numbers": HEADER,
    "lines 1 and 2 .* could each be the header": f"{HEADER}\nGeV,none given,e\n{BODY}",
    "'pt' .* has '31 GeV' in row 3": CLEAN.replace("31.0", "31 GeV"),
    "'pt' .* has '#DIV/0!' in row 3": CLEAN.replace("31.0", "#DIV/0!"),
    "'eta' has 1 NaN": CLEAN.replace("2.25", ""),
    "'pt' has 1 NaN": CLEAN.replace("31.0", "#N/A"),
    "has 2 values where the others have 3: '31.0,0.125'": CLEAN.replace("0.125,1", "0.125"),
    "could mark decimals or thousands": "pt;eta\n1,024;1\n2,500;2\n",
    "line 1 .* is no header for the 2 columns": "pt\n1,5\n2,25\n",
    "2 columns .* are named 'pt'": CLEAN.replace("eta", "pt"),
    "last row .* says 'Total'": "kind,pt\nmu,1.5\ne,2.5\nTotal,4.0\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="events.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_values(saved, form):
    sample = read(saved(SAVED[form]), ["pt", "eta", "charge"])
    np.testing.assert_array_equal(sample.values, VALUES)
    assert read(saved(SAVED[form])).values.shape == VALUES.shape


@pytest.mark.parametrize("cause", REFUSED)
def test_a_faulty_or_ambiguous_table_is_refused_with_its_cause(saved, cause):
    with pytest.raises(HepgofError, match=cause):
        read(saved(REFUSED[cause]))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_another_encoding_is_named(saved, encoding):
    with pytest.raises(HepgofError, match="not UTF-8"):
        read(saved(CLEAN.replace("charge", "chargé").encode(encoding)))


def test_gzip_and_an_ending_in_capitals(saved):
    np.testing.assert_array_equal(read(saved(gzip.compress(CLEAN.encode()), "A.CSV.GZ")).values, VALUES)


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("names", [None, ["a", "b", "c"]])
def test_the_index_and_numbered_header_of_pandas_are_no_data(tmp_path, index, names):
    pd.DataFrame(VALUES, columns=names).to_csv(tmp_path / "frame.csv", index=index)
    np.testing.assert_array_equal(read(tmp_path / "frame.csv").values, VALUES)


def test_savetxt_with_one_column_or_a_header(tmp_path):
    np.savetxt(tmp_path / "one.txt", VALUES[:, 0])
    np.savetxt(tmp_path / "all.txt", VALUES, header="pt eta charge")
    np.testing.assert_array_equal(read(tmp_path / "one.txt").values, VALUES[:, :1])
    np.testing.assert_array_equal(read(tmp_path / "all.txt", ["eta"]).values, VALUES[:, 1:2])


def test_blocks_of_different_types_join(saved, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 200)
    rows = [f"{2**60 + k},{k if k < 100 else k + 0.5}" for k in range(200)]
    with opened(saved("event,x\n" + "\n".join(rows))) as table:
        assert table.numbers("event").tolist() == [2**60 + k for k in range(200)]
        assert table.numbers("x").tolist() == [k + 0.5 * (k >= 100) for k in range(200)]


def test_limits(saved, monkeypatch):
    with pytest.raises(HepgofError, match="a line of more than"):
        read(saved("1," * delimited.MAX_LINE))
    with pytest.raises(HepgofError, match="20,001 columns"):
        read(saved(",".join(["1.5"] * 20_001)))
    monkeypatch.setattr(columns, "MAX_VALUES", 10)
    with pytest.raises(HepgofError, match="more than 10 values"):
        read(saved(CLEAN))


def test_flags_after_a_blank(tmp_path):
    (tmp_path / "a.csv").write_text("pt, good\n1.5, True\n2.5, FALSE\n")
    assert read(tmp_path / "a.csv").values.tolist() == [[1.5, 1], [2.5, 0]]
