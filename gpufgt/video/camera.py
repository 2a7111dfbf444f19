"""How the camera moves from frame to frame."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._devices import Device
from gpufgt._layouts.camera import INSET, MOST_LEVELS, PATCH, Match
from gpufgt._stored import stored
from gpufgt.video.camera_fit import Fit, Patches
from gpufgt.video.camera_limits import Limits
from gpufgt.video.camera_maps import corners, enlarged, project, translation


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
    leap: float = 4.0
    """When a plain picture is not found, it is also sought this many pixels of the coarsest level off, four ways."""
    least_share: float = 0.12
    """The share of all patches that must agree on a motion, or on there being none. Less than twice that is thin."""
    rest_odds: float = 4.0
    """A camera at rest is taken to move only if this many times more sharp corners have moved than stayed;"""
    least_spread: tuple[float, float] = (0.55, 0.25)
    """if the patches that agree have these shares of the deviation of all patches, across and down;"""
    rest_shifts: tuple[float, ...] = (3.0, 1.0, 0.25)
    rest_agreements: tuple[float, ...] = (0.35, 0.75, 0.9)
    """and by more than these shifts at these values of `Fit.agreement`, since wind moves leaves roughly one way.
    Past the first agreement, the last shift is enough if hardly anything has stayed."""
    most_strain: float = 0.3
    """Nor may more than this share of the shift be `Fit.strain`, as when two people walk towards each other."""
    whole_share: float = 0.5
    """Any strain is excused if this share of all patches moves as one."""
    stamped: tuple[float, float] = 0.4, 1.0
    """If this share of all patches has moved as one, and this far, a few that stayed are a time stamp or a logo."""
    looming: tuple[float, float, float] = 0.3, 0.8, 0.25
    """Those that stayed are a dashboard if this share of all has moved as one, with this share of the deviation of all
    patches across, and this much `Fit.growth`."""
    calm_shift: float = 0.08
    calm_frames: int = 8
    """A camera is at rest again once it has kept within that distance for this many frames."""
    key_frames: tuple[int, int] = (16, 64)
    """The key frame is replaced at the first age; or at the second while most stays put, so that a creep shows."""
    key_shift: float = 0.03
    """It is also replaced when a corner has moved by this share of the longer side,"""
    key_growth: float = 0.03
    """or the picture has grown or shrunk by this share, since patches are only shifted."""


_TUNING = _Tuning()


@stored("camera", "limits is_adrift _key _pose _age _calm _creep _is_fixed _is_lost")
class Camera:
    """Aligns each picture with a key frame, and not with the last one, so that small errors do not add up."""

    def __init__(self) -> None:
        self.limits = Limits()
        self.is_adrift = False
        """Whether the camera was on the move and the last picture was not found, so that its place is unknown."""
        self._key: Array | None = None
        self._pose, self._age = np.eye(3), 0
        self._calm, self._creep = _TUNING.calm_frames, np.zeros(2)
        self._is_fixed = self._is_lost = False

    def move_to(self, device: Device) -> None:
        self._key = None if self._key is None else device.asarray(self._key)

    def follow(self, picture: Array, backdrop: Array | None, device: Device) -> np.ndarray | None:
        """The homography from the last picture to this one, or None if the camera kept still or nothing tells.

        `backdrop` is the picture without its foreground, if the camera has not moved since that was learned.
        """
        if not can_follow(picture.shape):
            return None
        factor = 2 if min(picture.shape[:2]) >= _TUNING.halved_side else 1
        size = picture.shape[0] // factor, picture.shape[1] // factor
        levels = min((min(size) // (PATCH + 2 * INSET)).bit_length(), MOST_LEVELS)
        pyramid, key, pose = device.camera.build_pyramid(picture, factor, levels), self._key, self._pose

        def search(depth: int, grid: tuple[int, int], *leaps: tuple[float, float]) -> Patches:
            guesses = [translation(*leap) @ pose for leap in leaps] or [pose]
            tries = [device.camera.match_patches(key, pyramid, size[0], depth, _grid(size, grid), at) for at in guesses]
            return Patches(_best_of(tries, device), pose)

        def backdrop_fits() -> bool:
            if backdrop is None:
                return False
            scene = device.camera.build_pyramid(device.xp.ascontiguousarray(backdrop), factor, levels)
            matches = device.camera.match_patches(scene, pyramid, size[0], levels, _grid(size, _TUNING.grid), np.eye(3))
            return _still_fits(Patches(to_host(matches), np.eye(3)))

        self._age += 1
        moved, is_worn = (None, True) if key is None else self._align(search, backdrop_fits, levels, size)
        if is_worn:
            self._key, self._pose, self._age = pyramid, np.eye(3), 0
        return None if moved is None else enlarged(moved @ np.linalg.inv(pose), factor)

    def _align(
        self, search: Callable[..., Patches], backdrop_fits: Callable[[], bool], levels: int, size: tuple[int, int]
    ) -> tuple[np.ndarray | None, bool]:
        """The new pose if the camera has moved, and whether the key frame is of no more use."""
        is_resting = self._calm >= _TUNING.calm_frames
        if not (self._is_fixed and _has_stayed(patches := search(1, _TUNING.glance), odds=1)):
            patches = search(levels, _TUNING.grid)
        self._is_fixed = is_resting and _has_stayed(patches, odds=1)
        if self._is_fixed or (is_resting and _has_stayed(patches, _TUNING.rest_odds) and not _is_stamped(patches)):
            if _looms(patches) and not backdrop_fits():
                self.limits.note_no_motion(is_resting=True, is_troubled=True)
                return None, True
            return None, self._stay(patches.has_stayed, patches) or self._age >= _TUNING.key_frames[1]

        fit = _fit(patches)
        if (fit is None or patches.share(fit.pulls) < 2 * _TUNING.least_share) and patches.is_plain:
            leap = _TUNING.leap * 2 ** (levels - 1)
            fit = _fit(patches := search(levels, _TUNING.grid, (0, 0), *product((-leap, leap), repeat=2)))
        is_old = self._age >= _TUNING.key_frames[0]
        has_moved = fit is not None and (not is_resting or _ends_rest(fit, patches))
        # Someone near the camera may be all that the key frame has to go by.
        if (has_moved or (fit is None and patches.is_plain)) and backdrop_fits():
            self.limits.note_no_motion(is_resting=True, is_troubled=False)
            return None, True
        if fit is None or not has_moved:
            return None, self._stay(fit.pulls if fit else patches.has_stayed, patches) or is_old
        return fit.pose, self._move(fit, patches, size) or is_old

    def _stay(self, found_again: np.ndarray, patches: Patches) -> bool:
        """Take in a frame without a motion. Returns whether too little of the key frame is left."""
        share, was_lost = patches.share(found_again), self._is_lost
        self._is_lost = share < _TUNING.least_share
        self._calm += not self._is_lost
        is_resting, has_vanished = self._calm >= _TUNING.calm_frames, self._is_lost and patches.is_plain
        self.is_adrift = has_vanished and not is_resting
        # After a cut, the next frame is found again.
        self.limits.note_no_motion(is_resting=is_resting, is_troubled=was_lost and has_vanished)
        return self._is_lost or (self._age > 1 and share < 2 * _TUNING.least_share)

    def _move(self, fit: Fit, patches: Patches, size: tuple[int, int]) -> bool:
        """The same for a frame with one."""
        outline = corners(size)
        before, after = project(self._pose, outline), project(fit.pose, outline)
        motion = fit.pose @ np.linalg.inv(self._pose)
        self._pose, self._is_lost, self.is_adrift = fit.pose, False, False
        self._calm, self._creep = self._calm + 1, self._creep + (after - before).mean(axis=0)
        if max(fit.shift, *np.abs(self._creep)) > _TUNING.calm_shift:
            self._calm, self._creep = 0, np.zeros(2)
        # With an old key frame the fit would cling to what is far away, and hide that the camera advances.
        is_spoilt = self.limits.note_motion(motion, outline, fit, is_new_key=self._age == 1)
        is_far = bool(np.abs(after - outline).max() > _TUNING.key_shift * max(size))
        is_far |= bool(abs(np.log(after.std(axis=0) / outline.std(axis=0)).mean()) > _TUNING.key_growth)
        return is_spoilt or is_far or patches.share(fit.pulls) < 2 * _TUNING.least_share


def can_follow(size: tuple[int, ...]) -> bool:
    """Whether a picture of this (height, width) is large enough to show the camera's motion."""
    return min(size[:2]) >= _TUNING.least_side


