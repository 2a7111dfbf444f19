"""PeopleSegmenter on rendered scenes, against their true labels."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt._arrays import to_host
from gpufgt.video import BackgroundModel, PeopleSegmenter, draw_overlay
from gpufgt.video.scene import GREEN, RED, Outfit, Walker, crossing_scene, render

SIZE = (135, 240)
YELLOW = Outfit(shirt=(230, 190, 30), trousers=(40, 40, 44))


@pytest.fixture(scope="module")
def crossing():
    return list(crossing_scene(60, SIZE))


def true_boxes(frame):
    """A detector that is exact, but finds only those who stand clear of the others."""
    boxes = []
    for number in range(1, frame.identities.max() + 1):
        rows, columns = np.nonzero(frame.identities == number)
        if len(rows) > 0.12 * SIZE[0] ** 2 / 4:
            boxes.append([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1])
    return boxes


def run(scene, hints=lambda index, frame: {}, **options):
    segmenter = PeopleSegmenter(**{"device": "cpu"} | options)
    return [segmenter.process(frame.image, **hints(index, frame)) for index, frame in enumerate(scene)]


def identities_of(walker, scene, results):
    """The identities under which a walker was mostly labelled, in order and without repeats."""
    found = []
    for frame, result in zip(scene, results, strict=True):
        labels = result.identities[frame.identities == walker]
        if len(labels) > 200 and (most := np.bincount(labels).argmax()) and most not in found[-1:]:
            found.append(most)
    return found


HINTS = {
    "pixels alone": lambda index, frame: {},
    "foreground": lambda index, frame: {"foreground": frame.parts},
    "detections": lambda index, frame: {"detections": true_boxes(frame)},
    "every third detection": lambda index, frame: {} if index % 3 else {"detections": true_boxes(frame)},
    "both": lambda index, frame: {"foreground": frame.parts > 0, "detections": true_boxes(frame)},
}


@pytest.mark.parametrize("hints", HINTS)
def test_two_people_keep_their_identities_and_parts_through_a_crossing(crossing, hints):
    results = run(crossing, HINTS[hints])
    (near,), (far,) = (identities_of(walker, crossing, results) for walker in (1, 2))
    assert {person.identity for result in results for person in result.people} == {near, far} == {1, 2}
    for frame, result in list(zip(crossing, results, strict=True))[26:56]:
        body = frame.parts > 0
        assert np.mean(result.identities[body] == np.take([0, near, far], frame.identities[body])) > 0.88
        assert np.mean(result.parts[body] == frame.parts[body]) > 0.88
        assert np.count_nonzero(result.parts[~body]) < (1 if hints in ("foreground", "both") else 0.25 * body.sum())
        front, back = sorted(result.people, key=lambda person: person.depth)
        assert (front.identity, front.visibility, back.identity) == (near, 1, far)
        rows = np.nonzero(frame.identities == 1)[0]
        left, top, width, height = front.box
        assert (top, top + height) == pytest.approx((rows.min(), rows.max()), abs=0.1 * height)
        assert left < np.nonzero(frame.identities == 1)[1].mean() < left + width
        assert front.separators == pytest.approx(rows.min() + np.ptp(rows) * np.array([0.16, 0.52]), abs=0.06 * height)
    assert min(person.visibility for result in results for person in result.people) < 0.4


@pytest.mark.parametrize("first_in_front", [True, False])
def test_colours_tell_who_is_in_front_when_the_feet_do_not(first_in_front):
    # The renderer paints the lower feet last; a thousandth of the frame is too little to see.
    feet = 0.9 + (0.001 if first_in_front else -0.001)
    walkers = [
        Walker(RED, 0.6, [(0, 0.15, feet), (30, 0.85, feet)]),
        Walker(GREEN, 0.6, [(0, 0.85, 0.9), (30, 0.15, 0.9)]),
    ]
    scene = list(render(walkers, 16, SIZE))
    results = run(scene, HINTS["foreground"])
    nearest = min(results[-1].people, key=lambda person: person.depth)
    assert [nearest.identity] == identities_of(1 if first_in_front else 2, scene, results)


@pytest.mark.parametrize("frames", [24, 160])
def test_people_dressed_alike_are_told_apart_by_motion_at_any_frame_rate(frames):
    walkers = [
        Walker(RED, 0.5, [(0, 0.15, 0.92), (frames, 0.85, 0.92)]),
        Walker(RED, 0.46, [(0, 0.85, 0.84), (frames, 0.15, 0.84)]),
    ]
    scene = list(render(walkers, frames, SIZE))
    results = run(scene, HINTS["foreground"])
    found = [identities_of(walker, scene, results) for walker in (1, 2)]
    assert sorted((labels[0], labels[-1]) for labels in found) == [(1, 1), (2, 2)]


def test_someone_who_comes_back_is_recognised_and_a_stranger_is_not():
    walkers = [
        Walker(RED, 0.6, [(3, -0.1, 0.9), (33, 1.1, 0.9)]),
        Walker(YELLOW, 0.6, [(38, 1.1, 0.9), (68, -0.1, 0.9)]),
        Walker(RED, 0.55, [(72, 1.1, 0.85), (102, -0.1, 0.85)]),
    ]
    scene = list(render(walkers, 90, SIZE))
    results = run(scene)
    assert [identities_of(walker, scene, results) for walker in (1, 2, 3)] == [[1], [2], [1]]
    assert results[36].people == () and not results[36].identities.any()


def test_someone_who_stops_is_kept():
    scene = list(render([Walker(GREEN, 0.6, [(3, -0.1, 0.9), (20, 0.5, 0.9), (100, 0.5, 0.9)])], 100, SIZE))
    assert all([person.identity for person in result.people] == [1] for result in run(scene)[15:])


def test_someone_who_enters_head_first_becomes_one_whole_person():
    scene = list(render([Walker(RED, 0.6, [(3, 0.4, 1.65), (60, 0.6, 0.8)])], 60, SIZE))
    (person,) = run(scene)[-1].people
    assert person.box[3] == pytest.approx(0.6 * SIZE[0], rel=0.1)


def test_a_detection_in_the_first_frame_is_labelled_without_any_background(crossing):
    frame = crossing[25]
    result = PeopleSegmenter(device="cpu").process(frame.image, detections=true_boxes(frame))
    assert len(result.people) == 2
    assert np.count_nonzero((result.parts > 0) != (frame.parts > 0)) < 0.4 * np.count_nonzero(frame.parts)


def test_scores_count_only_by_rank(crossing):
    def scored(scale, shift):
        def hints(index, frame):
            return {"detections": [[*box, scale * (index % 5 + n) + shift] for n, box in enumerate(true_boxes(frame))]}

        return [result.people for result in run(crossing[10:30], hints)]

    assert scored(0.125, 0) == scored(16, -50)


def test_results_repeat_and_survive_edits_and_pickling(crossing):
    expected, segmenter = run(crossing[:30]), PeopleSegmenter(device="cpu")
    for frame, wanted in zip(crossing, expected, strict=False):
        image = frame.image.copy()
        result = segmenter.process(image)
        np.testing.assert_array_equal(image, frame.image)
        np.testing.assert_array_equal(result.identities, wanted.identities)
        assert result.people == wanted.people
        image[:], result.identities[:], result.parts[:] = 0, 5, 1
        segmenter = pickle.loads(pickle.dumps(segmenter))
    assert len(result.people) == 2


def test_the_background_model_can_be_chosen(crossing):
    primed = BackgroundModel(device="cpu")
    primed.apply(crossing[0].image)
    assert len(run(crossing[24:27], background=primed)[-1].people) == 2


def test_the_place_that_someone_leaves_is_not_taken_for_a_person():
    scene = list(render([Walker(RED, 0.6, [(0, 0.2, 0.9), (20, 0.9, 0.9)])], 20, SIZE))
    assert {person.identity for result in run(scene) for person in result.people} == {1}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    kind=st.sampled_from(["uint8", "float", "grey", "strided"]),
    boxes=st.none() | st.lists(st.tuples(*[st.floats(-40, 80)] * 2, *[st.integers(0, 150)] * 2), max_size=5),
    density=st.sampled_from([None, 0, 0.3, 1]),
)
def test_any_input_gives_labels_that_agree_with_the_people(size, kind, boxes, density):
    rng, segmenter = np.random.default_rng(0), PeopleSegmenter(device="cpu")
    for _ in range(6):
        frame = rng.integers(0, 256, (*size, 3), np.uint8)
        frame = {"uint8": frame, "float": frame / 255, "grey": frame[..., 0], "strided": frame[::-1, :, ::-1]}[kind]
        foreground = None if density is None else rng.random(size) < density
        result = segmenter.process(frame, foreground=foreground, detections=boxes)
        assert (result.identities.shape, result.identities.dtype, result.parts.dtype) == (size, np.int32, np.uint8)
        assert np.array_equal(result.identities > 0, result.parts > 0) and result.parts.max() <= 3
        assert set(np.unique(result.identities)) <= {0, *(person.identity for person in result.people)}
        assert sorted(person.depth for person in result.people) == list(range(len(result.people)))
        assert all(np.isfinite([*person.box, *person.separators]).all() for person in result.people)
        assert foreground is None or not result.parts[~foreground].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frame": np.zeros((20, 31, 3), np.uint8)}, "earlier frames had"),
        ({"frame": np.full((20, 30, 3), 200.0)}, "0..1"),
        ({"foreground": np.zeros((30, 20), bool)}, "foreground must have"),
        ({"foreground": np.full((20, 30), 0.01)}, "threshold it"),
        ({"detections": [[1, 2, 3]]}, "rows of"),
        ({"detections": [[1, 2, 3, 9], [1, np.nan, 3, 9]]}, "row 1"),
        ({"detections": [[1, 2, -3, 9]]}, "negative"),
        ({"detections": [[0.1, 0.2, 0.3, 0.4]]}, "in pixels"),
        ({"detections": np.ones((1001, 4))}, "limit"),
    ],
)
def test_bad_input_is_refused_and_does_no_harm(arguments, message):
    segmenter, frame = PeopleSegmenter(device="cpu"), np.zeros((20, 30, 3), np.uint8)
    segmenter.process(frame)
    with pytest.raises(ValueError, match=message):
        segmenter.process(**{"frame": frame} | arguments)
    assert segmenter.process(frame).people == ()


def test_the_overlay_tints_people_and_leaves_the_frame_alone(crossing):
    frame, result = crossing[25].image, run(crossing[25:26], HINTS["foreground"])[0]
    before, picture = frame.copy(), draw_overlay(frame, result)
    np.testing.assert_array_equal(frame, before)
    changed = (picture != frame).any(axis=2)
    assert changed[result.parts > 0].all() and changed.mean() < 0.2


def short_clip(crossing):
    """The empty street, and then every other frame of the approach and the crossing."""
    return crossing[:2] + crossing[24:44:2]


@pytest.mark.parametrize("hints", ["pixels alone", "detections"])
def test_a_clip_on_the_gpu_matches_the_cpu(cuda, crossing, hints):
    clip, segmenter = short_clip(crossing), PeopleSegmenter()
    for index, (frame, expected) in enumerate(zip(clip, run(clip, HINTS[hints]), strict=True)):
        result = segmenter.process(cuda.asarray(frame.image), **HINTS[hints](index, frame))
        assert isinstance(result.identities, cuda.ndarray)
        assert np.mean(to_host(result.identities) != expected.identities) < 0.004
        assert np.mean(to_host(result.parts) != expected.parts) < 0.004
        for person, wanted in zip(result.people, expected.people, strict=True):
            assert (person.identity, person.depth) == (wanted.identity, wanted.depth)
            assert person.box == pytest.approx(wanted.box, abs=1)
    assert len(result.people) == 2
