"""What can be known about the GPU stage without a GPU, and the comparison where there is one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import hepgof
from hepgof.inference.calibration import prepare
from hepgof.search.points import ScaledPoints

METHODS = {
    "kernel": hepgof.KernelNPLM(sigma=2, device="cpu"),
    "features": hepgof.FeatureNPLM(device="cpu"),
    "published": hepgof.KernelNPLM.published(sigma=2, centers=100, device="cpu"),
    "scan": hepgof.LocalScan(device="cpu"),
    "tails": hepgof.TailScan(device="cpu"),
    "network": hepgof.NeuralNPLM((2, 2), 2, "cpu", steps=40, starts=2),
    "adam": hepgof.NeuralNPLM((2,), 2, "cpu", optimiser="adam", steps=5),
}


def problem(rng, d):
    x, weights = rng.exponential(size=(3000, d)), np.where(rng.random(3000) < 0.1, -0.1, 0.1)
    up, down = (hepgof.Sample(x * factor, weights) for factor in (1.02, 0.98))
    nuisances = [hepgof.Nuisance("scale", up=up, down=down), hepgof.Nuisance("rate", norm=0.01)]
    return rng.exponential(size=(240, d)), hepgof.Reference(hepgof.Sample(x, weights), nuisances=nuisances)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Take the branches of a GPU, such as drawing toys with tensors, on the CPU."""
    monkeypatch.setattr(
        ScaledPoints, "on_gpu", property(lambda self: True, lambda self, value: None), raising=False
    )


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("name", METHODS)
def test_no_tensor_is_made_on_the_default_device(rng, d, name, request):
    data, reference = problem(rng, d)
    expected = hepgof.goodness_of_fit(data, reference, METHODS[name], toys=3, rng=1, max_significance=None)
    request.getfixturevalue("as_on_a_gpu")
    with torch.device("meta"):
        result = hepgof.goodness_of_fit(data, reference, METHODS[name], toys=3, rng=1, max_significance=None)
        f = result.alternative(data)
    tolerance = 1 if name == "network" else 0.02
    np.testing.assert_allclose(result.null_distribution, expected.null_distribution, atol=tolerance)
    assert result.statistic == pytest.approx(expected.statistic, abs=tolerance)
    assert np.isfinite(f).all()


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("name", ["kernel", "published", "scan", "adam", "network"])
def test_waits_for_the_device_do_not_grow_with_the_batch(rng, name):
    class Waits(torch.overrides.TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            waiting = "item", "tolist", "cpu", "nonzero", "equal", "__bool__", "__int__", "__float__"
            self.count += getattr(function, "__name__", "") in waiting
            return function(*args, **kwargs or {})

    job = prepare(problem(rng, 2)[1], METHODS[name], 1, 1).blind_job
    counts = []
    for toys in (1, 4, 32):
        with Waits() as waits:
            job(range(toys))
        counts.append(waits.count)
    assert 0 < counts[2] < 2 * counts[1]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_auto_takes_the_cpu_and_an_absent_gpu_is_named(rng):
    data, reference = problem(rng, 1)
    assert not prepare(reference, hepgof.NeuralNPLM(), 1, 1).statistics[0].on_gpu
    with pytest.raises(hepgof.HepgofError, match="finds 0 GPUs"):
        hepgof.goodness_of_fit(data, reference, hepgof.NeuralNPLM(device="cuda"))


def test_the_comparing_command_runs_without_the_readers():
    """With a GPU it compares CUDA with the CPU, and without one the CPU with itself."""
    options = [] if torch.cuda.is_available() else ["--device", "cpu", "--toys", "3"]
    code = (
        "import sys; sys.modules.update(coffea=None, uproot=None, awkward=None); "
        "from benchmarks import gpu; sys.exit(gpu.main())"
    )
    command, root = [sys.executable, "-c", code, "mixed", *options], Path(__file__).parents[2]
    output = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout
    assert output.count("; agree: ") == 4
