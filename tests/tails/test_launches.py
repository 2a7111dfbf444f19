"""Long work goes in short launches with waits between, and gives what one launch would."""

import numpy as np
import pytest

from gpufgt._cuda.runtime import current_card
from gpufgt._devices import choose_device
from gpufgt._layouts.tails import MOST_PACKET_DIMENSIONS
from gpufgt.density.profiles import PROFILES
from gpufgt.density.radial import RadialSum
from gpufgt.density.spaces import EUCLIDEAN
from gpufgt.transform.tails.ball_tree import BallTree
from gpufgt.transform.tails.means import KernelMeans
from gpufgt.transform.tails.peak import peak_bound
from gpufgt.transform.tails.scan import scan_log_sums
from gpufgt.transform.tails.tilted import tilted_log_sums
from gpufgt.transform.tails.tree import Tree
from tests.cuda.nvrtc import compiled

RNG = np.random.default_rng(0)
POINTS, WEIGHTS, WIDTHS = RNG.random((1500, 2)), RNG.random(1500), np.full(2, 0.4)


def jobs(device):
    """For each kernel: a limit in seconds that its work here is well over, and that work."""
    xp, points, weights = device.xp, device.asarray(POINTS), device.asarray(WEIGHTS)
    tree, rows = BallTree(points, weights, WIDTHS, device), xp.arange(140)
    # Targets that meet nothing come before those that meet everything, and outnumber the card's warps.
    mixed = xp.concatenate([points[:130] + 50, points[:10]])
    few, columns, counts = points[:300], xp.ascontiguousarray(xp.tile(points, (4, 1)).T), xp.arange(1, 301)
    radial = RadialSum(points, weights, WIDTHS, device, None, PROFILES["exponential"], EUCLIDEAN, logs=False)
    means = KernelMeans(points, None, weights[:, None], WIDTHS, device)

    def moved(name, *more):
        here = points.copy()
        getattr(device.points, name)(xp.concatenate([weights[:, None], points], axis=1), here, *more)
        return here

    def smooth():
        return moved("advance_smooth", xp.zeros((1500, 3)), WIDTHS, (0.1, 0.1, 1e-3, 1e-6))

    return {
        "tree_keys": (5e-6, lambda: Tree(points, weights, WIDTHS, device).geometry.points),
        "tree_leaves": (2e-6, lambda: Tree(points, weights, WIDTHS, device).geometry.high),
        "ball_sums": (3e-4, lambda: tree.ball_sums(mixed, flat=False, shift=True, exclude=rows)),
        "gauss_sums": (3e-4, lambda: tree.gauss_sums(mixed, 1e-6, gradient=True, target_scales=weights[:140] + 1)),
        "log_sums": (3e-4, lambda: tree.log_sums(mixed, 1e-6, gradient=True, exclude=rows)),
        "radial_sums": (3e-4, lambda: radial.evaluate(mixed, 1e-6, gradient=True, exclude=rows)),
        "weighted_means": (3e-4, lambda: means.spreads(mixed, 1e-6, rows)),
        "tilted_sample": (5e-4, lambda: tilted_log_sums(tree, few / 4 + 2, 1e-6, True)),
        "tilted_interpolate": (5e-6, lambda: tilted_log_sums(tree, few / 4 + 2, 1e-3, False)),
        "scan_sums": (
            5e-5,
            lambda: scan_log_sums(device, points, weights, WIDTHS / 9, None, mixed[120:], 0, gradient=True),
        ),
        "box_masses": (1e-6, lambda: xp.asarray(peak_bound(points, weights, WIDTHS / 9, device))),
        "modes_nearest": (
            2e-5,
            lambda: xp.stack(device.points.nearest_centers(columns.T.copy(), few[:20], np.ones(2))),
        ),
        "modes_advance_flat": (5e-6, lambda: moved("advance_flat", WIDTHS)),
        "modes_advance_smooth": (5e-6, smooth),
        "groups_insert": (5e-6, lambda: device.points.CellTable(WIDTHS / 19, 1500).add(points)[1]),
        "neighbors_ranked_squares": (2e-5, lambda: device.points.squared_radii(few[:40], counts[:40], 300)),
        "covariance_moments": (2e-6, lambda: xp.asarray(device.density.moments(columns, columns[0], WIDTHS)[1])),
        "covariance_shear": (1e-6, lambda: device.density.shear(columns, WIDTHS, np.tri(2))),
    }


NAMES = (
    "tree_keys tree_leaves ball_sums gauss_sums log_sums tilted_sample tilted_interpolate scan_sums box_masses "
    "modes_nearest modes_advance_flat modes_advance_smooth groups_insert neighbors_ranked_squares "
    "covariance_moments covariance_shear radial_sums weighted_means"
)


