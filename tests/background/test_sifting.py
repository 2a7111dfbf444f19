"""Leaves, patches of light and night mode, which must stay out of the mask while people stay in it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt._layouts.background import CALM, FOREGROUND, History, Rules
from gpufgt.video import BackgroundModel, PeopleSegmenter
from gpufgt.video.scene import STREETS, film, render
from tests.background.test_background import HEIGHT, NOBODY, WIDTH, Room, assert_finds, person_at

ACROSS = np.linspace(0, 1, WIDTH)[:, None]


def in_infrared(picture, weights=(0.9, 0.5, -0.6), gamma=1.0, tint=(1, 1, 1)):
    return 255 * np.clip(picture @ weights / 255, 0, 1)[..., None] ** gamma * np.array(tint)


def painted_room():
    room = Room()
    room.wall[:20, 5:30] += -70, 0, 90
    room.wall[25:, 40:] += -60, 30, -40
    return room


def sway(picture, by):
    """Bend the right half of a picture sideways."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    return picture[y, np.clip(x + np.round(by * np.sin(y / 9) * (x > 35)).astype(int), 0, WIDTH - 1)]


def hedge():
    room = Room()
    is_leaf = ndimage.gaussian_filter(room.rng.normal(size=(HEIGHT, WIDTH)), 1.2) > 0
    room.wall[:, 35:] = np.where(is_leaf[:, 35:, None], (90, 150, 40), (20, 40, 25))
    return room


def sifted_by_numpy(frame, history, newest, cell, reach, mask):
    """The pixels that are cleared, and those among them that are relit."""
    rules, (height, width) = Rules(), mask.shape
    evidence, light = history.evidence[:, :width], history.light[newest].astype(float)
    now, then = frame + 4.0, np.minimum(history.samples[:, newest, :, :width].transpose(0, 2, 1) * light[0], 255) + 4
    least = max(rules.least_bandwidth, light[1].mean() / 0.954)
    nodes = mask[::cell, ::cell]
    sways, new, every = np.zeros((3, *nodes.shape))
    for row, column in np.argwhere(nodes):
        y, x = row * cell, column * cell
        colour, total = now[y, x], now[y, x].sum()
        chroma = np.linalg.norm(colour - then * total / then.sum(axis=2, keepdims=True), axis=2)
        along = max(3 * rules.sway_chroma * least, rules.sway_lightness * total)
        distances = (chroma / (rules.sway_chroma * least)) ** 2 + ((total - then.sum(axis=2)) / along) ** 2
        sources = (distances < min(rules.sway_nearness * distances[y, x], 1)) & (evidence > 0)
        rows = np.linspace(y - reach, y + reach, 5).clip(0, height - 1).astype(int)
        has_source = sources[rows, np.clip(x - reach, 0, width - 2 * reach) :][:, : 2 * reach].any()
        has_gaps = evidence[max(y - 4, 0) : y + 4, np.clip(x - 4, 0, width - 8) :][:, :8].min() < 255
        amount = has_gaps * (1 + has_source) + rules.flicker_weight * history.flicker[y, x] / rules.flicker_limit
        sways[row, column] = int(48 * amount) + 1
        every[row, column] = rules.flat_weight * np.sum(((colour - then[y, x]) / (colour + then[y, x])) ** 2)
        for v, u in ((y + cell, x), (y, x + cell), (y - cell, x), (y, x - cell)):
            if 0 <= v < height and 0 <= u < width and (v + u > y + x or not mask[v, u]):
                sums = np.array([colour + now[v, u], then[y, x] + then[v, u]])
                steps = np.array([colour - now[v, u], then[y, x] - then[v, u]]) / sums
                excess = np.abs([steps[0] - steps[1], *steps]) - rules.step_noise * least / sums.min(axis=0)
                new[row, column] += np.sum(excess[0].clip(0) ** 2)
                every[row, column] += np.sum(excess[1:].clip(0) ** 2)
    labels, _ = ndimage.label(nodes)
    count, swayed, new, every = (np.bincount(labels.flat, each.flat)[labels] for each in (nodes, sways, new, every))
    nearby, neighbours = (ndimage.correlate(1.0 * each, np.ones((8, 8)), mode="constant") for each in (sways, nodes))
    means = (nearby / neighbours.clip(1) + swayed / count.clip(1)) / 2
    is_swaying = means + rules.wind_weight * sways[nodes].mean() > 48 * rules.sway_limit
    is_relit = new < rules.relit_share * count / (count + rules.relit_nodes) * every
    fates = ndimage.maximum_filter(nodes * np.where(is_relit, 1, 3 - is_swaying), 2, mode="constant", origin=-1)
    fates = fates.repeat(cell, axis=0).repeat(cell, axis=1)[:height, :width]
    return np.isin(fates, (1, 2)), fates == 1


@pytest.mark.parametrize(("cell", "reach"), [(4, 4), (3, 12), (2, 8)])
def test_sifting_follows_its_formulas(device, to_device, cell, reach):
    room, model = hedge(), BackgroundModel(device="cpu")
    room.watch(model, 4)
    room.wall = sway(room.wall, 3)
    lamp = 1 + 1.2 * np.exp(-((ACROSS / 0.15) ** 2))
    frame, history, newest = room.frame(person_at(22) & (np.arange(WIDTH) < 31), lamp), model._history, model._newest
    mask = choose_device("cpu").background.find_foreground(frame, history, Rules(), newest, 0, 1)
    cleared, relit = sifted_by_numpy(frame, history, newest, cell, reach, mask)
    assert np.min([(mask & part).sum() for part in (relit, cleared & ~relit, ~cleared)]) > 40
    expected = mask & ~cleared, np.where(relit, CALM, history.verdicts[:, :WIDTH])

    history, mask = History(*(to_device(array, array.dtype) for array in history)), to_device(mask, bool)
    choose_device(device).background.sift_regions(to_device(frame), history, Rules(), newest, cell, reach, mask)
    np.testing.assert_array_equal(to_host(mask), expected[0])
    np.testing.assert_array_equal(to_host(history.verdicts)[:, :WIDTH], expected[1])


