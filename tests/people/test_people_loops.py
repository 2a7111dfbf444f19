"""The loops behind PeopleSegmenter, on each device, against their formulas in float64 NumPy."""

import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates, uniform_filter
from scipy.spatial.distance import cdist

from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import BODY, COLUMNS, DECISIVE, FLOOR, ROWS, BodyWindows, Trust
from gpufgt.video.densities import join_densities, log_densities, make_densities, to_points
from tests.color.reference import cloth, log_density

quick = settings(max_examples=25, deadline=None, derandomize=True)
SIZE = (91, 101)
TRUST = Trust(sharpness=60.0, camouflage=0.6, ghost=0.4, keep=2.0, fill=0.5)
# Three people who overlap, one of them partly outside the frame.
BODIES = np.array(
    [
        [10.3, -9.2, 1.37, 1.0, 0.16, 0.52, 0.01, 0.03, 0.05],
        [33.1, 8.7, 1.11, 1.8, 0.21, 0.61, 0.02, 0.01, 0.02],
        [-21.6, 20.4, 1.52, 1.0, 0.13, 0.45, 0.03, 0.02, 0.08],
    ],
    np.float32,
)
PLACES = np.zeros((3, layout.PLACE_SIZE), np.float32)
PLACES[:, :3] = [[56.2, 41.3, 67.1], [66.4, 47.9, 52.3], [31.7, 70.2, 75.4]]


@pytest.fixture(scope="module")
def windows():
    rng = np.random.default_rng(5)
    likelihoods = 2 + 25 * uniform_filter(rng.normal(size=(3, 4, ROWS, COLUMNS)), (1, 1, 7, 7))
    marks = rng.choice(3, (3, ROWS, COLUMNS), p=[0.3, 0.6, 0.1])
    return likelihoods.clip(FLOOR).astype(np.float32), marks.astype(np.uint8)


def cell_centres(body):
    left, top, cell = body[:3].astype(float)
    return np.meshgrid(left + (np.arange(COLUMNS) + 0.5) * cell, top + (np.arange(ROWS) + 0.5) * cell)


def cell_at(body, x, y):
    left, top, cell = body[:3].astype(float)
    return ((y - top) / cell).clip(0, ROWS - 1).astype(int), ((x - left) / cell).clip(0, COLUMNS - 1).astype(int)


def trapezoid(body, blob, across):
    return ((np.take(layout.HALF_WIDTHS, blob) * body[layout.GIRTH] - abs(across)) / layout.RAMP + 0.5).clip(0, 1)


def silhouette(body, place, x, y):
    down = (y - place[1]) / place[2] + 0.5
    blob = np.searchsorted(body[[layout.NECK, layout.WAIST]], down)
    return blob, trapezoid(body, blob, (x - place[0]) / place[2]) * (down >= 0) * (down < 1)


def best_place(person, others, likelihoods, marks, bodies=BODIES):
    """The posterior over every placement, each scored by a plain sum over the whole window."""
    body, (x, y) = bodies[person].astype(float), cell_centres(bodies[person])
    cover, rival = np.zeros(x.shape), np.full(x.shape, FLOOR)
    for other in others:
        blob, shape = silhouette(bodies[other], PLACES[other], x, y)
        theirs = likelihoods[other][(blob, *cell_at(bodies[other], x, y))]
        cover, rival = np.maximum(cover, shape), np.maximum(rival, np.where(shape > 0, theirs, FLOOR))
    *own, around = np.maximum(likelihoods[person].astype(float), FLOOR)
    own, costs = np.array(own), np.reshape(layout.GAP_COSTS, (3, 1, 1))
    contrast = ((own - around) / DECISIVE).clip(-1, 1)
    match = (0.5 + (own - layout.TYPICAL) / (2 * DECISIVE)).clip(0.2, 1)
    plain = contrast.clip(0)
    missed = plain * TRUST.camouflage * match - (1 - plain) * costs
    alone = np.choose(marks[person], [missed, match + TRUST.ghost * np.minimum(contrast, 0), 0])
    gains = (1 - cover) * alone + cover * np.minimum((own - rival) / DECISIVE, alone).clip(0)

    shifts = np.arange(-layout.REACH_X, layout.REACH_X + 1)
    across = (np.arange(COLUMNS) + 0.5 - COLUMNS / 2 - shifts[:, None]) / BODY
    by_row = np.array([gains[blob] @ trapezoid(body, blob, across).T for blob in range(3)])
    lengths = np.diff([0, body[layout.NECK], body[layout.WAIST], 1])
    area = 2 * BODY**2 * body[layout.GIRTH] * (lengths @ layout.HALF_WIDTHS)
    moves, scores = [], []
    reaches = layout.REACH_Y, layout.REACH_HEIGHT
    for step, growth in itertools.product(*(range(-reach, reach + 1) for reach in reaches)):
        height, rise = BODY + growth, step + growth % 2 / 2
        top = round(ROWS / 2 + rise - height / 2)
        edges = top + (np.append(0, lengths.cumsum()) * height + 0.5).astype(int)
        gain = sum(by_row[blob, edges[blob] : edges[blob + 1]].sum(axis=0) for blob in range(3))
        moves.append(np.column_stack(np.broadcast_arrays(shifts, rise, growth)))
        scores.append(TRUST.sharpness * gain / area - moves[-1] ** 2 @ body[layout.STIFFNESS_X :])
    moves, weights = np.concatenate(moves), np.exp(np.concatenate(scores))
    mean = np.average(moves, 0, weights)
    variance = np.average((moves - mean) ** 2, 0, weights) * body[layout.CELL] ** 2
    place = [*body[:2], 0] + (mean + np.array([COLUMNS / 2, ROWS / 2, BODY])) * body[layout.CELL]

    blob, shape = silhouette(body, place, x, y)
    shape = shape * (marks[person] != layout.OUTSIDE)
    area, covered = 1 + shape.sum(), (shape * cover).sum()
    votes = (shape * cover * ((np.choose(blob, own) - rival) / DECISIVE).clip(-1, 1)).sum()
    support = (shape * np.choose(blob, gains).clip(0)).sum()
    return [*place, *variance, support / area, covered / area, votes / (covered + 0.05 * area)]


