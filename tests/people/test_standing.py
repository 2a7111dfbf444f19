"""People who keep still stay in `PeopleSegmenter`'s results, and other still things fade."""

import numpy as np
import pytest

from gpufgt._arrays import to_host
from gpufgt.video import BackgroundModel, PeopleSegmenter
from gpufgt.video.scene import GREEN, RED, Walker, render

SIZE = (72, 128)
PATIENCE = 40
WALKS_IN = [(3, -0.1, 0.9), (20, 0.5, 0.9)]
STAYS = Walker(GREEN, 0.7, [*WALKS_IN, (1e6, 0.5, 0.9)])


def impatient(patience=PATIENCE, device="cpu"):
    """A segmenter whose background would take in a still person within the length of a test."""
    background = BackgroundModel(patience=patience, device=device)
    return PeopleSegmenter(background=background, device=device), background


def identities(result):
    return [person.identity for person in result.people]


def share_labelled(result, frame):
    return np.mean(to_host(result.parts)[frame.identities == 1] > 0)


def test_someone_outstays_the_default_patience():
    segmenter = PeopleSegmenter(device="cpu")
    frames = list(render([STAYS], 70, SIZE))
    # Rendering takes longer than segmenting, and once the walker stands, frames differ only in their noise.
    for index, frame in enumerate(frames[:25] + 36 * frames[25:]):
        result = segmenter.process(frame.image)
        assert index < 20 or identities(result) == [1]
    assert share_labelled(result, frame) > 0.9


def test_someone_stays_on_either_device(device):
    segmenter, _ = impatient(12, device)
    for frame in render([STAYS], 56, SIZE):
        result = segmenter.process(frame.image)
    assert identities(result) == [1] and share_labelled(result, frame) > 0.9


@pytest.mark.parametrize(
    "light",
    [
        lambda time: 1 - 0.5 * time,
        lambda time: 0.8 + time * (0.25 * np.linspace(-1, 1, SIZE[1])[:, None] + [0.1, 0, -0.15]),
    ],
    ids=["dusk", "uneven"],
)
def test_someone_stays_while_the_light_changes_and_leaves_no_mark(light):
    walker = Walker(GREEN, 0.7, [*WALKS_IN, (300, 0.5, 0.9), (317, 1.15, 0.9)])
    segmenter, background = impatient()
    for index, frame in enumerate(render([walker], 350, SIZE)):
        image = (frame.image * light(index / 350)).clip(0, 255).astype(np.uint8)
        result = segmenter.process(image)
        if 20 <= index <= 300:
            assert identities(result) == [1] and share_labelled(result, frame) > 0.8
            assert np.count_nonzero(result.parts) < 1.4 * np.count_nonzero(frame.parts)
    assert result.people == () and not background.apply(image).any()


def test_someone_stays_while_another_passes_in_front():
    segmenter, _ = impatient()
    for frame in render([STAYS, Walker(RED, 0.75, [(90, 1.1, 0.96), (125, -0.1, 0.96)])], 220, SIZE):
        result = segmenter.process(frame.image)
    assert identities(result) == [1] and share_labelled(result, frame) > 0.9


def test_a_detector_vouches_for_someone_who_never_walked():
    segmenter, background = impatient()
    for index, frame in enumerate(render([Walker(GREEN, 0.7, [(20, 0.5, 0.9), (1e6, 0.5, 0.9)])], 150, SIZE)):
        rows, columns = np.nonzero(frame.parts)
        boxes = [[columns.min(), rows.min(), np.ptp(columns), np.ptp(rows)]] if len(rows) else []
        result = segmenter.process(frame.image, detections=None if index % 3 else boxes)
    assert identities(result) == [1] and background.apply(frame.image)[frame.parts > 0].mean() > 0.8


@pytest.mark.parametrize("frames_to_leave", [12, 100])
def test_someone_in_the_first_frame_leaves_nothing_behind(frames_to_leave):
    walker = Walker(RED, 0.7, [(0, 0.3, 0.9), (30, 0.3, 0.9), (30 + frames_to_leave, 1.15, 0.9)])
    segmenter, background = impatient(1500)
    for frame in render([walker], frames_to_leave + 60, SIZE):
        result = segmenter.process(frame.image)
    assert result.people == () and not background.apply(frame.image).any()


@pytest.mark.parametrize(("width", "height", "speed"), [(14, 40, 3), (30, 30, 3), (70, 30, 3), (14, 40, 1000)])
def test_a_parked_thing_fades_with_any_track_that_it_had(width, height, speed):
    paint = np.random.default_rng(0).integers(-20, 20, (height, width, 1)) + np.array([30, 50, 160])
    (segmenter, background), was_tracked = impatient(), False
    for index, frame in enumerate(render([], 140, SIZE)):
        right = min(speed * index, 30 + width)
        frame.image[66 - height : 66, max(right - width, 0) : right] = paint[:, max(width - right, 0) :]
        result = segmenter.process(frame.image)
        was_tracked |= bool(result.people)
    assert was_tracked == (speed < width)  # what was never seen to move is never a person
    assert result.people == () and not background.apply(frame.image).any()
