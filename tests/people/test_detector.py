"""`video.Detector`, on tiny models with random weights and on the default model."""

import json
import logging
import pickle
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.datasets import load_sample_image

from gpufgt.video import Detector, PeopleSegmenter, pretrained
from gpufgt.video.detector import RULES, windows_over, without_duplicates
from tests.people.tiny_models import save_model

FRAME = load_sample_image("china.jpg")[:384:2, :576:2]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder of the tiny model of a kind."""
    root = tmp_path_factory.mktemp("models")
    return lambda kind: root / kind if (root / kind).exists() else save_model(kind, root / kind)


@pytest.fixture(scope="module")
def detector(saved):
    return Detector(saved("detr"), threshold=0, device="cpu")


@pytest.fixture
def folder(saved, tmp_path):
    """A model that a test may spoil."""
    return shutil.copytree(saved("detr"), tmp_path / "model")


@pytest.fixture
def hub(monkeypatch, tmp_path, folder):
    """Stands in for the hub, which has only "maker/model". Returns the list of files downloaded."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    cache, downloaded = tmp_path / "cache", []

    def snapshot_download(name, *, allow_patterns, local_files_only=False):
        if local_files_only and not cache.exists():
            raise LocalEntryNotFoundError("not in the cache")
        if not local_files_only:
            if name != "maker/model":
                raise RuntimeError("404 Client Error.\nRepository Not Found")
            cache.mkdir(exist_ok=True)
            for pattern in allow_patterns:
                downloaded.extend(Path(shutil.copy(file, cache)).name for file in folder.glob(pattern))
        return str(cache)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    return downloaded


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def intersection_over_union(box, other):
    shared = np.maximum(np.minimum(box[:2] + box[2:4], other[:2] + other[2:4]) - np.maximum(box[:2], other[:2]), 0)
    return shared.prod() / (box[2:4].prod() + other[2:4].prod() - shared.prod())


@pytest.mark.parametrize("kind", ["detr", "rt_detr_v2", "yolos"])
def test_boxes_and_scores_are_those_of_transformers(saved, kind, monkeypatch):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    processor = AutoImageProcessor.from_pretrained(saved(kind))
    model = AutoModelForObjectDetection.from_pretrained(saved(kind))
    with torch.no_grad():
        output = model(**processor(FRAME, return_tensors="pt"))
    (answer,) = processor.post_process_object_detection(output, 0, [FRAME.shape[:2]])
    people = answer["labels"] == model.config.label2id["Person"]
    corners = answer["boxes"][people].numpy().clip(0, np.tile(FRAME.shape[1::-1], 2))
    want = np.column_stack([corners[:, :2], corners[:, 2:] - corners[:, :2], answer["scores"][people]])
    want = want[(want[:, 2:4] >= 1).all(axis=1)]

    monkeypatch.setattr("gpufgt.video.detector.without_duplicates", lambda rows: rows)
    got = Detector(saved(kind), threshold=0)(FRAME)
    assert len(want) >= 2
    for row in want:  # Pillow rounds the scaled picture to bytes
        assert (np.abs(got - row) < (1, 1, 1, 1, 0.01)).all(axis=1).any()


def test_the_default_model_finds_the_person_in_a_photograph():
    """It is downloaded once. The photograph is Matplotlib's, of Grace Hopper."""
    from matplotlib import cbook
    from PIL import Image

    try:
        detector = Detector(size=224)
    except OSError as error:
        if "could not be fetched" not in str(error):
            raise
        pytest.skip(str(error))
    frame = FRAME.copy()
    assert detector(frame).shape == (0, 5)
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        frame[42:, 140:268] = Image.open(file).resize((128, 150))
    (row,) = detector(frame)
    assert intersection_over_union(row, np.array([140, 42, 128, 150])) > 0.7


