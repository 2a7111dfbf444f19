"""A neural network's boxes around people, for the footage that a background model cannot serve."""

import math
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpufgt._devices import Device, choose_device, device_of
from gpufgt._eager import eager
from gpufgt._stored import public
from gpufgt.video import pretrained
from gpufgt.video.background import check_frame
from gpufgt.video.track import overlaps

if TYPE_CHECKING:
    from gpufgt.video.network import Network

_LEAST_SIZE, _GREATEST_SIZE = 32, 2048


class Rules(NamedTuple):
    """How a model is shown a frame, and which of its boxes are believed."""

    size: int = 608
    """The most pixels on the shorter side of a model's input, unless the user asks for more."""
    softmax_threshold: float = 0.9
    """The score to exceed where classes compete, as in DETR. From 0.8 to 0.95, people are followed as well."""
    sigmoid_threshold: float = 0.5
    """The score to exceed where each class is judged alone, as in RT-DETR. It is even odds, and not tuned."""
    same_person: float = 0.6
    """The intersection over union above which the less sure of two boxes is a duplicate."""
    longest: float = 2.4
    """The greatest ratio of a picture's sides, which is that of cinema. DETR misses most people at 8."""
    window: float = 2.0
    """The width, in heights, of the windows through which a wider frame is seen."""
    seam: float = 0.5
    """The least overlap of two windows, in heights. It is wider than a person."""
    margin: float = 0.4
    """The share of an overlap, at a window's edge, in which people are left to the next window."""


RULES = Rules()


@public("gpufgt.video", "_model _threshold _size _device", derived="_network")
class Detector:
    """Finds people in a frame with a pretrained neural network. It needs the `detect` extra.

    Call it on a frame, or give it to `PeopleSegmenter(detector=...)`. The model is loaded at once, and downloaded
    first if it is not in Hugging Face's cache. Only settings and safetensors weights are read, and never a model's
    own code. A pickle holds the arguments, and loads the model again at its first call.

    Parameters
    ----------
    model : a name on the Hugging Face hub, or a folder that transformers' `save_pretrained` wrote, of an object
        detector with a class for people. The default is DETR (Carion et al., 2020; Apache-2.0; 167 MB).
    threshold : the score, from 0 to 1, that a box must exceed. By default 0.9 for models that score by a softmax,
        as DETR does, and 0.5 for those that score by a sigmoid.
    size : the shorter side, in pixels, to which frames are scaled. By default 608, or the model's own if that is
        less. Time grows as its square. A model that was trained on pictures of one shape takes no `size`.
    device : "auto", "cpu" or "cuda". "auto" takes PyTorch's current GPU, if it has one.
    """

    _network: "Network | None" = None

    def __init__(
        self,
        model: str | PathLike[str] = pretrained.DEFAULT_MODEL,
        *,
        threshold: float | None = None,
        size: int | None = None,
        device: str | Device = "auto",
    ) -> None:
        if not isinstance(model, str | PathLike):
            raise TypeError(f"model must be a name on the hub or a folder, not {type(model).__name__}")
        if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold < 1):
            raise ValueError(f"threshold must be a number from 0 to below 1, not {threshold!r}")
        if size is not None and not (isinstance(size, Integral) and _LEAST_SIZE <= size <= _GREATEST_SIZE):
            raise ValueError(f"size must be a whole number from {_LEAST_SIZE} to {_GREATEST_SIZE}, not {size!r}")
        if device != "cuda":  # for which PyTorch answers, and not CuPy
            choose_device(device)
        self._model, self._threshold, self._size, self._device = pretrained.locate(model), threshold, size, device
        self._load()

    def __repr__(self) -> str:
        return f"Detector({self._model!r}, threshold={self._threshold}, size={self._size}, device={self._device!r})"

    @eager
    def __call__(self, frame: Any) -> np.ndarray:
        """NumPy rows of (left, top, width, height, score), in the frame's pixels and within it, the surest first.

        Parameters
        ----------
        frame : (height, width, 3) RGB or (height, width) grey, as uint8, uint16 or floats from 0 to 1, on any device.
        """
        with device_of(frame).scope(frame):
            pixels, network, found = check_frame(frame), self._load(), []
            height, width = pixels.shape[:2]
            size = int(self._size or min(network.side, RULES.size))
            for window in windows_over(height, width, least_width=size):
                view = pixels[:, window.start : window.stop]
                shape = np.array(view.shape[:2])
                rows, is_softmax = network.guess(view, shape * size / max(shape.min(), shape.max() / RULES.longest))
                usual = RULES.softmax_threshold if is_softmax else RULES.sigmoid_threshold
                rows = rows[rows[:, 4] > (usual if self._threshold is None else self._threshold)]
                rows[:, 0] += window.start
                centres = rows[:, 0] + rows[:, 2] / 2
                found.append(rows[(window.first_centre <= centres) & (centres <= window.last_centre)])
        return without_duplicates(_cut_to_frame(np.concatenate(found), height, width))

    def _load(self) -> "Network":
        if self._network is None:
            pretrained.require_libraries()
            from gpufgt.video.network import Network, choose_torch_device

            device = choose_torch_device(self._device)  # before a download that a missing GPU would waste
            network = Network(pretrained.load(self._model), device)
            if network.shape and self._size:
                raise ValueError(f"{self._model} takes only pictures of {network.shape}; leave size out")
            self._network = network
        return self._network


class Window(NamedTuple):
    """Columns of a frame that the model sees at once, and those in which it answers for people's centres."""

    start: int
    stop: int
    first_centre: float = -math.inf
    last_centre: float = math.inf


def windows_over(height: int, width: int, least_width: int) -> list[Window]:
    """The whole frame, or overlapping parts of a panorama. `least_width` keeps a thin strip from needing hundreds."""
    span = max(round(RULES.window * height), least_width)
    if width <= max(RULES.longest * height, span):
        return [Window(0, width)]
    steps = math.ceil((width - span) / (span * (1 - RULES.seam / RULES.window)))
    margin = RULES.margin * (span - (width - span) / steps)
    starts = [(width - span) * step // steps for step in range(steps + 1)]
    windows = [Window(start, start + span, start + margin, start + span - margin) for start in starts]
    return [windows[0]._replace(first_centre=-math.inf), *windows[1:-1], windows[-1]._replace(last_centre=math.inf)]


def without_duplicates(rows: np.ndarray) -> np.ndarray:
    """The surest first, less each box that is nearly the same as a surer one that is kept."""
    rows = rows[np.argsort(-rows[:, 4], kind="stable")]
    shares = overlaps(rows[:, :4], rows[:, :4])
    shared = shares * shares.T  # intersection over union is ab / (a + b - ab), for the shares a and b of two boxes
    same = shared > RULES.same_person * (shares + shares.T - shared)
    kept: list[int] = []
    for index in range(len(rows)):
        if not same[index, kept].any():
            kept.append(index)
    return rows[kept]


def _cut_to_frame(rows: np.ndarray, height: int, width: int) -> np.ndarray:
    starts, stops = np.clip([rows[:, :2], rows[:, :2] + rows[:, 2:4]], 0, (width, height))
    return np.column_stack([starts, stops - starts, rows[:, 4]])[(stops - starts >= 1).all(axis=1)]
