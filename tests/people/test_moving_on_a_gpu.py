"""`PeopleSegmenter` on a GPU beside the CPU: under a camera that moves, with a detector, and with an ignored area."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from gpufgt._arrays import card_of, to_host
from gpufgt._devices import Device
from gpufgt._layouts.people import Trust
from gpufgt.video import BackgroundModel, PeopleSegmenter
from gpufgt.video.background import _TUNING
from gpufgt.video.device_work import DeviceWork
from gpufgt.video.scene import GREEN, RED, STREETS, Walker, film, render
from gpufgt.video.stirring import CHANGE
from tests.camera.test_camera import texture

SIZE = HEIGHT, WIDTH = 91, 161
FPS = 15
PAN = [(2 * index, 4) for index in range(7)]
WOBBLE = [(4, 4), (6, 3), (3, 5), (5, 7), (8, 4), (4, 2), (2, 5)]


def shoot(corners):
    """Two people who arrive before a wall, through a window at each of these (left, top) corners; and their boxes."""
    walkers = [Walker(RED, 0.6, [(1, 0.25, 0.8), (9, 0.4, 0.8)]), Walker(GREEN, 0.55, [(1, 0.75, 0.8), (9, 0.65, 0.8)])]
    wall, clip = texture(HEIGHT + 8, WIDTH + 20), []
    for frame, (left, top) in zip(render(walkers, len(corners), wall.shape[:2]), corners, strict=True):
        image = np.where(frame.identities[..., None] > 0, frame.image, wall)
        boxes = [np.subtract(box, (left, top, 0, 0)) for box in frame.boxes.values()]
        clip.append((image[top : top + HEIGHT, left : left + WIDTH], boxes))
    return clip


def assert_alike(result, expected):
    assert result.problem == expected.problem
    assert [person.identity for person in result.people] == [person.identity for person in expected.people]
    assert np.mean(to_host(result.identities) != expected.identities) < 0.004
    assert np.mean(to_host(result.parts) != expected.parts) < 0.004


@pytest.mark.parametrize(("corners", "on_card"), [(WOBBLE, False), (PAN, True)], ids=["wobble", "pan"])
def test_a_moving_camera_is_followed_and_pickled_on_the_way(cuda, corners, on_card):
    segmenter, on_cpu = (PeopleSegmenter(fps=FPS, device=name) for name in ("cuda", "cpu"))
    for index, (image, _) in enumerate(shoot(corners)):
        if index == 4:
            assert segmenter._background._canvas is not None
            segmenter = pickle.loads(pickle.dumps(segmenter))
        result = segmenter.process((cuda.asarray(image) if on_card else image)[:, ::-1])
        assert_alike(result, on_cpu.process(image[:, ::-1]))
    assert len(result.people) == 2


def test_a_detector_carries_a_camera_that_walks(cuda):
    calls = []

    def detect(image):
        calls.append(card_of(image))
        boxes = np.array(list(frame.boxes.values()), float)
        return boxes if card_of(image) is None else cuda.asarray(boxes)

    segmenter, on_cpu = (PeopleSegmenter(detector=detect, detector_rate=5, fps=FPS) for _ in range(2))
    for frame in film(replace(STREETS["walking"], people=8), 12, (73, 115)):
        result = segmenter.process(cuda.asarray(frame.image))
        assert_alike(result, on_cpu.process(frame.image))
    assert calls == [0, None] * 4
    assert result.people and not segmenter._background.is_modelled


@pytest.mark.parametrize(
    ("ignore_on_card", "frames_on_card", "hint"),
    [(False, False, "foreground"), (False, True, "detections"), (True, False, "detections"), (True, True, "none")],
)
def test_an_ignored_area_may_lie_on_either_device(cuda, ignore_on_card, frames_on_card, hint):
    ignore = np.zeros(SIZE, np.uint8, order="F")
    ignore[:, 95:] = ignore[44:48] = 255  # one person, and the other's belt
    segmenter = PeopleSegmenter(ignore=cuda.asarray(ignore) if ignore_on_card else ignore, fps=FPS, device="cuda")
    on_cpu, clip = PeopleSegmenter(ignore=ignore, fps=FPS, device="cpu"), shoot([(4, 4)] * 5)
    for image, boxes in clip:
        hints = {"foreground": (image != clip[0][0]).any(axis=2), "detections": boxes}
        hints = {name: value for name, value in hints.items() if name == hint}
        result = segmenter.process(cuda.asarray(image) if frames_on_card else image, **hints)
        assert_alike(result, on_cpu.process(image, **hints))
        assert not to_host(result.parts)[ignore > 0].any()
    assert len(result.people) == 1 and result.parts.any()


def test_frames_that_are_modelled_small(cuda, monkeypatch):
    monkeypatch.setattr("gpufgt.video.background._TUNING", _TUNING._replace(most_pixels=20_000))
    segmenter, on_cpu = (PeopleSegmenter(fps=FPS, device=name) for name in ("cuda", "cpu"))
    for image, _ in shoot(PAN[:5]):
        image = image.repeat(2, axis=0).repeat(2, axis=1)[1:, 1:]
        assert_alike(result := segmenter.process(cuda.asarray(image)), on_cpu.process(image))
    assert segmenter._background._factor == 2 and segmenter._background._canvas and len(result.people) == 2


def test_frames_may_lie_on_a_second_card_and_the_model_on_the_first(hostcuda):
    hostcuda.count, ignore = 2, np.tri(*SIZE, -80, bool)
    model = BackgroundModel(device=Device("cuda", 0))
    segmenter = PeopleSegmenter(background=model, ignore=hostcuda.cupy.asarray(ignore), fps=FPS)
    on_cpu = PeopleSegmenter(ignore=ignore, fps=FPS, device="cpu")
    for index, (image, _) in enumerate(shoot(PAN[:5])):
        segmenter = pickle.loads(pickle.dumps(segmenter)) if index == 3 else segmenter
        assert_alike(result := segmenter.process(Device("cuda", 1).asarray(image)), on_cpu.process(image))
    assert card_of(result.parts) == 1 and result.people


def test_the_places_that_people_have_left_are_cleared_on_the_card_and_no_mask_comes_back(hostcuda, monkeypatch):
    monkeypatch.setattr("gpufgt.video.stirring.CHANGE", CHANGE._replace(rows=30))
    segmenter, on_cpu = (PeopleSegmenter(fps=FPS, device=name) for name in ("cuda", "cpu"))
    (empty, _), (peopled, _) = shoot([(4, 4)] * 2)
    for image in [peopled] + [empty] * 5:
        frame = hostcuda.cupy.asarray(image)
        hostcuda.reset_counters()
        result = segmenter.process(frame)
        copied = hostcuda.bytes_to_host
        assert_alike(result, on_cpu.process(image))
    assert segmenter._stirring._stale.any() and np.array_equal(segmenter._stirring._stale, on_cpu._stirring._stale)
    assert copied < HEIGHT * WIDTH / 2


def test_what_was_requested_arrives_though_no_one_is_left_to_label(hostcuda):
    device, image = Device("cuda"), np.full((4, 4, 3), 7, np.uint8)
    transfers = device.people.start_transfers()
    frame, mask = transfers.send(image), transfers.send(image[..., 0])
    requested = transfers.request(frame)
    DeviceWork(image, frame, mask, Trust(1, 1, 1, 1, 1), device, transfers).deliver([])
    assert np.array_equal(requested, image)
