"""The paper's person model: three blobs, one above the other, each with its own colour density.

A call to NumPy costs more than one person's share of its work, so the functions here take many people at once.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpufgt._layouts import people as layout
from gpufgt._layouts.people import AROUND, BODY, FLOOR, SAMPLES
from gpufgt._stored import stored
from gpufgt._threads import run_chunks
from gpufgt.color.thinning import thin_evenly
from gpufgt.video.densities import Densities, join_densities, log_densities, make_densities, mean_positions
from gpufgt.video.looks import BODY_ROWS, DOWN, DRAWING, Looks, blobs_of_rows, draw
from gpufgt.video.parts import BANDS, SEPARATOR_SPREADS, SEPARATORS, find_separators


class Learning(NamedTuple):
    """How an appearance follows its person. Lengths are in body heights."""

    least_rate: float = 0.25
    """The least share by which a look moves the separators and `typical`. The first few looks are averaged."""
    fresh: int = 24
    """The samples of each blob that a look replaces,"""
    young_looks: int = 4
    """or twice as many in this many first looks."""
    prior_slope: float = 1.7
    """The log-odds of a blob grow by this much with each standard deviation past the usual separator."""
    least_separators: tuple[float, float] = 0.1, 0.35
    """The highest that the neck and the waist may lie, from the top of the head."""
    most_separators: tuple[float, float] = 0.3, 0.85
    """The lowest that they may lie."""
    trunk: tuple[float, float] = 0.25, 0.625
    """The girth is measured between these heights."""
    usual_trunk: float = 0.3
    """The width of the trunk at a girth of one."""
    girth_rate: float = 0.3
    """The share by which a look moves the girth."""
    most_girth: float = 1.1
    """Anyone broader would swallow the person at their side."""
    widths: tuple[float, float] = 0.3, 0.5
    """The narrowest that a silhouette is taken to be, and the widest at a girth of one."""
    width_rate: float = 0.2
    """The share by which a look moves the width of a track's box towards that, when no detector gives it."""
    head: tuple[float, float] = 0.04, 0.15
    """The head's width is measured between these heights,"""
    usual_head: float = 0.13
    """and is about this much from any side, with hair."""
    clear_lead: float = 2.0
    """The nats by which a blob must beat the surroundings at a pixel, for that to count as contrast."""


LEARNING = Learning()
BLOB_WEIGHTS = np.array([0.15, 0.5, 0.35])
"""How much the head, the torso and the bottom say about who someone is."""
MOST_COMPARISONS = 2000
"""The pairs of people whose colours one call of `likenesses` compares in full."""

_BLOBS = slice(AROUND)
_PEOPLE_A_JOB = 24
_PAST_NECK, _PAST_WAIST = ((DOWN - mean) / spread for mean, spread in zip(SEPARATORS, SEPARATOR_SPREADS, strict=True))
_ROW_PRIORS = LEARNING.prior_slope * np.array([-_PAST_NECK, 0 * DOWN, _PAST_WAIST])  # log-odds against the torso
_thinned = cache(thin_evenly)  # of up to DRAWING.points, to one of three counts


@stored("appearance", "neck waist girth looks typical densities latest")
class Appearance:
    """What one person looks like. It has no colours until `learn` has shown it a window."""

    densities: Densities
    """Head, torso, bottom and surroundings."""
    latest: list[np.ndarray]
    """The points of each blob at the last look."""

    def __init__(self) -> None:
        self.neck, self.waist = SEPARATORS
        self.girth = 1.0
        """The width of the blobs, against that of a usual person."""
        self.looks = 0
        self.typical = np.zeros(3)
        """The mean log-likelihood of each blob's own pixels."""

    def contrast(self) -> float:
        """The share of the latest pixels that the surroundings do not explain. Low for shadows and ghosts."""
        (logs,) = log_densities(join_densities([self.densities]), np.concatenate(self.latest)[None])
        return float(np.mean(logs[AROUND] < logs[_BLOBS].max(axis=0) - LEARNING.clear_lead))


def learn(people: Sequence[Appearance], colors: np.ndarray, marks: np.ndarray, gap_weight: float) -> None:
    """Move each person's separators to where they classify best, and recapture samples between them.

    `colors` and `marks` are of windows centred on them, and `gap_weight` is what a cell near the spine counts for
    when the mask missed it.
    """

    def job(start: int, stop: int) -> None:
        some = people[start:stop]
        shapes = np.array([(person.girth, person.neck, person.waist) for person in some])
        looks = draw(colors[start:stop], marks[start:stop], shapes[:, 0], shapes[:, 1:], gap_weight)
        _seed(some, looks)
        _adapt(some, looks, shapes[:, 1:])

    run_chunks(job, len(people), _PEOPLE_A_JOB)


