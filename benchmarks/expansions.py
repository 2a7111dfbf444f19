"""Many weight columns, and repeated calls of a kept transform: `python -m benchmarks.expansions`."""

import time
import tracemalloc
from functools import partial

import numpy as np
from ducc0 import nufft

import gpufgt
from benchmarks import peers
from benchmarks.timing import best_time
from benchmarks.transform import Rows, error_of, print_table
from benchmarks.workloads import Workload, normal


def columns() -> Rows:
    yield ["Dimensions", "Bandwidth", "Columns", "Peak memory, result included", "Time"]
    for dims, bandwidth, count in [(3, 0.1, 1), (3, 0.1, 8), (3, 0.1, 32), (2, 0.01, 32)]:
        sources, targets, _, widths = Workload(dims, 100_000, 100_000, bandwidth, normal).arrays()
        weights = np.random.default_rng(1).random((len(sources), count))
        gpufgt.gauss_transform(sources, targets, weights[:, 0], bandwidth=bandwidth, device="cpu")  # It compiles.
        tracemalloc.start()
        start = time.perf_counter()
        result = gpufgt.gauss_transform(sources, targets, weights, bandwidth=bandwidth, device="cpu")
        seconds, memory = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if not error_of(result[:, -1], (sources, targets, weights[:, -1], widths)) <= 1e-6:
            raise AssertionError(f"a wrong answer with {count} columns")
        yield [str(dims), str(bandwidth), str(count), f"{memory / 1e6:.0f} MB", f"{seconds:.2f} s"]


def repeats() -> Rows:
    """The peer keeps the filtered spectrum of the sources, and pays for one non-uniform FFT a call."""
    yield ["Dimensions", "Targets", "A later call", "ducc0", "Lead"]
    for dims, bandwidth in [(2, 0.005), (3, 0.035)]:
        sources, every_target, weights, widths = Workload(dims, 200_000, 20_000, bandwidth).arrays()
        field = gpufgt.GaussTransform(sources, weights, bandwidth=bandwidth, device="cpu")
        periods = peers.periodic_box(sources, every_target, widths, 1e-6)[1]
        options = {"epsilon": 1e-6, "nthreads": gpufgt.get_num_threads(), "periodicity": list(periods)}
        spectrum = peers._spectrum(periods, widths, 1e-6)
        modes = np.empty(spectrum.shape, complex)
        modes = spectrum * nufft.nu2u(points=weights.astype(complex), coord=sources, forward=True, out=modes, **options)
        for targets in (every_target[:300], every_target):
            calls = partial(field, targets), partial(nufft.u2nu, grid=modes, coord=targets, forward=False, **options)
            for call, allowed in zip(calls, (1e-6, 30e-6), strict=True):
                if not error_of(call().real, (sources, targets, weights, widths)) <= allowed:
                    raise AssertionError(f"a wrong answer from {call.func}")
            ours, theirs = (best_time(call, 0.3) for call in calls)
            times = (f"{1e3 * seconds:.2f} ms" for seconds in (ours, theirs))
            yield [str(dims), str(len(targets)), *times, f"{theirs / ours:.1f}x"]


if __name__ == "__main__":
    for table in (repeats, columns):
        print_table(table.__name__, table())