def test_the_first_gust_is_no_foreground_and_a_walker_is(device):
    room, model = hedge(), BackgroundModel(device=device)
    room.watch(model, 4)
    room.wall = sway(room.wall, 3)
    mask = room.watch(model, 1, person_at(8))
    leaves = (to_host(model._history.verdicts)[:, 35:WIDTH] == FOREGROUND).sum()
    assert leaves > 300
    assert mask[:, 35:].sum() < leaves / 4
    assert_finds(mask[:, :35], person_at(8)[:, :35])


@pytest.mark.parametrize("change", [(1.0, 0.9, 0.6), (-0.65, -0.6, -0.5)], ids=["lamp", "cloud"])
@pytest.mark.parametrize("shadow", [None, 1])
def test_soft_light_is_learned_at_once_unless_shadows_are_asked_for(change, shadow):
    room, model = Room(), BackgroundModel(shadow=shadow)
    room.watch(model, 20)
    light = 1 + np.array(change) * np.exp(-((ACROSS / 0.3) ** 2))
    masks = [room.watch(model, 1, person_at(50), light) for _ in range(6)]
    if shadow == 1:
        assert masks[0][:, :8].all()
        return
    for mask in masks:
        assert_finds(mask[:, 35:], person_at(50)[:, 35:])
        assert not ndimage.binary_erosion(mask[:, :35], np.ones((5, 5))).any()  # slivers may slip between the nodes
    assert room.watch(model, 1, person_at(5), light)[person_at(5)].mean() > 0.95


def test_a_switch_replaces_all_samples_but_the_protected_and_the_standing(device):
    room, model = painted_room(), BackgroundModel(device=device)
    standing, protected = person_at(28), person_at(55)
    room.watch(model, 2)
    room.watch(model, 25, standing)
    before, frame = to_host(model._history.samples).copy(), in_infrared(room.frame(standing)).astype(np.uint8)
    kept = (to_host(model._history.verdicts)[:, :WIDTH] == FOREGROUND) & standing | protected
    assert model.apply(frame, protect=protected)[standing].mean() > 0.95
    expected = np.where(kept[:, None, None], before[..., :WIDTH], frame.transpose(0, 2, 1)[:, None])
    np.testing.assert_array_equal(to_host(model._history.samples)[..., :WIDTH], expected)


def test_a_switch_is_noticed_both_ways_and_colourful_people_are_none(device):
    room, model = painted_room(), BackgroundModel(device=device)
    day = room.wall
    for room.wall in (day, in_infrared(day, tint=(1, 0.8, 0.9)), day, in_infrared(day)):
        assert not any(room.watch(model, 1).any() for _ in range(3))
    assert_finds(room.watch(model, 1, person_at(5) | person_at(45)), person_at(5) | person_at(45))


@pytest.mark.parametrize("light", [0, 20])
def test_a_black_frame_or_a_flash_is_no_switch(device, light):
    room, model = painted_room(), BackgroundModel(device=device)
    room.watch(model, 3)
    oldest = to_host(model._history.samples)[:, -1].copy()
    room.watch(model, 1, NOBODY, light)
    np.testing.assert_array_equal(to_host(model._history.samples)[:, -1], oldest)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    red=st.floats(0.1, 0.9),
    blue=st.floats(-0.4, 0.4),
    gamma=st.floats(0.6, 1.6),
    tint=st.sampled_from([(1, 1, 1), (1, 0.8, 0.95), (0.7, 1, 0.7)]),
    noise=st.floats(1, 6),
    fade=st.integers(1, 20),
)
def test_any_night_mode_soon_leaves_nothing_but_the_walker(red, blue, gamma, tint, noise, fade):
    room, model = painted_room(), BackgroundModel()
    room.watch(model, 20)
    day, night, room.noise = room.wall, in_infrared(room.wall, (red, 1 - red - blue, blue), gamma, tint), noise
    for start, end in ((day, night), (night, day)):
        for index in range(1, fade + 12):
            room.wall = start + (end - start) * min(index / fade, 1)
            mask = room.watch(model, 1, NOBODY)
        assert mask.mean() < 0.02
    masks = [room.watch(model, 1, person_at(left)) for left in range(0, 54, 3)]
    assert masks[-1][person_at(51)].mean() > 0.9


def test_a_ghost_that_has_gone_hides_no_one(device):
    room, model = Room(), BackgroundModel(device=device)
    room.watch(model, 2, person_at(10))
    room.watch(model, 8)
    assert_finds(room.watch(model, 1, person_at(16)), person_at(16))


def count_identities(images):
    segmenter = PeopleSegmenter(fps=15)
    return len({person.identity for image in images for person in segmenter.process(image).people})


def test_no_one_is_seen_in_an_empty_street_that_turns_grey_and_back():
    images = [frame.image for frame in render([], 100, (108, 192))]
    images[20:60] = [in_infrared(image, (0.3, 0.59, 0.11)).astype(np.uint8) for image in images[20:60]]
    assert count_identities(images) == 0


@pytest.mark.parametrize("kind", ["night", "leaves"])
def test_no_one_is_seen_in_an_empty_rendered_street(kind):
    assert count_identities(frame.image for frame in film(replace(STREETS[kind], people=0), 100, (135, 240))) == 0
