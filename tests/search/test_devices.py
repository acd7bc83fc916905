"""The GPU stage on an emulated device and, where there is one, on a real GPU."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from emulated_gpu import EmulatedGPU

import hepgof
from hepgof.inference import gpus
from hepgof.inference.calibration import prepare

REAL = torch.cuda.is_available()
METHODS = {
    "kernel": hepgof.KernelNPLM(sigma=2),
    "features": hepgof.FeatureNPLM(),
    "published": hepgof.KernelNPLM.published(sigma=2, centers=100),
    "scan": hepgof.LocalScan(),
    "tails": hepgof.TailScan(),
    "network": hepgof.NeuralNPLM((2, 2), 2, steps=40, starts=2),
    "adam": hepgof.NeuralNPLM((2,), 2, optimiser="adam", steps=5),
}


def problem(rng, d):
    x, weights = rng.exponential(size=(3000, d)), np.where(rng.random(3000) < 0.1, -0.1, 0.1)
    up, down = (hepgof.Sample(x * factor, weights) for factor in (1.02, 0.98))
    nuisances = [hepgof.Nuisance("scale", up=up, down=down), hepgof.Nuisance("rate", norm=0.01)]
    return rng.exponential(size=(240, d)), hepgof.Reference(hepgof.Sample(x, weights), nuisances=nuisances)


def gpu():
    return nullcontext() if REAL else EmulatedGPU()


def run(data, reference, method, device="cuda", toys=4, **settings):
    methods = [replace(one, device=device) for one in np.ravel(method)]
    return hepgof.goodness_of_fit(
        data, reference, methods, toys=toys, rng=1, **{"max_significance": None} | settings
    )


def assert_alike(result, expected, tolerance=0.03):
    for ours, theirs in zip(result.by_method.values(), expected.by_method.values(), strict=True):
        for name, channel in ours.by_channel.items():
            other = theirs.by_channel[name]
            np.testing.assert_allclose(channel.null_distribution, other.null_distribution, atol=tolerance)
            assert channel.statistic == pytest.approx(other.statistic, abs=tolerance)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("name", METHODS)
def test_a_gpu_gives_the_cpus_statistics(rng, d, name):
    data, reference = problem(rng, d)
    with gpu():
        result = run(data, reference, METHODS[name])
    assert_alike(result, run(data, reference, METHODS[name], "cpu"), 1 if name == "network" else 0.03)
    assert np.isfinite(result.alternative(data)).all()


@pytest.mark.parametrize("simulated", [400, 3000])  # permuted, and split
def test_the_default_search_on_a_gpu(rng, simulated):
    data, reference = (
        rng.gamma(3, size=(300, 4)),
        hepgof.Reference(rng.gamma(3, size=(simulated, 4)), expected=300),
    )
    methods = prepare(reference, None, 1, 1).methods
    with gpu():
        result = run(data, reference, methods)
    assert_alike(result, run(data, reference, methods, "cpu"))


def test_the_far_tail_on_a_gpu(rng):
    data = np.vstack([rng.normal(size=(200, 2)), rng.normal(1.5, 0.3, (28, 2))])
    reference, found = hepgof.Reference(rng.normal(size=(1000, 2)), expected=200), []
    for device in ("cpu", "cuda"):
        with gpu():
            found.append(run(data, reference, METHODS["kernel"], device, toys=19, max_significance=5))
    assert found[0].followed and not found[0].is_bound
    assert found[1].significance == pytest.approx(found[0].significance, abs=0.25)


def test_objects_and_fine_structure_on_a_gpu(rng):
    data, simulation = rng.uniform(1, 2, (300, 3)), rng.uniform(1, 2, (3000, 3))
    objects = {"a": {"pt": "x0", "eta": "x2", "phi": 2}, "b": {"pt": "x1", "eta": 0, "phi": 0}}
    reference = hepgof.Reference(simulation, size=300, objects=objects)
    methods = [hepgof.ObjectScan(), hepgof.FineNPLM()]
    with gpu():
        result = run(data, reference, methods)
    assert_alike(result, run(data, reference, methods, "cpu"))


@pytest.mark.parametrize("switch", ["old", "new", "autocast"])
def test_the_users_precision_changes_nothing_and_stays(rng, switch):
    data, reference = (
        rng.exponential(size=(500, 3)),
        hepgof.Reference(rng.exponential(size=(3000, 3)), size=500),
    )
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    expected, before = run(data, reference, hepgof.KernelNPLM(), "cpu"), [b.fp32_precision for b in backends]
    try:
        if switch == "old":
            torch.set_float32_matmul_precision("medium")
        elif switch == "new":
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        theirs, kind = [backend.fp32_precision for backend in backends], "cuda" if REAL else "cpu"
        with gpu(), torch.autocast(kind, enabled=switch == "autocast"):
            assert_alike(run(data, reference, hepgof.KernelNPLM()), expected)
            assert torch.is_autocast_enabled(kind) == (switch == "autocast")
        assert [backend.fp32_precision for backend in backends] == theirs
        assert switch != "old" or torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
        for backend, value in zip(backends, before, strict=True):
            backend.fp32_precision = value


def test_a_gpu_that_computes_wrongly_is_refused(rng):
    gpus.check.cache_clear()
    with (
        EmulatedGPU(faulty=True),
        pytest.raises(hepgof.HepgofError, match=r"differ from the CPU's.*device='cpu'"),
    ):
        run(*problem(rng, 2), METHODS["kernel"])


def test_batches_shrink_when_memory_runs_out(rng):
    data, reference = problem(rng, 2)
    with EmulatedGPU(largest=4_000_000) as device:
        result = run(data, reference, METHODS["tails"], toys=500)  # all at once, their weights take 6 MB
        assert_alike(result, run(data, reference, METHODS["tails"], "cpu", toys=500))
        job = prepare(reference, METHODS["tails"], 1, 1).blind_job
        device.largest = 10_000
        with pytest.raises(hepgof.HepgofError, match="not enough memory for one toy"):
            job(range(2))


@pytest.mark.parametrize("name", ["kernel", "published", "scan", "adam", "network"])
def test_waits_for_the_device_do_not_grow_with_the_batch(rng, name):
    with EmulatedGPU() as device:
        job, counts = prepare(problem(rng, 2)[1], METHODS[name], 1, 1).blind_job, []
        for toys in (1, 4, 32):
            device.calls.clear()
            job(range(toys))
            counts.append(device.waits)
    assert 0 < counts[2] < 2 * counts[1]
    assert name not in ("kernel", "scan") or counts[2] < 20


@pytest.mark.skipif(REAL, reason="the driver has a GPU")
def test_a_driver_without_a_gpu_uses_its_workers(rng):
    data, reference = problem(rng, 2)
    device = EmulatedGPU()

    class WithGPU(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            (
                task := super().submit(on_device, function, *arguments)
            ).result()  # the driver sees no GPU meanwhile
            return task

    def on_device(function, *arguments):
        with device:
            return function(*arguments)

    with WithGPU(1) as pool:
        result = run(data, reference, METHODS["kernel"], toys=16, executor=pool)
    assert device.calls["matmul"] > 0
    assert_alike(result, run(data, reference, METHODS["kernel"], "cpu", toys=16))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="nothing forks here")
def test_no_worker_is_forked_after_cuda_has_started(rng, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
        pytest.raises(hepgof.HepgofError, match="'spawn'"),
    ):
        run(*problem(rng, 2), METHODS["kernel"], "auto", executor=pool)


@pytest.mark.skipif(REAL, reason="there is a GPU")
def test_auto_takes_the_cpu_and_an_absent_gpu_is_named(rng):
    data, reference = problem(rng, 1)
    assert not prepare(reference, hepgof.KernelNPLM(), 1, 1).statistics[0].kernels[0].points.on_gpu
    with pytest.raises(hepgof.HepgofError, match="finds 0 GPUs"):
        hepgof.goodness_of_fit(data, reference, hepgof.KernelNPLM(device="cuda"))


def test_the_comparing_command_runs_without_the_readers():
    """With a GPU it compares CUDA with the CPU, and without one the CPU with itself."""
    options = [] if REAL else ["--device", "cpu", "--toys", "3"]
    code = (
        "import sys; sys.modules.update(coffea=None, uproot=None, awkward=None); "
        "from benchmarks import gpu; sys.exit(gpu.main())"
    )
    command, root = [sys.executable, "-c", code, "mixed", *options], Path(__file__).parents[2]
    output = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout
    assert output.count("; agree: ") == 4
