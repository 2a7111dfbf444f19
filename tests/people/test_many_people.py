"""What keeps a thousand boxes affordable must not lose anyone: shortlists, batches and the limits on a pile."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import gpufgt
from gpufgt._layouts import people as layout
from gpufgt.video import PeopleSegmenter, appearance, pairing
from gpufgt.video.appearance import Appearance, learn, likenesses
from gpufgt.video.device_work import REACH, _find_rivals, _take_turns
from gpufgt.video.track import Sighting, Track

quick = settings(max_examples=20, deadline=None, derandomize=True)
SEEDS = st.integers(0, 2**32)


def outfits(rng, count):
    """Windows on people who each have a shirt and trousers of their own, before a grey wall."""
    colors, marks = np.full((count, layout.ROWS, layout.COLUMNS, 3), 200.0), np.zeros((count, 72, 64), np.uint8)
    colors[:, 12:36, 25:39], colors[:, 36:60, 25:39] = np.random.default_rng(0).integers(20, 180, (2, count, 1, 1, 3))
    marks[:, 12:60, 25:39] = layout.FOREGROUND
    return (colors + rng.normal(0, 3, colors.shape)).astype(np.uint8), marks


def learned(colors, marks):
    people = [Appearance() for _ in colors]
    learn(people, colors, marks, 0.3)
    return people


def test_a_person_is_learned_alike_alone_and_in_a_batch():
    colors, marks = outfits(np.random.default_rng(1), 30)
    together, alone = learned(colors, marks), [learned(colors[k : k + 1], marks[k : k + 1])[0] for k in range(30)]
    together[3].girth = alone[3].girth = 1.8  # which widens the columns that the whole batch looks at
    learn(together, colors, marks, 0.3)
    for k, (one, other) in enumerate(zip(alone, together, strict=True)):
        learn([one], colors[k : k + 1], marks[k : k + 1], 0.3)
        assert (one.neck, one.waist, *one.typical) == pytest.approx((other.neck, other.waist, *other.typical))
        np.testing.assert_array_equal(np.vstack(one.densities.samples), np.vstack(other.densities.samples))
    assert np.median([person.waist for person in together]) == pytest.approx(0.5, abs=0.01)


def test_a_shortlist_of_colours_holds_the_same_clothes(monkeypatch):
    rng = np.random.default_rng(2)
    known, newcomers = learned(*outfits(rng, 25)), learned(*outfits(rng, 25))
    full = likenesses(newcomers, known)
    monkeypatch.setattr(appearance, "MOST_COMPARISONS", 1)
    short = likenesses(newcomers, known)
    assert np.isfinite(full).all() and np.all(np.isfinite(short).sum(axis=1) == 2)
    assert short.argmax(axis=1).tolist() == full.argmax(axis=1).tolist() == list(range(25))
    np.testing.assert_allclose(short[np.isfinite(short)], full[np.isfinite(short)], atol=1e-5)


@quick
@given(SEEDS, st.integers(1, 80), st.sampled_from([0, 5, 100, 2000]))
def test_rivals_are_few_and_never_move_together(seed, count, spread):
    rng = np.random.default_rng(seed)
    tracks = [Track(Sighting(*rng.normal(0, spread, 2), rng.uniform(50, 200), 30), None, 0, 0.1) for _ in range(count)]
    x, y, heights = (places := np.array([track.place for track in tracks], np.float32)).T
    reach = heights[:, None] + heights
    near = (abs(x[:, None] - x) < 0.45 * reach) & (abs(y[:, None] - y) < 0.58 * reach) & ~np.eye(count, dtype=bool)
    rivals = _find_rivals(places)
    assert not (rivals & ~near).any()
    np.testing.assert_array_equal(rivals.sum(axis=1), np.minimum(near.sum(axis=1), REACH.most_rivals))
    turns = _take_turns(tracks, rivals)
    assert not any(rivals[np.ix_(turn, turn)].any() for turn in turns)
    steps = [[step for step, turn in enumerate(turns) if person in turn] for person in range(count)]
    assert all(len(own) in (1, 2) for own in steps)
    assert all(steps[person][-1] > steps[rival][0] for person, rival in zip(*rivals.nonzero(), strict=True))


@quick
@given(SEEDS, st.integers(1, 30), st.integers(1, 30), st.floats(0.05, 1))
def test_the_sparse_assignment_is_the_best_to_within_its_steps(seed, rows, columns, density):
    rng = np.random.default_rng(seed)
    gains = rng.random((rows, columns)) * (rng.random((rows, columns)) < density)
    gains[0, 0] = 1
    chosen, best = pairing._assign_sparsely(gains), gains[linear_sum_assignment(gains, maximize=True)].sum()
    assert all(len(set(side)) == len(side) for side in chosen) and np.all(gains[chosen] > 0)
    assert gains[chosen].sum() >= best - rows / 4096


@pytest.mark.parametrize("spread", [0, 1, 1000])
def test_a_shortlist_of_boxes_keeps_the_nearest_and_a_partner_for_all(spread):
    tracks, boxes = np.random.default_rng(3).normal(0, spread, (2, 400, 3))
    kept = pairing.shortlist(np.ones((400, 400), bool), tracks, boxes)
    distances = np.linalg.norm(tracks[:, None] - boxes, axis=2)
    assert kept.sum(axis=1).max() <= 40 and len(pairing.assign(kept * 1.0)[0]) == 400
    np.testing.assert_array_equal(np.where(kept, distances, np.inf).min(axis=1), distances.min(axis=1))


def test_a_pile_keeps_its_identities_and_its_front_is_labelled_on_any_number_of_threads():
    rng, threads = np.random.default_rng(4), gpufgt.get_num_threads()
    frame = np.full((90, 80, 3), 200, np.uint8)
    frame[10:80, 28:52] = rng.normal((150, 40, 40), 3, (70, 24, 3))
    boxes, runs = np.array([28, 10, 24, 70]) + rng.normal(0, 0.5, (100, 4)), []
    try:
        for count in (1, 3):
            gpufgt.set_num_threads(count)
            segmenter = PeopleSegmenter(device="cpu")
            runs.append([segmenter.process(frame, detections=boxes) for _ in range(2)][-1])
    finally:
        gpufgt.set_num_threads(threads)
    assert sorted(person.identity for person in runs[0].people) == list(range(1, 101))
    front = min(runs[0].people, key=lambda person: person.depth)
    assert np.mean(runs[0].identities[15:75, 33:47] == front.identity) > 0.9
    assert runs[0].people == runs[1].people and np.array_equal(runs[0].parts, runs[1].parts)


def test_a_slice_of_the_labels_outlives_later_frames():
    """Label images this large take their memory from those that are no longer held."""
    frame = np.full((400, 400, 3), 200, np.uint8)
    frame[100:300, 160:240] = 150, 40, 40
    segmenter = PeopleSegmenter(device="cpu")
    result = segmenter.process(frame, detections=[(160, 100, 80, 200)])
    held = result.identities[150:250, 190:210], result.parts[150:250, 190:210]
    del result
    for _ in range(3):
        PeopleSegmenter(device="cpu").process(np.roll(frame, 120, axis=1), detections=[(280, 100, 80, 200)])
    assert held[0].all() and held[1].all()