@pytest.mark.parametrize("name", NAMES.split())
def test_a_shorter_limit_is_kept_with_waits_between_and_the_same_result(hostcuda, monkeypatch, name):
    seconds, job = jobs(choose_device("cuda"))[name]

    def run():
        hostcuda.reset_counters()
        return job().get(), hostcuda.launched.count(name), hostcuda.waits

    job()
    at_once, launches, waits = run()
    monkeypatch.setattr("gpufgt._cuda.runs.LAUNCH_SECONDS", seconds)
    with hostcuda.counting() as works:
        in_parts, more_launches, more_waits = run()
    card = current_card()
    assert 0 < max(work.seconds(card) for work in works if work.name.startswith(name)) <= 1.2 * seconds
    assert more_waits - waits >= more_launches - launches >= 2
    np.testing.assert_allclose(in_parts, at_once, rtol=1e-12)


@pytest.mark.parametrize("name", ["tree_keys", "ball_sums", "gauss_sums", "log_sums", "scan_sums", "modes_nearest"])
def test_small_calls_never_wait(hostcuda, name):
    job = jobs(choose_device("cuda"))[name][1]
    job()
    hostcuda.reset_counters()
    job()
    assert hostcuda.waits == 0


@pytest.mark.parametrize("walk", ["ball_sums", "gauss_sums", "log_sums"])
def test_a_card_full_of_the_dearest_walks_keeps_the_limit(hostcuda, monkeypatch, walk):
    device = choose_device("cuda")
    tree, targets = BallTree(device.asarray(POINTS), device.asarray(WEIGHTS), 4 * WIDTHS, device), POINTS[:256]
    monkeypatch.setattr("gpufgt._cuda.runs.LAUNCH_SECONDS", 5e-4)
    with hostcuda.counting() as works:
        if walk == "ball_sums":
            tree.ball_sums(targets, flat=False, shift=True)
        else:
            getattr(tree, walk)(targets, 0, gradient=True)
    card = current_card()
    seconds = [work.seconds(card) for work in works if work.name.startswith(walk)]
    assert sum(seconds) > 5e-4 >= max(seconds)


def test_a_rank_is_found_across_several_steps_of_one_pass(hostcuda, monkeypatch):
    monkeypatch.setattr("gpufgt._cuda.points.neighbors._MOST_THREAD_POINTS", 1)
    monkeypatch.setattr("gpufgt._cuda.runs.LAUNCH_SECONDS", 1e-4)
    device, points = choose_device("cuda"), POINTS[:270]
    got = device.points.squared_radii(device.asarray(points), device.xp.ones(270, np.int64), 90)
    np.testing.assert_allclose(got.get(), np.sort(((points - points[:, None]) ** 2).sum(axis=2))[:, 89], rtol=1e-14)


def test_an_outlier_does_not_queue_every_point_on_one_bin(hostcuda):
    """A 64-bit addition in shared memory is a loop of compare-and-swap, which launches are not sized for."""
    device, points = choose_device("cuda"), np.zeros((1024, 1))
    points[-1] = 1
    with hostcuda.counting() as works:
        got = device.points.squared_radii(device.asarray(points), device.xp.ones(1024, np.int64), 90)
    np.testing.assert_array_equal(got.get(), points[:, 0])
    assert 0 < sum(work.shared_atomics for work in works) < len(points) ** 2 / 3


def test_a_scan_keeps_the_limit_when_one_tile_of_sources_at_every_target_would_not(hostcuda, monkeypatch):
    device, seconds = choose_device("cuda"), 2e-5
    points, logs, scales = device.asarray(POINTS), device.xp.zeros(64), device.asarray(WEIGHTS + 1)
    options = {"gradient": True, "exclude": np.arange(len(POINTS)) % 64, "target_scales": scales}
    at_once = scan_log_sums(device, points[:64], logs, WIDTHS, None, points, 0, **options).get()
    monkeypatch.setattr("gpufgt._cuda.runs.LAUNCH_SECONDS", seconds)
    with hostcuda.counting() as works:
        in_parts = scan_log_sums(device, points[:64], logs, WIDTHS, None, points, 0, **options).get()
    assert max(work.seconds(current_card()) for work in works if work.name.startswith("scan_sums")) <= 1.2 * seconds
    np.testing.assert_allclose(in_parts, at_once, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("flat", [True, False])
def test_balls_in_too_many_dimensions_for_packets_go_in_turns(hostcuda, monkeypatch, flat):
    device, points = choose_device("cuda"), np.random.default_rng(0).random((300, MOST_PACKET_DIMENSIONS + 1))
    tree = BallTree(device.asarray(points), device.asarray(WEIGHTS[:300]), np.full(points.shape[1], 1.3), device)
    monkeypatch.setattr("gpufgt._cuda.runs.LAUNCH_SECONDS", 1e-4)
    got = tree.ball_sums(points[:20], flat=flat, shift=True).get()
    offsets = points - points[:20, None]
    room = 1 - (offsets**2).sum(axis=2) / 1.3**2
    terms = WEIGHTS[:300] * (room > 0) * (1 if flat else room)
    assert hostcuda.launched.count("ball_sums") > 1
    np.testing.assert_allclose(got, np.c_[terms.sum(axis=1), (terms[..., None] * offsets).sum(axis=1)], atol=1e-11)


def test_balls_in_many_dimensions_keep_one_local_array():
    """A driver reserves a thread's local memory for every thread that the card can hold."""
    assert compiled("tails/ball_sums", "ball_sums", 70).stack_bytes < 2 * 8 * 70
