"""The public names, what importing costs, and the examples in the manual."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hepgof
import hepgof.analysis
import hepgof.processors

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NAMES = """
AndersonDarling BinnedFunction C2ST Calibration ControlRegion CostConstraint CramerVonMises Deviance
FeatureNPLM GaussianConstraint GeneratorValidator HepgofError Histogram KernelNPLM KolmogorovSmirnov
LocalScan LogNormalConstraint Monitor Moran NeuralNPLM Nuisance Parametric Pearson PoissonConstraint Process
PublishedNPLM RPS Reference Result Sample TailScan calibrate closure explain goodness_of_fit select_network
sensitivity DataBackground Datacard read_datacard Measurement read_measurement unfolded_test
Correlations FineNPLM ObjectScan SubspaceScan diagnose masked to_workspace
"""


def loaded_by(code):
    script = f"{code}; import sys; print(*{{name.split('.')[0] for name in sys.modules}})"
    return set(
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, check=True, text=True
        ).stdout.split()
    )


def test_public_names():
    assert set(hepgof.__all__) == set(NAMES.split())
    assert all(getattr(hepgof, name).__doc__ for name in hepgof.__all__)


def test_every_call_to_the_first_release_still_binds():
    """Parameters keep their names, places and optionality, and new ones are optional and come last."""
    for name, listed in json.loads((ROOT / "tests" / "signatures.json").read_text()).items():
        head, *rest = name.split(".")
        item = next(
            getattr(m, head) for m in (hepgof, hepgof.analysis, hepgof.processors) if head in m.__all__
        )
        signature = inspect.signature(getattr(item, rest[0]) if rest else item)
        words = [word for word in listed.split() if not word.startswith(("...", "**"))]
        positional = [word.rstrip("=") for word in words if word[0] != "*"]
        keywords = {word.strip("*="): None for word in words if word[0] == "*"}
        bound = signature.bind(*positional, **keywords).arguments
        assert [bound.get(key) for key in positional] == positional, name
        signature.bind(**{word.strip("*"): None for word in words if word[-1] != "="})
        kinds = {parameter.kind for parameter in signature.parameters.values()}
        assert "..." not in listed or inspect.Parameter.VAR_POSITIONAL in kinds, name
        assert "**" not in listed or inspect.Parameter.VAR_KEYWORD in kinds, name


def test_importing_loads_nothing_heavy():
    assert not loaded_by("import hepgof; hepgof.Reference, hepgof.calibrate") & {
        "torch",
        "coffea",
        "matplotlib",
    }
    assert not loaded_by("import hepgof; hepgof.KernelNPLM, hepgof.NeuralNPLM") & {"coffea", "uproot"}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    run = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
