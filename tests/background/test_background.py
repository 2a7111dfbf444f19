import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from gpufgt._arrays import to_host
from gpufgt._devices import choose_device
from gpufgt._layouts.background import Rules
from gpufgt.video.background import BackgroundModel

HEIGHT, WIDTH = 50, 70
NOBODY = np.zeros((HEIGHT, WIDTH), bool)


class Room:
    """A textured wall, sensor noise, and a box of a person."""

    def __init__(self, noise=2.0):
        self.rng, self.noise = np.random.default_rng(0), noise
        texture = ndimage.gaussian_filter(self.rng.normal(size=(HEIGHT, WIDTH, 3)), (2, 2, 0))
        self.wall = [130, 120, 100] + 90 * texture

    def frame(self, person=NOBODY, light=1.0):
        picture = np.where(person[..., None], [30, 50, 160], self.wall) * light
        return np.clip(picture + self.rng.normal(0, self.noise, picture.shape), 0, 255).astype(np.uint8)

    def watch(self, model, frames, *arguments, **options):
        """The last mask of so many frames of one scene."""
        return [model.apply(self.frame(*arguments), **options) for _ in range(frames)][-1]


def person_at(left):
    person = NOBODY.copy()
    person[12:42, left : left + 12] = True
    return person


def assert_finds(mask, person):
    assert np.count_nonzero(mask != person) <= 0.05 * np.count_nonzero(person)


@pytest.mark.parametrize("noise", [0, 2, 10])
def test_a_walker_is_found_at_any_noise(device, noise):
    room, model = Room(noise), BackgroundModel(device=device)
    assert not any(model.apply(room.frame()).any() for _ in range(4))
    for left in range(0, 58, 5):
        assert_finds(model.apply(room.frame(person_at(left))), person_at(left))


def test_someone_in_the_first_frame_leaves_no_ghost(device):
    room, model = Room(), BackgroundModel(device=device)
    room.watch(model, 3, person_at(10))
    assert_finds(room.watch(model, 1, person_at(45)), person_at(10) | person_at(45))
    assert_finds(room.watch(model, 8, person_at(45)), person_at(45))


@pytest.mark.parametrize(
    ("wall", "shadow", "found"), [(150, None, True), (150, 0.55, False), ((180, 150, 120), None, False)]
)
def test_dark_clothes_are_no_shadow_in_grey_video(device, wall, shadow, found):
    model, frame = BackgroundModel(shadow=shadow, device=device), np.full((HEIGHT, WIDTH, 3), wall, np.uint8)
    model.apply(frame)
    mask = model.apply((frame * np.where(person_at(20), 0.6, 1)[..., None]).astype(np.uint8))
    assert mask[person_at(20)].mean() > 0.9 if found else not mask.any()


def test_someone_who_stops_stays_while_the_light_changes():
    room, model = Room(), BackgroundModel()
    room.watch(model, 20)
    for light in np.linspace(1, 0.6, 400):
        assert_finds(model.apply(room.frame(person_at(30), light)), person_at(30))
    assert not room.watch(model, 1, NOBODY, 0.6).any()


def test_someone_who_stops_before_a_busy_wall_stays():
    room, model = Room(), BackgroundModel()
    room.wall = room.rng.integers(0, 256, room.wall.shape)
    room.watch(model, 30)
    assert_finds(room.watch(model, 300, person_at(30)), person_at(30))


def test_what_stays_for_good_is_learned_unless_protected(device):
    room, model = Room(), BackgroundModel(patience=8, interval=2, device=device)
    room.watch(model, 2)
    both, tracked = person_at(10) | person_at(45), person_at(45)
    assert_finds(room.watch(model, 7, both, protect=tracked), both)
    assert_finds(room.watch(model, 14, both, protect=tracked.astype(np.int32) * 256), tracked)


@pytest.mark.parametrize("light", [0.4, 1.5, (1.2, 1.0, 0.7)])
def test_a_sudden_change_of_light_is_no_foreground(device, light):
    room, model = Room(), BackgroundModel(device=device)
    room.watch(model, 5)
    assert_finds(room.watch(model, 1, person_at(30), np.array(light)), person_at(30))


def test_a_blown_out_window_is_no_foreground_once_the_exposure_falls(device):
    room, model = Room(), BackgroundModel(device=device)
    room.wall[person_at(10)] = 450, 380, 300
    room.watch(model, 3)
    assert not room.watch(model, 1, NOBODY, 0.5).any()


