"""Far tails from the commands: what is shown first, what an interrupt keeps, and what a rerun repeats."""

import json
from contextlib import contextmanager

import pytest
from ntuples import columns, write

from hepgof.analysis import Analysis


@pytest.fixture
def config(study):
    data = columns(300, 9)
    write(study.folder / "data.root", data | {"x": data["x"] * 1.17})
    return study.config()


def stored(study):
    return json.loads((study.output / "result.json").read_text())


def test_the_plain_result_comes_first_and_a_rerun_repeats_nothing(study, config, cli):
    printed = cli("run", config)
    record = stored(study)
    shown = f"Z = {record['significance']:.2f} ± {record['significance_error']:.2f}"
    assert record["significance"] > 2.5
    assert all(text in printed for text in ("Z ≥ 1.97", "Following the tail", shown))
    for command in ("evaluate", "report"):
        (study.output / "report.html").unlink(missing_ok=True)
        assert "Following" not in cli(command, config)
        assert stored(study) == record
    assert shown in (study.output / "report.html").read_text("utf-8")
    assert "Following" not in cli("evaluate", config, "--max-significance", "none")
    assert stored(study)["pvalue"] == 1 / 41


def test_an_interrupt_writes_the_bound_and_a_rerun_finishes(study, config):
    @contextmanager
    def bars(title):
        def progress(done, total):
            if title == "Following the tail" and done >= 22:
                assert stored(study)["pvalue"] == 1 / 41
                raise KeyboardInterrupt

        yield progress

    bound = Analysis(config, bars=bars).run()
    assert bound.is_bound
    assert stored(study)["pvalue"] == bound.pvalue < 1 / 41
    assert "interrupted" in Analysis(config).report().read_text("utf-8")
    assert not Analysis(config).evaluate().is_bound
    assert stored(study)["pvalue"] < bound.pvalue
