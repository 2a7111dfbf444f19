"""Which of a detector's boxes belongs to which track."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpufgt.video.appearance import BLOB_WEIGHTS
from gpufgt.video.sightings import Boxes
from gpufgt.video.track import Track


class Pairing(NamedTuple):
    """Costs are in twice the negative log-likelihood."""

    gate: float = 12.0
    """The most that the distance from a track to its box may cost."""
    height_gate: float = 0.2
    """Whatever its place, a box whose height is off by this share is on someone nearer or farther."""
    worst_cost: float = 22.0
    """A box is left over rather than matched at this cost, for distance, vagueness and colour together."""
    color_weight: float = 3.0
    """The cost of each nat by which the box's colours fit the track worse than its own usually do."""
    worst_colors: float = 2.5
    """Colours that are this many nats worse are someone else's,"""
    very_near: float = 4.0
    """unless the distance costs less than this."""
    upper_height: float = 0.75
    """A broad box of less than this share of a track's height may hold its upper body,"""
    upper_width: tuple[float, float] = 0.5, 1.4
    """if its width is between these shares of the track's,"""
    upper_cost: float = 4.0
    """at this cost."""
    shortlist: tuple[int, int] = 24, 12
    """Where more boxes than these are near a track, it is tried on its nearest, and on some from all over the pile."""


PAIRING = Pairing()
_MOST_DENSE = 300  # rows and columns, past which a dense solver is the slower in a pile
_GAIN_STEPS = 4096


class Pairs(NamedTuple):
    """Tracks and boxes that are near enough, by their indices."""

    people: np.ndarray
    boxes: np.ndarray
    is_upper: np.ndarray
    """Whether something would hide the rest of the body, below the box."""
    distances: np.ndarray
    variances: np.ndarray


def bodies_of(tracks: list[Track]) -> np.ndarray:
    """Rows of (x, y, height, width)."""
    return np.array([(*track.place, track.aspect * track.height.value) for track in tracks]).reshape(-1, 4)


def find_pairs(tracks: list[Track], boxes: Boxes, slack: Any = (0, 0, 0), among: Pairs | None = None) -> Pairs:
    """Compare the parts of tracks and boxes that are in view. Tracks may first move by `slack` heights an axis."""
    rules, (x, y, height, width) = PAIRING, bodies_of(tracks).T
    own = np.array([(t.x.variance, t.y.variance, t.height.variance) for t in tracks]).reshape(-1, 3)
    left, right = np.clip([x - width / 2, x + width / 2], 0, boxes.size[1])
    top, bottom = np.clip([y - height / 2, y + height / 2], 0, boxes.size[0])
    box_left, box_top, box_right, box_bottom = boxes.in_view.T
    middle, box_middle = (left + right) / 2, (box_left + box_right) / 2

    def apart(people: np.ndarray, found: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(middle[people] - box_middle[found]) - slack[0] * height[people], 0)

    if among is None:  # Few pairs pass the gate on x alone, and only those are looked at further.
        people, found = np.ogrid[: len(tracks), : len(box_middle)]
        near = apart(people, found) ** 2 < 4 * math.expm1(rules.gate / 5) * (own[:, :1] + boxes.noise[:, 0])
        outlines = np.column_stack([middle, top, bottom]), np.column_stack([box_middle, box_top, box_bottom])
        people, found = np.nonzero(shortlist(near, *outlines))
    else:
        people, found = among.people, among.boxes
    top, bottom, box_top, box_bottom = top[people], bottom[people], box_top[found], box_bottom[found]
    is_upper = boxes.is_broad[found] & (box_bottom - box_top < rules.upper_height * (bottom - top))
    widths = boxes.rows[found, 2] / width[people]
    is_upper &= (rules.upper_width[0] < widths) & (widths < rules.upper_width[1])
    above, below = top - box_top, np.where(is_upper, 0, bottom - box_bottom)
    down = np.maximum(np.abs([(above + below) / 2, below - above]) - np.outer(slack[1:], height[people]), 0)

    variances = own[people] + boxes.noise[found]
    offsets = np.column_stack([apart(people, found), *down])
    distances = 5 * np.log1p(offsets**2 / (4 * variances)).sum(axis=1)  # Student's t, with 4 degrees of freedom
    distances += rules.upper_cost * is_upper
    same_size = down[1] < rules.height_gate * (box_bottom - box_top) + 2 * np.sqrt(own[people, 2])
    kept = (distances < rules.gate) & same_size
    return Pairs(people[kept], found[kept], is_upper[kept], distances[kept], variances[kept])


