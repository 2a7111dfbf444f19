"""Footage between black bars, which keep still whatever the camera does."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt._arrays import to_host
from gpufgt.video import BackgroundModel, PeopleSegmenter
from gpufgt.video.bars import Bars
from gpufgt.video.scene import STREETS, film
from tests.camera.test_camera import PERSON, assert_finds, warped, watch, window


def boxed(picture, top, left, black=0):
    return np.pad(picture, [(top, top), (left, left), (0, 0)][: picture.ndim], constant_values=black)


def bars_of(frame):
    bars = Bars()
    bars.look(frame)
    return bars.thickness


@settings(derandomize=True, deadline=None, max_examples=20)
@given(thickness=st.integers(5, 130), is_upright=st.booleans(), black=st.integers(0, 20))
def test_bars_are_measured_past_subtitles(thickness, is_upright, black):
    frame = boxed(window(), thickness, 0, black)
    frame[-thickness // 2, 40:60] = 255
    if is_upright:
        assert bars_of(frame.transpose(1, 0, 2)) == (0, thickness + 1)
    else:
        assert bars_of(frame) == (thickness + 1, 0)


def test_a_dark_scene_has_no_bars():
    y, x = np.indices(PERSON.shape)
    lamp, band, figure = np.hypot(x - 63.5, y - 47.5) < 40, (y > 10) & (y < 60), np.abs(x - 63.5) < 10
    for is_lit in (lamp, band, figure, x < 0):
        assert bars_of(window() * is_lit[..., None]) == (0, 0)


@pytest.mark.parametrize(("top", "left"), [(20, 0), (0, 150)])
def test_a_camera_that_walks_between_bars_invents_no_one(top, left):
    frames, segmenter = film(replace(STREETS["walking"], people=0), 16, (90, 160)), PeopleSegmenter(fps=15)
    results = [segmenter.process(boxed(frame.image, top, left)) for frame in frames]
    assert not any(result.people for result in results) and results[-1].problem


def test_a_motion_is_in_the_pixels_of_the_whole_frame():
    zoom = np.array([[0.98, 0, 44], [0, 0.98, 40], [0, 0, 1]])
    _, view = watch([boxed(window(), 0, 100), boxed(warped(zoom), 0, 100)])
    np.testing.assert_allclose(view.motion @ (150, 50, 1), (100 + 46 / 0.98, 50 / 0.98), atol=0.2)


def test_people_are_found_and_protected_in_a_pan_between_bars(device, to_device):
    model, person = BackgroundModel(patience=1, device=device), boxed(PERSON, 0, 60)
    for index in range(4):
        frame = to_device(boxed(window(40 + 2 * index, person=index > 0), 0, 60))
        mask = model.apply(frame, protect=to_device(person))
    assert_finds(to_host(mask), person)


def test_the_model_follows_a_cut_to_bars_and_back():
    model, narrow = BackgroundModel(), boxed(window()[:, 30:-30], 0, 30)
    watch([window()] * 3 + [narrow] * 17, model)
    assert model._bars.thickness == (0, 31)
    at_the_edge = np.roll(PERSON, 35, axis=1)
    frames = [window()] * 20 + [np.where(at_the_edge[..., None], np.uint8([20, 40, 220]), window())]
    assert_finds(watch(frames, pickle.loads(pickle.dumps(model)))[-1].mask, at_the_edge)
