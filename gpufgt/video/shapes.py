"""Finding people among the cells of a frame by their shape alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpufgt.video.device_work import REACH
from gpufgt.video.motion import Perspective
from gpufgt.video.stirring import MOVING, UNKNOWN, Look
from gpufgt.video.template import ACROSS, DOWN, Fits, fit_windows
from gpufgt.video.track import USUAL_ASPECT, Sighting, Track


class Search(NamedTuple):
    """Where the template is tried, and which fits count. Scores are the template's, and lengths in body heights."""

    least_height: tuple[float, float] = 9.0, 20.0
    """Of the smallest person: in cells, and in pixels."""
    most_height: float = 2.0
    """Of the largest, who is cut off, in heights of the frame."""
    growth: float = 1.25
    """From one height that is tried to the next."""
    least_fill: float = 0.22
    """A box is tried if this share of it moves, less half of what moves around it."""
    claim: tuple[float, float] = 0.22, 0.54
    """How far across and down from their centre a person explains the foreground."""
    part: float = 0.68
    """A track under this share of the height that is tried may be a part of that body, and explains nothing."""
    whole: float = 0.8
    """It is no part of a fit, though, if it has this share of the fit's height."""
    size_bonus: float = 0.2
    """What a fit gains against those that it overlaps, for each factor of e in height. Heads look like small people."""
    least_rival: float = 0.3
    """A fit with this score keeps the smaller ones within it from counting, even if it is too poor itself."""
    least_score: tuple[float, float] = 0.47, 0.24
    """A fit is a sighting from this score on: if all of the template has a say, and as that share nears zero."""
    clear_score: float = 0.65
    """A fit with this score teaches the perspective. Its height is not held against it, or a wrong line would stay."""
    most_overlap: float = 0.3
    """The share of a sighting's box that better ones may cover."""


class Sizes(NamedTuple):
    """What a height that is unlikely in this scene takes from a score."""

    off_line: float = 0.1
    """Times log(1 + (z / 2) ** 2), for a height z standard deviations from what the perspective gives,"""
    most_off_line: tuple[float, float] = 0.27, 0.15
    """and at most, if it is shorter or taller. Scraps are short, and a line learned from them must not bar people."""
    small_share: float = 0.65
    """A shape under this share of the scene's usual height is more often a scrap than someone far off."""
    small: tuple[float, float] = 0.3, 0.08
    """What it loses for each factor of e: as a newcomer, and as a track."""
    limb: tuple[float, float] = 0.55, 0.6
    """A fit under these shares of the shape that it is joined to, and of the usual height, is an arm or a shoulder."""
    most_usual: float = 0.38
    """The usual height is taken to be this share of the frame's until people are seen to be smaller."""


class Headless(NamedTuple):
    """When a shape that hangs from the frame's top is someone near. The template, which needs a head, misses them."""

    least_rows: float = 0.4
    """It covers this share of the frame's rows,"""
    most_width: float = 0.9
    """is at most this wide for its height, as in a full stride,"""
    fills: tuple[float, float] = 0.1, 0.6
    """and what moves in it fills between these shares of its box. More is a door or a van."""
    in_view: float = 0.7
    """The share of the body that it is taken to be."""
    weight: float = 0.1
    """Of its sighting."""


SEARCH, SIZES, HEADLESS = Search(), Sizes(), Headless()


class Findings(NamedTuple):
    """What one look says of the tracks, and of everything else."""

    fits: Fits
    """For each track."""
    penalties: np.ndarray
    """What each track's height takes from its score."""
    wholes: np.ndarray
    """Whether each track lies within a taller shape that fits better."""
    sightings: list[Sighting]
    """The people whom no track explains. A weight is by how much the score is more than enough."""
    clear: list[list[float]]
    """The places of other shapes that are plainly people, whatever the perspective says of their heights."""


