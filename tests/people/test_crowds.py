"""Finding people from pixels alone where they touch, overlap and fill the first frame."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt._cpu.people.transfers import Transfers
from gpufgt.video import PeopleSegmenter
from gpufgt.video.motion import Clock
from gpufgt.video.scene import GREEN, RED, Outfit, Walker, render
from gpufgt.video.stirring import BACKGROUND, MOVING, UNKNOWN, Stirring
from gpufgt.video.template import ACROSS, DOWN, TEMPLATE, fit_windows

SIZE = (135, 240)
OUTFITS = [RED, GREEN, Outfit((230, 190, 30), (40, 40, 44)), Outfit((40, 70, 190), (90, 70, 50))]


def at_eye_level(outfit, feet, start, end, frames):
    """Heads lie on one row, however far off the feet are."""
    return Walker(outfit, feet - 0.25, [(0, start, feet), (frames, end, feet)])


def offset(box, true):
    """The largest error of the spine, the crown and the feet, in body heights."""
    found, wanted = (np.array([left + width / 2, top, top + height]) for left, top, width, height in (box, true))
    return np.abs(found - wanted).max() / true[3]


@pytest.mark.parametrize("fps", [20, None])
def test_a_group_that_is_in_the_first_frame_and_never_parts_is_told_apart(fps):
    places = [(0.92, 0.1), (0.8, 0.19), (0.88, 0.28), (0.72, 0.36)]
    walkers = [at_eye_level(outfit, feet, x, x + 0.55, 40) for outfit, (feet, x) in zip(OUTFITS, places, strict=True)]
    segmenter, matches = PeopleSegmenter(fps=fps, device="cpu"), set()
    for index, frame in enumerate(render(walkers, 40, SIZE)):
        people = segmenter.process(frame.image).people
        if index >= 25:
            assert len(people) == len(walkers)
            for number, box in frame.boxes.items():
                found = min(people, key=lambda person, box=box: offset(person.box, box))
                assert offset(found.box, box) < 0.2
                matches.add((number, found.identity))
    assert len(matches) == len({identity for _, identity in matches}) == len(walkers)


def test_someone_in_plain_black_who_walks_slowly_and_stops_is_found():
    segmenter = PeopleSegmenter(fps=10, device="cpu")
    for frame in render([Walker(RED, 0.8, [(2, 0.5, 1.7), (30, 0.52, 0.9), (99, 0.52, 0.9)])], 50, SIZE):
        frame.image[frame.parts > 0] = 5  # nothing changes within the outline
        people = segmenter.process(frame.image).people
    assert len(people) == 1 and offset(people[0].box, frame.boxes[1]) < 0.2


@pytest.mark.parametrize("height", [1.6, 3.0])
def test_someone_near_the_camera_is_one_person_and_their_arms_are_no_others(height):
    walker = Walker(GREEN, height, [(2, -0.2, 0.05 + height), (25, 0.5, 0.05 + height), (50, 0.55, 0.05 + height)])
    segmenter = PeopleSegmenter(fps=10, device="cpu")
    counts = [len(segmenter.process(frame.image).people) for frame in render([walker], 45, SIZE)]
    assert set(counts[20:]) == {1}


@pytest.mark.parametrize(("height", "feet"), [(1.5, 1.65), (1.2, 0.85)], ids=["legs cut off", "head cut off"])
def test_someone_cut_off_by_the_frame_is_found_with_the_parts_that_are_in_view(height, feet):
    scene = list(render([Walker(GREEN, height, [(3, 1.2, feet), (50, 0.2, feet)])], 45, (135, 240)))
    segmenter = PeopleSegmenter(fps=15, device="cpu")
    results = [segmenter.process(frame.image) for frame in scene]
    truth, parts = (np.array([each.parts for each in side[30:]]) for side in (scene, results))
    assert {person.identity for result in results for person in result.people} == {1}
    assert np.mean(parts[truth > 0] == truth[truth > 0]) > 0.9


def test_the_outline_of_a_person_that_never_moves_is_no_one():
    picture = next(render([Walker(RED, 0.6, [(0, 0.5, 0.9), (1, 0.5, 0.9)])], 1, SIZE))
    segmenter, painted = PeopleSegmenter(fps=10, device="cpu"), picture.parts > 0
    for index, frame in enumerate(render([], 40, SIZE)):
        if index > 5:
            frame.image[painted] = picture.image[painted]
        assert segmenter.process(frame.image).people == ()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(crown=st.integers(3, 9), feet=st.integers(27, 33), spine=st.integers(8, 12), is_hidden=st.booleans())
def test_the_template_finds_a_body_anywhere_in_its_reach_even_half_hidden(crown, feet, spine, is_hidden):
    kinds = np.full((1, len(DOWN), len(ACROSS)), BACKGROUND, np.uint8)
    kinds[0, crown:feet, spine - 2 : spine + 2] = kinds[0, crown + 4 : feet, spine - 4 : spine + 4] = MOVING
    is_taken = np.zeros(kinds.shape, bool)
    if is_hidden:
        nearer = np.s_[0, crown + 4 :, spine + 1 :]  # up to the shoulder
        kinds[nearer], is_taken[nearer] = MOVING, True
    cell = 1 / (DOWN[1] - DOWN[0])
    fits = fit_windows(np.array([[len(ACROSS) / 2, len(DOWN) / 2, cell]]), kinds, is_taken)
    assert fits.places[0] == pytest.approx((spine, (crown + feet) / 2, feet - crown), abs=2.01 if is_hidden else 1.01)
    assert 0.7 * fits.known[0] < fits.scores[0] <= fits.known[0] + 1e-5
    assert fits.known[0] < 0.9 if is_hidden else fits.known[0] == pytest.approx(1) and fits.has_head[0]


@pytest.mark.parametrize(("kind", "sign"), [(BACKGROUND, -1), (MOVING, 1), (UNKNOWN, 0)])
def test_a_plain_window_scores_the_sum_of_the_weights(kind, sign):
    kinds = np.full((1, len(DOWN), len(ACROSS)), kind, np.uint8)
    (score,) = fit_windows(np.ones((1, 3)), kinds, np.zeros(kinds.shape, bool)).scores
    total = sign * np.sum(TEMPLATE.weights) / np.abs(TEMPLATE.weights).sum()
    assert score == pytest.approx(total - TEMPLATE.flat_top * (kind == MOVING), abs=1e-5)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(height=st.integers(40, 760), width=st.integers(40, 760))
def test_still_foreground_is_erased_unless_someone_stands_there(height, width):
    frame, mask = np.zeros((height, width, 3), np.uint8), np.ones((height, width), bool)
    stirring, clock, transfers = Stirring(), Clock(5), Transfers()
    for _ in range(2):
        clock.advance(None)
        stirring.request(frame, mask, transfers, clock)
        look = stirring.look(trusted=False)
        claimed = np.zeros(look.kinds.shape, bool)
        claimed[2:5, 3:7] = True
        stirring.find_stale(look, claimed)
    step, kept = look.step, stirring.without_stale(mask, transfers)
    wanted = np.zeros_like(mask)
    wanted[2 * step : 5 * step, 3 * step : 7 * step] = True
    whole_cells = np.s_[: height - height % step, : width - width % step]
    np.testing.assert_array_equal(kept[whole_cells], wanted[whole_cells])
    assert mask.all()
