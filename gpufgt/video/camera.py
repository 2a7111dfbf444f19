"""How the camera moves from frame to frame, and whether one background can stand for what it sees."""

from itertools import product
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._layouts.camera import INSET, MOST_LEVELS, PATCH, Match
from gpufgt._stored import stored
from gpufgt.video.camera_fit import Fit, Patches
from gpufgt.video.camera_maps import corners, enlargement, project, translation


class _Tuning(NamedTuple):
    """Lengths are in pixels of the pyramid's finest level, and times in frames."""

    least_side: int = 64
    """A picture with a shorter side has too few patches to tell the camera's motion from a person's."""
    halved_side: int = 200
    """From this shorter side on, the pyramid starts at half of the picture's size."""
    grid: tuple[int, int] = (12, 16)
    """The most patches along the shorter side and along the longer,"""
    glance: tuple[int, int] = (6, 8)
    """and the same for the first look at a camera that was clearly still, which is then mostly the only one."""
    least_share: float = 0.12
    """The share of all patches that must agree on a motion, or on there being none."""
    rest_odds: float = 4.0
    """A camera at rest is taken to move only if this many times more sharp corners have moved than stayed,"""
    rest_shift: float = 0.25
    """only by more than this, which the background's bandwidths absorb,"""
    least_spread: tuple[float, float] = (0.17, 0.08)
    """and only if the patches that say so have these deviations across and down. The whole picture has 0.29."""
    calm_shift: float = 0.03
    calm_frames: int = 8
    """A camera is at rest again after this many frames in which it moved less than `calm_shift`."""
    leap: float = 4.0
    """When a plain picture is not found, it is also sought this many pixels of the coarsest level off, four ways."""
    key_frames: int = 16
    key_shift: float = 0.03
    """The key frame is replaced at that age, or when a corner has moved by this share of the longer side."""
    least_agreement: float = 0.45
    """Below this `Fit.agreement` there is parallax."""
    doubtful_agreement: float = 0.7
    """Below this, and falling, there may be. A crowd or compression can do the same, so the camera must also travel:"""
    least_travel: tuple[float, float] = (0.02, 0.008)
    """the picture has kept growing, or shrinking, by the first share; or by the second, after other trouble."""
    sideways_weight: float = 0.25
    """A shift one way counts as travel too, with this weight on its share of the longer side."""
    most_travel_step: float = 0.003
    return_weight: float = 4.0
    """One frame counts for no more than the first, and a step back for the second times as much: a shake returns."""
    most_speed: float = 0.02
    """The share of the longer side by which a corner may move in every frame, on average over"""
    speed_frames: float = 8.0
    """about this many, so that a shake cancels."""
    plain_variance: float = 36.0
    plain_roughness: float = 0.5
    """A patch is plain to see with that variance, if its squared gradient is under this share of it. Noise has 1."""
    plain_share: float = 0.25
    """With this share of plain patches, a frame that matches nothing is a cut or a blur, and not merely flat."""
    bad_frames: int = 3
    """This many with trouble end the background. Parallax counts double, and a cut not at all."""
    good_frames: int = 14
    """Trouble is forgotten after this many without any, and a background that had ended starts again."""


_TUNING = _Tuning()


