"""Pickles of every format open and give the answers that they gave when they were written."""

import copy
import io
import lzma
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import gpufgt
from gpufgt import _stored, color, paper, video
from tests.stored.examples import EXAMPLES, POINTS, PROBES, frames

PUBLIC_CLASSES = {
    (module.__name__, name)
    for module in (gpufgt, color, video, paper)
    for name in module.__all__
    if isinstance(getattr(module, name), type)
}


@cache
def written(number):
    with lzma.open(Path(__file__).with_name(f"format_{number}.xz")) as file:
        return pickle.load(file)


def assert_same(got, want, where="the answer"):
    if isinstance(want, dict):
        assert got.keys() == want.keys(), where
        for key in want:
            assert_same(got[key], want[key], f"{where}[{key!r}]")
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), where
        for index, pair in enumerate(zip(got, want, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    elif np.asarray(want).dtype.kind == "f":
        assert np.asarray(got).dtype == np.asarray(want).dtype, where
        tolerance = 2e-3 if np.asarray(want).dtype == np.float32 else 1e-5
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=where)
    else:
        np.testing.assert_array_equal(got, want, err_msg=where)


def assert_same_people(got, want, are_known):
    """Since format 4, people are placed a little differently, and those who enter together may swap numbers."""
    for (identities, parts, people), (old_identities, old_parts, old_people) in zip(got, want, strict=True):
        assert np.mean(parts != old_parts) < 0.002
        assert not are_known or np.mean(identities != old_identities) < 0.002
        pairs = (sorted(each, key=lambda person: person["depth"]) for each in (people, old_people))
        for person, old in zip(*pairs, strict=True):
            assert person["box"] == pytest.approx(old["box"], abs=1.5)
            assert not are_known or person["identity"] == old["identity"]


class NamingUnpickler(pickle.Unpickler):
    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.names = set()

    def find_class(self, module, name):
        self.names.add((module, name))
        return super().find_class(module, name)


def names_in(data):
    unpickler = NamingUnpickler(data)
    unpickler.load()
    return {(module, name) for module, name in unpickler.names if module.startswith(("gpufgt", "sklearn"))}


def private_leftovers(data):
    """The attributes that were stored under their own names though they are not public."""
    if isinstance(data, dict):
        others = data.get(_stored.ATTRIBUTES, ())
        yield from (name for name in others if _stored.KIND in data or name.startswith("_"))
        data = list(data.values())
    if isinstance(data, list | tuple):
        for item in data:
            yield from private_leftovers(item)


@pytest.mark.parametrize(
    ("number", "name"), [(number, name) for number in range(1, _stored.FORMAT + 1) for name in written(number)]
)
def test_a_stored_object_gives_its_answers(number, name):
    data, answers = written(number)[name]
    again = pickle.dumps(pickle.loads(data))
    assert names_in(again) <= PUBLIC_CLASSES
    assert not list(private_leftovers(pickle.loads(data).__getstate__()))
    for thing in map(pickle.loads, (data, again)):
        got = EXAMPLES[name][1](thing)
        if number >= 4 or not name.startswith("segmenter"):
            assert_same(got, answers)
        elif name == "segmenter at frame 0":  # It had seen nothing, so it is as good as a new one.
            assert_same(got, EXAMPLES[name][1](video.PeopleSegmenter()))
        else:
            assert_same_people(got, answers, are_known=name != "segmenter at frame 15")


@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - {"results of the paper"}))
def test_a_new_pickle_holds_public_classes_and_plain_data(name):
    make, ask = EXAMPLES[name]
    thing = make()
    data, twin = pickle.dumps(thing), copy.deepcopy(thing)
    assert names_in(data) <= PUBLIC_CLASSES
    number, state = thing.__getstate__()
    assert number == _stored.FORMAT and not list(private_leftovers(state))
    answers = ask(thing)
    assert_same(ask(pickle.loads(data)), answers)
    assert_same(ask(twin), answers)


def test_the_newest_format_has_an_example_of_every_public_class():
    assert set().union(*(names_in(data) for data, _ in written(_stored.FORMAT).values())) == PUBLIC_CLASSES
    assert written(_stored.FORMAT).keys() == EXAMPLES.keys()


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_stored, "FORMAT", _stored.FORMAT + 1)
        data = pickle.dumps(gpufgt.KernelDensity())
    with pytest.raises(ValueError, match=r"KernelDensity is in format \d+, from a later gpufgt"):
        pickle.loads(data)


class Labelled(gpufgt.KernelDensity):
    pass


def test_subclasses_and_added_attributes_survive():
    model = Labelled(bandwidth=0.4, metric="minkowski", metric_params={"p": 3}).fit(POINTS)
    model._label, model.notes = "mine", {"kind": [1, 2]}
    model.set_params(metric="euclidean", metric_params=None)  # takes effect only at the next fit
    twin = pickle.loads(pickle.dumps(model))
    assert (type(twin), twin._label, twin.notes) == (Labelled, "mine", {"kind": [1, 2]})
    np.testing.assert_array_equal(twin.score_samples(PROBES), model.score_samples(PROBES))


def test_a_background_that_two_objects_share_stays_shared():
    background = video.BackgroundModel()
    background, segmenter = pickle.loads(pickle.dumps((background, video.PeopleSegmenter(background=background))))
    segmenter.process(frames()[0])
    assert background.apply(frames()[30]).any()  # a model's first mask is empty


@pytest.mark.parametrize("name", ["background", "tracker", "segmenter"])
def test_video_state_returns_to_its_card(hostcuda, name):
    hostcuda.count = 2
    thing = {
        "background": lambda: video.BackgroundModel(device="cuda"),
        "tracker": lambda: video.MeanShiftTracker(frames()[22], (18, 14, 14, 50), device="cuda"),
        "segmenter": lambda: video.PeopleSegmenter(device="cuda"),
    }[name]()
    step = next(step for step in ("apply", "update", "process") if hasattr(thing, step))
    getattr(thing, step)(frames()[22])
    data = pickle.dumps(thing)
    with hostcuda.cupy.cuda.Device(1):
        got = getattr(pickle.loads(data), step)(frames()[24])
    want = getattr(thing, step)(frames()[24])
    assert_same(getattr(got, "identities", got), getattr(want, "identities", want))
