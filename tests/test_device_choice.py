"""Choosing between the CPU and a GPU, and explaining a GPU that cannot be used."""

import itertools
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import gpufgt
from gpufgt import _probe
from gpufgt._devices import CPU, Device, choose_device, cpu_seconds, gpu_seconds, list_devices, why_no_gpu
from gpufgt._workloads import log_workload, loop_workload, transform_workload
from tests.hostcuda.models import MODELS, rates

GPU = Device("cuda")
LONG = loop_workload(1e13, 1e6)


def run_python(script, **environment):
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=os.environ | environment, check=True
    )


@pytest.fixture
def threads():
    before = gpufgt.get_num_threads()
    yield gpufgt.set_num_threads
    gpufgt.set_num_threads(before)


def test_auto_follows_the_arrays_and_the_cost(cuda):
    on_card, on_host = cuda.zeros(3), np.zeros(3)
    assert choose_device("auto", on_host, None, on_card) == GPU
    assert choose_device("auto", on_host, workload=loop_workload(1e4, 100)) == CPU
    assert choose_device("auto", on_host, workload=LONG) == GPU
    assert choose_device("cpu", on_card) == CPU
    assert list_devices()[:2] == [CPU, GPU]
    assert GPU.describe().startswith("cuda:0 ")


@pytest.mark.parametrize("model", MODELS)
def test_auto_takes_the_device_that_is_modelled_faster(hostcuda, threads, model):
    hostcuda.become(model)
    sizes, chosen = (100, 10**4, 10**6, 10**8), set()
    for cores, sources, targets, dims in itertools.product((1, 2, 64), sizes, sizes, (1, 2, 3, 10)):
        threads(cores)
        transforms = (transform_workload(sources, targets, dims, 1, eps, "auto") for eps in (1e-3, 1e-6, 1e-12))
        for workload in (log_workload(sources, targets, dims), *transforms):
            times = {CPU: cpu_seconds(workload), GPU: gpu_seconds(workload, rates(model))}
            chosen.add(device := choose_device("auto", workload=workload))
            assert times[device] == min(times.values())
    assert chosen == {CPU, GPU}


@pytest.mark.parametrize(
    ("model", "cores", "call", "device"),
    [
        ("T4", 8, (10**5, 10**5, 8, 1, 1e-12), CPU),  # float64 pairs are slow on this card,
        ("T4", 8, (10**5, 10**5, 8, 1, 1e-4), GPU),  # but not float32 ones,
        ("H100", 8, (10**5, 10**5, 8, 1, 1e-12), GPU),  # nor on that one.
        ("H100", 16, (10**7, 10**7, 1, 1, 1e-4), CPU),  # The copies take longer than many cores do,
        ("H100", 1, (10**7, 10**7, 1, 1, 1e-4), GPU),  # but not than one.
    ],
)
def test_the_choice_counts_the_card_eps_copies_and_cores(hostcuda, threads, model, cores, call, device):
    hostcuda.become(model)
    threads(cores)
    assert choose_device("auto", workload=transform_workload(*call, "auto")) == device


def test_cupy_is_imported_only_once_it_could_have_paid():
    run_python(
        """if True:
        import sys
        from gpufgt._arrays import as_array, like
        from gpufgt._devices import choose_device
        from gpufgt._workloads import loop_workload
        like(as_array([1.0], "points"), [1.0])
        tenth_of_a_second, all_copies = loop_workload(5e8, 0), loop_workload(5e8, 1e10)
        for workload in 10 * [tenth_of_a_second] + 100 * [all_copies]:
            assert choose_device("auto", [1.0], workload=workload).name == "cpu"
        assert not {"cupy", "torch", "jax", "pandas", "numba"} & set(sys.modules)
        from gpufgt import _probe
        for has_driver in (False, True):
            _probe._has_driver = lambda: has_driver
            for _ in range(20):
                choose_device("auto", [1.0], workload=tenth_of_a_second)
            assert ("cupy" in sys.modules) == has_driver
        """,
        GPUFGT_NUM_THREADS="2",
    )


def test_the_cpu_works_where_cupy_has_no_folder_for_its_cache():
    run_python(
        """if True:
        from gpufgt._devices import choose_device, why_no_gpu
        from gpufgt._workloads import loop_workload
        assert choose_device("auto", workload=loop_workload(1e13, 0)).name == "cpu"
        assert why_no_gpu()
        """,
        CUPY_CACHE_DIR=os.path.join(os.devnull, "cache"),
        CUDA_VISIBLE_DEVICES="",
    )


def no_nvrtc():
    raise RuntimeError("libnvrtc.so is not found")


@pytest.mark.parametrize(
    ("sabotage", "message"),
    [
        (lambda patch, card: patch.setitem(sys.modules, "cupy", None), r"CuPy is not installed.*\.\[cuda13\]"),
        (lambda patch, card: card.fail("cudaGetDeviceCount", "cudaErrorInsufficientDriver"), "driver recent enough"),
        (lambda patch, card: setattr(card, "count", 0), "finds no NVIDIA GPU"),
        (lambda patch, card: patch.setattr(card.cupy.cuda.nvrtc, "getVersion", no_nvrtc), "NVRTC.*pip install"),
        (lambda patch, card: card.attributes.update(ComputeCapabilityMajor=6), "capability 6.5"),
        (lambda patch, card: card.fail("context", "cudaErrorDevicesUnavailable"), "DevicesUnavailable.*holds it"),
        (lambda patch, card: card.fail("context", "cudaErrorMemoryAllocation"), "MemoryAllocation.*filled its"),
    ],
)
def test_a_missing_gpu_is_explained(hostcuda, monkeypatch, sabotage, message):
    sabotage(monkeypatch, hostcuda)
    with pytest.raises(RuntimeError, match=message):
        choose_device("cuda")
    assert choose_device("auto", workload=LONG) == CPU
    assert list_devices() == [CPU]


def test_a_busy_card_is_taken_once_it_is_free(hostcuda):
    hostcuda.fail("context", "cudaErrorDevicesUnavailable")
    assert choose_device("auto", workload=LONG) == CPU
    hostcuda.failures.clear()
    assert choose_device("auto", workload=LONG) == GPU


def test_a_driver_whose_library_is_not_on_the_path_is_noticed(monkeypatch, tmp_path):
    monkeypatch.setattr(_probe.ctypes, "CDLL", Mock(side_effect=OSError))
    monkeypatch.setattr(_probe, "_DRIVER_FILES", [tmp_path / "nvidiactl"])
    assert not _probe._has_driver.__wrapped__()
    (tmp_path / "nvidiactl").touch()
    assert _probe._has_driver.__wrapped__()


def test_a_busy_card_does_not_stop_work_on_another(hostcuda):
    hostcuda.count = 2
    hostcuda.fail("context", "cudaErrorDevicesUnavailable", card=0)
    second = Device("cuda", 1)
    hostcuda.cupy.cuda.Device(1).use()
    assert list_devices() == [CPU, second]
    points = second.asarray([0.0, 1.0])
    assert gpufgt.gauss_transform(points, points, bandwidth=1).get() == pytest.approx(1 + np.exp(-0.5), 1e-5)


def test_auto_leaves_a_full_card_alone(hostcuda):
    hostcuda.memory_limit = 1 << 22
    assert (choose_device("auto", workload=LONG), choose_device("cuda")) == (CPU, GPU)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_uses_the_cpu(hostcuda):
    assert choose_device("auto", workload=LONG) == GPU
    if (child := os.fork()) == 0:
        try:
            os._exit(int(choose_device("auto", workload=LONG) != CPU or "spawn" not in why_no_gpu()))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
