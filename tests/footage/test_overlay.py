"""`draw_overlay`, against plain NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufgt.video import Person, Segmentation, draw_overlay
from gpufgt.video.overlay import _HUES


def marks_of(person, size=(120, 160)):
    """Which pixels are drawn for someone who has no labels."""
    result = Segmentation(np.zeros(size, np.int32), np.zeros(size, np.uint8), (person,))
    return (draw_overlay(np.full((*size, 3), 7, np.uint8), result) != 7).any(axis=2)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 5), st.floats(0, 1), st.sampled_from("CF"))
def test_a_labelled_pixel_is_three_quarters_paint(height, width, run, share, order):
    rng = np.random.default_rng(height * width)
    identities = rng.integers(1, 10**6, (height, width), np.int32).repeat(run, 1)
    parts = rng.integers(1, 4, identities.shape, np.uint8) * (rng.random(identities.shape) < share)
    frame, hues = rng.integers(0, 256, (*parts.shape, 3), np.uint8), _HUES[(identities - 1) % len(_HUES)]
    paint = np.choose(parts[..., None], [frame, (hues + 2 * 255) / 3, hues, hues / 2])
    result = Segmentation(np.asarray(identities, order=order), np.asarray(parts, order=order), ())
    picture = draw_overlay(np.asarray(frame, order=order), result)
    np.testing.assert_allclose(picture, 0.75 * paint + 0.25 * frame, atol=2)
    np.testing.assert_array_equal(picture[parts == 0], frame[parts == 0])


def test_a_box_has_its_outline_its_ticks_and_a_tag_above():
    drawn = marks_of(Person(12, (40, 30, 60, 80), (45, 70), 0, 1.0))
    expected = np.zeros_like(drawn)
    expected[[30, 109], 40:100] = expected[30:110, [40, 99]] = True
    expected[[45, 70], 40:50] = expected[[45, 70], 90:100] = True
    np.testing.assert_array_equal(drawn[30:], expected[30:])
    assert drawn[20:30, 40:55].all() and not drawn[:10].any()


def test_marks_at_an_edge_stay_whole_and_do_not_wrap_around():
    drawn = marks_of(Person(12, (155, 0, 5, 40), (-30, 10), 0, 1.0))
    assert drawn[:10, 145:].all() and not drawn[41:].any() and not drawn[:, :120].any()
    assert marks_of(Person(12345, (0, 0, 3, 2), (0, 1), 0, 1.0), size=(2, 3)).all()
