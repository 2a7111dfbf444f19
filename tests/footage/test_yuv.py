"""An overlay drawn on luma and chroma, against one drawn on RGB."""

import numpy as np
import pytest

pytest.importorskip("av")
pytest.importorskip("cv2")

from gpufgt.video import Person, Segmentation, draw_overlay
from gpufgt.video.files import Footage, VideoWriter
from gpufgt.video.footage.yuv import BT_601, BT_709, layers_of, to_nv12
from gpufgt.video.overlay import draw_on


@pytest.mark.parametrize("source", [BT_601, BT_709])
@pytest.mark.parametrize("standard", [BT_601, BT_709])
def test_drawing_on_the_decoders_planes_looks_like_drawing_on_rgb(tmp_path, source, standard):
    size, color = (120, 250), (200, 60, 30)
    with VideoWriter(tmp_path / "in.mp4", size, 25, standard=source) as writer:
        writer.write(np.full((*size, 3), color, np.uint8))
    (frame,) = Footage(tmp_path / "in.mp4").numbered()
    assert frame.planes.standard == source
    np.testing.assert_allclose(frame.pixels[60, 125], color, atol=5)

    identities, parts = np.zeros(size, np.int32), np.zeros(size, np.uint8)
    for identity, left in ((2, 11), (3, 190)):  # far apart, so that each has a region of their own
        identities[31:111, left : left + 41], parts[31:111, left : left + 41] = identity, identity
    result = Segmentation(identities, parts, (Person(2, (11, 31, 41, 80), (45, 70), 0, 1.0),))
    nv12 = to_nv12(frame.pixels, standard, frame.planes)
    draw_on(layers_of(nv12, standard), result)
    with VideoWriter(tmp_path / "out.mp4", size, 25, standard=standard) as writer:
        writer.write(nv12)
    (written,) = Footage(tmp_path / "out.mp4")
    errors = np.abs(written.astype(int) - draw_overlay(frame.pixels, result))
    assert errors[90, [30, 125, 210]].max() <= 8 and errors.mean() < 6
