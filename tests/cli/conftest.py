"""A short clip for `gpufgt segment`."""

import pytest
from PIL import Image

from gpufgt.video.scene import crossing_scene


@pytest.fixture(scope="module")
def scene():
    return list(crossing_scene(40, (101, 181)))[:24]


@pytest.fixture
def folder(scene, tmp_path):
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(scene, 1):
        Image.fromarray(frame.image).save(tmp_path / "frames" / f"{number}.bmp")
    return tmp_path / "frames"
