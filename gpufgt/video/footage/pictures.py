"""Footage that is made of pictures: a folder of them, the pages of a TIFF, or an animated GIF, PNG or WebP."""

import math
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from gpufgt.video.footage.frames import DEFAULT_RATE, Damage, Frame, Reader, upright
from gpufgt.video.footage.levels import find_levels

_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_RARER_SUFFIXES = {".avif", ".gif", ".jfif", ".jp2", ".pbm", ".pfm", ".pnm", ".tga"}  # frames only if no others are
_MOST_BAD_HEADERS = 10  # in a row
_TRANSPOSED, _ROWS_FLIPPED, _COLUMNS_FLIPPED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)  # EXIF orientations
# TIFF, GIF, WebP and animated PNG. If that has 16 bits, only FFmpeg decodes all its frames in full depth.
_STACK = re.compile(rb"II[*+]\0|MM\0[*+]|GIF8[79]a|RIFF....WEBP|\x89PNG.{20}[^\x10].*\0\0\0\x08acTL", re.DOTALL)
_DECIMAL = r"(?<![0-9]\.)[0-9]+\.([0-9]+)(?![0-9]|\.[0-9])"  # not a part of 12.30.05


class _Page(NamedTuple):
    name: str
    pixels: np.ndarray | None = None
    """None if the page cannot be read."""
    seconds: float = 0.0
    aspect: Fraction = Fraction(1)


_CUT = _Page("")
"""Follows the last page of a file that ends early, and so may have held more."""


def is_stack(head: bytes) -> bool:
    """Whether a file that starts with `head` is one for `open_stack`."""
    return bool(_STACK.match(head))


def open_stack(file: IO[bytes], stop: threading.Event) -> Reader:
    """The pages or the animation in one file."""
    first = next(_pages(file, ""), _CUT)
    rate = Fraction(1 / first.seconds).limit_denominator(1001) if first.seconds else None
    return _reader(partial(_pages, file, ""), stop, rate, None)


def open_folder(folder: Path, stop: threading.Event) -> Reader:
    """The pictures in a folder, in the order of the numbers in their names."""
    paths = [path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir()]
    paths = [path for path in paths if path.suffix.lower() in _SUFFIXES] or [
        path for path in paths if path.suffix.lower() in _RARER_SUFFIXES
    ]
    if not paths:
        raise ValueError(f"{folder} holds no pictures ({' '.join(sorted(_SUFFIXES | _RARER_SUFFIXES))})")

    def pages() -> Iterator[_Page]:
        for path in natural_order(paths):
            try:
                with open(path, "rb") as file:
                    yield from _pages(file, path.name)
            except OSError:
                yield _Page(path.name)

    return _reader(pages, stop, None, len(paths))


def read_picture(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """A file's first picture, upright: its grey or RGB pixels in their own depth, and their opacity if it has any."""
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(file)
            pixels, opacity = _decode(image, file, 0, "").pixels, None
            if image.has_transparency_data:
                orientation = 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)
                opacity = _turn(np.asarray(image.convert("RGBA").getchannel("A")), orientation)
        except Exception as error:  # Pillow meets damage with exceptions of a dozen classes
            raise ValueError(f"{path} cannot be read as a picture") from error
    assert pixels is not None
    return pixels, opacity


def have_one_shape(ratio: float, other: float) -> bool:
    """Whether two pictures with these ratios of width to height can be one view at two resolutions."""
    return math.isclose(ratio, other, rel_tol=0.02)


def natural_order(paths: list[Path]) -> list[Path]:
    """`paths` by the values of the numbers in their names: 2 before 10, 0.04 before 0.2, and -2 before -1."""
    names = [path.stem.lower() for path in paths]
    # A dot parts two counters if what follows it may end in a zero (cam1.10), but never starts with one (1.05).
    tails = {tail for name in names for tail in re.findall(_DECIMAL, name) if len(tail) > 1}
    counters = any(tail[-1] == "0" for tail in tails) and not any(tail[0] == "0" for tail in tails)
    fraction = "" if counters else _DECIMAL.replace("([0-9]+)", "[0-9]+") + "|"
    number = rf"(?:(?<![a-z0-9])[0-9](?:\.[0-9]+)?e[-+][0-9][0-9](?![0-9])|{fraction}[0-9]+)"
    # A hyphen after a word is a minus only if the word also comes without it: t-1 beside t0, but not frame-1.
    words = {word for name in names for word in re.findall(r"([a-z]+)\+?[0-9]", name)}
    signed = re.compile(rf"([a-z]*)(?:(?<![0-9])([-+]))?({number})")

    def key(path: Path) -> tuple[list[str | Decimal], str]:
        *pieces, rest = signed.split(path.stem.lower())
        values: list[str | Decimal] = []
        for text, word, sign, digits in zip(*[iter(pieces)] * 4, strict=True):
            sign = sign if sign and (not word or word in words) else ""
            values += [text + word, Decimal(sign + digits)]
        return [*values, rest], path.name

    return sorted(paths, key=key)


