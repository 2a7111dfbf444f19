"""Masks, as people paint and save them."""

from fractions import Fraction

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy.ndimage import binary_dilation, binary_erosion
from sklearn.datasets import load_sample_image

cv2 = pytest.importorskip("cv2")

from gpufgt.video.footage.masks import PaintedMask  # noqa: E402

SIZE = 90, 160
ROWS, COLUMNS = np.indices(SIZE)
DISC, CORNER = np.hypot(ROWS - 50, COLUMNS - 110) < 25, (ROWS < 21) & (COLUMNS < 45)
PAINTED = DISC | CORNER
PHOTO = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize(SIZE[::-1]))


def paint(colour, ground=0, other=None, dtype=np.uint8):
    pixels = np.full((*SIZE, *np.shape(colour)), ground, dtype)
    pixels[DISC], pixels[CORNER] = colour, colour if other is None else other
    return pixels


def picture(*colours, **options):
    return Image.fromarray(paint(*colours, **options))


def indexed(palette):
    image = picture(1)
    image.putpalette(palette)
    return image


def with_margin():
    pixels = paint((255, 255, 255, 255), (0, 0, 0, 255))
    pixels[-8:] = 255, 255, 255, 0
    return Image.fromarray(pixels)


def turned(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return image.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


def noisy():
    noise = np.random.default_rng(0).normal(0, 3, SIZE)
    return Image.fromarray((paint(250, 4) + noise).clip(0, 255).astype(np.uint8))


def fitted(path, saved, size=SIZE):
    image, options = saved if isinstance(saved, tuple) else (saved, {})
    image.save(path, **options)
    return PaintedMask(path).fit(size)


EXACT = {
    "white.png": picture(255),
    "zero and one.png": picture(1),
    "labels.png": picture(1, other=255),
    "one bit.png": Image.fromarray(PAINTED),
    "one bit.tif": Image.fromarray(PAINTED),
    "palette.png": indexed([0, 0, 0, 128, 0, 0]),
    "palette.gif": (indexed([255, 255, 255, 0, 0, 0]), {"transparency": 0}),
    "colours.bmp": picture((255, 255, 255), other=(0, 0, 40)),
    "grey ground.png": picture(235, 16),
    "16 bits.png": picture(65535, dtype=np.uint16),
    "8 in 16 bits.png": picture(255, dtype=np.uint16),
    "float.tif": picture(1, np.nan, dtype=np.float32),
    "opaque.png": picture((255, 0, 0, 255), (0, 0, 0, 255)),
    "black layer.png": picture((0, 0, 0, 255), (255, 255, 255, 0)),
    "faint layer.png": picture((255, 0, 0, 100), other=(0, 0, 0, 100)),
    "grey layer.png": picture((0, 255)),
    "margin.png": with_margin(),
    "turned layer.png": turned(picture((0, 0, 0, 255))),
    "turned layer.tif": turned(picture((0, 0, 0, 255))),
    "noisy.png": noisy(),
}
ROUGH = {
    "poor.jpg": (picture(255), {"quality": 30}),
    "fine.jpg": (picture(255), {"quality": 98}),
    "red.jpg": picture((255, 0, 0)),
    "turned.jpg": turned(picture(255)),
    "lossy.webp": picture(255),
    "soft.png": picture(255).filter(ImageFilter.GaussianBlur(2)),
    "small.png": picture(255).resize((53, 30)),
    "large.png": picture(1).resize((1280, 720), Image.Resampling.NEAREST),
}


@pytest.mark.parametrize("name", EXACT)
def test_every_way_to_save_it_gives_the_same_mask(tmp_path, name):
    np.testing.assert_array_equal(fitted(tmp_path / name, EXACT[name]), PAINTED, strict=True)


@pytest.mark.parametrize("name", ROUGH)
def test_noise_and_scaling_move_only_the_edge(tmp_path, name):
    mask = fitted(tmp_path / name, ROUGH[name])
    assert mask[binary_erosion(PAINTED, iterations=2)].all() and not mask[~binary_dilation(PAINTED, iterations=3)].any()


def test_deep_colour_keeps_its_low_bits(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), paint((1, 1, 1), dtype=np.uint16))
    np.testing.assert_array_equal(PaintedMask(tmp_path / "a.png").fit(SIZE), PAINTED)


def test_it_may_have_the_shape_that_a_player_shows(tmp_path):
    picture(255).save(tmp_path / "a.png")
    assert PaintedMask(tmp_path / "a.png").fit((90, 80), Fraction(2)).mean() == pytest.approx(PAINTED.mean(), abs=0.01)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (paint(255, 255), "hides the whole frame"),
        (paint((255, 0, 0), 255), "hides the whole frame; paint .* white on black"),
        (paint(255).T, "is 90x160, which is not the shape of the 160x90 frames"),
        (PHOTO, "photograph"),
        (PHOTO | paint((255, 255, 255)), "photograph"),
        (PHOTO // 4 | paint((255, 255, 255)), "photograph"),
        (np.dstack([PHOTO, paint(0, 255)]), "photograph"),
    ],
)
def test_a_doubtful_picture_is_refused_with_the_cause(tmp_path, pixels, message):
    with pytest.raises(ValueError, match=rf"a\.png .*{message}"):
        fitted(tmp_path / "a.png", Image.fromarray(pixels))


@pytest.mark.parametrize("length", [0, 100])
def test_a_file_that_is_cut_is_refused(tmp_path, length):
    noisy().save(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:length])
    with pytest.raises(ValueError, match="cannot be read as a picture"):
        PaintedMask(tmp_path / "a.png")
