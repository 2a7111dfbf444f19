"""How the camera moves from frame to frame, and whether one background can stand for what it sees."""

from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._layouts.camera import INSET, MOST_LEVELS, PATCH, Match
from gpufgt._stored import stored
from gpufgt.video.camera_fit import Fit, Patches
from gpufgt.video.camera_maps import corners, enlargement, project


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
    """Of all patches: this many must agree on a motion,"""
    least_spread: tuple[float, float] = (0.17, 0.08)
    """with these deviations across and down, as shares of the picture. An even spread has 0.29, and a person less."""
    rest_odds: float = 4.0
    """A camera at rest is taken to move only if this many times more corners speak for that than against."""
    rest_shift: float = 0.25
    """And only by more than this, which the background's bandwidths absorb."""
    calm_shift: float = 0.03
    calm_frames: int = 8
    """A camera is at rest again after this many frames in which it moved less than `calm_shift`."""
    key_frames: int = 16
    key_travel: float = 0.05
    """The key frame is replaced at that age, or when a corner has moved by this share of the longer side."""
    least_agreement: tuple[float, float] = (0.35, 0.55)
    telling_age: int = 3
    """Unless near things slide past far ones, this share of the found patches agrees with a moving camera: before
    the key frame has that age, and from then on. Slow people are found at first, and later no more."""
    most_speed: float = 0.02
    """The share of the longer side by which a corner may move in every frame, on average over"""
    speed_frames: float = 4.0
    """about this many, so that a shake cancels."""
    plain_variance: float = 36.0
    plain_roughness: float = 0.5
    """A patch is plain to see with that variance, if its squared gradient is under this share of it. Noise has 1."""
    plain_share: float = 0.25
    """With this share of plain patches, a frame that matches nothing is a cut or a blur, and not merely flat."""
    bad_frames: int = 3
    """This many with trouble end the background. A cut is one and a flash two, and parallax counts double."""
    good_frames: int = 12
    """Trouble is forgotten after this many without any, and a background that had ended starts again."""


_TUNING = _Tuning()


@stored("camera", "is_steady _key _pose _age _calm _is_fixed _velocity _trouble _good")
class Camera:
    """Aligns each picture with a key frame, and not with the last one, so that small errors do not add up."""

    def __init__(self) -> None:
        self.is_steady = True
        """Whether a background can be modelled."""
        self._key: Array | None = None
        self._pose, self._age = np.eye(3), 0
        self._calm, self._is_fixed, self._velocity = _TUNING.calm_frames, False, np.zeros((4, 2))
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

        def search(depth: int, grid: tuple[int, int]) -> Patches:
            matches = device.camera.match_patches(key, pyramid, size[0], depth, _grid(size, grid), self._pose)
            return Patches(to_host(matches), self._pose)

        if not (self._is_fixed and _is_clearly_still(patches := search(1, _TUNING.glance))):
            patches = search(levels, _TUNING.grid)
        self._is_fixed = self._calm >= _TUNING.calm_frames and _is_clearly_still(patches)
        fit = None if self._is_fixed else self._fit(patches, size)
        step = None if fit is None else fit.pose @ np.linalg.inv(self._pose)
        self._age += 1
        trouble, is_worn = self._stay(patches) if fit is None else self._move(fit, patches, size)
        self._judge(trouble)
        if is_worn or self._age >= _TUNING.key_frames:
            self._key, self._pose, self._age = pyramid, np.eye(3), 0
        return None if step is None else enlargement(factor) @ step @ np.linalg.inv(enlargement(factor))

    def _fit(self, patches: Patches, size: tuple[int, int]) -> Fit | None:
        """The motion, unless the patches that speak for it could as well be people."""
        if len(patches.places) < (needed := _TUNING.least_share * len(patches.matches)):
            return None
        fit, has_stayed = patches.fit(), patches.has_stayed
        places = patches.places[fit.pulls]
        if len(places) < needed or (places.std(axis=0) / size[::-1] < _TUNING.least_spread).any():
            return None
        moved, stayed = patches.cornerness @ (fit.agrees & ~has_stayed), patches.cornerness @ (has_stayed & ~fit.agrees)
        is_slight = fit.shift < _TUNING.rest_shift or moved < _TUNING.rest_odds * stayed
        return None if is_slight and self._calm >= _TUNING.calm_frames else fit

    def _stay(self, patches: Patches) -> tuple[int, bool]:
        """Take in a frame without a motion. Returns its trouble, and whether the key frame is of no more use."""
        is_lost = bool(np.count_nonzero(patches.has_stayed) < _TUNING.least_share * len(patches.matches))
        self._calm += not is_lost
        self._velocity *= 1 - 1 / _TUNING.speed_frames
        return int(is_lost and _is_plain(patches.matches)), is_lost

    def _move(self, fit: Fit, patches: Patches, size: tuple[int, int]) -> tuple[int, bool]:
        """The same for a frame with one."""
        outline = corners(size)
        before, after = project(self._pose, outline), project(fit.pose, outline)
        self._pose, self._calm = fit.pose, self._calm + 1 if fit.shift < _TUNING.calm_shift else 0
        self._velocity += (after - before - self._velocity) / _TUNING.speed_frames
        if fit.agrees.mean() < _TUNING.least_agreement[self._age >= _TUNING.telling_age]:
            return 2, True
        is_far = np.abs(after - outline).max() > _TUNING.key_travel * max(size)
        is_thin = np.count_nonzero(fit.pulls) < 2 * _TUNING.least_share * len(patches.matches)
        return int(np.abs(self._velocity).max() > _TUNING.most_speed * max(size)), bool(is_far or is_thin)

    def _judge(self, trouble: int) -> None:
        self._good = 0 if trouble else self._good + 1
        self._trouble = self._trouble + trouble if self._good < _TUNING.good_frames else 0
        self.is_steady = self._trouble < _TUNING.bad_frames


def _grid(size: tuple[int, int], most: tuple[int, int]) -> tuple[int, int]:
    """The rows and the columns of patches, which overlap by half at most."""
    most = most if size[0] <= size[1] else most[::-1]
    rows, columns = (min((side - 2 * INSET) // (PATCH // 2) - 1, count) for side, count in zip(size, most, strict=True))
    return rows, columns


def _is_clearly_still(patches: Patches) -> bool:
    """Whether so many of all patches have stayed, and so many of the corners, that no fit could say otherwise."""
    has_stayed, cornerness = patches.has_stayed, patches.cornerness
    is_enough = np.count_nonzero(has_stayed) >= 2 * _TUNING.least_share * len(patches.matches)
    return bool(is_enough and cornerness @ has_stayed > cornerness @ ~has_stayed)


def _is_plain(matches: np.ndarray) -> bool:
    """Whether the key frame shows enough that would have been found again, had the camera kept to it."""
    match = Match(*matches.T)
    is_smooth = match.xx + match.yy < _TUNING.plain_roughness * match.variance
    return bool(np.mean(is_smooth & (match.variance > _TUNING.plain_variance)) > _TUNING.plain_share)