def rounded(pixels):
    """The coordinates to which a window rounds these pixels."""
    pixels = np.where(pixels.any(axis=1, keepdims=True), pixels, 1).astype(int)
    total = pixels.sum(axis=1, keepdims=True)
    shares = (2 * 72 * pixels[:, :2] + total) // (2 * total) / 72
    return np.column_stack([shares, (total // 12 * 12 + 5.5) / 765])


def plain_logs(points, targets):
    bandwidths = np.array(layout.BANDWIDTHS)
    terms = np.exp(-0.5 * cdist(targets / bandwidths, points / bandwidths, "sqeuclidean"))
    return np.log(terms.mean(axis=1) / np.prod(bandwidths * np.sqrt(2 * np.pi)) + 1e-300)


def test_each_window_gets_its_own_densities_at_rounded_colours(device, to_device):
    rng = np.random.default_rng(3)
    extremes = np.array(list(itertools.product((0, 1, 255), repeat=3)), np.uint8)
    samples = [[cloth(rng, 128), extremes, cloth(rng, 77), cloth(rng, 1)] for _ in range(2)]
    people = make_densities([[to_points(pixels) for pixels in own] for own in samples])
    # The first window has thousands of distinct colours, and the second a few that repeat.
    colors = np.array([np.resize(np.concatenate(own), (ROWS * COLUMNS, 3)) for own in samples])
    colors[0, 500:] = (colors[0, 500:] + rng.normal(0, 20, colors[0, 500:].shape)).clip(0, 255)
    sent = to_device(colors.reshape(2, ROWS, COLUMNS, 3)), to_device(join_densities(people))
    found = to_host(choose_device(device).people.evaluate_windows(*sent))
    for densities, pixels, values in zip(people, colors, found, strict=True):
        assert np.all(abs(rounded(pixels) - to_points(pixels)) < 0.25 * np.array(layout.BANDWIDTHS))
        expected = np.array([plain_logs(points, rounded(pixels)) for points in densities.samples]).clip(FLOOR)
        assert np.all((expected > FLOOR).any(axis=1)) and (expected == FLOOR).any()
        np.testing.assert_allclose(values.reshape(4, -1), expected, atol=0.031)


def test_densities_on_the_host_are_those_of_colour_models():
    rng = np.random.default_rng(3)
    samples = [[cloth(rng, count) for count in (128, 5, 77, 1)] for _ in range(9)]
    people = make_densities([[to_points(pixels) for pixels in own] for own in samples])
    colors = np.array([np.concatenate([own[0][:40], own[2][:40], cloth(rng, 40)]) for own in samples])
    found = log_densities(join_densities(people), to_points(colors))
    for own, targets, values in zip(samples, colors, found, strict=True):
        exact = [log_density(pixels, None, "rgs", (0.03, 0.03, 0.04), targets) for pixels in own]
        np.testing.assert_allclose(np.maximum(values, -60), np.maximum(exact, -60), atol=0.031)


@pytest.mark.parametrize("labelled", [False, True])
def test_sample_reads_the_pixel_under_each_cell(device, to_device, labelled):
    rng = np.random.default_rng(1)
    frame = rng.integers(0, 256, (*SIZE, 3), np.uint8)
    mask, identities = rng.integers(0, 3, SIZE, np.uint8), rng.integers(7, 10, SIZE, np.int32)
    wanted = np.array([8, 7, 9], np.int32)
    arguments = (frame, mask, BODIES, identities, wanted)[: 5 if labelled else 3]
    colors, marks = map(to_host, choose_device(device).people.cut_windows(*map(to_device, arguments)))
    for person, body in enumerate(BODIES):
        x, y = np.floor(cell_centres(body)).astype(int)
        pixel = y.clip(0, SIZE[0] - 1), x.clip(0, SIZE[1] - 1)
        cases = [(pixel[0] != y) | (pixel[1] != x), mask[pixel] == 0, labelled & (identities[pixel] != wanted[person])]
        expected = np.select(cases, [layout.OUTSIDE, layout.BACKGROUND, layout.SOMEONE_ELSE], layout.FOREGROUND)
        np.testing.assert_array_equal(colors[person], frame[pixel])
        np.testing.assert_array_equal(marks[person], expected)


@pytest.mark.parametrize("movers", [[0], [2, 1]])
def test_search_finds_the_posterior_over_all_placements(device, to_device, windows, movers):
    neighbors = [[1, 2], [0], [0]]
    indices = [to_device(np.array(values, np.int32)) for values in ([0, 2, 3, 4], [1, 2, 0, 0], movers)]
    places = to_device(PLACES.copy())
    choose_device(device).people.place_people(BodyWindows(*map(to_device, (*windows, BODIES))), *indices, places, TRUST)
    expected = PLACES.astype(float)
    for person in movers:
        expected[person] = best_place(person, neighbors[person], *windows)
    assert expected[:, layout.COVER].max() > 0.02
    np.testing.assert_allclose(to_host(places), expected, rtol=2e-3, atol=2e-3)


@quick
@given(st.floats(0.1, 0.3), st.floats(0.35, 0.85), st.floats(1, 1.8), st.floats(-4, 1), st.sampled_from([0, 12, 60]))
def test_search_on_the_cpu_serves_every_shape_up_to_the_edge_of_its_reach(windows, neck, waist, girth, stiffness, roll):
    bodies, places = BODIES.copy(), PLACES.copy()
    bodies[0, layout.GIRTH :] = girth, neck, waist, *[10**stiffness] * 3
    likelihoods, marks = windows[0], windows[1].copy()
    marks[0] = np.roll(np.arange(ROWS) < 24 + roll % 36, roll)[:, None]  # foreground at the top, middle or both ends
    indices = (np.array(values, np.int32) for values in ([0, 2, 3, 4], [1, 2, 0, 0], [0]))
    choose_device("cpu").people.place_people(BodyWindows(likelihoods, marks, bodies), *indices, places, TRUST)
    np.testing.assert_allclose(places[0], best_place(0, [1, 2], likelihoods, marks, bodies), rtol=3e-3, atol=3e-3)


def test_compare_averages_each_blob_over_its_probes(device, to_device, windows):
    likelihoods, marks = windows
    people = np.array([2, 0, 0, 1], np.int32)
    boxes = np.array([[30.1, 66.3, 70.7], [50.9, 40.2, 61.3], [-40.3, 200.1, 90.9], [70.3, 50.6, 49.1]], np.float32)
    sent = BodyWindows(*map(to_device, (*windows, BODIES))), to_device(people), to_device(boxes)
    means = choose_device(device).people.score_boxes(*sent)
    for person, (x, y, height), found in zip(people, boxes.astype(float), to_host(means), strict=True):
        for blob, rows in enumerate(layout.PROBE_ROWS):
            across, down = np.meshgrid(np.linspace(-1, 1, 4) * layout.PROBE_REACH, np.linspace(*rows, 8) - 0.5)
            cells = cell_at(BODIES[person], x + height * across, y + height * down)
            weights = 1 + (marks[person][cells] == layout.FOREGROUND)
            expected = np.average(likelihoods[person, blob][cells].clip(FLOOR), weights=weights)
            assert found[blob] == pytest.approx(expected, abs=1e-4)


def claims_at_pixels(values, body, place, size):
    body, (x, y) = body.astype(float), cell_centres(body)
    across, down = (x - place[0]) / place[2], (y - place[1]) / place[2] + 0.5
    separators = body[[layout.NECK, layout.WAIST]]
    upper = (down >= separators.mean()).astype(int)
    evidence = (np.choose(upper + 1, values) - np.choose(upper, values)) / DECISIVE
    tilt = ((down - separators[upper]) / layout.SEPARATOR_GIVE + evidence).clip(-1, 1)
    blob = upper + (tilt > 0)
    aside = abs(across) - np.take(layout.HALF_WIDTHS, blob) * body[layout.GIRTH] + layout.RAMP / 2
    outside = np.hypot(aside.clip(0), 2 * (abs(down - 0.5) - 0.48).clip(0)) / layout.EDGE_GIVE
    own = np.choose(blob, values)
    grids = (
        own,
        (own - values[layout.AROUND]).clip(-DECISIVE, DECISIVE),
        -2 * np.log1p(outside**2),
        upper + 1.5 + tilt / 2,
    )
    pixels = (np.indices(size) + 0.5 - body[[layout.TOP, layout.LEFT], None, None]) / body[layout.CELL] - 0.5
    return [map_coordinates(grid, pixels, order=1, mode="nearest") for grid in grids]


def plain_labels(mask, likelihoods, bodies, places, regions, trust):
    labels, best = np.zeros((2, *mask.shape), int), np.full(mask.shape, -np.inf)
    for person, identity, left, top, right, bottom in regions:
        own, contrast, prior, part = claims_at_pixels(likelihoods[person], bodies[person], places[person], mask.shape)
        wins = np.zeros(mask.shape, bool)
        wins[top:bottom, left:right] = True
        wins &= (contrast + np.where(mask, trust.keep + prior / 2, 2 * prior - trust.fill) >= 0) & (own + prior > best)
        best[wins] = (own + prior + (DECISIVE / 2 + prior).clip(0))[wins]
        labels[0, wins], labels[1, wins] = identity, part[wins].round()
    return labels


def test_label_gives_each_pixel_to_the_best_claim(device, to_device, windows):
    mask = (np.random.default_rng(2).random(SIZE) < 0.7).astype(np.uint8)
    # More regions than a warp has lanes, with those that matter on both sides of the 32nd.
    regions = [[1, 70001, 41, 12, 101, 83], *[[0, 9, 0, 0, 0, 0]] * 32, [0, 4, 29, 0, 81, 80], [2, 6, 0, 25, 65, 91]]
    sent = to_device(mask), BodyWindows(*map(to_device, (*windows, BODIES))), to_device(PLACES)
    found = choose_device(device).people.label_pixels(*sent, to_device(np.array(regions, np.int32)), TRUST, 70001)
    expected = plain_labels(mask, windows[0], BODIES, PLACES, regions[:1] + regions[-2:], TRUST)
    assert len(np.unique(expected[0])) == len(np.unique(expected[1])) == 4
    assert np.count_nonzero(np.array([to_host(image) for image in found]) != expected) <= 4  # ties, in float32


@quick
@given(
    st.integers(0, 2**32),
    st.sampled_from([(40, 5), (30, 8), (61, 43), (150, 170)]),
    st.sampled_from([0, 0.002, 0.5]),
    st.sampled_from([-1.0, 0.5, np.inf]),
)
def test_labels_on_the_cpu_serve_any_scale_in_any_bands(windows, seed, size, density, fill):
    rng, trust, likelihoods = np.random.default_rng(seed), TRUST._replace(keep=20.0, fill=fill), windows[0].copy()
    likelihoods[0, layout.AROUND] = FLOOR  # so that colours alone reach as far as they can
    mask, bodies, places = (rng.random(size) < density).astype(np.uint8), BODIES.copy(), PLACES.copy()
    bodies[:, layout.CELL] = cells = size[0] / BODY * rng.choice([0.1, 0.5, 1, 3], 3)
    places[:, :2], places[:, 2] = rng.random((3, 2)) * size[::-1], cells * BODY
    bodies[:, :2] = places[:, :2] - cells[:, None] * rng.normal((COLUMNS / 2, ROWS / 2), 4, (3, 2))
    sides = places[:, [0, 1, 0, 1]] + 0.7 * places[:, 2:3] * (-1, -1, 1, 1)
    regions = np.column_stack([[0, 1, 2], [2**31 - 1, 1, 5], sides.clip(0, size[::-1] * 2)]).astype(np.int32)
    with mock.patch("gpufgt._cpu.people.labels._PIXELS_A_JOB", 17 * size[1]):
        people = BodyWindows(likelihoods, windows[1], bodies), places, regions
        found = choose_device("cpu").people.label_pixels(mask, *people, trust, 2**31 - 1)
    assert np.count_nonzero(np.array(found) != plain_labels(mask, likelihoods, bodies, places, regions, trust)) <= 2
