"""Methods, inference and reports use one interface."""

import re
from pathlib import Path

import pytest

import hepgof

USERS = ("classical", "search", "inference", "studies", "monitoring", "report", "cli", "analysis")
KINDS = "events|histogram|density"
SWITCH = re.compile(
    rf"""\.kind\s*(==|!=|in|not\ in)\s*[(\[{{]?["']({KINDS})["']
    | \b(reference|null)\.kind\b | \bkind_of\(
    | \b(isinstance|hasattr|getattr|type)\(([\w.]+\.)?(model|batch|view|points)[,)](?!\ (Sample|int)\b)
    | \bmodel\.(pool|morphing|prediction|simulation|expansion)\b""",
    re.VERBOSE,
)


@pytest.mark.parametrize(
    "line",
    [
        'if calibration.reference.kind != "histogram":',
        'if source.kind in ("events", "density"):',
        "isinstance(job.model, DensityModel)",
        'hasattr(model, "prediction")',
        "x = self.model.pool.x",
    ],
)
def test_a_switch_is_recognised(line):
    assert SWITCH.search(line)


def test_nothing_asks_for_the_kind_of_model():
    root = Path(hepgof.__file__).parent
    files = [path for name in USERS for path in (root / name).rglob("*.py")] + [root / "method.py"]
    lines = [(path.name, line.strip()) for path in files for line in path.read_text("utf-8").splitlines()]
    assert len(lines) > 1000
    assert not [found for found in lines if SWITCH.search(found[1])]
