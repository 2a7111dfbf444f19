"""Print the transform's CPU figures as Markdown tables: `python -m benchmarks.transform [TABLE ...]`.

Every answer is checked against a direct sum before it is timed. A time is the best of several whole calls.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean

import numpy as np
from scipy.special import logsumexp

import gpufgt
from benchmarks import peers, workloads
from benchmarks.timing import best_time
from benchmarks.workloads import MILLION, Workload

TOLERANCES = (1e-3, 1e-6)
Rows = Iterator[list[str]]


def error_of(result: np.ndarray, arrays: tuple[np.ndarray, ...]) -> float:
    """The largest error at some of the targets, over a lower bound on the peak P."""
    sources, targets, weights, bandwidth = arrays
    rows = np.r_[
        np.linspace(0, len(targets) - 1, 4 + 20 * MILLION // (len(sources) + MILLION // 2)).astype(int), result.argmax()
    ]
    kernels = (np.exp(-0.5 * (((sources - target) / bandwidth) ** 2).sum(axis=1)) for target in targets[rows])
    exact = np.array([kernel @ weights for kernel in kernels])
    return abs(result[rows] - exact).max() / max(exact.max(), weights.max())


def ours(arrays: tuple[np.ndarray, ...], eps: float, method: str = "auto") -> Callable[[], np.ndarray]:
    """Our call, once it has been seen to be right."""
    call = partial(gpufgt.gauss_transform, *arrays[:3], bandwidth=arrays[3], eps=eps, method=method, device="cpu")
    if not error_of(call(), arrays) <= eps:
        raise AssertionError(f"a wrong answer at eps={eps} with method={method!r}")
    return call


def _ms(seconds: float) -> str:
    return f"{float(f'{1e3 * seconds:.3g}'):g} ms"


def against_peers(table: dict[str, Workload]) -> Rows:
    yield ["Workload", "eps", "gpufgt", "Fastest peer", "Its time", "Lead"]
    leads = []
    for name, workload in table.items():
        arrays = workload.arrays()
        for eps in TOLERANCES:
            seconds = best_time(ours(arrays, eps))
            rivals = peers.contenders(arrays[0], arrays[1], arrays[3], eps)
            theirs, rival = min((best_time(partial(peer, *arrays, eps)), peer.__name__) for peer in rivals)
            # Peers promise no bound, so they only have to be roughly right.
            if not error_of(getattr(peers, rival)(*arrays, eps), arrays) <= 30 * eps:
                raise AssertionError(f"{rival} is wrong on {name}")
            leads.append(theirs / seconds)
            yield [name, f"{eps:.0e}", _ms(seconds), rival, _ms(theirs), f"{leads[-1]:.1f}x"]
    yield ["Geometric mean", "", "", "", "", f"{geometric_mean(leads):.1f}x"]


def choices() -> Rows:
    yield ["Workload", "eps", "auto", "Best forced method", "Its time", "Ratio"]
    for name, workload in (workloads.STANDARD | workloads.VARIED | workloads.SIZES).items():
        arrays, count = workload.arrays(), workload.sources + workload.targets
        if workload.dims > 3 or count > 2 * MILLION:
            continue
        for eps in TOLERANCES:
            # Methods that would take minutes are left out.
            methods = ["hermite-taylor"] + ["direct"] * (workload.sources * workload.targets <= 1e9)
            methods += ["near"] * (min(workload.sources, workload.targets) <= 10_000 or name.endswith("narrow"))
            methods += ["hermite"] * (workload.targets <= 10_000) + ["taylor"] * (workload.sources <= 10_000)
            auto = best_time(ours(arrays, eps), 0.2)
            forced, method = min((best_time(ours(arrays, eps, method), 0.2), method) for method in methods)
            yield [name, f"{eps:.0e}", _ms(auto), method, _ms(forced), f"{auto / forced:.2f}"]


def tails() -> Rows:
    yield ["Dimensions", "eps", "Normal", "Cauchy", "Outliers at 1e12"]
    for dims in (1, 2, 3):
        for eps in TOLERANCES:
            draws = (workloads.normal, workloads.cauchy, workloads.outliers)
            base, *rest = (best_time(ours(Workload(dims, MILLION, MILLION, 0.1, draw).arrays(), eps)) for draw in draws)
            yield [str(dims), f"{eps:.0e}", _ms(base), *(f"{seconds / base:.1f}x" for seconds in rest)]


def _logs(arrays: tuple[np.ndarray, ...]) -> Callable[[], np.ndarray]:
    """A call of `log` on a new field, once some of its results have been seen to be right."""
    sources, targets, weights, bandwidth = arrays

    def call() -> np.ndarray:
        return gpufgt.GaussTransform(sources, weights, bandwidth=bandwidth, device="cpu").log(targets)

    exact = [logsumexp(-0.5 * (((sources - target) / bandwidth) ** 2).sum(axis=1), b=weights) for target in targets[:8]]
    np.testing.assert_allclose(call()[:8], exact, rtol=1e-14, atol=1e-6)
    return call


@np.errstate(over="ignore")
def _fill_times(prepare: Callable[[tuple[np.ndarray, ...]], Callable[[], np.ndarray]], dims: int) -> list[str]:
    draws = [(workloads.normal, workloads.normal), *workloads.FILLS.values()]
    base, *rest = (best_time(prepare(Workload(dims, MILLION, MILLION, 0.2, *two).arrays()), 0.1) for two in draws)
    return [_ms(base), *(f"{seconds / base:.1f}x" for seconds in rest)]


def fills() -> Rows:
    yield ["Call", "Dimensions", "Clean", *workloads.FILLS]
    for name, prepare in (("gauss_transform", partial(ours, eps=1e-6)), ("log", _logs)):
        for dims in (1, 2, 3):
            yield [f"`{name}`", str(dims), *_fill_times(prepare, dims)]


def growth() -> Rows:
    yield ["Dimensions", "eps", "Time at 1e7 over time at 1e6", "Extra memory over the inputs, at 1e6 and 1e7"]
    for dims in (2, 3):
        sets = [Workload(dims, count, count, 0.035).arrays() for count in (MILLION, 10 * MILLION)]
        for eps in TOLERANCES:
            times, memory = [], []
            for arrays in sets:
                call = ours(arrays, eps)
                times.append(best_time(call))
                tracemalloc.start()
                result = call()
                memory.append((tracemalloc.get_traced_memory()[1] - result.nbytes) / sum(a.nbytes for a in arrays))
                tracemalloc.stop()
            yield [str(dims), f"{eps:.0e}", f"{times[1] / times[0]:.1f}x", ", ".join(f"{m:.2f}" for m in memory)]


def start_up() -> Rows:
    yield ["Step", "Time"]
    call = "import numpy, gpufgt; x = numpy.random.rand(10**6, 2); gpufgt.gauss_transform(x, x, bandwidth=0.035)"
    with tempfile.TemporaryDirectory() as cache:
        steps = {"`import gpufgt`": "import gpufgt", "First large call, empty cache": call, "The same, warm": call}
        for name, code in steps.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"NUMBA_CACHE_DIR": cache})
            yield [name, f"{time.perf_counter() - start:.2f} s"]


TABLES: dict[str, Callable[[], Rows]] = {
    "standard": partial(against_peers, workloads.STANDARD),
    "varied": partial(against_peers, workloads.VARIED),
    "sizes": partial(against_peers, workloads.SIZES),
    "short": partial(against_peers, workloads.SHORT),
    "choices": choices,
    "tails": tails,
    "fills": fills,
    "growth": growth,
    "start-up": start_up,
}


def print_table(name: str, rows: Rows) -> None:
    print(f"\n### {name}\n")
    for number, row in enumerate(rows):
        print("| " + " | ".join(row) + " |" + ("" if number else "\n" + "|---" * len(row) + "|"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}; all by default")
    for name in parser.parse_args().tables or TABLES:
        print_table(name, TABLES[name]())


if __name__ == "__main__":
    main()