@pytest.mark.parametrize(("kind", "threshold"), [("detr", 0.9), ("rt_detr_v2", 0.5)])
def test_the_threshold_suits_the_kind_of_score(saved, kind, threshold, monkeypatch):
    detector, scores = Detector(saved(kind)), [0.91, 0.89, 0.51, 0.49]
    rows = np.array([(20 * index, 0, 10, 30, score) for index, score in enumerate(scores)])
    guess = detector._network.guess
    monkeypatch.setattr(detector._network, "guess", lambda *arguments: (rows, guess(*arguments)[1]))
    assert detector(FRAME)[:, 4].tolist() == [score for score in scores if score > threshold]


def test_every_kind_of_frame_gives_the_same_boxes(detector):
    want = detector(FRAME)
    backwards = FRAME[::-1, :, ::-1].copy()[::-1, :, ::-1]
    for frame in (FRAME / 255, FRAME.astype(np.uint16) * 257, torch.tensor(FRAME), jnp.asarray(FRAME), backwards):
        np.testing.assert_array_equal(detector(frame), want)
    np.testing.assert_array_equal(detector(FRAME[..., 0]), detector(FRAME[..., [0, 0, 0]]))
    with pytest.raises(ValueError, match="RGB"):
        detector(FRAME.transpose(2, 0, 1))


def test_a_frame_on_a_card_gives_the_same_boxes(saved, detector, cuda):
    got = Detector(saved("detr"), threshold=0)(cuda.asarray(FRAME))
    np.testing.assert_allclose(got, detector(FRAME), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("size", [(1, 1), (300, 170), (900, 3), (2, 900), (40, 700)])
def test_boxes_lie_within_a_frame_of_any_shape(detector, size):
    rows = detector(np.random.default_rng(0).random(size))
    assert rows.shape[1] == 5 and (len(rows) or min(size) < 4)
    assert (rows[:, :2] >= 0).all() and (rows[:, :2] + rows[:, 2:4] <= np.add(size[::-1], 1e-9)).all()
    assert (np.diff(rows[:, 4]) <= 0).all()


def test_each_person_in_a_panorama_is_found_once_and_whole(saved, monkeypatch):
    def bright_things(view, shape):
        assert shape[1] <= RULES.longest * shape[0]
        things = ndimage.find_objects(ndimage.label(view[..., 0])[0])
        return np.array([(x.start, y.start, x.stop - x.start, y.stop - y.start, 1.0) for y, x in things]), True

    detector = Detector(saved("detr"))
    monkeypatch.setattr(detector._network, "guess", bright_things)
    frame, lefts = np.zeros((100, 1000), np.uint8), range(0, 970, 37)
    for left in lefts:
        frame[10:90, left : left + 30] = 255
    assert sorted(detector(frame).tolist()) == [[left, 10, 30, 80, 1] for left in lefts]


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 3000), st.integers(1, 16000))
def test_windows_answer_for_every_column(height, width):
    windows = windows_over(height, width, least_width=608)
    assert (windows[0].start, windows[-1].stop) == (0, width) and len(windows) <= 1 + width / 400
    assert windows[0].first_centre < 0 and windows[-1].last_centre > width
    for one, other in pairwise(windows):
        assert other.start < other.first_centre < one.last_centre < one.stop


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 20), st.integers(0, 1000))
def test_only_duplicates_are_dropped(count, seed):
    rows = np.random.default_rng(seed).uniform((0, 0, 10, 20, 0), (10, 10, 20, 30, 1), (count, 5))
    want = []
    for row in sorted(rows, key=lambda row: -row[4]):
        if all(intersection_over_union(row, other) <= RULES.same_person for other in want):
            want.append(row)
    np.testing.assert_array_equal(without_duplicates(rows), np.reshape(want, (-1, 5)))


