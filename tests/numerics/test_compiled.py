"""An installation that cannot be written, used by somebody without a home."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import hepgof

USE = """
import importlib, pkgutil
import numpy as np
import hepgof
from hepgof.report import plots, style

for module in pkgutil.walk_packages(hepgof.__path__, "hepgof."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
rng = np.random.default_rng(0)
data, simulation = rng.normal(1, size=200), rng.normal(size=2000)
result = hepgof.goodness_of_fit(data, simulation, hepgof.KolmogorovSmirnov(), toys=19, rng=0)
print(hepgof.__file__, round(result.significance), style.png(plots.null_distribution(result))[1:4].decode())
"""
LOOP = """
import os, resource
from hepgof.numerics.compiled import compiled

@compiled(fastmath=True)
def twice(x):
    return 2 * x

resource.setrlimit(resource.RLIMIT_FSIZE, [int(os.environ["ROOM"])] * 2)
print(twice(21), sum(twice.stats.cache_hits.values()))
"""


def output_of(folder, **variables):
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("NUMBA", "MPL", "XDG"))
    }
    run = subprocess.run(
        [sys.executable, "-B", "script.py"],
        cwd=folder,
        env=environment | variables,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def test_no_cache_can_be_written(tmp_path):
    """A file in the place of each folder stops root as well."""
    package = tmp_path / "hepgof"
    shutil.copytree(Path(hepgof.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for init in package.rglob("__init__.py"):
        init.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "script.py").write_text(USE)
    assert output_of(tmp_path, HOME=str(tmp_path / "home")) == [str(package / "__init__.py"), "6", "PNG"]


def test_a_loop_is_cached_where_there_is_room_and_runs_where_there_is_none(tmp_path):
    (tmp_path / "script.py").write_text(LOOP)
    runs = [output_of(tmp_path, ROOM=size) for size in ("10", "10000000", "10000000")]
    assert runs == [["42", "0"], ["42", "0"], ["42", "1"]]
