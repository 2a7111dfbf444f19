"""What `PeopleSegmenter` asks of a GPU in each frame, and what it hands back."""

import numpy as np
import pytest

from gpufgt._arrays import to_host
from gpufgt._layouts import people as layout
from gpufgt.video import PeopleSegmenter
from gpufgt.video.scene import GREEN, RED, Walker, crossing_scene, render

SIZE = (54, 96)


@pytest.fixture(scope="module")
def clip():
    """One person arrives, and another while the first is still young enough to adapt in most frames."""
    walkers = [Walker(RED, 0.7, [(1, 0.2, 0.9), (9, 0.45, 0.9)]), Walker(GREEN, 0.6, [(3, 0.85, 0.8), (9, 0.7, 0.8)])]
    return list(render(walkers, 8, SIZE))


def boxes_in(frame):
    bodies = (np.nonzero(frame.identities == number) for number in (1, 2))
    return [(x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1) for y, x in bodies if len(x)]


def color_launches(card):
    return sum(name == "people_evaluate" for name in card.launched)


@pytest.mark.parametrize("on_card", [False, True], ids=["host frames", "card frames"])
@pytest.mark.parametrize("hint", ["none", "foreground", "detections"])
def test_every_frame_has_two_waits_at_most_and_matches_the_cpu(hostcuda, clip, hint, on_card):
    segmenter, on_cpu = PeopleSegmenter(device="cuda"), PeopleSegmenter(device="cpu")
    results, wanted, known = [], [], 0
    for frame in clip:
        hints = {"none": {}, "foreground": {"foreground": frame.parts}, "detections": {"detections": boxes_in(frame)}}
        image = hostcuda.cupy.asarray(frame.image) if on_card else frame.image
        hostcuda.reset_counters()
        results.append(segmenter.process(image, **hints[hint]))
        assert hostcuda.waits <= 2
        # Newcomers have no models until the others have been placed.
        assert color_launches(hostcuda) == (known > 0) + (len(results[-1].people) > known)
        known = len(results[-1].people)
        wanted.append(on_cpu.process(frame.image, **hints[hint]))
    assert known == 2
    for result, expected in zip(results, wanted, strict=True):  # Later frames have left these alone.
        assert isinstance(result.identities, hostcuda.cupy.ndarray if on_card else np.ndarray)
        assert (result.identities.dtype, result.parts.dtype) == (np.int32, np.uint8)
        assert np.mean(to_host(result.identities) != expected.identities) < 0.004
        assert np.mean(to_host(result.parts) != expected.parts) < 0.004


def test_a_frame_goes_up_once_and_only_masks_and_summaries_come_back(hostcuda):
    crossing, pixels = list(crossing_scene(60, (135, 240))), 135 * 240
    segmenter = PeopleSegmenter(device="cuda")
    for frame in crossing[:2] + crossing[24:36:2]:
        segmenter.process(frame.image)
    hostcuda.reset_counters()
    result = segmenter.process(crossing[36].image)
    assert len(result.people) == 2 and min(person.visibility for person in result.people) < 0.5

    names = [name.partition("<")[0] for name in hostcuda.launched]
    ours = [name for name in names if name.startswith(("people", "arrangement"))]
    # Two people take turns and the first moves again, and every colour model is evaluated in one launch.
    assert ours == ["people_sample", "people_evaluate", *["arrangement_search"] * 3, "people_claim", "people_label"]
    # The background takes nine of the launches. Following the camera takes two, and one of the waits.
    assert hostcuda.launches <= 23 and hostcuda.array_operations <= 12 and hostcuda.waits == 3
    models = 2 * layout.DENSITIES * layout.SAMPLES * 4 * 4
    assert 3 * pixels < hostcuda.bytes_to_device < 3 * pixels + models + 1000
    # The two label images, the mask, two thinned planes (at this size, as large),
    # a place for each person, and the sums that tell the camera's motion.
    assert 0 < hostcuda.bytes_to_host - (2 * pixels + pixels + 2 * pixels + 2 * 4 * layout.PLACE_SIZE) < 2000


def test_a_crowd_takes_one_colour_launch_whose_work_is_linear(hostcuda):
    frame = np.random.default_rng(0).integers(0, 256, (24, 400, 3), np.uint8)
    hostcuda.finds_races, works = False, {}
    for count in (2, 18):
        segmenter, boxes = PeopleSegmenter(device="cuda"), [(22 * k + 4, 2, 8, 20) for k in range(count)]
        assert len(segmenter.process(frame, detections=boxes).people) == count
        with hostcuda.counting() as counted:
            segmenter.process(frame, detections=boxes)
        (works[count],) = (work for work in counted if work.name == "people_evaluate")
    assert works[18].special == pytest.approx(9 * works[2].special, rel=0.01)
    assert works[18].float64 == 0


@pytest.mark.parametrize("bits", [8, 16])
def test_large_identities_reach_the_host(cuda, clip, bits):
    segmenter = PeopleSegmenter(device="cuda")
    segmenter._roster._issued = 2**bits - 2
    result = segmenter.process(clip[4].image, detections=boxes_in(clip[4]))
    assert np.unique(result.identities).tolist() == [0, 2**bits - 1, 2**bits]


def test_a_frame_may_go_up_in_bands_and_results_hold_no_pinned_memory(cuda, clip, monkeypatch):
    monkeypatch.setattr("gpufgt._cuda.people.transfers._BAND_BYTES", 2000)
    image, mask = clip[4].image[:, ::-1, ::-1], clip[4].parts[:, ::-1]
    result, expected = (PeopleSegmenter(device=name).process(image, foreground=mask) for name in ("cuda", "cpu"))
    assert len(result.people) == 2 and np.mean(result.parts != expected.parts) < 0.004
    assert result.identities.flags.owndata and result.parts.flags.owndata
