"""Foreground masks for a camera that is fixed, held by hand or panned."""

import math
from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gpufgt._arrays import Array, as_array, like, namespace
from gpufgt._checks import require_between
from gpufgt._devices import Device, choose_device, device_of
from gpufgt._eager import eager
from gpufgt._layouts.background import MOST_RADIUS, SLOTS, History, Rules
from gpufgt._plan.costs import Workload
from gpufgt._stored import public
from gpufgt._workloads import loop_workload
from gpufgt.color.spaces import check_pixels, require_unit_range
from gpufgt.video.bars import Bars
from gpufgt.video.camera import Camera, can_follow
from gpufgt.video.camera_canvas import Canvas, row_stride
from gpufgt.video.camera_maps import enlarged, enlargement, moved_boxes, nearest_affine, translation

_LONGEST_SIDE = 16_384
_MOST_FRAMES = 60_000  # the counts of still frames have 16 bits

_Boxes = Sequence[Sequence[float]]


class _Tuning(NamedTuple):
    """How the model is laid over a video. Its thresholds are the `Rules`."""

    most_pixels: int = 1_100_000
    """Larger frames are modelled at the largest whole fraction of their size that has no more pixels."""
    vote_scale: float = 80.0
    """The side of a square frame, in pixels, whose vote has a radius of 1. The radius grows with the side's root."""
    least_cell: int = 4
    """Pixels along the side of the cells in which outlines are measured: enough to average out texture."""
    sway_reach: float = 0.025
    """How far leaves are looked for from their place, as a share of the side of a square of the frame's area."""
    held_frames: int = 100
    """Where the count of still frames stops around people: longer than a ghost lasts, far shorter than patience."""
    frames_foreseen: int = 200
    """The first frame decides the device for a whole video, which is priced at this many frames,"""
    pairs_a_pixel: int = 30
    """and each of their pixels at this many pairs of `loop_workload`."""


_TUNING = _Tuning()


class View(NamedTuple):
    """What the model makes of one frame."""

    mask: Array
    """bool (height, width), on the device. It is empty while the background is not modelled."""
    motion: np.ndarray | None
    """The (2, 3) affine map from the last frame's (x, y, 1) to this one's; None if the camera kept still."""
    is_modelled: bool


