"""The renderer: its truth fits its pictures, and each kind of scene shows what it is named for."""

import pickle
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from gpufgt.video.scene import GREEN, RED, STREETS, Street, Walker, crossing_scene, film, render

SIZE = (72, 128)


def shots(street, frames, fps, seed=0, size=SIZE):
    """A low rate covers many seconds in few frames."""
    return list(film(replace(STREETS.get(street, street), fps=fps), frames, size, seed=seed))


def difference(one, other):
    return np.abs(one.image.astype(int) - other.image).max(axis=2)


def assert_truth_agrees(frame):
    assert np.array_equal(frame.identities > 0, frame.parts > 0)
    for identity in np.unique(frame.identities[frame.identities > 0]):
        left, top, width, height = frame.boxes[identity]
        rows, columns = np.add(np.nonzero(frame.identities == identity), 0.5)
        assert left - 0.01 <= columns.min() and columns.max() <= left + width + 0.01
        assert top - 0.01 <= rows.min() and rows.max() <= top + height + 0.01


def error_of_turning(one, other):
    """How far `other` is from `one` turned by the true rays, where both show the same directions."""
    rows, columns = np.indices(one.parts.shape) + 0.5
    x, y, w = np.tensordot(np.linalg.inv(one.rays) @ other.rays, [columns, rows, np.ones_like(rows)], 1)
    turned = ndimage.map_coordinates(one.image.mean(axis=2), [y / w - 0.5, x / w - 0.5], order=1, cval=np.nan)
    return np.abs(turned - other.image.mean(axis=2))


def test_the_flat_street_keeps_its_frames():
    """Examples and other tests rest on these pictures. Sums allow for another machine's rounding."""
    images, identities, parts = map(np.array, zip(*crossing_scene(10, (90, 160)), strict=True))
    assert np.bincount(parts.ravel()) == pytest.approx([138477, 551, 2123, 2849], abs=1)
    assert np.bincount(identities.ravel()) == pytest.approx([138477, 3070, 2453], abs=1)
    assert images.mean(axis=(0, 1, 2)) == pytest.approx([193.63343, 193.98399, 191.94527], abs=2e-4)


def test_boxes_hold_hidden_and_cut_off_parts():
    front, hidden = (Walker(RED, height, [(0, 0.5, feet), (1, 0.5, feet)]) for height, feet in ((1.6, 1.5), (0.2, 0.6)))
    clear, outside = (Walker(GREEN, 0.6, [(0, x, 0.9), (1, x, 0.9)]) for x in (0.15, 2.0))
    frame = next(render([front, hidden, clear, outside], 1, (100, 200)))
    assert set(frame.boxes) == {1, 2, 3} and set(np.unique(frame.identities)) == {0, 1, 3}
    assert frame.boxes[1][1::2] == pytest.approx((-10, 160), abs=2)
    rows, columns = np.nonzero(frame.identities == 3)
    assert frame.boxes[3] == pytest.approx((columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1), abs=1.5)


def test_a_frame_unpacks_to_three_and_keeps_its_boxes():
    frame = next(film("crowd", 1, SIZE))
    image, _, _ = frame
    assert frame.boxes and image is frame.image
    assert pickle.loads(pickle.dumps(frame)).boxes == frame._replace(image=image[::-1]).boxes == frame.boxes


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.builds(
        Street,
        people=st.floats(0, 20),
        eye_height=st.floats(0.3, 6),
        wobble=st.floats(0, 0.1),
        pan=st.floats(-1, 1),
        walk=st.floats(0, 3),
        plants=st.integers(0, 3),
        sun=st.booleans(),
        night_from=st.none() | st.integers(0, 3),
        fps=st.floats(0.5, 60),
    ),
    st.tuples(st.integers(2, 60), st.integers(2, 90)),
    st.integers(0, 99),
)
def test_any_street_repeats_and_fits_its_truth(street, size, seed):
    with np.errstate(invalid="raise", divide="raise"):
        for frame, again in zip(film(street, 3, size, seed=seed), film(street, 3, size, seed=seed), strict=True):
            assert frame.image.shape == (*size, 3) and frame.image.dtype == np.uint8
            assert all(map(np.array_equal, frame, again))
            assert_truth_agrees(frame)