class Shapes:
    """The cells of a look, in which `believed` tracks, given from front to back, explain what they cover."""

    def __init__(self, look: Look, believed: Sequence[Track], perspective: Perspective) -> None:
        self._look, self._step, self._perspective = look, look.step, perspective
        # Each cell holds the height of whoever claims it. A border stands for all that is outside the frame.
        self._claims = np.zeros(np.add(look.kinds.shape, 2), np.float32)
        for box, track in zip(self._boxes(believed[::-1], SEARCH.claim[0]), believed[::-1], strict=True):
            self._claims[box] = track.height.value

    def within_reach(self, tracks: Sequence[Track]) -> np.ndarray:
        """Which of the look's cells someone explains, or may be an arm, a leg or a bag of one of `tracks`."""
        cells = self._claims > 0
        for box in self._boxes(tracks, REACH.labels[0]):
            cells[box] = True
        return cells[1:-1, 1:-1]

    def explain(self, tracks: Sequence[Track]) -> Findings:
        """Fit the template to each of `tracks`, and then, best first, to what they leave."""
        kinds = np.full(self._claims.shape, UNKNOWN, np.uint8)
        kinds[1:-1, 1:-1] = self._look.kinds
        tried = np.concatenate([np.reshape([track.place for track in tracks], (-1, 3)), self._propose(kinds)])
        fits, count = self._fit(tried, kinds), len(tracks)
        heights, is_track = fits.places[:, 2], np.arange(len(tried)) < count
        off_line, smallness = self._weigh_heights(fits.places)
        penalties = off_line + np.where(is_track, SIZES.small[1], SIZES.small[0]) * smallness
        scores = fits.scores - penalties
        margins = scores - np.interp(fits.known, (0, 1), SEARCH.least_score[::-1])
        ranks = scores + SEARCH.size_bonus * np.log(heights)

        rivals = np.flatnonzero(~is_track & ((scores > SEARCH.least_rival) | (margins > 0)))
        rivals = rivals[np.argsort(-ranks[rivals], kind="stable")]
        # A fit that has taken the cells of a smaller track must be clearly taller than it, and beat it.
        (x, y, height), (own_x, own_y, own_height) = fits.places[rivals].T[..., None], fits.places[:count].T
        holds = (np.abs(x - own_x) < SEARCH.claim[0] * height) & (np.abs(y - own_y) < height / 2)
        holds &= np.minimum(own_height, tried[:count, 2]) < SEARCH.whole * tried[rivals, 2:]
        stands = ~(holds & ((ranks[:count] > ranks[rivals, None]) | (own_height > SEARCH.whole * height))).any(axis=1)
        picked = rivals[stands][self._pick(fits.places[rivals[stands]])]
        picked = picked[~self._are_limbs(fits.places[picked])]
        rows = np.column_stack([fits.places, USUAL_ASPECT * heights, margins])[picked[margins[picked] > 0]]
        if headless := self._find_headless():
            x, height = np.array(headless)[:, [0, 2]].T
            rows = rows[(np.abs(rows[:, :1] - x) > REACH.labels[0] * height).all(axis=1)]  # not their legs as well
        return Findings(
            Fits(*(field[:count] for field in fits)),
            penalties[:count],
            holds[stands].any(axis=0),
            headless + [Sighting(*row) for row in rows.tolist()],
            fits.places[picked[fits.scores[picked] > SEARCH.clear_score]].tolist(),
        )

    def _propose(self, kinds: np.ndarray) -> np.ndarray:
        """Rows of a centre and a height, in pixels, at which something upright moves that no one explains."""
        is_moving, found = kinds == MOVING, [np.empty((0, 3))]
        rows, columns = (np.flatnonzero(is_moving.any(axis=axis)) for axis in (1, 0))
        if not len(rows):
            return found[0]
        left, top = columns[0] - 1, rows[0] - 1
        busy = np.s_[top : rows[-1] + 2, left : columns[-1] + 2]
        is_moving, claims = is_moving[busy], self._claims[busy]
        height = max(SEARCH.least_height[0], SEARCH.least_height[1] / self._step)
        tallest = min(SEARCH.most_height * len(kinds), (3 * np.count_nonzero(is_moving) / SEARCH.least_fill) ** 0.5)
        while height < tallest:
            centres = _find_boxes(is_moving & (claims < SEARCH.part * height * self._step), height)
            centres += left - 1, top - 1  # from the busy part of the bordered cells to the look's
            found.append(np.column_stack([centres, np.full(len(centres), height)]))
            height *= SEARCH.growth
        return np.concatenate(found) * self._step

    def _fit(self, places: np.ndarray, kinds: np.ndarray) -> Fits:
        x, y, height = places.T[..., None] / self._step
        rows = (y + 1 + height * DOWN).clip(0, kinds.shape[0] - 1).astype(np.intp)
        columns = (x + 1 + height * ACROSS).clip(0, kinds.shape[1] - 1).astype(np.intp)
        cells = rows[:, :, None] * kinds.shape[1] + columns[:, None]
        claims, own = self._claims.take(cells), places[:, 2, None, None].astype(np.float32)
        return fit_windows(places, kinds.take(cells), (claims >= SEARCH.part * own) & (claims != own))

    def _weigh_heights(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each place loses for being off the line of heights, and the log of how much it is too small."""
        _, y, heights = places.T
        usual = min(self._perspective.usual_height or np.inf, SIZES.most_usual * len(self._look.kinds) * self._step)
        deviations = self._perspective.deviations(y + heights / 2, heights)
        off_line = np.minimum(
            SIZES.off_line * np.log1p(deviations**2 / 4), np.where(deviations < 0, *SIZES.most_off_line)
        )
        return off_line, np.maximum(np.log(SIZES.small_share * usual / heights), 0)

    def _pick(self, places: np.ndarray) -> np.ndarray:
        """Whether each of `places`, given best first, is clear of the better ones that were picked."""
        taken, picked = np.zeros(self._claims.shape, bool), np.zeros(len(places), bool)
        x, y, height = places.T
        for index, box in enumerate(self._cells(x, y, height, USUAL_ASPECT / 2)):
            if np.count_nonzero(cells := taken[box]) < SEARCH.most_overlap * cells.size:
                cells[:] = picked[index] = True
        return picked

    def _find_headless(self) -> list[Sighting]:
        """Those whom the frame's top cuts off, and whom no track of their size explains."""
        rules, kinds, found = HEADLESS, self._look.kinds, []
        if not (kinds[0] == MOVING).any():
            return []
        numbers, _ = ndimage.label(self._look.mask)
        regions = ndimage.find_objects(numbers)
        for number in set(numbers[0].tolist()) - {0}:
            region = regions[number - 1]
            cells = (numbers[region] == number) & (kinds[region] == MOVING)
            rows, columns = cells.shape
            is_upright = rows > rules.least_rows * len(kinds) and columns < rules.most_width * rows
            if is_upright and rules.fills[0] < cells.mean() < rules.fills[1]:
                feet, claims = rows * self._step, self._claims[1:-1, 1:-1][region][cells]
                if np.mean(claims > SEARCH.whole * feet) < SEARCH.most_overlap:
                    x, height = (region[1].start + cells.nonzero()[1].mean() + 0.5) * self._step, feet / rules.in_view
                    found.append(Sighting(float(x), feet - height / 2, height, USUAL_ASPECT * height, rules.weight))
        return found

    def _are_limbs(self, places: np.ndarray) -> np.ndarray:
        """Whether each place is on a connected shape far taller than itself, and is too small for a person here."""
        x, y, heights = places.T
        are_limbs = heights < SIZES.limb[1] * (self._perspective.usual_height or np.inf)
        if are_limbs.any():
            numbers, count = ndimage.label(self._look.mask)
            spans = np.array([0, *(rows.stop - rows.start for rows, _ in ndimage.find_objects(numbers, count))])
            numbers = np.pad(numbers, 1)
            tallest = [spans[numbers[box]].max(initial=0) for box in self._cells(x, y, heights, USUAL_ASPECT / 4)]
            tops, feet = np.clip([y - heights / 2, y + heights / 2], 0, len(self._look.mask) * self._step)
            are_limbs &= feet - tops < SIZES.limb[0] * self._step * np.array(tallest)
        return are_limbs

    def _boxes(self, tracks: Sequence[Track], reach: float) -> list[tuple[slice, slice]]:
        x, y, height, girth = np.reshape([(*track.place, track.appearance.girth) for track in tracks], (-1, 4)).T
        return self._cells(x, y, height, reach * girth)

    def _cells(
        self, x: np.ndarray, y: np.ndarray, height: np.ndarray, reach: np.ndarray | float
    ) -> list[tuple[slice, slice]]:
        """The cells of each body, to `reach` of its heights on either side."""
        down, across = SEARCH.claim[1] * height, reach * height
        sides = np.maximum(np.array([y - down, y + down, x - across, x + across]) / self._step + 1.5, 0).astype(int)
        return [(slice(top, bottom), slice(left, right)) for top, bottom, left, right in sides.T.tolist()]


def _find_boxes(cells: np.ndarray, height: float) -> np.ndarray:
    """The (x, y) centres of the upright boxes of this height that hold more of `cells` than those next to them.

    A box is 6 x 2 squares, with a ring of squares around it. A square is read at four points. The cells at the
    edges must be False.
    """
    pitch = height / 12
    rows, columns = (np.arange(-9 * pitch, side + 12 * pitch, pitch) for side in cells.shape)
    points = cells.take(rows.astype(np.intp), 0, mode="clip").take(columns.astype(np.intp), 1, mode="clip")
    squares = points.view(np.int8)[:-1:2] + points[1::2]
    squares = squares[:, :-1:2] + squares[:, 1::2]
    pairs = squares[:-1] + squares[1:]
    box = pairs[1:-5] + pairs[3:-3] + pairs[5:-1]
    ringed = box + squares[:-7] + squares[7:]
    ringed = ringed[:, :-1] + ringed[:, 1:]
    # Twice the box less the ring, so that a solid patch scores little. A full box with an empty ring scores 96.
    scores = 3 * (box[:, 1:-2] + box[:, 2:-1]).astype(np.int16) - ringed[:, :-2] - ringed[:, 2:]
    inner = scores[1:-1, 1:-1]
    before = np.maximum(scores[:-2, 1:-1], scores[1:-1, :-2])
    after = np.maximum(scores[2:, 1:-1], scores[1:-1, 2:])
    peaks = np.flatnonzero((inner > int(96 * SEARCH.least_fill)) & (inner >= before) & (inner > after))
    row, column = np.divmod(peaks, inner.shape[1])
    return np.column_stack([columns[2 * column + 6], rows[2 * row + 10]]) - pitch / 2