@public(
    "gpufgt.video",
    "_rules _interval _device _history _size _frames _newest _factor _bars _camera _canvas",
    derived="_standing",
)
class BackgroundModel:
    """A kernel density over each pixel's last 16 samples (Elgammal, Harwood and Davis, 2000).

    A pixel is foreground where that density is low and the colour is not a shadow of a sample, after a vote
    among its neighbours. Each pixel's bandwidths come from the median difference between its consecutive
    samples. Foreground is not learned, so people who stop stay in the mask; the mark left by someone who was
    in the first frame is recognised by its outline and goes within about ten frames. Changes of exposure or
    white balance are measured and divided out. The camera may shake, pan and zoom slowly; `is_modelled` says
    when it does more than that. Frames above a megapixel are modelled at a whole fraction of their size.

    Parameters
    ----------
    sensitivity : from 0.1 to 10. It divides the least bandwidths, so 2 finds changes half as large.
    shadow : the deepest shadow's lightness, as a share of the lit background's. 1 keeps shadows in the mask.
        By default it is 0.55, and 0.7 for frames without colour.
    interval : frames between two samples.
    patience : frames after which something that does not move becomes background, up to 60,000. The people
        whom a `PeopleSegmenter` follows are exempt.
    device : "auto", "cpu" or "cuda". It is settled by the first frame.
    """

    _standing: _Boxes = ()
    # Until the first frame sets them, and in pickles that have none: full size, and a camera that has not moved.
    _factor = 1
    _bars: Bars | None = None
    _camera: Camera | None = None
    _canvas: Canvas | None = None

    def __init__(
        self,
        *,
        sensitivity: float = 1.0,
        shadow: float | None = None,
        interval: int = 4,
        patience: int = 1500,
        device: str | Device = "auto",
    ) -> None:
        require_between(sensitivity, "sensitivity", Real, 0.1, 10)
        if shadow is not None:
            require_between(shadow, "shadow", Real, 0, 1)
        require_between(interval, "interval", Integral, 1, _MOST_FRAMES)
        require_between(patience, "patience", Integral, 1, _MOST_FRAMES)
        choose_device(device)
        usual = Rules()
        self._rules = usual._replace(
            least_bandwidth=usual.least_bandwidth / float(sensitivity),
            lightness_share=usual.lightness_share / float(sensitivity),
            patience=float(patience),
        )
        if shadow is not None:
            depth = max(1 - float(shadow), 1e-6)
            self._rules = self._rules._replace(shadow_depth=depth, grey_shadow_depth=depth)
        if shadow == 1:  # a soft shadow is the background in another light
            self._rules = self._rules._replace(relit_share=0.0)
        self._interval = int(interval)
        self._device = device
        self._history: History | None = None
        self._size = (0, 0)
        self._frames = self._newest = 0

    @property
    def is_modelled(self) -> bool:
        """False if the camera moved so that the last frame had no background, and so an empty mask.

        That is the case while it is carried along, or seems to be, or pans or zooms fast. That ends when it rests.
        """
        return self._camera is None or self._camera.limits.allow_a_mask

    @eager
    def apply(self, frame: Any, *, protect: Any = None) -> Any:
        """The (height, width) boolean foreground of the next frame, which the model then learns from.

        `frame` is (height, width, 3) RGB or (height, width) grey, as uint8, uint16 or floats from 0 to 1. The
        mask is the same kind of array, on the same device, and the first one is empty. Pixels where the
        (height, width) array `protect` is not zero, such as tracked people, are never learned.
        """
        with device_of(frame).scope(frame):
            pixels = check_frame(frame)
        size = pixels.shape[:2]
        if protect is not None:
            with device_of(protect).scope(protect):
                protect = as_array(protect, "protect")
            if protect.shape != size:
                raise ValueError(f"protect must have the frame's (height, width) {size}, not {protect.shape}")
        device = choose_device(self._device, frame, workload=video_workload(size))
        with device.scope(frame, protect):
            self._device = device
            return like(self._observe(device.asarray(pixels), device, protect).mask, frame)

    def _observe(self, pixels: Array, device: Device, protect: Array | None = None) -> View:
        """`apply`, for checked pixels that lie on `device`."""
        size = pixels.shape[0], pixels.shape[1]
        if self._size == (0, 0):
            self._size, self._factor = size, math.ceil(math.sqrt(math.prod(size) / _TUNING.most_pixels))
            self._device = choose_device(self._device, pixels, workload=video_workload(size))
        elif size != self._size:
            raise ValueError(f"frame has (height, width) {size}, but the earlier frames had {self._size}")
        if device != (own := choose_device(self._device)):  # a segmenter on one device was given a model on another
            with own.scope():
                view = self._observe(own.asarray(pixels), own)
            return view._replace(mask=device.asarray(view.mask))

        boxes, self._standing = self._standing, ()
        self._bars = self._bars or Bars()
        if can_follow(size) and self._bars.look(pixels):
            self._history = self._canvas = self._camera = None
        top, left = self._bars.thickness
        if not (top or left):
            return self._view(pixels, protect, boxes, device)

        inside, mask = self._bars.between(size), device.xp.zeros(size, bool)
        protect = None if protect is None else device.xp.ascontiguousarray(device.asarray(protect, bool)[inside])
        inwards = translation(-left, -top)
        view = self._view(device.xp.ascontiguousarray(pixels[inside]), protect, moved_boxes(inwards, boxes), device)
        mask[inside] = view.mask
        motion = None if view.motion is None else view.motion @ inwards + [(0, 0, left), (0, 0, top)]
        return View(mask, motion, view.is_modelled)

    def _view(self, pixels: Array, protect: Array | None, boxes: _Boxes, device: Device) -> View:
        """`_observe`, for the part of a frame that lies between its black bars."""
        size = pixels.shape[0], pixels.shape[1]
        picture = pixels if self._factor == 1 else device.camera.shrink(pixels, self._factor)
        self._camera = self._camera or Camera()
        backdrop = None
        if self._history is not None and self._canvas is None:
            oldest = (self._newest + 1) % SLOTS  # the newest would have kept up with a camera that creeps
            backdrop = self._history.samples[:, oldest, :, : picture.shape[1]].transpose(0, 2, 1)
        step = self._camera.follow(picture, backdrop, device)
        motion = None if step is None else nearest_affine(enlarged(step, self._factor), size)
        if self._camera.is_adrift or not self._camera.limits.are_kept:
            self._history = self._canvas = None
        if not self._camera.limits.are_kept:
            return View(device.xp.zeros(size, bool), motion, False)

        if self._history is None:
            self._history, self._frames, self._newest = _start_history(picture, device), 0, 0
        elif step is not None:
            self._canvas = self._canvas or Canvas(picture.shape[:2], device)
            self._history = self._canvas.move(step, self._history, device)
        mask = self._subtract(pixels, picture, protect, boxes, self._history, device)
        return View(mask if self.is_modelled else device.xp.zeros(size, bool), motion, self.is_modelled)

    def _subtract(
        self, frame: Array, picture: Array, protect: Array | None, boxes: _Boxes, history: History, device: Device
    ) -> Array:
        """`_step`, for a `frame` whose pixels may not be the history's. `picture` is the frame once shrunk."""
        protect = None if protect is None else device.asarray(protect, bool)
        if self._canvas is None and self._factor == 1:
            return self._step(frame, protect, boxes, history, device)
        to_frame = enlargement(self._factor)
        if self._canvas is not None:
            to_frame = to_frame @ self._canvas.to_picture
            picture = self._canvas.steady(picture, history, self._newest, device)
        if protect is not None:
            given, protect = protect.view(np.uint8), device.xp.zeros(picture.shape[:2], bool)
            device.camera.resample(given[:, None], protect.view(np.uint8)[:, None], to_frame, frame.shape[1])
        to_canvas = np.linalg.inv(to_frame)
        mask = self._step(picture, protect, moved_boxes(to_canvas, boxes), history, device)
        return device.camera.restore_mask(mask, picture, frame, to_canvas)

    def _restore(self) -> None:
        if self._size != (0, 0):  # CuPy unpickles onto the current card
            device = choose_device(self._device)
            if self._history is not None:
                self._history = History(*map(device.asarray, self._history))
            for part in (self._camera, self._canvas):
                if part is not None:
                    part.move_to(device)

    def _hold(self, boxes: _Boxes) -> None:
        """Name the (left, top, right, bottom) boxes in which people stand in the next frame, and must not be learned.

        Unlike `protect`, this lets ghosts in them fade, and the background around the people follow the light.
        """
        self._standing = boxes

    def _step(self, pixels: Array, protect: Array | None, boxes: _Boxes, history: History, device: Device) -> Array:
        """The mask of `pixels`. They, `protect` and `boxes` lie on the grid of the history."""
        loops, rules, newest = device.background, self._rules, self._newest
        radius = _vote_radius(self._size, self._factor)
        cell = max(radius + 1, _TUNING.least_cell)  # reaches past the blur of the vote
        loops.follow_switch(pixels, history, rules, newest, protect)
        mask = loops.find_foreground(pixels, history, rules, newest, self._frames % SLOTS, radius)
        loops.sift_regions(pixels, history, rules, newest, cell, _sway_reach(*mask.shape), mask)
        # The ring starts as copies of the first frame, so it is filled at full speed once.
        if self._frames < SLOTS or self._frames % self._interval == 0:
            doubts = loops.measure_outlines(pixels, history, rules, newest, cell)
            _stop_the_count(history.still, boxes, int(min(rules.patience / 2, _TUNING.held_frames)))
            loops.learn(pixels, history, rules, (newest + 1) % SLOTS, doubts, cell, protect)
            self._newest = (newest + 1) % SLOTS
        self._frames += 1
        return mask


