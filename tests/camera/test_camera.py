"""`BackgroundModel` under a camera that shakes, pans, zooms, is carried along, or only seems to move."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from gpufgt._arrays import to_host
from gpufgt._devices import CPU
from gpufgt.video import BackgroundModel, PeopleSegmenter
from gpufgt.video.camera_maps import corners, nearest_affine, project, translation
from gpufgt.video.scene import STREETS, film

SIZE = HEIGHT, WIDTH = 96, 128
PERSON = np.zeros(SIZE, bool)
PERSON[30:75, 70:86] = True


def texture(height, width, seed=0):
    rng = np.random.default_rng(seed)
    grey = sum(45 * scale * ndimage.gaussian_filter(rng.normal(size=(height, width)), scale) for scale in (1.5, 5))
    return (np.reshape([130, 120, 100], (3, 1, 1)) + grey).clip(0, 255).transpose(1, 2, 0).astype(np.uint8)


WALL = texture(200, 700)


def window(left=40, top=40, person=False):
    frame = WALL[top : top + HEIGHT, left : left + WIDTH].copy()
    frame[PERSON & person] = 20, 40, 220
    return frame


def warped(to_wall):
    y, x = np.indices(SIZE)
    at = project(to_wall, np.dstack([x, y])).transpose(2, 0, 1)[::-1]
    return np.dstack([ndimage.map_coordinates(WALL[..., channel], at, order=1) for channel in range(3)])


def watch(frames, model=None):
    model = model or BackgroundModel()
    return [model._observe(np.ascontiguousarray(frame), CPU) for frame in frames]


def assert_finds(mask, person):
    assert np.count_nonzero(mask != person) <= 0.08 * np.count_nonzero(person)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(right=st.floats(1, 9), down=st.floats(-9, 9), turn=st.floats(-0.02, 0.02), zoom=st.floats(0.98, 1.02))
def test_the_motion_is_measured_past_a_person_and_a_change_of_exposure(right, down, turn, zoom):
    step = np.array([[zoom, -turn, right], [turn, zoom, down], [0, 0, 1]])
    moved = (0.7 * warped(translation(40, 40) @ np.linalg.inv(step))).astype(np.uint8)
    moved[PERSON] = 20, 40, 220
    _, view = watch([window(), moved])
    assert (
        np.abs(project(np.vstack([view.motion, (0, 0, 1)]), corners(SIZE)) - project(step, corners(SIZE))).max() < 0.4
    )
    inside = np.s_[12:-12, 12:-12]  # A new strip is seeded in the light of the frame before.
    assert_finds(view.mask[inside], PERSON[inside])


def test_the_affine_map_is_the_homographys_least_squares_fit():
    matrix, points = np.array([[1, 0.1, 3], [0, 1.1, -2], [2e-4, 1e-4, 1]]), np.argwhere(np.ones((WIDTH, HEIGHT)))
    rows = np.column_stack([points, np.ones(len(points))])
    best = np.linalg.lstsq(rows, project(matrix, points), rcond=None)[0]
    assert np.abs(rows @ (nearest_affine(matrix, SIZE).T - best)).max() < 0.02


@pytest.mark.parametrize("border", ["constant", "nearest", "reflect", "grid-wrap"])
def test_a_shake_is_no_foreground_with_any_border(border):
    shifts = np.random.default_rng(0).integers(-5, 6, (20, 2))
    views = watch(ndimage.shift(window(person=i > 15), (*at, 0), order=0, mode=border) for i, at in enumerate(shifts))
    assert max(view.mask.mean() for view in views[:16]) < 0.002
    assert_finds(views[-1].mask, ndimage.shift(PERSON, shifts[-1], order=0))


def test_a_pan_goes_on_for_several_widths():
    views = watch(window(left, person=left > 500) for left in range(0, 510, 2))
    assert all(view.is_modelled for view in views)
    assert not any(view.mask.any() for view in views[:-4])
    assert_finds(views[-1].mask, PERSON)


def test_a_slow_zoom_and_a_creep_are_followed():
    zoom = (warped(translation(40, 20) @ np.diag([1.004**i, 1.004**i, 1])) for i in range(80))
    creep = (warped(translation(40 + 0.03 * i, 40)) for i in range(80))
    for views in map(watch, (zoom, creep)):
        assert all(view.is_modelled for view in views)
        assert max(view.mask.mean() for view in views) < 0.002


def test_a_creep_is_noticed_though_the_background_keeps_up_with_it():
    views = watch(warped(translation(40 + 0.02 * index, 40)) for index in range(30))
    assert any(view.motion is not None for view in views)


def test_someone_who_stands_outlasts_a_bump_and_the_camera_comes_to_rest():
    stood = window(person=True)
    views = watch([window()] * 20 + [stood] * 5 + [np.roll(stood, 11, axis=1)] * 20)
    np.testing.assert_allclose(views[25].motion, [[1, 0, 11], [0, 1, 0]], atol=0.1)
    assert views[-1].motion is None
    assert_finds(views[-1].mask, np.roll(PERSON, 11, axis=1))


def test_a_cut_starts_a_shaken_background_again():
    frames = [window((40 if index < 20 else 400) + 3 * (index % 2), person=index > 23) for index in range(26)]
    views = watch(frames)
    assert all(view.is_modelled for view in views) and not any(view.mask.any() for view in views[:24])
    assert_finds(views[-1].mask, PERSON)


def test_protected_and_held_people_are_not_learned_while_the_camera_pans():
    for keeps in ("protect", "hold", None):
        model = BackgroundModel(patience=8, interval=1)
        model.apply(window())
        for shift in range(1, 20):
            frame, person = window(40 + shift), np.roll(PERSON, -shift, axis=1)
            frame[person] = 20, 40, 220
            model._hold([(68 - shift, 28, 88 - shift, 77)] if keeps == "hold" else [])
            mask = model.apply(frame, protect=person if keeps == "protect" else None)
        assert mask[person].mean() > 0.95 if keeps else not mask.any()


def crowd(index):
    """Two thirds of the picture go one way, as one."""
    frame = window()
    frame[32:] = window(300 + 2 * index)[32:]
    return frame


def leaves(index):
    y, x = np.indices(SIZE, float)
    sway = 1.2 * np.sin(index / 2 + x / 25 + y / 15) + 0.5 * np.sin(index / 3)
    at = [40 + y, 40 + x + sway * (y < 70)]
    return np.dstack([ndimage.map_coordinates(WALL[..., channel], at, order=1) for channel in range(3)])


def blank_wall(index):
    frame = np.full((*SIZE, 3), 200, np.uint8)
    frame[10:, 20 + index : 55 + index] = window()[10:, :35]
    return frame


def two_before_a_blank_wall(first, second):
    """Each is where they start, and their speed."""

    def shoot(index):
        frame, middle = np.full((SIZE[0], 3 * SIZE[1], 3), 200, np.uint8), SIZE[1]
        for start, speed in (first, second):
            left = middle + round(start * SIZE[1]) + speed * index
            frame[20:30, left + 3 : left + 9], frame[30:80, left : left + 12] = (150, 96, 64), (44, 62, 118)
        return frame[:, middle : 2 * middle]

    return shoot


@pytest.mark.parametrize(
    "shoot",
    [
        pytest.param(two_before_a_blank_wall((0.1, 1), (0.8, -1)), id="two who meet"),
        pytest.param(two_before_a_blank_wall((-0.2, 2), (1.0, -2)), id="two who enter"),
        pytest.param(two_before_a_blank_wall((-0.6, 4), (-0.2, 4)), id="two in step"),
        crowd,
        leaves,
        blank_wall,
        pytest.param(lambda index: window(140 * (index // 5 % 4)), id="cuts"),
        pytest.param(lambda index: window() * np.uint8(index % 3 > 0), id="strobe"),
        pytest.param(lambda index: window() if index < 9 else 255 - window()[..., [1, 1, 1]], id="night mode"),
        pytest.param(lambda index: np.random.default_rng(index).integers(0, 256, (*SIZE, 3), np.uint8), id="noise"),
    ],
)
def test_a_fixed_camera_is_exactly_still(shoot):
    assert all(view.motion is None and view.is_modelled for view in watch(map(shoot, range(30))))


@pytest.mark.parametrize("speed", [13, 45])
def test_a_fast_pan_has_no_background_until_it_stops(speed):
    model, frames = BackgroundModel(), [window(speed * index) for index in range(12)]
    assert model.is_modelled
    views = watch(frames, model)
    assert not model.is_modelled and not any(view.is_modelled or view.mask.any() for view in views[8:])
    views = watch(frames[-1:] * 25 + [window(11 * speed, person=True)], model)
    assert model.is_modelled
    assert_finds(views[-1].mask, PERSON)


@pytest.mark.parametrize("kind", ["wobble", "pan"])
def test_a_rendered_street_is_followed(kind):
    frames = list(film(replace(STREETS[kind], people=0), 24, (90, 160)))
    views = watch(frame.image for frame in frames)
    assert all(view.is_modelled for view in views) and max(view.mask.mean() for view in views[2:]) < 0.015
    for before, after, view in zip(frames[1:], frames[2:], views[2:], strict=False):
        true = project(np.linalg.inv(after.rays) @ before.rays, np.array([80.5, 45.5])) - 0.5
        assert np.abs(view.motion @ (80, 45, 1) - true).max() < 0.25


@pytest.mark.parametrize("order", [1, -1])
def test_a_camera_that_walks_invents_no_one(order):
    frames, segmenter = list(film(replace(STREETS["walking"], people=0), 24, (90, 160))), PeopleSegmenter(fps=15)
    results = [segmenter.process(frame.image) for frame in frames[::order]]
    assert not any(result.people for result in results)
    assert all(result.problem for result in results[8:])


def test_masks_are_held_back_as_soon_as_a_camera_starts_to_walk():
    frames = [frame.image for frame in film(replace(STREETS["walking"], people=0, wobble=0), 16, (90, 160))]
    views = watch(frames[:1] * 20 + frames)
    assert views[19].is_modelled
    assert not any(view.is_modelled or view.mask.any() for view in views[25:])


def test_a_camera_that_turns_before_a_crowd_does_not_seem_to_advance():
    views = watch(frame.image for frame in film(replace(STREETS["crowd"], pan=0.2), 40, (135, 240)))
    assert all(view.is_modelled for view in views)


def test_a_slow_move_sideways_ends_the_background_before_a_post_is_found():
    def shoot(travel):
        y, x = np.indices(SIZE, float)
        nearness = 0.5 + np.maximum(y - 45, 0) / 40
        nearness[25:80][np.abs(x[25:80] + 1.4 * travel - 80) < 8] = 1.4
        at = [40 + y + 60 * (nearness == 1.4), 40 + x + travel * nearness]
        return np.dstack([ndimage.map_coordinates(WALL[..., channel], at, order=1) for channel in range(3)])

    segmenter = PeopleSegmenter(fps=25)
    results = [segmenter.process(shoot(0.15 * max(index - 16, 0))) for index in range(60)]
    assert not any(result.people for result in results)
    assert all(result.problem for result in results[45:])


@pytest.mark.parametrize("has_dashboard", [True, False])
def test_a_picture_that_grows_beyond_a_dashboard_is_travel_and_no_zoom(has_dashboard):
    zooms = (np.diag([0.995**index, 0.995**index, 1]) for index in range(12))
    frames = np.array([warped(translation(104, 70) @ zoom @ translation(-64, -30)) for zoom in zooms])
    if has_dashboard:
        frames[:, -32:] = window(300)[-32:]
    assert all(view.is_modelled != has_dashboard for view in watch(frames)[8:])


def test_someone_who_has_sat_down_at_a_webcam_does_not_move_it():
    frames = np.full((50, *SIZE, 3), 200, np.uint8)
    for index, frame in enumerate(frames[3:]):
        top = max(HEIGHT - 4 - 4 * index, 55)
        frame[top:] = window(40 + 3 * max(index - 42, 0), 4 * min(index + 3, 12))[top:]
    assert all(view.motion is None and view.is_modelled for view in watch(frames))


def test_a_pan_is_followed_behind_a_time_stamp():
    frames = np.array([window(40 + 3 * index) // 2 + 60 for index in range(6)])
    frames[:, -30:] = window()[-30:, :1]  # floorboards, which look still
    frames[:, 2:8, 4:124] = 255 * (WALL[:6, :120, :1] > 130)
    assert all(view.motion is not None for view in watch(frames)[1:])


def test_a_large_frame_is_modelled_small_and_keeps_its_edges():
    frames = np.full((2, 1081, 1921, 3), 120, np.uint8)
    y, x = np.indices(frames.shape[1:3])
    disc = np.hypot(x - 700, y - 1000) < 151
    frames[1, disc] = 220, 30, 30
    model = BackgroundModel()
    mask = [model.apply(frame) for frame in frames][-1]
    assert model._history.samples.shape[::3] == (540, 960)
    assert np.count_nonzero(mask != disc) < 0.003 * disc.sum()


def test_a_pickle_carries_on_exactly():
    frames, model = [window(40 + 2 * index, person=index > 5) for index in range(20)], BackgroundModel()
    watch(frames[:8], model)
    for copied, view in zip(
        watch(frames[8:], pickle.loads(pickle.dumps(model))), watch(frames[8:], model), strict=True
    ):
        assert np.array_equal(copied.mask, view.mask) and np.array_equal(copied.motion, view.motion)


def test_a_gpu_waits_once_a_frame_and_matches_the_cpu(hostcuda):
    model, on_cpu, launched = BackgroundModel(interval=100), BackgroundModel(interval=100), []
    for index, left in enumerate([40] * 3 + [42, 43, 45]):
        frame = window(left, person=index > 1)
        on_card = hostcuda.cupy.asarray(frame)
        hostcuda.reset_counters()
        mask = model.apply(on_card)
        # Bars are looked for at first. A glance does not explain the first motion, and the background is asked too.
        assert hostcuda.waits == [1, 1, 1, 3, 1, 1][index]
        assert hostcuda.bytes_to_host < (12_000 if index == 3 else 6000) and hostcuda.bytes_to_device == 0
        launched.append(set(hostcuda.launched))
        assert np.count_nonzero(to_host(mask) != on_cpu.apply(frame)) <= 3
    assert launched[4] - launched[2] == {"steady", "restore_mask"}


def test_a_gpu_protects_the_same_pixels_as_the_cpu(cuda):
    models = [BackgroundModel(patience=1, device=name) for name in ("cpu", "cuda")]
    for index in range(4):
        frame = window(40 + 2 * index, person=index > 0)
        masks = [model.apply(frame, protect=PERSON) for model in models]
    assert_finds(masks[0], PERSON)
    assert np.count_nonzero(masks[0] != masks[1]) <= 3


def test_a_segmenter_may_use_a_model_on_another_device(cuda):
    segmenter = PeopleSegmenter(background=BackgroundModel(device="cuda"), device="cpu")
    results = [segmenter.process(window(left)) for left in (40, 42)]
    assert isinstance(segmenter._background._history.samples, cuda.ndarray) and not results[-1].parts.any()


def test_a_model_outlives_a_full_card_as_its_history_is_moved(hostcuda):
    model = BackgroundModel(device="cuda")
    model.apply(window())
    hostcuda.memory_limit = hostcuda.used_bytes + 400_000  # less than a second set of samples
    with pytest.raises(MemoryError):
        model.apply(window(43))
    hostcuda.memory_limit = 1 << 30
    assert_finds(model.apply(window(43, person=True)), PERSON)


def test_the_first_frame_is_priced_once(monkeypatch):
    priced = []
    monkeypatch.setattr("gpufgt._devices._gpu_pays", priced.append)
    BackgroundModel().apply(window())
    assert len(priced) == 1