def measure_widths(people: Sequence[Appearance], marks: np.ndarray) -> list[float]:
    """The width of each silhouette in body heights, within reason. Also adapts the girths."""
    rules, own = LEARNING, marks[:, BODY_ROWS] == layout.FOREGROUND
    trunks = np.sort(own[:, round(rules.trunk[0] * BODY) : round(rules.trunk[1] * BODY)].sum(axis=2))
    girths = trunks[:, trunks.shape[1] // 2] / (rules.usual_trunk * BODY)
    for person, girth in zip(people, girths.tolist(), strict=True):
        person.girth += rules.girth_rate * (min(max(girth, 1.0), rules.most_girth) - person.girth)
    widths = np.maximum((own.sum(axis=1) > 1).sum(axis=1) / BODY, rules.widths[0])
    return np.minimum(widths, [rules.widths[1] * person.girth for person in people]).tolist()


def measure_heads(marks: np.ndarray) -> list[float]:
    """The width of the top of each silhouette, against that of a usual head."""
    top, chin = (BODY_ROWS.start + round(down * BODY) for down in LEARNING.head)
    widths = np.sort((marks[:, top:chin] == layout.FOREGROUND).sum(axis=2))
    return (widths[:, widths.shape[1] // 2] / (LEARNING.usual_head * BODY)).tolist()


def likenesses(newcomers: Sequence[Appearance], known: Sequence[Appearance]) -> np.ndarray:
    """How well each of those `known` predicts each newcomer's latest pixels: about 0 for the same clothes.

    It is the mean log-likelihood, less what the two people's own pixels usually score. Past MOST_COMPARISONS, a
    newcomer is compared only with those whose mean colours are nearest, at least two, and the rest get minus infinity.
    """
    scores, count = np.full((len(newcomers), len(known)), -np.inf), max(MOST_COMPARISONS // len(newcomers), 2)
    samples = join_densities([person.densities for person in known], _BLOBS)
    if count < len(known):
        from scipy.spatial.distance import cdist  # a slow import, which only a crowd needs

        own = join_densities([person.densities for person in newcomers], _BLOBS)
        shortlists = cdist(_mean_colors(own), _mean_colors(samples)).argpartition(count - 1)[:, :count]
    else:
        shortlists = np.tile(np.arange(len(known)), (len(newcomers), 1))
    typical = np.array([person.typical for person in known])
    for newcomer, others, row in zip(newcomers, shortlists, scores, strict=True):
        usual, leads = (newcomer.typical + typical[others]) / 2, np.zeros((len(others), 3))
        for blob, points in enumerate(newcomer.latest):
            if len(points):
                (logs,) = np.maximum(log_densities(samples[others, blob][None], points[None]), FLOOR)
                leads[:, blob] = logs.sum(axis=1) / len(points) - usual[:, blob]
        row[others] = leads @ BLOB_WEIGHTS
    return scores


def _mean_colors(samples: np.ndarray) -> np.ndarray:
    """Nine numbers for each person, which lie near together for those who dress alike."""
    return (mean_positions(samples) * np.sqrt(BLOB_WEIGHTS)[:, None]).reshape(len(samples), -1)


def _seed(people: Sequence[Appearance], looks: Looks) -> None:
    """Give those seen for the first time the colours of the bands in which each part nearly always lies."""
    unseen = [index for index, person in enumerate(people) if not person.looks]
    if not unseen:
        return
    samples, down = [], DOWN[looks.rows[unseen]]
    for points, heights in zip(looks.points[unseen], down, strict=True):
        bands = (points[start:stop] for start, stop in heights.searchsorted(BANDS).tolist())
        blobs = [band if len(band) else points for band in bands]
        samples.append([blob.take(_thinned(len(blob), SAMPLES), axis=0) for blob in blobs])
    for index, densities in zip(unseen, make_densities(samples), strict=True):
        people[index].densities = densities


def _adapt(people: Sequence[Appearance], looks: Looks, separators: np.ndarray) -> None:
    samples = join_densities([person.densities for person in people], _BLOBS)
    likelihoods = np.maximum(log_densities(samples, looks.points), FLOOR)
    rates = np.array([[max(1 / (person.looks + 1), LEARNING.least_rate)] for person in people])
    separators = separators + rates * (_best_separators(likelihoods, looks.rows) - separators)

    in_blob = blobs_of_rows(separators)[np.arange(len(people))[:, None], looks.rows][:, None] == np.arange(3)[:, None]
    counts, typical = in_blob.sum(axis=2), np.array([person.typical for person in people])
    typical += rates * ((likelihoods * in_blob).sum(axis=2) - counts * typical) / np.maximum(counts, 1)

    kept = []
    for index, (person, (head, torso, _)) in enumerate(zip(people, counts.tolist(), strict=True)):
        # Copies, or one person who is remembered would hold on to everyone's arrays.
        points, person.typical = looks.points[index].copy(), typical[index].copy()
        person.neck, person.waist = separators[index].tolist()
        # The points come in reading order, so each blob's are one run.
        person.latest = [points[start:stop] for start, stop in pairwise((0, head, head + torso, DRAWING.points))]
        most = LEARNING.fresh * (2 if person.looks < LEARNING.young_looks else 1)
        blobs = (
            np.concatenate([old, fresh.take(_thinned(len(fresh), most), axis=0)])[-SAMPLES:]
            for old, fresh in zip(person.densities.samples, person.latest, strict=False)
        )
        kept.append([*blobs, looks.surroundings[index].copy()])
        person.looks += 1
    for person, densities in zip(people, make_densities(kept), strict=True):
        person.densities = densities


def _best_separators(likelihoods: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each neck and waist that misclassify the fewest pixels, by colour density times vertical position."""
    head, torso, bottom = likelihoods.swapaxes(0, 1) + _ROW_PRIORS.take(rows, axis=1)
    blobs = np.where(bottom > np.maximum(head, torso), 2, torso > head) + 3 * np.arange(len(rows))[:, None]
    counts = np.bincount((blobs * BODY + rows).ravel(), minlength=len(rows) * 3 * BODY).reshape(-1, 3, BODY)
    separators = np.array(find_separators(counts)).T / BODY
    return np.minimum(np.maximum(separators, LEARNING.least_separators), LEARNING.most_separators)