def test_the_seed_chooses_the_scene_and_the_size_does_not():
    small, large = (shots("crowd", 3, 1, size=size)[1] for size in (SIZE, (144, 256)))
    assert small.boxes and small.boxes.keys() == large.boxes.keys()
    assert 2 * np.array([*small.boxes.values()]) == pytest.approx(np.array([*large.boxes.values()]))
    assert difference(small, shots("crowd", 3, 1, seed=1)[1]).mean() > 20


@pytest.mark.parametrize("kind", ["wobble", "pan"])
def test_the_rays_undo_a_turn(kind):
    one, other = shots(replace(STREETS[kind], people=0), 2, 2, size=(135, 240))
    assert np.nanmean(error_of_turning(one, other)) < 4 < 8 < difference(one, other).mean()


def test_a_wobble_keeps_to_its_bound():
    frames, still = shots("wobble", 20, 2), shots("steady", 1, 2)[0]
    middles = np.array([np.linalg.solve(frame.rays, still.rays @ (64, 36, 1)) for frame in frames])
    shifts = np.abs(middles[:, :2] / middles[:, 2:] - (64, 36))
    assert 0.5 < shifts.max() / (STREETS["wobble"].wobble * SIZE[0]) <= 1.01


def test_walking_has_parallax():
    one, other = shots(Street(people=0, eye_height=1.4, walk=1.2), 2, 3, size=(135, 240))
    error = error_of_turning(one, other)
    far_wall, near_wall = error[35:50, 112:128], error[20:70, 10:50]
    assert np.nanmean(near_wall) > 1.5 * np.nanmean(far_wall)


def test_walking_cuts_people_off_at_each_edge():
    frames = shots("walking", 20, 2)
    left, top, width, height = np.array([box for frame in frames for box in frame.boxes.values()]).T
    assert (top < 0).any() and (top + height > SIZE[0]).any() and ((left < 0) | (left + width > SIZE[1])).any()
    assert height.max() > SIZE[0] > 5 * height.min()


def test_gusts_come_and_go():
    frames = shots(replace(STREETS["leaves"], people=0), 20, 2)
    moving = [(difference(one, other) > 20).mean() for one, other in pairwise(frames)]
    assert min(moving) == 0 and max(moving) > 0.1


def test_the_sun_gives_people_dark_shadows():
    frames, empty = (shots(Street(people=people, sun=True), 4, 1) for people in (10, 0))
    images, identities, _ = map(np.array, zip(*frames, strict=True))
    light = images.sum(axis=3) / np.array([frame.image for frame in empty]).sum(axis=3)
    assert np.count_nonzero((light < 0.7) & (identities == 0)) > 0.3 * np.count_nonzero(identities)


def test_night_mode_is_grey_noisy_and_no_function_of_brightness():
    frames = shots(Street(people=0, night_from=2), 4, 15)
    assert [np.ptp(frame.image, axis=2).any() for frame in frames] == [True, True, False, False]
    _, day, night, _ = greys = np.array([frame.image[..., 1] for frame in frames], float)
    assert np.std(greys[3] - greys[2]) > 3 * np.std(greys[1] - greys[0])
    assert np.corrcoef(day.ravel(), night.ravel())[0, 1] < 0.7


def test_a_crowd_hides_its_own():
    frames = shots("crowd", 10, 1)
    fills = [
        np.count_nonzero(frame.identities == identity) / (width * height)
        for frame in frames
        for identity, (left, _, width, height) in frame.boxes.items()
        if 0 < left < SIZE[1] - width
    ]
    assert max(len(frame.boxes) for frame in frames) >= 8 and min(fills) < 0.15 < 0.3 < max(fills)


@pytest.mark.parametrize("kind", ["steady", "pan", "crowd"])
def test_a_street_may_start_empty(kind):
    frames = shots(replace(STREETS[kind], empty_for=2), 8, 1)
    assert not any(frame.boxes for frame in frames[:2]) and any(frame.identities.any() for frame in frames)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: film("beach"), "no street named 'beach'"),
        (lambda: film("pan", 0), "frames"),
        (lambda: film("pan", 1, (1, 50)), "size"),
        (lambda: Street(people=-1), "people"),
        (lambda: Street(pan=np.nan), "pan"),
        (lambda: Street(fps=0), "fps"),
        (lambda: Street(eye_height=0), "eye_height"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
