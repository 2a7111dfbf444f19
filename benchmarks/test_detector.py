"""`Detector` beside transformers' pipeline, with the default model on a 1080p frame. The pipeline needs timm."""

import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image
from sklearn.datasets import load_sample_image

from gpufgt.video import Detector
from gpufgt.video.detector import RULES
from gpufgt.video.pretrained import DEFAULT_MODEL

PERSON = np.array([900, 480, 512, 600])  # left, top, width, height


@pytest.fixture(scope="module")
def picture():
    scene = Image.fromarray(load_sample_image("china.jpg")).resize((1920, 1080))
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        scene.paste(Image.open(file), tuple(PERSON[:2]))
    return scene


def time_finding(benchmark, find):
    """Time `find()`, which returns the centres of the people."""
    benchmark.group = "detector, one 1080p frame"
    assert np.abs(np.subtract(find(), PERSON[:2] + PERSON[2:] / 2)).max(axis=1).min() < 80
    benchmark.pedantic(find, rounds=3)


def test_detector(benchmark, picture):
    detector, frame = Detector(), np.array(picture)
    time_finding(benchmark, lambda: [row[:2] + row[2:4] / 2 for row in detector(frame)])


@pytest.mark.parametrize("size", [800, RULES.size], ids=["its own size", "our size"])
def test_pipeline(benchmark, picture, size):
    pytest.importorskip("timm")
    from transformers import AutoImageProcessor, pipeline

    processor = AutoImageProcessor.from_pretrained(DEFAULT_MODEL, size={"shortest_edge": size, "longest_edge": 1333})
    detect = pipeline("object-detection", DEFAULT_MODEL, image_processor=processor, threshold=RULES.softmax_threshold)

    def find():
        boxes = (found["box"] for found in detect(picture) if found["label"] == "person")
        return [((box["xmin"] + box["xmax"]) / 2, (box["ymin"] + box["ymax"]) / 2) for box in boxes]

    time_finding(benchmark, find)
