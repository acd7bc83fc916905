"""The example with several regions, on the public files."""

import json
import sys

import pytest

from example_analyses.dimuon_regions import __main__ as example


def test_it_names_the_region_of_a_signal_and_passes_the_others(public_data, tmp_path, monkeypatch):
    options = "--simulated 30000 --toys 50 --max-significance none --signal-region overlap --signal-events 40"
    monkeypatch.setattr(
        sys, "argv", ["example", str(public_data), "--output", str(tmp_path), *options.split()]
    )
    with pytest.raises(SystemExit, match="0"):
        example.main()
    (path,) = tmp_path.glob("*/output/result.json")
    result = json.loads(path.read_text())
    assert result["region"] == "overlap"
    assert [name for name, own in result["by_region"].items() if own["is_bound"]] == ["overlap"]
    assert result["nuisances"]["muon scale"]["error"] < 0.1  # the control region measures it