def _grid(size: tuple[int, int], most: tuple[int, int]) -> tuple[int, int]:
    """The rows and the columns of patches, which overlap by half at most."""
    most = most if size[0] <= size[1] else most[::-1]
    rows, columns = (min((side - 2 * INSET) // (PATCH // 2) - 1, count) for side, count in zip(size, most, strict=True))
    return rows, columns


def _best_of(tries: list[Array], device: Device) -> np.ndarray:
    """On the host, each patch's best match among several searches."""
    if len(tries) == 1:
        return to_host(tries[0])
    matches = to_host(device.xp.stack(tries))
    return matches[Match(*matches.T).correlation.argmax(axis=1), np.arange(matches.shape[1])]


def _has_stayed(patches: Patches, odds: float) -> bool:
    """Whether enough patches lie where they did, and the corners that have moved are fewer than `odds` times theirs."""
    stayed, weights = patches.has_stayed, patches.sharp_corners
    return patches.share(stayed) >= _TUNING.least_share and bool(odds * (weights @ stayed) > weights @ ~stayed)


def _fit(patches: Patches) -> Fit | None:
    """The motion, if enough patches agree on one."""
    fit = patches.fit() if len(patches.places) else None
    return fit if fit and patches.share(fit.pulls) >= _TUNING.least_share else None


def _ends_rest(fit: Fit, patches: Patches) -> bool:
    """Whether a motion is too large to be the wind's, and too widespread and rigid to be that of people."""
    has_all_moved = patches.share(patches.has_stayed) < _TUNING.least_share / 2
    agreement = 1 if has_all_moved and fit.agreement > _TUNING.rest_agreements[0] else fit.agreement
    is_large = fit.shift > np.interp(agreement, _TUNING.rest_agreements, _TUNING.rest_shifts)
    is_rigid = fit.strain < _TUNING.most_strain * fit.shift or patches.share(fit.pulls) > _TUNING.whole_share
    return bool(is_large and is_rigid and (patches.spread(fit.pulls) > _TUNING.least_spread).all())


def _is_stamped(patches: Patches) -> bool:
    """Whether the picture has moved behind a little writing, whose corners are sharper than the scene's."""
    stayed, (share, shift) = patches.has_stayed, _TUNING.stamped
    if patches.share(~stayed) < share or not (fit := _fit(patches)) or fit.shift < shift:
        return False
    return patches.share(fit.pulls & ~stayed) >= share and patches.share(stayed & ~fit.pulls) < _TUNING.least_share


def _looms(patches: Patches) -> bool:
    """Whether all but what has stayed draws nearer, or recedes, as the road does beyond a dashboard."""
    moved, (share, spread, growth) = ~patches.has_stayed, _TUNING.looming
    if patches.share(moved) < share or patches.share(moved & patches.is_rigid) < share / 2:
        return False
    fit = (beyond := patches.only(moved)).fit()
    if beyond.share(fit.pulls) < share or beyond.spread(fit.pulls)[0] < spread or fit.growth < max(growth, fit.strain):
        return False
    # The middle of a zoom stays too, but in keeping with the rest.
    return patches.share(~moved & ~patches.agree_with(fit.pose)) >= _TUNING.least_share


def _still_fits(patches: Patches) -> bool:
    """Whether a background is blank or mostly in its place, and its own patches show no motion of the camera."""
    stayed = patches.has_stayed
    if patches.is_plain and patches.share(stayed) < patches.plain_share / 2:
        return False
    fit = _fit(patches)
    return not (fit and _ends_rest(fit, patches) and patches.share(fit.pulls & ~stayed) >= _TUNING.least_share)