def test_a_black_start_and_a_cut_are_survived():
    room, model = Room(), BackgroundModel()
    model.apply(np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    for _ in range(2):
        assert not room.watch(model, 30).any()
        assert_finds(room.watch(model, 1, person_at(30)), person_at(30))
        room.wall = room.wall[::-1, ::-1, ::-1]


def test_shadows_are_suppressed_unless_asked_for(device):
    shadow = person_at(45)
    for lightest, expected in ((0.55, person_at(10)), (1, person_at(10) | shadow)):
        room, model = Room(), BackgroundModel(shadow=lightest, device=device)
        room.watch(model, 3)
        assert_finds(room.watch(model, 1, person_at(10), np.where(shadow, 0.65, 1)[..., None]), expected)


def test_a_blinking_sign_is_learned():
    room, model = Room(), BackgroundModel()
    masks = [model.apply(room.frame(person_at(30) if index % 3 == 2 else NOBODY)) for index in range(90)]
    assert masks[2].any()
    assert not np.any(masks[60:])


def test_sensitivity_finds_fainter_changes():
    frames = np.full((2, HEIGHT, WIDTH, 3), 100, np.uint8)
    frames[1, person_at(30), 0] += 10
    for sensitivity, expected in ((1, NOBODY), (2, person_at(30))):
        model = BackgroundModel(sensitivity=sensitivity)
        assert_finds([model.apply(frame) for frame in frames][-1], expected)


def busy_frames(count):
    """Uneven noise, a drifting light, a ghost, a shadow, a blinking sign, someone who stops, and a cut."""
    room = Room(np.linspace(0, 9, WIDTH)[:, None])
    room.wall[-6:] += 115  # about to clip
    for index in range(count):
        light = np.where(person_at(20), 0.7 if index > 8 else 1, 1)[..., None] * (1 + index / 150)
        person = person_at(min(3 * index, 50))
        person[:8, :8] = index % 3 == 1
        if index == 36:
            room.wall = room.wall[::-1, ::-1, ::-1]
        yield room.frame(person, light)


def test_evidence_is_the_kernel_density_of_the_samples(device):
    *earlier, frame = busy_frames(34)
    model, rules = BackgroundModel(interval=100, shadow=1, device=device), Rules()
    for each in earlier:
        model.apply(each)
    model.apply(frame)
    samples, bandwidths, light, evidence = (to_host(array).astype(float) for array in model._history[:4])
    order = (model._newest - np.arange(16)) % 16
    lit = np.minimum(samples[..., :WIDTH].transpose(1, 0, 3, 2) * light[:, None, None, 0], 255)[order] + 4

    def differences(a, b):
        ratio = a.sum(axis=-1, keepdims=True) / b.sum(axis=-1, keepdims=True)
        return np.abs((a - b).mean(axis=-1)), np.linalg.norm(a - ratio * b, axis=-1)

    bandwidths = bandwidths[..., :WIDTH].transpose(1, 0, 2) / 4
    medians = np.median(differences(lit[:-1], lit[1:]), axis=1) / np.reshape([0.954, 1.665], (2, 1, 1))
    medians[medians < rules.least_bandwidth] = 0
    np.testing.assert_allclose(bandwidths[:, 33 % 16 :: 16], medians[:, 33 % 16 :: 16], atol=0.126)

    along, across = np.maximum(bandwidths, max(3, light[order[0], 1].mean() / 0.954))
    clipped = samples[..., :WIDTH].transpose(1, 0, 3, 2)[order] >= 250
    lightness, chroma = differences(frame + 4.0, np.where(clipped, np.maximum(lit, frame + 4.0), lit))
    squares = (lightness / np.maximum(along, 0.03 * (frame.mean(axis=-1) + 4))) ** 2 + (chroma / across) ** 2
    foreground = rules.even_odds / (rules.even_odds + np.exp(-squares / 2).sum(axis=0))
    expected = np.where(squares[0] <= rules.close, 0, np.clip((foreground - 1 / 8) / (6 / 8), 0, 1) * 255)
    assert np.ptp(expected) == 255
    assert np.count_nonzero(np.abs(evidence[:, :WIDTH] - expected) > 1) <= 2  # those on a threshold


def test_the_gpu_keeps_the_same_state_as_the_cpu(cuda):
    models = BackgroundModel(device="cpu"), BackgroundModel(device="cuda")
    for frame in busy_frames(50):
        masks = [model.apply(frame) for model in models]
        assert np.count_nonzero(masks[0] != masks[1]) <= 3
    for name in ("samples", "bandwidths", "light", "evidence", "still", "flicker", "support", "verdicts"):
        on_cpu, on_gpu = (to_host(getattr(model._history, name))[..., :WIDTH] for model in models)
        assert np.mean(np.abs(on_cpu.astype(float) - on_gpu) > 1e-2) <= 0.003, name
    on_cpu, on_gpu = (to_host(model._history.anchors)[models[0]._history.still > 0] for model in models)
    assert np.mean(on_cpu == on_gpu) > 0.98


def test_regions_of_any_shape_are_judged_as_a_whole(device, to_device):
    rng, cell = np.random.default_rng(1), 2
    old, new = rng.integers(0, 256, (2, 61, 83, 3), np.uint8)
    model = BackgroundModel(device=device)
    model.apply(old)
    region = ndimage.uniform_filter(rng.random((61, 83)), 5) > 0.53
    planes = to_device(np.pad(region, ((0, 0), (0, 13))), np.uint8)
    history = model._history._replace(verdicts=planes, still=planes.astype(np.uint16) * np.uint16(9))
    doubts = to_host(choose_device(device).background.measure_outlines(to_device(new), history, Rules(), 0, cell))

    labels, count = ndimage.label(np.pad(region, (0, 1)).reshape(31, cell, 42, cell).any(axis=(1, 3)))
    strengths = np.ones((count + 1, 2))
    for down, right in ((-cell, 0), (cell, 0), (0, -cell), (0, cell)):
        steps = np.zeros((31, 42, 2, 3))
        for y, x in np.argwhere(region):
            v, u = y + down, x + right
            if 0 <= v < 61 and 0 <= u < 83 and not region[v, u]:
                steps[y // cell, x // cell] += [new[y, x], old[y, x]] - new[v, u].astype(int)
        np.add.at(strengths, labels, np.abs(steps).sum(axis=3))
    expected = np.where(labels > 0, (strengths[labels, 0] / strengths[labels, 1]) ** 4, 1e6)
    assert count > 10
    np.testing.assert_allclose(doubts, expected, rtol=1e-5)


def test_a_device_frame_never_touches_the_host(hostcuda):
    cupy, room, model = hostcuda.cupy, Room(), BackgroundModel()
    frame, protect = cupy.asarray(room.frame()), cupy.asarray(person_at(3))
    for _ in range(16):
        model.apply(frame)
    hostcuda.reset_counters()
    masks = [model.apply(frame, protect=protect) for _ in range(4)]
    assert all(isinstance(mask, cupy.ndarray) and mask.dtype == bool for mask in masks)
    assert hostcuda.launches == 4 * 9 + 5
    assert hostcuda.array_operations == 4  # two sums a frame start from zero
    assert hostcuda.waits == hostcuda.bytes_to_host == hostcuda.bytes_to_device == 0


def test_the_density_kernel_is_light_on_registers_and_instructions():
    from tests.cuda.nvrtc import compiled

    built = compiled("background/subtraction", "weigh_evidence")
    loop = built.inner_loop("MUFU.EX2")
    assert loop.total() / loop["MUFU.EX2"] <= 72
    assert built.registers <= 64
    assert built.stack_bytes == 0


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    height=st.integers(1, 40),
    width=st.integers(1, 70),
    channels=st.sampled_from([(), (1,), (3,)]),
    dtype=st.sampled_from([np.uint16, np.float32, np.float64, np.int64]),
)
def test_any_size_and_type_gives_the_masks_of_8_bit_rgb(height, width, channels, dtype):
    frames = np.random.default_rng(width).integers(0, 4, (9, height, width, *channels), np.uint8)
    frames[2:, : height // 3] += 250
    given = (frames.astype(float) * {np.uint16: 257, np.int64: 1}.get(dtype, 1 / 255)).astype(dtype, order="F")
    given.flags.writeable = False
    rgb = np.broadcast_to(frames.reshape(9, height, width, -1), (9, height, width, 3)).copy()
    first, second = BackgroundModel(), BackgroundModel()
    for plain, other in zip(rgb, given, strict=True):
        mask = first.apply(plain)
        assert (mask.shape, mask.dtype) == ((height, width), bool)
        assert np.array_equal(mask, second.apply(other))


def test_strips_of_a_large_frame_join_without_seams():
    tall = np.full((2, 700, 500, 3), 90, np.uint8)
    tall[1, :, 200:260, 0] = 250
    model = BackgroundModel()
    mask = [model.apply(frame) for frame in tall][-1]
    assert np.array_equal(mask, tall[1, :, :, 0] == 250)


def test_a_model_owns_its_state_and_pickles():
    room, model = Room(), BackgroundModel()
    frame = room.frame()
    model.apply(frame)[:] = True
    frame[:] = 0
    assert_finds(room.watch(pickle.loads(pickle.dumps(model)), 1, person_at(5)), person_at(5))


def test_bad_input_is_named_and_leaves_the_model_usable():
    room, model = Room(), BackgroundModel()
    model.apply(room.frame())
    for frame, message in (
        (room.frame()[1:], "earlier frames"),
        (np.zeros((HEIGHT, WIDTH, 4), np.uint8), "frame must be"),
        (np.zeros((0, WIDTH, 3), np.uint8), "frame must be"),
        (room.frame().astype(float), r"0\.\.1"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "limit"),
    ):
        with pytest.raises(ValueError, match=message):
            model.apply(frame)
    with pytest.raises(ValueError, match="protect"):
        model.apply(room.frame(), protect=NOBODY.T)
    assert_finds(room.watch(model, 1, person_at(5)), person_at(5))
    for name, value in (("sensitivity", 0), ("shadow", np.nan), ("interval", 0), ("patience", 10**6), ("device", "x")):
        with pytest.raises(ValueError, match=name):
            BackgroundModel(**{name: value})
    with pytest.raises(TypeError, match="interval"):
        BackgroundModel(interval=1.5)
