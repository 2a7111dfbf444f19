"""PeopleSegmenter with a detector that rests, a camera that travels, true times and an ignored area."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt.video import PeopleSegmenter
from gpufgt.video.motion import Clock
from gpufgt.video.scene import GREEN, RED, Walker, crossing_scene, film, render
from gpufgt.video.sightings import Boxes
from gpufgt.video.track import clip_box

SIZE = (135, 240)
BLANK = np.zeros((20, 30, 3), np.uint8)


@pytest.fixture(scope="module")
def walk():
    return list(film("walking", 75, SIZE, seed=5))


@pytest.fixture(scope="module")
def crossing():
    return list(crossing_scene(60, SIZE))


def visible_boxes(frame):
    """What a detector sees: the box of the visible pixels of each person who shows enough of them."""
    bodies = (np.nonzero(frame.identities == number) for number in frame.boxes)
    return [(x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1) for y, x in bodies if len(x) > 80]


def follow_sparsely(scene, **options):
    segmenter = PeopleSegmenter(fps=15, device="cpu", **options)
    return [
        segmenter.process(frame.image, detections=None if index % 5 else visible_boxes(frame))
        for index, frame in enumerate(scene)
    ]


def test_a_camera_that_travels_finds_no_one_and_says_why(walk):
    segmenter = PeopleSegmenter(fps=15, device="cpu")
    results = [segmenter.process(frame.image) for frame in walk[:40]]
    assert not any(result.people or result.parts.any() for result in results)
    assert all("background" in result.problem for result in results[15:])


def test_under_that_camera_a_resting_detector_gives_labels_that_keep_to_people(walk):
    results = follow_sparsely(walk)
    assert not any(result.problem for result in results)
    truth, parts = (np.array([each.parts for each in side]) for side in (walk, results))
    both = (truth > 0) & (parts > 0)
    assert both.sum() > 0.85 * np.count_nonzero(parts) and both.sum() > 0.7 * np.count_nonzero(truth)
    assert np.mean(parts[both] == truth[both]) > 0.9
    true_people = {number for frame in walk for number in frame.boxes if np.sum(frame.identities == number) > 80}
    assert len({person.identity for result in results for person in result.people}) <= len(true_people) + 1


@pytest.mark.parametrize(("height", "feet"), [(1.5, 1.7), (0.8, 0.55)], ids=["legs cut off", "head cut off"])
def test_someone_cut_off_by_the_frame_gets_the_parts_that_are_in_view(height, feet):
    """Seen side on, the first is no broader than a whole body, so their height takes a second to settle."""
    scene = list(render([Walker(RED, height, [(0, 0.35, feet), (30, 0.6, feet)])], 31, SIZE))
    truth, parts = (np.array([each.parts for each in side[20:]]) for side in (scene, follow_sparsely(scene)))
    both = (truth > 0) & (parts > 0)
    assert both.sum() > 0.7 * np.count_nonzero(truth)
    assert np.mean(parts[both] == truth[both]) > 0.85  # the parts of a whole body would get about half


def test_someone_who_passes_behind_a_counter_keeps_their_identity_and_height():
    scene = list(render([Walker(GREEN, 0.6, [(0, 0.15, 0.9), (45, 0.85, 0.9)])], 45, SIZE))
    for frame in scene:
        frame.image[75:, 100:], frame.identities[75:, 100:] = (120, 90, 60), 0
    segmenter = PeopleSegmenter(fps=15, device="cpu")
    for frame in scene:
        ((left, top, width, height),) = visible_boxes(frame)
        (person,) = segmenter.process(frame.image, detections=[(left + width / 2 - 12, top, 24, height)]).people
        assert person.identity == 1 and person.box[3] > 0.4 * SIZE[0]


@pytest.mark.parametrize("width", [15, 50, 90])
def test_a_box_of_any_shape_in_the_first_frame_is_someone(crossing, width):
    assert len(PeopleSegmenter().process(crossing[25].image, detections=[[60, 40, width, 80]]).people) == 1


def test_colours_do_not_keep_a_false_detection(crossing):
    segmenter, window = PeopleSegmenter(fps=15, device="cpu"), [[106, 12, 14, 38]]
    for index in range(60):
        result = segmenter.process(crossing[0].image, detections=None if index % 5 else window[index:])
    assert result.people == ()


@pytest.mark.parametrize(("fps", "rate", "stride"), [(30, 6, 5), (25, 6, 4), (7, 6, 1), (30, 1, 30), (30, math.inf, 1)])
def test_the_detector_runs_at_its_rate(fps, rate, stride):
    called = []
    segmenter = PeopleSegmenter(detector=lambda frame: called.append(frame[0, 0, 0]) or [], detector_rate=rate, fps=fps)
    for index in range(61):
        segmenter.process(BLANK + np.uint8(index))
    assert called == list(range(0, 61, stride))


def test_a_detector_that_fails_leaves_the_segmenter_as_it_was(crossing):
    answers = iter([None, [[1, 2, 3]], visible_boxes(crossing[25])])
    segmenter = PeopleSegmenter(detector=lambda frame: next(answers), device="cpu")
    for error in (TypeError, ValueError):
        with pytest.raises(error, match=r"detect(or|ions)"):
            segmenter.process(crossing[25].image)
    assert len(segmenter.process(crossing[25].image).people) == 2


def test_true_times_carry_people_across_lost_frames():
    scene = list(render([Walker(RED, 0.4, [(0, 0.05, 0.9), (45, 0.95, 0.9)])], 45, SIZE))
    kept = [*range(15), *range(24, 28)]

    def last_error(clock):
        segmenter = PeopleSegmenter(device="cpu")
        for index in kept:
            boxes = visible_boxes(scene[index]) if index < 15 else None
            people = segmenter.process(scene[index].image, detections=boxes, time=clock(index)).people
        return min((abs(person.box[0] - scene[index].boxes[1][0]) for person in people), default=math.inf)

    assert last_error(lambda index: 1.8e9 + index / 15) < 8 < last_error(lambda index: kept.index(index) / 15)


def test_a_time_that_stands_still_is_ignored(crossing):
    stamped, plain = PeopleSegmenter(device="cpu"), PeopleSegmenter(device="cpu")
    for frame in crossing[:30]:
        people = stamped.process(frame.image, time=0).people
        assert people == plain.process(frame.image).people
    assert len(people) == 2


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.floats(-1e9, 1e9), st.lists(st.floats(0.002, 50), min_size=1, max_size=20))
def test_the_clock_follows_any_uneven_times(start, gaps):
    clock = Clock()
    clock.advance(start)
    first = clock.now
    for time in (start + np.cumsum(gaps)).tolist():
        clock.advance(time)
        clock.note_step(1.0)
    assert clock.now - first == pytest.approx(sum(gaps), abs=1e-5)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(x=st.floats(0, 640), y=st.floats(0, 480), height=st.floats(60, 400), aspect=st.floats(0.2, 0.5))
def test_a_cut_box_of_someone_known_is_completed_to_their_body(x, y, height, aspect):
    body = np.array([[x, y, height, aspect * height]])
    whole = x - body[0, 3] / 2, y - height / 2, body[0, 3], height
    boxes = Boxes(np.array([clip_box(whole, (480, 640))]), np.array([False]), (480, 640))
    np.testing.assert_allclose(boxes.complete(np.array([0]), expected=body), body, atol=1e-6)


@pytest.mark.parametrize("hint", ["pixels", "foreground", "detections"])
def test_no_one_is_found_or_labelled_in_the_ignored_area(crossing, hint):
    ignore = np.zeros(SIZE, np.uint8)
    ignore[:, 150:] = 255
    segmenter, counts = PeopleSegmenter(ignore=ignore, fps=15, device="cpu"), []
    ignore[:] = 0  # the segmenter has its own copy
    for frame in crossing:
        hints = {"foreground": frame.parts, "detections": visible_boxes(frame)}
        result = segmenter.process(frame.image, **{name: hints[name] for name in hints.keys() & {hint}})
        assert not result.identities[:, 150:].any() and not result.parts[:, 150:].any()
        assert all(person.box[0] + person.box[2] / 2 < 156 for person in result.people)
        counts.append(len(result.people))
    assert counts[22] == 1 and counts[52] == 1 and result.parts.any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"detector": "facebook/detr-resnet-50"}, TypeError, "video.Detector"),
        ({"detector_rate": 0}, ValueError, "detector_rate"),
        ({"fps": math.nan}, ValueError, "fps"),
        ({"fps": "25"}, TypeError, "fps"),
        ({"ignore": np.ones((20, 30))}, ValueError, "whole frame"),
        ({"ignore": BLANK}, ValueError, r"\(height, width\)"),
        ({"ignore": np.full((20, 30), 0.3)}, ValueError, "threshold it"),
        ({"ignore": np.zeros((30, 20))}, ValueError, "ignore must have the frame's"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        PeopleSegmenter(**options).process(BLANK)


@pytest.mark.parametrize(
    ("time", "message"), [(1.0, "may not run back"), (math.inf, "time must"), (1.8e12, "time must")]
)
def test_a_bad_time_is_refused_and_does_no_harm(time, message):
    segmenter = PeopleSegmenter(device="cpu")
    segmenter.process(BLANK, time=2)
    with pytest.raises(ValueError, match=message):
        segmenter.process(BLANK, time=time)
    assert segmenter.process(BLANK, time=2.1).people == ()