@stored("camera", "is_steady _key _pose _age _calm _is_fixed _is_lost _agreement _velocity _travel _trouble _good")
class Camera:
    """Aligns each picture with a key frame, and not with the last one, so that small errors do not add up."""

    def __init__(self) -> None:
        self.is_steady = True
        """Whether a background can be modelled."""
        self._key: Array | None = None
        self._pose, self._age = np.eye(3), 0
        self._calm, self._is_fixed, self._is_lost = _TUNING.calm_frames, False, False
        self._agreement, self._velocity, self._travel = 0.0, np.zeros((4, 2)), np.zeros(3)
        self._trouble, self._good = 1, 0  # At the start one sign of parallax is enough, as there is nothing to lose.

    def move_to(self, device: Device) -> None:
        self._key = None if self._key is None else device.asarray(self._key)

    def follow(self, picture: Array, device: Device) -> np.ndarray | None:
        """The homography from the last picture to this one, or None if the camera kept still or nothing tells."""
        if min(picture.shape[:2]) < _TUNING.least_side:
            return None
        factor = 2 if min(picture.shape[:2]) >= _TUNING.halved_side else 1
        size = picture.shape[0] // factor, picture.shape[1] // factor
        levels = min((min(size) // (PATCH + 2 * INSET)).bit_length(), MOST_LEVELS)
        pyramid, key = device.camera.build_pyramid(picture, factor, levels), self._key
        if key is None:
            self._key = pyramid
            return None

        def search(depth: int, grid: tuple[int, int], *leaps: tuple[float, float]) -> Patches:
            guesses = [translation(*leap) @ self._pose for leap in leaps] or [self._pose]
            tries = [device.camera.match_patches(key, pyramid, size[0], depth, _grid(size, grid), at) for at in guesses]
            return Patches(_best_of(tries, device), self._pose)

        is_resting = self._calm >= _TUNING.calm_frames
        if not (self._is_fixed and _has_stayed(patches := search(1, _TUNING.glance), odds=1)):
            patches = search(levels, _TUNING.grid)
        self._is_fixed = is_resting and _has_stayed(patches, odds=1)
        fit = None
        if not (self._is_fixed or (is_resting and _has_stayed(patches, _TUNING.rest_odds))):
            fit = _fit(patches)
            if (fit is None or _is_thin(fit.pulls, patches)) and _is_plain(patches.matches):
                leap = _TUNING.leap * 2 ** (levels - 1)
                patches = search(levels, _TUNING.grid, (0, 0), *product((-leap, leap), repeat=2))
                fit = _fit(patches)
            if fit and is_resting and not _ends_rest(fit, patches, size):
                fit = None
        step = None if fit is None else fit.pose @ np.linalg.inv(self._pose)
        self._age += 1
        trouble, is_worn = self._stay(patches) if fit is None else self._move(fit, patches, size)
        self._judge(trouble)
        if is_worn or self._age >= _TUNING.key_frames:
            self._key, self._pose, self._age = pyramid, np.eye(3), 0
        return None if step is None else enlargement(factor) @ step @ np.linalg.inv(enlargement(factor))

    def _stay(self, patches: Patches) -> tuple[int, bool]:
        """Take in a frame without a motion. Returns its trouble, and whether the key frame is of no more use."""
        was_lost, self._is_lost = self._is_lost, not _is_enough(patches.has_stayed, patches)
        self._calm += not self._is_lost
        self._travel = self._travel * (self._calm < _TUNING.calm_frames)
        self._velocity *= 1 - 1 / _TUNING.speed_frames
        is_worn = self._is_lost or (self._age > 1 and _is_thin(patches.has_stayed, patches))
        return int(was_lost and self._is_lost and _is_plain(patches.matches)), is_worn

    def _move(self, fit: Fit, patches: Patches, size: tuple[int, int]) -> tuple[int, bool]:
        """The same for a frame with one."""
        outline = corners(size)
        before, after = project(self._pose, outline), project(fit.pose, outline)
        self._pose, self._is_lost = fit.pose, False
        self._calm = self._calm + 1 if fit.shift < _TUNING.calm_shift else 0
        self._velocity += (after - before - self._velocity) / _TUNING.speed_frames
        growth = np.log(after.std(axis=0) / before.std(axis=0)).mean()
        shift = _TUNING.sideways_weight * (after - before).mean(axis=0) / max(size)
        self._travel = _travelled(self._travel, np.append(shift, growth))
        is_doubtful = self._age > 1 and fit.agreement < min(self._agreement, _TUNING.doubtful_agreement)
        is_travelling = np.abs(self._travel).max() > _TUNING.least_travel[self._trouble > 0]
        self._agreement = fit.agreement
        if fit.agreement < _TUNING.least_agreement or (is_doubtful and is_travelling):
            return 2, True
        is_fast = np.abs(self._velocity).max() > _TUNING.most_speed * max(size)
        is_far = np.abs(after - outline).max() > _TUNING.key_shift * max(size)
        # As a key frame ages, the fit clings to what is far away, and hides that the camera advances.
        return int(is_fast), bool(is_far or is_doubtful or _is_thin(fit.pulls, patches))

    def _judge(self, trouble: int) -> None:
        self._good = 0 if trouble else self._good + 1
        self._trouble = self._trouble + trouble if self._good < _TUNING.good_frames else 0
        self.is_steady = self._trouble < _TUNING.bad_frames


def _grid(size: tuple[int, int], most: tuple[int, int]) -> tuple[int, int]:
    """The rows and the columns of patches, which overlap by half at most."""
    most = most if size[0] <= size[1] else most[::-1]
    rows, columns = (min((side - 2 * INSET) // (PATCH // 2) - 1, count) for side, count in zip(size, most, strict=True))
    return rows, columns


def _travelled(travel: np.ndarray, step: np.ndarray) -> np.ndarray:
    """How far the picture has gone one way, in each of three directions, after another `step`."""
    step = step.clip(-_TUNING.most_travel_step, _TUNING.most_travel_step)
    is_back = step * travel < 0
    moved = travel + np.where(is_back, _TUNING.return_weight, 1) * step
    most = 2 * max(_TUNING.least_travel)  # so that a long walk is soon forgotten
    return np.where(moved * travel < 0, step, moved).clip(-most, most)


def _best_of(tries: list[Array], device: Device) -> np.ndarray:
    """On the host, each patch's best match among several searches."""
    if len(tries) == 1:
        return to_host(tries[0])
    matches = to_host(device.xp.stack(tries))
    return matches[Match(*matches.T).correlation.argmax(axis=1), np.arange(matches.shape[1])]


def _fit(patches: Patches) -> Fit | None:
    """The motion, if enough patches agree on one."""
    if len(patches.places) < _TUNING.least_share * len(patches.matches):
        return None
    fit = patches.fit()
    return fit if _is_enough(fit.pulls, patches) else None


def _ends_rest(fit: Fit, patches: Patches, size: tuple[int, int]) -> bool:
    """Whether a motion is large enough to matter, and too widespread to be a person's before a blank wall."""
    spread = patches.places[fit.pulls].std(axis=0) / size[::-1]
    return bool(fit.shift > _TUNING.rest_shift and (spread > _TUNING.least_spread).all())


def _has_stayed(patches: Patches, odds: float) -> bool:
    """Whether enough patches lie where they did, and the corners that have moved are fewer than `odds` times theirs."""
    has_stayed, weights = patches.has_stayed, patches.cornerness * patches.sharpness
    return _is_enough(has_stayed, patches) and bool(odds * (weights @ has_stayed) > weights @ ~has_stayed)


def _is_enough(chosen: np.ndarray, patches: Patches) -> bool:
    return np.count_nonzero(chosen) >= _TUNING.least_share * len(patches.matches)


def _is_thin(chosen: np.ndarray, patches: Patches) -> bool:
    """Whether half as many would not be enough."""
    return np.count_nonzero(chosen) < 2 * _TUNING.least_share * len(patches.matches)


def _is_plain(matches: np.ndarray) -> bool:
    """Whether the key frame shows enough that would have been found again, had the camera kept to it."""
    match = Match(*matches.T)
    is_smooth = match.xx + match.yy < _TUNING.plain_roughness * match.variance
    return bool(np.mean(is_smooth & (match.variance > _TUNING.plain_variance)) > _TUNING.plain_share)
