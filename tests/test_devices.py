"""Copying to a device, and working on the caller's card and stream."""

import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpufgt._arrays import like, to_host
from gpufgt._devices import CPU, Device, choose_device, device_of, list_devices

GPU = Device("cuda")


def test_devices_are_plain_values():
    assert pickle.loads(pickle.dumps([CPU, GPU])) == [CPU, GPU]
    assert (CPU.xp, CPU.describe(), CPU.machine.__name__) == (np, "cpu", "gpufgt._cpu.machine")


@pytest.mark.parametrize("name", ["gpu", "cuda:0", None, 0])
def test_unknown_devices_are_refused(name):
    with pytest.raises(ValueError, match='device must be "auto", "cpu" or "cuda"'):
        choose_device(name)


def test_asarray_gives_contiguous_arrays(device):
    chosen = choose_device(device)
    values = np.arange(12).reshape(3, 4)
    for given in (values.T, chosen.asarray(values).T, values.T.tolist()):
        array = chosen.asarray(given, np.float32)
        assert (device_of(array), array.dtype, array.flags.c_contiguous) == (chosen, np.float32, True)
        assert chosen.asarray(array) is array
        np.testing.assert_array_equal(CPU.asarray(array), values.T)


def test_work_goes_to_the_card_of_the_arrays(hostcuda):
    hostcuda.count = 2
    first, second = GPU.asarray([1.0]), Device("cuda", 1).asarray([1.0])
    with choose_device("cuda", second).scope(second):
        assert device_of(second + 1) == list_devices()[2]
    with pytest.raises(ValueError, match=r"different GPUs, \[0, 1\]"):
        choose_device("auto", first, second)


def test_a_copy_between_cards_waits_for_the_card_that_it_comes_from(hostcuda):
    hostcuda.count = 2
    first, second = GPU.asarray([1.0]), Device("cuda", 1).asarray([2.0])
    for copy, waits in ((lambda: GPU.asarray(second), 2), (lambda: like(second, first), 1)):
        hostcuda.reset_counters()
        moved = copy()
        assert (hostcuda.waits, device_of(moved), moved.tolist()) == (waits, GPU, [2.0])


def test_running_out_of_memory_is_explained_and_survived(hostcuda):
    hostcuda.memory_limit = 2**20
    with pytest.raises(MemoryError, match=r'GPU 0 ran out of memory, with 1 of 1 MiB free.*device="cpu"'):
        GPU.asarray(np.zeros(2**20))
    assert to_host(GPU.asarray([1.0])).tolist() == [1.0]


def test_a_torch_stream_is_borrowed_and_kept_in_order(hostcuda, monkeypatch):
    class Tensor:
        is_cuda, device, __dlpack_device__ = True, SimpleNamespace(index=0), None

    streams = SimpleNamespace(current_stream=lambda index: SimpleNamespace(cuda_stream=77))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=streams))
    with GPU.scope(np.zeros(1), Tensor()), GPU.scope():
        assert hostcuda.cupy.cuda.get_current_stream().ptr == 77
    assert hostcuda.cupy.cuda.get_current_stream().ptr == 0
    assert (hostcuda.stream_log, hostcuda.waits) == ([("wait", 77, 0), ("wait", 0, 77)], 0)


def test_the_host_waits_only_for_arrays_that_no_stream_guards(hostcuda):
    with GPU.scope(np.zeros(1), GPU.asarray([1.0]), None):
        pass
    assert hostcuda.waits == 0
    with GPU.scope(SimpleNamespace(__dlpack_device__=lambda: (2, 0))):
        pass
    assert hostcuda.waits == 1


def test_conversions_keep_every_float32(device):
    chosen = choose_device(device)
    bits = np.random.default_rng(0).integers(0, 2**32, 600, np.uint32)
    bits[::2] &= 0x807FFFFF  # subnormal, of either sign
    values = bits.view(np.float32)
    values = np.where(np.isfinite(values), values, np.float32(0)).reshape(20, 30)
    for given in (values.T, chosen.asarray(values).T):
        wide = chosen.asarray(given, np.float64)
        np.testing.assert_array_equal(to_host(wide), values.T.astype(np.float64))
        np.testing.assert_array_equal(to_host(chosen.asarray(wide.T, np.float32)), values)


def test_a_large_upload_keeps_no_pinned_memory(hostcuda):
    values = np.arange(9 << 20, dtype=np.float64)
    hostcuda.reset_counters()
    before = hostcuda.pinned_bytes
    np.testing.assert_array_equal(to_host(GPU.asarray(values)), values)
    assert hostcuda.peak_pinned_bytes == before


@pytest.mark.parametrize("count", [100, 3 << 20])
def test_pinned_input_is_read_before_it_can_be_reused(hostcuda, count):
    GPU.asarray(np.zeros(count))
    assert hostcuda.waits == 0
    GPU.asarray(np.frombuffer(hostcuda.cupy.cuda.alloc_pinned_memory(8 * count), np.float64, count)[1:])
    assert hostcuda.waits == 1


def test_a_card_that_cannot_tell_its_room_still_gives_one_clear_error(hostcuda):
    GPU.asarray([1.0])
    hostcuda.fail("cudaMalloc", "cudaErrorMemoryAllocation")
    hostcuda.fail("cudaMemGetInfo", "cudaErrorMemoryAllocation")
    with pytest.raises(MemoryError, match=r"GPU 0 ran out of memory \("):
        GPU.asarray(np.zeros(2**20))


def test_a_full_disk_does_not_stop_a_new_kernel(hostcuda, monkeypatch):
    def fill(*_):
        refused.append(True)
        raise OSError("No space left on device")

    refused, values = [], GPU.asarray([1.0])
    store = hostcuda.cupy.cuda.compiler._kernel_cache_backend
    monkeypatch.setattr(store, "load", lambda name: None)
    monkeypatch.setattr(store, "_write_encoded", fill)
    add = hostcuda.cupy.ElementwiseKernel("T x", "T y", "y = x + 41", "never_stored")
    assert to_host(add(values)).tolist() == [42] and refused
