"""Files on a web server, which each test starts on the loopback interface."""

import os
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from ntuples import columns, write

from hepgof import HepgofError
from hepgof.io.tables import read

TOKEN = "?authz=s3cr*t&expires=1"


class Handler(SimpleHTTPRequestHandler):
    """Adds byte ranges and a token, and counts what it sends."""

    def parse_request(self):
        if not super().parse_request():
            return False
        if refused := Path(self.translate_path(self.path)).is_file() and self.server.token not in self.path:
            self.send_error(403)
        return not refused

    def do_GET(self):
        path = Path(self.translate_path(self.path))
        if not (path.is_file() and "Range" in self.headers and self.server.ranges):
            super().do_GET()
        else:
            first, last = map(int, self.headers["Range"].partition("=")[2].split("-"))
            with path.open("rb") as file:
                file.seek(first)
                body = file.read(last + 1 - first)
            self.send_response(206)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.server.sent += len(body)
            self.wfile.write(body)

    def send_header(self, keyword, value):
        if keyword != "Last-Modified" or self.server.dated:
            super().send_header(keyword, value)

    def log_message(self, *_):
        pass

    def copyfile(self, source, target):
        with suppress(ConnectionError):  # a client that wanted a part hangs up
            super().copyfile(source, target)


@pytest.fixture
def server(study):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=study.folder)) as server:
        vars(server).update(sent=0, token="", ranges=True, dated=True)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def aged(study):
    for path in study.folder.glob("*.*"):
        os.utime(path, (1e9, 1e9))


def x_of(study, simulation, **keys):
    analysis = study.analysis(simulation=simulation, cuts=None, chunk_size=50_000, **keys)
    return analysis.inputs.prediction.nominal()["simulation"].values[:, 0]


@pytest.mark.parametrize("name", ["mc_0.root{}", "mc_0.root:Events{}", "mc_0.root{}:Events", "mc.parquet{}"])
def test_a_url_with_a_query(study, server, name):
    write(study.folder / "mc.parquet", study.files[0], "parquet")
    aged(study)
    server.token, url = TOKEN, f"{server.url}/{name.format(TOKEN)}"
    np.testing.assert_array_equal(x_of(study, url), study.files[0]["x"])
    np.testing.assert_array_equal(read(url, ["x"]).values[:, 0], study.files[0]["x"])


@pytest.mark.parametrize("pattern", ["mc_*.root", "mc_?.root", "mc_[01].root:Events", "mc_?.root" + TOKEN])
def test_a_glob(study, server, pattern):
    if "mc_*" not in pattern:
        write(study.folder / "mc_10.root", columns(10, 5))
    aged(study)
    server.token = TOKEN * (TOKEN in pattern)
    np.testing.assert_array_equal(x_of(study, f"{server.url}/{pattern}"), study.x)


def test_what_is_not_there_is_named(study, server):
    for name, message in [("none_*.root", "no file matches"), ("none.root", "none.root does not exist")]:
        with pytest.raises(HepgofError, match=message):
            x_of(study, f"{server.url}/{name}")


def test_a_wrong_token_is_not_taken_for_a_missing_file(study, server):
    server.token = TOKEN
    with pytest.raises(HepgofError, match="answers with the error 403"):
        x_of(study, f"{server.url}/mc_0.root?authz=old")


def test_a_report_holds_no_token(study, server):
    aged(study)
    analysis = study.analysis(simulation=f"{server.url}/mc_*.root{TOKEN}")
    analysis.calibrate()
    page = analysis.report().read_text()
    assert "mc_1.root" in page and "s3cr" not in page


@pytest.mark.parametrize("kind", ["TTree", "RNTuple", "parquet"])
def test_only_the_columns_that_are_used_travel(study, server, rng, kind):
    branches = {name: rng.random(25_000) for name in ["x", *(f"b{k}" for k in range(39))]}
    path = study.folder / ("wide.parquet" if kind == "parquet" else "wide.root")
    write(path, branches, kind)
    aged(study)
    np.testing.assert_array_equal(read(f"{server.url}/{path.name}", ["x"]).values[:, 0], branches["x"])
    assert 150_000 < server.sent < 0.1 * path.stat().st_size
    server.sent = 0
    np.testing.assert_array_equal(x_of(study, f"{server.url}/{path.name}"), branches["x"])
    assert server.sent < 0.1 * path.stat().st_size + 2**21 * (kind == "parquet")  # its ends identify it


@pytest.mark.parametrize("dated", [True, False])
def test_an_edit_in_the_middle_of_a_remote_file(study, server, rng, dated):
    server.dated = dated
    branches = {"before": rng.random(150_000), "x": np.arange(150_000) % 2 == 0, "after": rng.random(150_000)}
    for first in (True, False):
        branches["x"][:2] = first, not first
        ak.to_parquet(ak.Array(branches), study.folder / "wide.parquet", compression=None)
        assert x_of(study, f"{server.url}/wide.parquet")[0] == first
    before = {path: path.stat().st_mtime_ns for path in study.output.glob("chunks/*")}
    x_of(study, f"{server.url}/wide.parquet")
    assert [path.stat().st_mtime_ns == time for path, time in before.items()] == [dated] * 3


def test_a_table_that_a_processor_downloads(study, server):
    code = "from urllib.request import urlopen\nfrom hepgof.processors import collect\ndef f(events):\n"
    code += f"    return collect(events, {{'x': events.x * float(urlopen('{server.url}' + '/sf').read())}})"
    (study.folder / "own.py").write_text(code)
    for factor in (2, 4):
        (study.folder / "sf").write_text(str(factor))
        np.testing.assert_array_equal(x_of(study, "mc_*.root", processor="own.py:f"), factor * study.x)


def test_a_server_that_sends_only_whole_files(study, server):
    server.ranges = False
    aged(study)
    np.testing.assert_array_equal(read(f"{server.url}/mc_0.root", ["x"]).values[:, 0], study.files[0]["x"])
    with pytest.raises(HepgofError, match="sends no byte ranges"):
        x_of(study, f"{server.url}/mc_0.root")
