"""Where an upright person's head, torso and bottom lie, and the lines between them.

Heights are shares of the body's: 0 at the top of the head and 1 at the soles. The numbers were measured on
100 photos of the Clothing Co-Parsing set (Yang, Luo and Lin, 2014).
"""

from typing import Any

import numpy as np

HEAD, TORSO, BOTTOM = 1, 2, 3

BANDS = ((0.0, 0.12), (0.22, 0.36), (0.72, 1.0))
"""The heights between which the head, the torso and the bottom are found in about 19 people of 20."""
SEPARATORS = (0.168, 0.499)
"""The mean heights of the neck and of the hem."""
SEPARATOR_SPREADS = (0.026, 0.105)
"""Their standard deviations."""


def find_separators(scores: np.ndarray) -> tuple[Any, Any]:
    """The first rows of the torso and of the bottom that make the total score largest.

    `scores` is (3, rows): what each row of a person gains by being head, torso or bottom. With counts of
    classified pixels, these are the separators of least classification error. Among equally good ones, as
    when the rows are empty, those nearest the usual heights win. Scores of (people, 3, rows) give two lists.
    """
    rows = scores.shape[-1]
    above = np.zeros((*scores.shape[:-1], rows + 1))
    scores.cumsum(axis=-1, out=above[..., 1:])
    nudge = 1e-9 * (1 + np.abs(above).max(axis=(-2, -1))[..., None])
    heights = np.arange(rows + 1) * (1 / max(rows, 1))
    neck_gain = above[..., 0, :] - above[..., 1, :] - nudge * np.abs(heights - SEPARATORS[0])
    hem_gain = above[..., 1, :] - above[..., 2, :] - nudge * np.abs(heights - SEPARATORS[1])
    hem = (np.maximum.accumulate(neck_gain, axis=-1) + hem_gain).argmax(axis=-1)
    neck = np.where(np.arange(rows + 1) <= hem[..., None], neck_gain, -np.inf).argmax(axis=-1)
    return neck.tolist(), hem.tolist()