@lru_cache(maxsize=1)
def video_workload(size: tuple[int, int]) -> Workload:
    """A few seconds of frames of this (height, width), there and back."""
    pixels = _TUNING.frames_foreseen * math.prod(size)
    return loop_workload(_TUNING.pairs_a_pixel * pixels, 4 * pixels, waits=_TUNING.frames_foreseen)


def check_frame(frame: Any, name: str = "frame") -> Array:
    """An RGB or grey image of any accepted type, as (height, width, 3) uint8 on its own device."""
    array = as_array(frame, name)
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,)) or array.size == 0:
        raise ValueError(f"{name} must be (height, width, 3) RGB or (height, width) grey, not {array.shape}")
    height, width = array.shape[:2]
    if max(height, width) > _LONGEST_SIDE:
        raise ValueError(f"{name} is {height} x {width}; the limit is {_LONGEST_SIDE} pixels a side")
    if array.shape[2:] != (3,):
        array = namespace(array).broadcast_to(array.reshape(height, width, 1), (height, width, 3))
    array = check_pixels(array, name)
    require_unit_range(array, name)
    if array.dtype == np.uint8:
        return array
    return (array * np.float32(255 if array.dtype.kind == "f" else 1 / 257) + np.float32(0.5)).astype(np.uint8)


def _vote_radius(size: tuple[int, int], factor: int) -> int:
    """People grow with the picture, and so may the window: 5 pixels across for a small one, 10 for 1080p."""
    return min(round(math.sqrt(math.sqrt(math.prod(size)) / _TUNING.vote_scale) / factor), MOST_RADIUS) or 1


def _sway_reach(height: int, width: int) -> int:
    """In pixels: 4, 8, 12 or 16, so that a row from one side to the other is whole vectors."""
    return 4 * min(math.ceil(_TUNING.sway_reach * math.sqrt(height * width) / 4), 4)


def _stop_the_count(still: Array, boxes: _Boxes, most: int) -> None:
    """Hold the frames of keeping still at `most` within `boxes`. The background there is still learned."""
    for box in boxes:
        left, top, right, bottom = (max(int(side), 0) for side in box)
        counts = still[top : bottom + 1, left : right + 1]
        namespace(still).minimum(counts, most, out=counts)


def _start_history(pixels: Array, device: Device) -> History:
    xp, (height, width, _) = device.xp, pixels.shape
    stride = row_stride(width)
    samples = xp.zeros((height, SLOTS, 3, stride), np.uint8)
    samples[..., :width] = xp.ascontiguousarray(pixels.transpose(0, 2, 1))[:, None]
    return History(
        samples=samples,
        bandwidths=xp.zeros((height, 2, stride), np.uint8),
        light=xp.zeros((SLOTS, 2, 3), np.float32),
        evidence=xp.zeros((height, stride), np.uint8),
        still=xp.zeros((height, stride), np.uint16),
        anchors=xp.zeros((height, stride), np.uint8),
        flicker=xp.zeros((height, stride), np.uint8),
        support=xp.zeros((height, stride), np.uint8),
        verdicts=xp.zeros((height, stride), np.uint8),
    )
