"""The outline of an upright person, and how well windows of cells fit it."""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpufgt.video.stirring import MOVING, STILL


class Template(NamedTuple):
    """Zones in and around a body, the same on both sides. Lengths are in body heights."""

    rows: tuple[float, ...] = -0.12, 0.0, 0.15, 0.5, 0.8, 1.0, 1.12
    """The zones' edges, down from the crown."""
    columns: tuple[float, ...] = 0.0, 0.07, 0.15, 0.28
    """Their edges, out from the spine."""
    girths: tuple[tuple[float, ...], ...] = (0.65, 0.65, 0.65, 0.8, 1.0, 1.0), (1.0,) * 6
    """The factors on those, band by band: for someone slim who strides past, and for anyone else."""
    weights: tuple[tuple[float, float, float], ...] = (
        (-1.3, -1.2, -0.6),  # above
        (2.0, -0.6, -0.2),  # head
        (1.1, 1.3, -0.2),  # torso
        (1.0, 0.6, -0.9),  # thighs
        (1.0, 0.8, 0.0),  # shins
        (-1.5, -1.2, -0.6),  # below
    )
    """What each zone counts for: positive where foreground is expected, and negative where background is."""
    faint: tuple[float, float] = 0.7, -0.5
    """What a FAINT cell is worth within the body and around it, where background is -1 and foreground 1."""
    flat_top: float = 0.45
    """What the best placement loses if the zones beside its head are full, as along a car or a hedge."""
    neck: float = 0.5
    """A head stands free if its zone is worth this much more than the zones beside it."""


TEMPLATE = Template()

# A window has _BODY cells to the height that is tried. The crown and the feet each move up to _RISE cells in it, and
# the spine up to _SHIFT.
_BODY, _RISE, _SHIFT = 24, 3, 2
DOWN, ACROSS = (np.arange(-18, 18) + 0.5) / _BODY, (np.arange(-10, 10) + 0.5) / _BODY
"""The centres of a window's rows and columns, in body heights from its own."""
_KINDS = MOVING + 1
_HEAD = 1
# For each kind of cell, free and then taken: whether it has a say, and its stillness as the imaginary part.
_SAYS = np.array([0, 1, 1, 1 + 1j, 1 - 1j, 0, 1, 0, 0, 0], np.complex64)


class Fits(NamedTuple):
    """The best placement in each of several windows."""

    places: np.ndarray
    """(n, 3): the centre and the height, in pixels."""
    scores: np.ndarray
    """Up to 1. Empty and solid windows both score about 0, and someone alone in a good mask 0.6 to 0.9."""
    known: np.ndarray
    """The share of the template that had a say. What others explain has none, nor has what lies outside the frame."""
    stillness: np.ndarray
    """The share of the body that is STILL, less the share that is MOVING."""
    has_head: np.ndarray
    """Whether the top is narrow and stands free, unlike a case's or a car's."""


class _Bank(NamedTuple):
    """The template at every placement. A placement is an *extent*, the crown and the feet, and a *stance*, the
    spine and the girth. The zones are products of rows and columns, so the two are applied one after the other."""

    extents: np.ndarray
    """(e, 2): what each adds to a window's y and height, in its heights."""
    spines: np.ndarray
    """(s,): what each stance adds to x."""
    down: np.ndarray
    """(e, rows, bands): the share of each band of zones that a row makes up."""
    across: np.ndarray
    """(s, columns, 2, bands): a column's weight in each band, within the body and around it."""
    worths: np.ndarray
    """For each kind of cell, free and then taken: its worth within the body and around it, as one complex number."""


def fit_windows(places: np.ndarray, kinds: np.ndarray, is_taken: np.ndarray) -> Fits:
    """Fit the template near each of `places`, given the (n, rows, columns) `kinds` of cell in their windows.

    Foreground that `is_taken` by someone else counts neither for nor against, so one template serves in a crowd.
    Every product is of one window, which is too small to wake BLAS's threads.
    """
    bank, count, codes = _make_bank(TEMPLATE), len(places), kinds + np.uint8(_KINDS) * is_taken
    (extents, rows, bands), (stances, columns, _, _) = bank.down.shape, bank.across.shape
    worths = bank.worths.take(codes).view(np.float32)
    by_row = worths @ np.ascontiguousarray(bank.across.transpose(1, 2, 3, 0)).reshape(2 * columns, -1)
    scores = bank.down.reshape(extents, -1) @ by_row.reshape(count, rows * bands, stances)
    extent, stance = np.divmod(scores.reshape(count, extents * stances).argmax(axis=1), stances)

    down, across = bank.down[extent].transpose(0, 2, 1), bank.across[stance].transpose(0, 3, 1, 2)
    says = (down @ _SAYS.take(codes).view(np.float32)).reshape(across.shape)
    head = (down[:, _HEAD, None] @ worths).reshape(count, columns, 2) * across[:, _HEAD]
    head, beside = (head.sum(axis=1) / across[:, _HEAD].sum(axis=1)).T
    # Neighbours are no excuse here, or a row of tracks along a car would each explain the others' flat tops.
    is_full = (down[:, _HEAD, None] @ (kinds >= STILL).astype(np.float32))[:, 0]
    flanks = across[:, _HEAD, :, 1]
    flatness = np.maximum(2 * (is_full * flanks).sum(axis=1) / flanks.sum(axis=1) - 1, 0) * np.maximum(head, 0)
    return Fits(
        places + places[:, 2:] * np.column_stack([bank.spines[stance], bank.extents[extent]]),
        scores[np.arange(count), extent, stance] - TEMPLATE.flat_top * flatness,
        (says[..., 0] * (across[..., 0] - across[..., 1])).sum(axis=(1, 2)),
        2 * (says[..., 1] * across[..., 0]).sum(axis=(1, 2)),
        head - beside > TEMPLATE.neck,
    )


@cache
def _make_bank(template: Template) -> _Bank:
    shifts, rises = (np.arange(-reach, reach + 1) / _BODY for reach in (_SHIFT, _RISE))
    crown, feet = (axis.reshape(-1, 1) for axis in np.meshgrid(rises - 0.5, rises + 0.5))
    spine = np.repeat(shifts, len(template.girths))[:, None, None]
    reach = np.tile(template.girths, (len(shifts), 1))[..., None] * template.columns
    down = _cover(DOWN, crown + (feet - crown) * template.rows)
    across = _cover(ACROSS, spine + reach) - _cover(ACROSS, spine - reach)
    down, across = (cover / cover.sum(axis=-1, keepdims=True) for cover in (down, across))
    weights = template.weights / np.abs(template.weights).sum()
    across = np.einsum("sbzc,kbz->sckb", across, [np.maximum(weights, 0), np.minimum(weights, 0)])
    within = [0, -1, template.faint[0], 1, 1, 0, -1, 0, 0, 0]
    around = [0, -1, template.faint[1], 1, 1, 0, -1, -1, 0, 0]
    return _Bank(
        np.hstack([(crown + feet) / 2, feet - crown - 1]),
        spine.ravel(),
        np.ascontiguousarray(down.transpose(0, 2, 1), np.float32),
        across.astype(np.float32),
        (within + 1j * np.array(around)).astype(np.complex64),
    )


def _cover(centres: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The share of each cell that lies between one edge and the next; negative where the edges run backwards."""
    return np.diff(np.clip((edges[..., None] - centres) * _BODY + 0.5, 0, 1), axis=-2)