def test_a_pickle_holds_the_settings_and_opens_without_the_model(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    detector = Detector("model", threshold=0.1, size=64)
    data = pickle.dumps(detector)
    assert len(data) < 500
    monkeypatch.chdir(folder)
    np.testing.assert_array_equal(pickle.loads(data)(FRAME), detector(FRAME))
    pickle.loads(pickle.dumps(PeopleSegmenter(detector=detector))).process(FRAME)

    shutil.move(folder, folder.with_name("moved"))
    opened = pickle.loads(data)
    with pytest.raises(FileNotFoundError, match=re.escape(str(folder))):
        opened(FRAME)


def test_the_hub_is_asked_only_for_what_the_cache_lacks(hub, folder, detector):
    (folder / "modeling.py").touch()
    Detector("maker/model")
    assert set(hub) == {"config.json", "preprocessor_config.json", "model.safetensors"}
    hub.clear()
    np.testing.assert_array_equal(Detector("maker/model", threshold=0, device="cpu")(FRAME), detector(FRAME))
    assert not hub


def test_a_name_that_the_hub_lacks_gets_one_line(hub):
    with pytest.raises(OSError, match=r"^maker/modle is not a folder, and could not be fetched .* Not Found$"):
        Detector("maker/modle")


@pytest.mark.parametrize("name", ["modle", "./maker/model", "model/detr", "a/b/c", "", Path("maker/model")])
def test_a_mistyped_folder_is_not_looked_for_on_the_hub(hub, folder, monkeypatch, name):
    monkeypatch.chdir(folder.parent)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        Detector(name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "resnet"}, "not an object detector"),
        ({"id2label": {"0": "table", "1": "figure"}}, "no class for people; it finds table, figure"),
        ({"model_type": "homemade", "auto_map": {"AutoConfig": "homemade.Config"}}, "cannot be loaded"),
    ],
)
def test_the_wrong_model_is_refused_before_its_weights_are_fetched(hub, folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(ValueError, match=message):
        Detector("maker/model")
    assert "model.safetensors" not in hub


@pytest.mark.parametrize("changes", [{"decoder_layers": 3}, {"num_queries": 7}])
def test_no_weight_is_left_random(folder, changes):
    edit_config(folder, **changes)
    with pytest.raises(ValueError, match=r"lacks \d+ of the weights"):
        Detector(folder)


def test_only_safetensors_are_read(folder, detector):
    edit_config(folder, transformers_weights="adapter_model.bin", attn_implementation="maker/kernel")
    np.testing.assert_array_equal(Detector(folder, threshold=0, device="cpu")(FRAME), detector(FRAME))
    weights = folder / "model.safetensors"
    with pytest.raises(NotADirectoryError, match="is a file"):
        Detector(weights)
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(ValueError, match="cannot be loaded"):
        Detector(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors"):
        Detector(folder)


@pytest.mark.parametrize(
    "bad", [{"threshold": 95}, {"threshold": np.nan}, {"size": 0}, {"size": (8, 8)}, {"device": 0}]
)
def test_bad_arguments_are_named(saved, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        Detector(saved("detr"), **bad)


def test_what_cannot_be_done_is_refused(saved, monkeypatch):
    with pytest.raises(ValueError, match="leave size out"):
        Detector(saved("rt_detr_v2"), size=320)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="finds no GPU"):
        Detector(saved("detr"), device="cuda")


def test_a_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"needs transformers.*\.\[detect\]"):
        Detector(folder)


def test_an_old_transformers_is_named(folder, monkeypatch):
    monkeypatch.setattr(pretrained, "version", lambda library: "4.57.6")
    with pytest.raises(ImportError, match=r"newer than 4\.57\.6.*\.\[detect\]"):
        Detector(folder)


def test_a_torchvision_of_another_build_is_named(folder, monkeypatch):
    (folder / "torchvision.py").write_text("raise RuntimeError('operator torchvision::nms does not exist')")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "torchvision", raising=False)
    with pytest.raises(ImportError, match=r"torchvision does not work beside torch .* uninstall"):
        pretrained.require_libraries()


def test_loading_is_silent_and_leaves_the_logging_as_it_was(folder, capfd, caplog, monkeypatch):
    edit_config(folder, encoder_layers=0)  # transformers reports the weights left over
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    caplog.set_level(logging.INFO, "transformers")
    capfd.readouterr()
    Detector(folder)(FRAME)
    assert capfd.readouterr() == ("", "") and not caplog.records
    assert logging.getLogger("transformers").level == logging.INFO


def test_nothing_is_imported_until_asked_for():
    script = "import sys; from gpufgt.video import Detector; print({'torch', 'transformers'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
