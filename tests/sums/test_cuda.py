"""What a whole call does on a GPU: its arrays and streams, launches, waits, copies and memory."""

import math
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

from gpufgt import GaussTransform, gauss_transform
from gpufgt._plan import extent, planner
from gpufgt._plan.card_costs import prices_for
from gpufgt._plan.lattice import lattice_for
from gpufgt._plan.sample import Sample
from tests.hostcuda.models import rates
from tests.reference import assert_within, direct_sum, peak

EPS = 1e-4


def cube(count, dims=2):
    """float32 sources, targets and weights."""
    rng = np.random.default_rng(0)
    return [rng.random(shape, np.float32) for shape in ((count, dims), (count, dims), count)]


def assert_right(got, sources, targets, weights, bandwidth):
    some = np.s_[:: 1 + len(targets) // 30]
    want = direct_sum(sources, targets[some], weights, bandwidth)[0]
    assert_within(got.get()[some], want, EPS * peak(sources, weights, bandwidth))


def spy_on_launches(monkeypatch, stage, run=True):
    """A list that fills with the name and the threads of each of a stage's launches."""
    module, seen = import_module(f"gpufgt._cuda.sums.{stage}"), []
    launch = module.launch

    def spy(kernel, grid, block, *arguments, **options):
        seen.append((kernel.expression.partition("<")[0], int(np.prod(grid)) * block))
        if run:
            launch(kernel, grid, block, *arguments, **options)

    monkeypatch.setattr(module, "launch", spy)
    return seen


@pytest.mark.parametrize("method", ["direct", "near", "hermite", "taylor", "hermite-taylor"])
def test_device_arrays_stay_on_the_device_and_are_not_changed(cuda, method):
    sources, targets, weights = given = cube(300)
    on_card = [cuda.asarray(np.repeat(array, 2, axis=0))[::2] for array in given]
    got = gauss_transform(*on_card, bandwidth=0.1, eps=EPS, method=method)
    assert (type(got), got.dtype, got.shape) == (cuda.ndarray, np.float32, (300,))
    assert_right(got, sources, targets, weights, 0.1)
    assert all((after.get() == before).all() for after, before in zip(on_card, given, strict=True))


@pytest.mark.parametrize("method", ["direct", "near", "taylor", "hermite-taylor"])
def test_all_work_goes_to_the_callers_stream(hostcuda, method):
    arrays = map(hostcuda.cupy.asarray, cube(300))
    with hostcuda.cupy.cuda.Stream(non_blocking=True) as stream:
        gauss_transform(*arrays, bandwidth=0.1, eps=EPS, method=method)
    assert set(hostcuda.stream_log) == {("launch", stream.ptr)}


def test_sources_that_no_stream_guards_are_read_before_the_call_returns(hostcuda):
    """JAX may reuse an array's memory as soon as the call lets go of it, whatever the targets are."""
    sources, targets, _ = map(hostcuda.cupy.asarray, cube(300))
    foreign = SimpleNamespace(__dlpack_device__=sources.__dlpack_device__, __dlpack__=sources.__dlpack__)
    gauss_transform(foreign, targets, bandwidth=0.1, eps=EPS, method="direct")
    assert hostcuda.waited_after[-1] == hostcuda.launches


@pytest.mark.gpu
def test_inputs_still_queued_on_the_callers_stream_are_seen():
    import cupy

    sources, targets, weights = given = cube(1_000_000)
    with cupy.cuda.Stream(non_blocking=True):
        *points, late = map(cupy.asarray, given)
        for _ in range(101):
            late *= -1
        assert_right(gauss_transform(*points, late, bandwidth=0.035, eps=EPS), sources, targets, -weights, 0.035)


@pytest.mark.parametrize(
    ("dims", "count", "method", "launches", "waits"),
    [(2, 60_000, "auto", 7, 1), (3, 1000, "direct", 4, 1), (2, 1000, "near", 7, 1)],
)
def test_launches_waits_and_copies_of_a_call(hostcuda, dims, count, method, launches, waits):
    given = cube(count, dims)
    arrays = [hostcuda.cupy.asarray(array) for array in given]
    for _ in range(2):  # The first call also uploads the series' tables.
        hostcuda.reset_counters()
        got = gauss_transform(*arrays, bandwidth=0.035, eps=EPS, method=method)
    assert hostcuda.launches <= launches
    assert hostcuda.array_operations <= 4 + 2 * (method == "near")
    assert hostcuda.waits == waits
    assert hostcuda.bytes_to_device <= 256
    assert hostcuda.bytes_to_host <= 8000
    assert_right(got, *given, 0.035)


def test_a_kept_field_does_no_more_work_on_its_sources(hostcuda):
    sources, targets, weights = map(hostcuda.cupy.asarray, cube(3000))
    field = GaussTransform(sources, weights, bandwidth=0.1, eps=EPS, method="hermite-taylor")
    field(targets)
    hostcuda.reset_counters()
    field(targets)
    assert hostcuda.launched == ["survey", "lattice_to_planes", "evaluate"]
    assert hostcuda.waits == 1


@pytest.mark.parametrize(("dims", "most_launches", "most_bytes"), [(2, 12, 6), (3, 22, 10)])
def test_ten_million_points(hostcuda, monkeypatch, dims, most_launches, most_bytes):
    """Only the host's side is run. Memory is in bytes a point, beyond the inputs and the result."""
    hostcuda.multiprocessors, count = 132, 10_000_000
    stages = ("partition", "translate", "expansion")
    launches = [spy_on_launches(monkeypatch, stage, run=False) for stage in stages]

    def scan(arrays, sizes):
        rng, ends = np.random.default_rng(0), [np.outer([0, 1], np.ones(array.shape[1])) for array in arrays]
        return [(two, rng.random((size, two.shape[1]))) for two, size in zip(ends, sizes, strict=True)]

    monkeypatch.setattr("gpufgt._cuda.sums.survey.scan", scan)
    points, weights = (hostcuda.cupy.zeros(shape, np.float32) for shape in ((count, dims), count))
    for _ in range(2):
        for seen in launches:
            seen.clear()
        hostcuda.reset_counters()
        before = hostcuda.used_bytes
        gauss_transform(points, points, weights, bandwidth=0.035, eps=EPS)
    assert sum(map(len, launches)) <= most_launches
    assert hostcuda.waits == 0
    assert hostcuda.peak_bytes - before <= (4 + most_bytes) * count


def test_one_huge_box_fills_the_card(hostcuda, monkeypatch):
    hostcuda.multiprocessors = 132
    sorts, sums = (spy_on_launches(monkeypatch, stage) for stage in ("partition", "expansion"))
    sources, targets = np.full((1_000_000, 1), 0.3, np.float32), np.linspace(-1, 1, 9, dtype=np.float32)
    arrays = map(hostcuda.cupy.asarray, (sources, targets))
    got = gauss_transform(*arrays, bandwidth=1.0, eps=EPS, method="hermite-taylor")
    assert_within(got.get(), direct_sum(sources[:1], targets, [1e6], 1.0)[0], EPS * 1e6)
    threads = dict(reversed(sorts + sums))
    assert min(threads["count_window"], threads["place"]) >= 132 * 1024
    assert threads["moments"] >= 32 * math.ceil(1e6 / 256)  # a warp for each run


@pytest.mark.parametrize(("dims", "target_count"), [(3, 1), (3, 100), (3, 1000), (20, 10)])
def test_few_targets_fill_the_card(hostcuda, monkeypatch, dims, target_count):
    hostcuda.multiprocessors, cupy = 132, hostcuda.cupy
    count = 1_000_000 if dims > 3 else 9_000_000
    launches = spy_on_launches(monkeypatch, "direct", run=False)
    monkeypatch.setattr(
        "gpufgt._cuda.sums.survey.scan", lambda arrays, _: [np.ones((2, 2, each.shape[1])) for each in arrays]
    )
    points = cupy.zeros((count, dims), np.float32)
    gauss_transform(points, points[:target_count], bandwidth=1.0, eps=EPS, method="direct")
    (threads,) = (threads for name, threads in launches if name.endswith("_sum"))
    assert threads >= 132 * 1024


@pytest.mark.parametrize("sorts_targets", [False, True])
def test_a_window_in_chunks_with_points_outside(cuda, monkeypatch, sorts_targets):
    monkeypatch.setattr("gpufgt._plan.costs.Costs.window_chunk", lambda self, boxes: 1100)
    monkeypatch.setattr("gpufgt._cuda.sums.expansion._SORT_BYTES_FIXED", -np.inf if sorts_targets else np.inf)
    launches = spy_on_launches(monkeypatch, "partition")
    sources, targets, weights = cube(3000)
    sources[[3, 1500, 2999]] += 500
    targets[[0, 1212, 2929]] = sources[[3, 1500, 2999]] + 0.01
    weights[[3, 1500, 2999]] = 50
    arrays = map(cuda.asarray, (sources, targets, weights))
    got = gauss_transform(*arrays, bandwidth=0.1, eps=EPS, method="hermite-taylor")
    assert_right(got, sources, targets, weights, 0.1)
    assert [name for name, _ in launches].count("count_window") == 3 + 3 * sorts_targets


@pytest.mark.parametrize("method", ["hermite", "taylor"])
def test_tiles_go_in_batches(cuda, monkeypatch, method):
    monkeypatch.setattr("gpufgt._cuda.sums.expansion.BATCH_BYTES", 40_000)
    launches = spy_on_launches(monkeypatch, "patches")
    sources, targets, weights = cube(60)
    sources += 50 * (np.arange(60) % 5)[:, None]
    targets += 50 * (np.arange(60) % 5)[:, None]
    got = gauss_transform(*map(cuda.asarray, (sources, targets, weights)), bandwidth=0.2, eps=EPS, method=method)
    assert_right(got, sources, targets, weights, 0.2)
    assert [name for name, _ in launches].count("gather_patches") >= 2


def test_all_four_routes_in_one_call(cuda, cpu_prices):
    rng = np.random.default_rng(1)
    sources, targets = rng.standard_normal((2, 30_000, 2))
    # Each side has a second cluster, which meets only a few of the other side's points, and a thin halo.
    sources[:8000] += 3000
    targets[:8000] -= 3000
    sources[-10:] -= 3000
    targets[-10:] += 3000
    sources[-60:-10] = 500 * rng.standard_normal((50, 2))
    targets[-60:-10] += sources[-60:-10]
    weights = rng.standard_normal(len(sources))
    field = GaussTransform(sources, weights, bandwidth=0.8, eps=EPS, device="cuda")
    routes = field.explain(targets).routes
    assert min(routes[name] for name in ("near", "hermite", "taylor", "hermite-taylor")) > 0
    some = np.r_[0:30_000:500, -60:0]
    want = direct_sum(sources, targets[some], weights, 0.8)[0]
    assert_within(field(targets)[some], want, EPS * peak(sources, weights, 0.8))


def test_tables_shrink_to_fit_a_small_card(hostcuda):
    sources, targets, weights = cube(200)
    sources[:, 0] += 50 * (np.arange(200) % 40)
    targets[:, 0] += 50 * (np.arange(200) % 40)
    arrays = [hostcuda.cupy.asarray(array) for array in (sources, targets, weights)]
    options = {"bandwidth": 0.2, "eps": EPS, "method": "hermite-taylor"}
    gauss_transform(*arrays, **options)
    hostcuda.memory_limit = int(0.6 * hostcuda.peak_bytes)
    assert_right(gauss_transform(*arrays, **options), sources, targets, weights, 0.2)


@pytest.mark.parametrize("method", ["direct", "near", "hermite-taylor"])
def test_running_out_of_memory_at_any_point_leaves_the_field_usable(hostcuda, method):
    given = cube(400)
    sources, targets, weights = map(hostcuda.cupy.asarray, given)
    field = GaussTransform(sources, weights, bandwidth=0.1, eps=EPS, method=method)
    hostcuda.memory_limit, errors = hostcuda.used_bytes, []
    for step in range(100):
        try:
            got = field(targets)
            break
        except MemoryError as error:
            errors.append(str(error))
            hostcuda.memory_limit += int(500 * 1.2**step)
    assert len(errors) >= 3
    assert all("GPU 0 ran out of memory" in error for error in errors)
    assert_right(got, *given, 0.1)


@pytest.mark.parametrize(("which", "name"), [(0, "sources"), (1, "targets"), (2, "weights")])
@pytest.mark.parametrize("method", ["direct", "hermite-taylor"])
def test_bad_values_on_the_device_are_named(cuda, method, which, name):
    given = cube(3000)
    given[which][2777] = np.nan
    with pytest.raises(ValueError, match=f"{name} must be finite, but row 2777"):
        gauss_transform(*map(cuda.asarray, given), bandwidth=0.1, eps=EPS, method=method)


@pytest.mark.parametrize("count", [1000, 1_000_000])
def test_a_window_holds_all_only_if_the_extremes_are_surely_inside(count):
    points = np.random.default_rng(0).uniform(1, 20, (200, 2))
    grid = planner.grid_for(lattice_for(2, EPS, False), np.ones(2), None)
    side = grid.step[0] * grid.lattice.steps

    def window(low, high):
        extremes = np.array([[low, 1.0], [high, 20.0]])
        return extent.plan_side(prices_for(rates("H100")), grid, 1, Sample(points, count, extremes)).window

    assert window(1.0, 20.0)[:3] == ((0, 0, 0), (1, 1, 1), True)
    for low, high in [(0.0, 20.0), (1.0, side), (-1e9, 20.0), (1.0, 1e300)]:
        found = window(low, high)
        assert not found.holds_all or found.low[0] * side < low < high < (found.low[0] + found.shape[0]) * side
    assert not extent.plan_side(prices_for(rates("H100")), grid, 1, Sample(points, count)).window.holds_all


def test_the_prices_can_be_read_without_cupy():
    code = "import sys, gpufgt._plan.card_costs; assert 'cupy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
