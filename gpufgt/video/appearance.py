"""The paper's person model: three blobs, one above the other, each with its own colour density."""

import numpy as np

from gpufgt._devices import Device
from gpufgt._layouts import people as layout
from gpufgt.color import ColorModel, log_likelihoods
from gpufgt.video.parts import BANDS, SEPARATOR_SPREADS, SEPARATORS, find_separators

BLOB_WEIGHTS = np.array([0.15, 0.5, 0.35])
"""How much the head, the torso and the bottom say about who someone is."""

# Wider in chromaticity than for photos, because dark clothes in compressed video have noisy hues.
_BANDWIDTH = (0.03, 0.03, 0.04)
_SAMPLES = 128  # in each model
_DRAWN = 256  # pixels of the body taken at each look
_BODY_ROWS = slice((layout.ROWS - layout.BODY) // 2, (layout.ROWS + layout.BODY) // 2)
_DOWN = (np.arange(layout.BODY) + 0.5) / layout.BODY
_ASIDE = np.abs(np.arange(layout.COLUMNS) + 0.5 - layout.COLUMNS / 2) / layout.BODY
_NEAR_SPINE = _ASIDE < 0.08
_SURROUNDING_WEIGHTS = np.array([1, 0.02, 1e-6, 0.02])  # by mark; only a lack of background lets others in


class Appearance:
    """What one person looks like, learned from windows that are centred on them.

    A window is its (ROWS, COLUMNS, 3) colours and its marks, on the host. `gap_weight` is what a cell near
    the spine counts for when the mask missed it.
    """

    def __init__(self, colors: np.ndarray, marks: np.ndarray, gap_weight: float, device: Device) -> None:
        self.neck, self.waist = SEPARATORS
        self.girth = 1.0
        """The width of the blobs, against that of a usual person."""
        self.looks = 0
        self.typical = np.zeros(3)
        """The mean log-likelihood of each blob's own pixels."""
        self._device = device
        pixels, rows = self._draw(colors, marks, gap_weight)
        in_band = [(top <= _DOWN[rows]) & (_DOWN[rows] <= bottom) for top, bottom in BANDS]
        self.models = [_model(pixels[chosen] if chosen.any() else pixels) for chosen in in_band]
        """Head, torso and bottom, and after them the surroundings."""
        self.adapt(colors, marks, gap_weight)

    def adapt(self, colors: np.ndarray, marks: np.ndarray, gap_weight: float) -> None:
        """Move the separators to where they classify best, and recapture samples between them."""
        pixels, rows = self._draw(colors, marks, gap_weight)
        likelihoods = np.maximum(log_likelihoods(self.models[:3], pixels, device=self._device), layout.FLOOR)
        rate = max(1 / (self.looks + 1), 0.25)
        neck, waist = _best_separators(likelihoods, rows)
        self.neck += rate * (neck - self.neck)
        self.waist += rate * (waist - self.waist)
        blobs = self._blob_of_rows()[rows]
        self.pixels = [pixels[blobs == blob] for blob in range(3)]
        """The latest samples of each blob."""
        for blob, fresh in enumerate(self.pixels):
            if len(fresh):
                self.typical[blob] += rate * (likelihoods[blob, blobs == blob].mean() - self.typical[blob])
                self.models[blob].update(fresh, count=48 if self.looks < 4 else 24)
        self.models[layout.AROUND :] = [self._surroundings(colors, marks)]
        self.looks += 1

    def measure_width(self, marks: np.ndarray) -> float:
        """The width of the silhouette in body heights, within reason. Also adapts the girth.

        Only someone cut off by the frame may be broad. Anyone else would swallow the person at their side.
        """
        own = marks[_BODY_ROWS] == layout.FOREGROUND
        trunk = sorted(own[layout.BODY // 4 : 5 * layout.BODY // 8].sum(axis=1).tolist())
        is_cut = (marks[_BODY_ROWS.stop + 2] == layout.OUTSIDE).all()
        girth = trunk[len(trunk) // 2] / (0.3 * layout.BODY)
        self.girth += 0.3 * (min(max(girth, 1.0), 1.8 if is_cut else 1.1) - self.girth)
        return min(max(int(np.count_nonzero(own.sum(axis=0) > 1)) / layout.BODY, 0.3), 0.5 * self.girth)

    def contrast(self) -> float:
        """The share of the latest pixels that the surroundings do not explain. Low for shadows and ghosts."""
        own_and_around = log_likelihoods(self.models, np.concatenate(self.pixels), device=self._device)
        return float(np.mean(own_and_around[layout.AROUND] < own_and_around[:3].max(axis=0) - 2))

    def likeness(self, others: list["Appearance"]) -> np.ndarray:
        """How well each of `others` predicts this person's latest pixels: about 0 for the same clothes.

        It is the mean log-likelihood, less what the two people's own pixels usually score.
        """
        scores = np.zeros(len(others))
        for blob, pixels in enumerate(self.pixels):
            if len(pixels):
                values = log_likelihoods([other.models[blob] for other in others], pixels, device=self._device)
                usual = (self.typical[blob] + np.array([other.typical[blob] for other in others])) / 2
                scores += BLOB_WEIGHTS[blob] * (np.maximum(values, layout.FLOOR).mean(axis=1) - usual)
        return scores

    def _blob_of_rows(self) -> np.ndarray:
        return np.searchsorted((self.neck, self.waist), _DOWN)

    def _draw(self, colors: np.ndarray, marks: np.ndarray, gap_weight: float) -> tuple[np.ndarray, np.ndarray]:
        """Pixels of the body and their rows. Those near the silhouette's edge are drawn less often."""
        marks = marks[_BODY_ROWS]
        own = marks == layout.FOREGROUND
        inner = _shrink(own)
        inward = (own.view(np.uint8) + inner + _shrink(inner)) / 3
        gaps = (marks == layout.BACKGROUND) & _NEAR_SPINE
        half_widths = self.girth * np.take(layout.HALF_WIDTHS, self._blob_of_rows())
        shape = np.clip((half_widths[:, None] - _ASIDE) / layout.RAMP + 0.2, 0, 1)
        running = np.cumsum(shape * (inward + gap_weight * gaps + 1e-6))
        cells = np.searchsorted(running, (np.arange(_DRAWN) + 0.5) / _DRAWN * running[-1])
        return colors[_BODY_ROWS].reshape(-1, 3)[cells], cells // layout.COLUMNS

    def _surroundings(self, colors: np.ndarray, marks: np.ndarray) -> ColorModel:
        weights = _SURROUNDING_WEIGHTS.take(marks)
        weights[_BODY_ROWS, 0.2 * self.girth > _ASIDE] = 0
        return _model(colors[1::3, 1::3], weights[1::3, 1::3])


def _shrink(cells: np.ndarray) -> np.ndarray:
    """The cells whose four neighbours are set as well."""
    inner = cells.copy()
    inner[1:] &= cells[:-1]
    inner[:-1] &= cells[1:]
    inner[:, 1:] &= cells[:, :-1]
    inner[:, :-1] &= cells[:, 1:]
    return inner


def _model(pixels: np.ndarray, weights: np.ndarray | None = None) -> ColorModel:
    return ColorModel(pixels, weights, bandwidth=_BANDWIDTH, max_samples=_SAMPLES)


def _best_separators(likelihoods: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """The neck and waist that misclassify the fewest pixels, by colour density times vertical position."""
    neck, waist = ((_DOWN[rows] - mean) / spread for mean, spread in zip(SEPARATORS, SEPARATOR_SPREADS, strict=True))
    blobs = (likelihoods + 1.7 * np.stack([-neck, np.zeros(len(rows)), waist])).argmax(axis=0)
    counts = np.bincount(blobs * layout.BODY + rows, minlength=3 * layout.BODY).reshape(3, -1)
    chin, hem = find_separators(counts)
    return min(max(chin / layout.BODY, 0.1), 0.3), min(max(hem / layout.BODY, 0.35), 0.85)
