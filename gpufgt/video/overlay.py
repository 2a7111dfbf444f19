"""Pictures of a segmentation."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpufgt._arrays import as_array, to_host
from gpufgt.video.results import Person, Segmentation

_HUES = np.array(
    [
        (255, 128, 0), (0, 170, 255), (70, 220, 60), (255, 60, 160), (255, 220, 0), (160, 100, 255),
        (0, 225, 200), (255, 50, 50), (60, 90, 255), (180, 230, 80), (230, 120, 230),
    ]
)  # fmt: skip
# A hue for each person: pale for the head, full for the torso, dark for the bottom.
_PAINTS = np.stack([_HUES, (_HUES + 2 * 255) // 3, _HUES, _HUES // 2], axis=1)
_TAG_MARGIN = 3  # pixels around a number
_LEAST_GAP = 64  # fewer unlabelled columns than this are quicker to search than to skip

Matrix = tuple[tuple[float, ...], ...]
"""From (R, G, B, 1) to each channel of a layer."""
_RGB: Matrix = ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0))


class Layer(NamedTuple):
    """Some channels of a picture, such as its RGB, its luma or its chroma."""

    pixels: np.ndarray
    """2-D, with a pixel's bytes as one element: NumPy moves a run of those in one copy, but short rows one by one."""
    step: int
    """How many of the frame's pixels lie along the side of one of these."""
    matrix: Matrix


def draw_overlay(frame: np.ndarray, result: Segmentation) -> np.ndarray:
    """A copy of the uint8 RGB `frame` with each person tinted by part, boxed and numbered."""
    picture = np.array(to_host(as_array(frame, "frame")), order="C")
    size = as_array(result.parts, "result").shape
    if picture.dtype != np.uint8 or picture.shape != (*size, 3):
        raise ValueError(f"frame must be uint8 {(*size, 3)}, not {picture.dtype} {picture.shape}")
    draw_on([Layer(picture.view("V3")[..., 0], 1, _RGB)], result)
    return picture


def draw_on(layers: Sequence[Layer], result: Segmentation) -> None:
    """`draw_overlay`, in place and in any channels."""
    identities, parts = (to_host(as_array(labels, "result")) for labels in (result.identities, result.parts))
    for region, (pixels, step, matrix) in product(_labelled_regions(parts), layers):
        place = tuple(slice(-(-start // step), -(-stop // step)) for start, stop in region)
        _tint(pixels[place], identities[::step, ::step][place], parts[::step, ::step][place], matrix)
    for person, layer in product(sorted(result.people, key=lambda person: -person.depth), layers):
        _mark(layer, person, parts.shape)


def _labelled_regions(parts: np.ndarray) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The spans of rows and of columns of boxes that lie side by side and hold all the labels."""
    used = np.flatnonzero(parts.max(axis=0, initial=0))
    for columns in np.split(used, np.flatnonzero(np.diff(used) > _LEAST_GAP) + 1) if len(used) else ():
        rows = np.flatnonzero(parts[:, columns[0] : columns[-1] + 1].max(axis=1))
        yield (rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1)


def _tint(pixels: np.ndarray, identities: np.ndarray, parts: np.ndarray, matrix: Matrix) -> None:
    """Make each labelled pixel three quarters paint."""
    seen = parts != 0
    identities, parts = identities[seen], parts[seen]
    # Labels come in long runs, so a paint is looked up once for each run.
    changes = np.ones(len(parts), bool)
    changes[1:] = (identities[1:] != identities[:-1]) | (parts[1:] != parts[:-1])
    starts = np.flatnonzero(changes)
    paints = _paints(matrix, 3 / 4)[(identities[starts] - 1) % len(_HUES), parts[starts]]
    tinted = pixels[seen].view(np.uint8) // 4
    tinted += paints.repeat(np.diff(starts, append=len(parts))).view(np.uint8)
    pixels[seen] = tinted.view(pixels.dtype)


def _mark(layer: Layer, person: Person, size: tuple[int, ...]) -> None:
    """The person's box, a tick on each side at the neck and at the hem, and their number."""
    pixels, step, matrix = layer
    hue, line = _paints(matrix, 1)[(person.identity - 1) % len(_HUES), 0], max(1, round(min(size) / 400))
    left, top, width, height = map(round, person.box)
    right, bottom, tick = left + width, top + height, width // 6

    def span(start: int, length: int) -> slice:
        return slice(max(start // step, 0), max(-(-(start + length) // step), 0))

    for row in (top, bottom - line):
        pixels[span(row, line), span(left, width)] = hue
    for column in (left, right - line):
        pixels[span(top, height), span(column, line)] = hue
    for row, column in product(map(round, person.separators), (left, right - tick)):
        pixels[span(row - line // 2, line), span(column, tick)] = hue

    tag = _tag(person.identity, max(12, min(size) // 40), step, matrix)
    row, column = max(top // step - tag.shape[0], 0), max(min(left // step, pixels.shape[1] - tag.shape[1]), 0)
    place = pixels[row : row + tag.shape[0], column : column + tag.shape[1]]
    place[:] = tag[: place.shape[0], : place.shape[1]]


def _to_pixels(colors: np.ndarray, matrix: Matrix, share: float = 1) -> np.ndarray:
    """A `share` of RGB `colors`, as pixels of a layer."""
    weights = share * np.array(matrix)
    return (colors @ weights[:, :3].T + weights[:, 3]).round().astype(np.uint8).view(f"V{len(matrix)}")[..., 0]


@cache
def _paints(matrix: Matrix, share: float) -> np.ndarray:
    return _to_pixels(_PAINTS, matrix, share)


@lru_cache(maxsize=2048)
def _tag(identity: int, size: int, step: int, matrix: Matrix) -> np.ndarray:
    """A small picture of the number, in black on the person's hue."""
    font, number = _font(size), str(identity)
    left, top, right, bottom = map(int, font.getbbox(number))
    extent = right - left + 2 * _TAG_MARGIN, bottom - top + 2 * _TAG_MARGIN
    tag = Image.new("RGB", extent, tuple(_HUES[(identity - 1) % len(_HUES)].tolist()))
    ImageDraw.Draw(tag).text((_TAG_MARGIN - left, _TAG_MARGIN - top), number, "black", font)
    return _to_pixels(np.asarray(tag.reduce(step)), matrix)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