def _reader(
    pages: Callable[[], Iterator[_Page]], stop: threading.Event, stated_rate: Fraction | None, length: int | None
) -> Reader:
    rate = stated_rate or DEFAULT_RATE

    def read(damage: Damage) -> Iterator[Frame]:
        number, time, size, cut = 0, 0.0, None, False
        for page in pages():
            if stop.is_set():
                return
            if cut:
                damage.doubt(number)
            if cut := page is _CUT:
                continue
            number += 1
            name, seconds = page.name or f"page {number}", page.seconds or 1 / float(rate)
            if page.pixels is None:
                damage.lose(number, cause=f"{name} cannot be read as a picture")
            else:
                height, width = page.pixels.shape[:2]
                size = size or (width, height)
                if have_one_shape(width / height, size[0] / size[1]):
                    yield Frame(_resize(page.pixels, size), number, time, seconds, page.aspect)
                else:
                    cause = f"{name} is {width}x{height}, but the frames before it are {size[0]}x{size[1]}"
                    damage.lose(number, cause=cause)
            time += seconds
        if cut:
            damage.truncated_after = number

    return Reader(read, lambda: find_levels(frame.pixels for frame in read(Damage())), rate, length, bool(stated_rate))


def _resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if pixels.shape[1::-1] == size:
        return pixels
    return cv2.resize(pixels.astype(float), size, interpolation=cv2.INTER_AREA).astype(pixels.dtype)


def _pages(file: IO[bytes], name: str) -> Iterator[_Page]:
    """Each picture in a file."""
    # Pillow meets damage with exceptions of a dozen classes, so the handlers here take any.
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(file)
    except UnidentifiedImageError:
        yield from _pages_beyond_pillow(file, name)
        return
    except Exception:
        yield _Page(name)
        return
    bad_headers = 0
    for index in count(bool(image.info.get("default_image"))):  # an APNG's poster is no part of the animation
        try:
            complaints = _tiff_complaints(image.seek, index)
        except EOFError:
            if bad_headers or _ends_early(image, file, index):
                yield _CUT
            return
        except Exception:
            if image.format != "TIFF" or bad_headers == _MOST_BAD_HEADERS:
                yield _CUT
                return
            bad_headers += 1  # the link to the next page may still be sound
            yield _Page(name)
            continue
        bad_headers = int(any("Expecting to read" in each for each in complaints))  # a header cut short
        if image.format == "TIFF" and index and image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1:
            continue  # a thumbnail
        try:
            with warnings.catch_warnings(action="ignore"):
                page = _decode(image, file, index, name)
        except Exception:
            page = _Page(name)
        yield page
        if image.format == "MPO":  # a camera's JPEG, with previews after it
            return


def _tiff_complaints(read_header: Callable[[Any], object], argument: object) -> list[str]:
    """Read a page's header, and return the warnings that are Pillow's only sign of a cut in a TIFF."""
    # Filters are shared by all threads, so making warnings into errors here would make another thread fail.
    with warnings.catch_warnings(record=True, action="always") as complaints:
        read_header(argument)
    return [str(each.message) for each in complaints if each.filename == TiffImagePlugin.__file__]


def _ends_early(image: ImageFile.ImageFile, file: IO[bytes], pages: int) -> bool:
    if image.format == "GIF":  # it states no length, but has a mark for its end
        file.seek(max(file.seek(0, os.SEEK_END) - 1024, 0))
        return not file.read().rstrip(b"\0\r\n").endswith(b"\0;")
    return image.format != "TIFF" and pages < getattr(image, "n_frames", 1)


def _decode(image: ImageFile.ImageFile, file: IO[bytes], index: int, name: str) -> _Page:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if image.format == "TIFF" else 1
    if _is_deep_colour(image):
        if image.format != "PPM":
            image.load()  # it finds damage without printing, as OpenCV would
        pixels = _decode_with_opencv(file, index)
    else:
        image.load()  # it turns a TIFF upright
        kept = image.mode in ("L", "RGB", "F") or image.mode.startswith("I")
        pixels = np.asarray(image if kept else image.convert("RGB"))
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
        if image.format != "TIFF":
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
            pixels = _turn(pixels, orientation)
    across, down = image.info.get("aspect") or image.info.get("jfif_density") or image.info.get("dpi") or (1, 1)
    aspect = Fraction(float(down / across)).limit_denominator(100) if across > 0 and down > 0 else Fraction(1)
    seconds = image.info.get("duration", 0) / 1000
    return _Page(name, pixels, seconds, 1 / aspect if orientation in _TRANSPOSED else aspect)


def _turn(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Upright, by an EXIF orientation. Pillow's own transpose would fail on odd metadata."""
    return upright(pixels, *(orientation in each for each in (_TRANSPOSED, _ROWS_FLIPPED, _COLUMNS_FLIPPED)))


def _is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Whether Pillow would keep only 8 bits of a channel's 16."""
    if image.format == "PPM":  # here the tile holds the greatest value. Pillow scales to it pixel by pixel, slowly
        return image.tile[0][0] == "ppm"
    if image.format == "TIFF":
        return len(image.getbands()) > 1 and np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8
    return image.format == "PNG" and len(image.getbands()) > 1 and ";16" in str(image.tile)


def _decode_with_opencv(file: IO[bytes], index: int) -> np.ndarray:
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    (pixels,) = cv2.imdecodemulti(np.memmap(file, mode="r"), flags, range=(index, index + 1))[1]
    return pixels[..., 2::-1] if pixels.ndim == 3 else pixels


def _pages_beyond_pillow(file: IO[bytes], name: str) -> Iterator[_Page]:
    """A TIFF in float64 or in float colour, for which Pillow has no mode, or else a file that is no picture."""
    file.seek(0)
    seen = {0}
    with suppress(Exception):
        directory = TiffImagePlugin.ImageFileDirectory_v2(file.read(8))
        while directory.next not in seen:
            seen.add(directory.next)
            file.seek(directory.next)
            if _tiff_complaints(directory.load, file):
                raise EOFError
            yield _Page(name, _decode_with_opencv(file, len(seen) - 2))
        if len(seen) > 1:
            return
    yield _Page(name)
    if len(seen) > 2:
        yield _CUT
