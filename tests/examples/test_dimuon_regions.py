"""The example with several regions, on the public files."""

import json
import sys

import pytest

from example_analyses.dimuon_regions import __main__ as example


@pytest.fixture
def run(public_data, tmp_path, monkeypatch):
    def run(options):
        options += " --simulated 30000 --toys 50 --max-significance none"
        monkeypatch.setattr(
            sys, "argv", ["example", str(public_data), "--output", str(tmp_path), *options.split()]
        )
        with pytest.raises(SystemExit, match="0"):
            example.main()
        (path,) = tmp_path.glob("*/output/result.json")
        return json.loads(path.read_text())

    return run


def test_it_names_the_run_of_a_fault(run):
    result = run("--faulty-run 17")
    assert result["is_bound"] and result["where"]["region"] in ("overlap", "endcaps")
    assert [item["selection"] for item in result["detector"]["gatherings"]] == ["run 17"]


def test_it_names_the_region_of_a_signal_and_passes_the_others(run):
    result = run("--signal-region overlap --signal-events 40")
    assert result["where"]["region"] == "overlap" and not result["detector"]["gatherings"]
    assert result["region"] == "overlap"
    assert [name for name, own in result["by_region"].items() if own["is_bound"]] == ["overlap"]
    assert result["nuisances"]["muon scale"]["error"] < 0.1  # the control region measures it