def choose_pairs(tracks: list[Track], boxes: Boxes, tried: Pairs, means: np.ndarray) -> Pairs:
    """Each track and box once at most, at the least total cost. `means` are each pair's blobs' log-likelihoods."""
    rules, pairs = PAIRING, find_pairs(tracks, boxes, among=tried)
    people, found, _, distances, variances = pairs
    typical = np.array([track.appearance.typical for track in tracks]).reshape(-1, 3)
    misfit = np.maximum((typical[people] - means[people, found]) @ BLOB_WEIGHTS, 0)
    # A track that could be anywhere pays for it, or it would take boxes from those that are sure.
    vagueness = np.log(variances / (boxes.usual_error * boxes.rows[found, 3:]) ** 2).sum(axis=1)
    costs = distances + vagueness + rules.color_weight * misfit
    is_plausible = (misfit < rules.worst_colors) | (distances < rules.very_near)
    savings, indices = np.zeros(means.shape[:2]), np.zeros(means.shape[:2], np.intp)
    savings[people, found] = np.maximum(rules.worst_cost - costs, 0) * is_plausible
    indices[people, found] = np.arange(len(people))
    chosen = indices[assign(savings)]
    return Pairs(*(column[chosen] for column in pairs))


def shortlist(near: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`near`, thinned where a pile would make matching take cubic time. `rows` and `columns` are points.

    The nearest alone would be the same few for everyone in a pile, and most would go unmatched. So each also keeps
    every so-manyth column, starting at one of its own.
    """
    (nearest, others), counts = PAIRING.shortlist, near.sum(axis=1)
    crowded = np.flatnonzero(counts > nearest + others)
    if not len(crowded):
        return near
    from scipy.spatial.distance import cdist  # a slow import, which only a crowd needs

    candidates, strides = near[crowded], (counts[crowded, None] // others).astype(np.int32)
    kept = np.arange(len(columns), dtype=np.int32) % strides == crowded[:, None] % strides
    distances = np.where(candidates, cdist(rows[crowded], columns, "sqeuclidean"), np.inf)
    np.put_along_axis(kept, distances.argpartition(nearest)[:, :nearest], True, axis=1)
    thinned = near.copy()
    thinned[crowded] = candidates & kept
    return thinned


def assign(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns, each used once at most, whose positive `gains` have the greatest sum."""
    if min(gains.shape) > _MOST_DENSE and gains.any():
        return _assign_sparsely(gains)
    from scipy.optimize import linear_sum_assignment  # a slow import, which runs without a detector never need

    rows, columns = linear_sum_assignment(gains, maximize=True)
    kept = gains[rows, columns] > 0
    return rows[kept], columns[kept]


def _assign_sparsely(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`assign`, with the gains rounded up to whole steps, or this solver could haggle over tiny differences."""
    from scipy import sparse

    steps = sparse.csr_array(np.ceil(gains * (_GAIN_STEPS / gains.max())))
    steps.data += 1  # Each row must be matched, so it gets a column of its own that stands for none, and is worth 1.
    choices = sparse.hstack([steps, sparse.identity(len(gains))], format="csr")
    rows, columns = sparse.csgraph.min_weight_full_bipartite_matching(choices, maximize=True)
    kept = columns < gains.shape[1]
    return rows[kept], columns[kept]
