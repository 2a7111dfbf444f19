"""The work that one frame does on the device: colour likelihoods, the search, and labelling.

This work waits for a GPU twice at most: in `arrange`, and then either in `glimpse`, if the frame lies on the GPU,
or in `deliver`, if it came from the host. Everything else is queued.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import BODY, COLUMNS, ROWS, BodyWindows, Transfers, Trust
from gpufgt.video.densities import join_densities
from gpufgt.video.track import Track


class Reach(NamedTuple):
    """How far from a person's centre others are looked for, and pixels labelled. Lengths are in body heights."""

    labels: tuple[float, float] = 0.36, 0.62
    """Across, at a girth of one, and down. It takes in strides, arms and bags."""
    rivals: tuple[float, float] = 0.45, 0.58
    """Across and down. Two people whose reaches meet may overlap once the search has moved them."""
    most_rivals: int = 16
    """The most people against whom one is placed, which keeps the cost of a pile linear."""
    most_layers: int = 32
    """Once the reaches of those labelled would cover the frame this many times, the least visible are left out."""


REACH = Reach()
_ANY_IDENTITY = 2**31 - 1

Pairs = tuple[np.ndarray, np.ndarray]
"""Indices of people, and for each a place (x, y, height) at which to try them."""
_NO_PAIRS = np.empty(0), np.empty((0, 3))


class DeviceWork:
    """Everyone's colour likelihoods in one frame, evaluated once and kept on the device.

    `source` is the frame where the caller has it, and `frame` and the boolean `mask` are on `device`.
    """

    _windows: BodyWindows
    _host_mask: np.ndarray
    """Ready after `arrange`, if `share_mask` was called."""

    def __init__(
        self, source: Array, frame: Array, mask: Array, trust: Trust, device: Device, transfers: Transfers
    ) -> None:
        self._frame, self._mask, self._trust = frame, mask.view(np.uint8), trust
        self._device, self._transfers, self._loops = device, transfers, device.people
        self._from_host = isinstance(source, np.ndarray)
        self._source = source
        self._slots: dict[Track, int] = {}
        self._labelled: tuple[list[Track], tuple[Array, Array]] | None = None

    def share_mask(self, given: Array | None) -> None:
        """Have the mask brought to a frame on the host, for `glimpse`, unless the caller has `given` it there."""
        if self._from_host:
            self._host_mask = given if isinstance(given, np.ndarray) else self._transfers.request(self._mask).view(bool)

    def arrange(self, tracks: Sequence[Track], pairs: Pairs = _NO_PAIRS) -> np.ndarray:
        """Move everyone to where they make the foreground most likely, one at a time given the others.

        Returns the (n, 3) mean log-likelihood of each blob for each of `pairs`, which shares this wait.
        """
        transfers, means = self._transfers, np.empty((0, 3), np.float32)
        if not tracks:
            transfers.wait()
            return means
        places = _places(tracks)
        rivals = _find_rivals(places)
        lists = (np.array(indices, np.int32) for indices in (*_list_rows(rivals), *_take_turns(tracks, rivals)))
        bodies, places, starts, neighbors, *turns = transfers.send_together(_bodies(tracks), places, *lists)
        self._evaluate(tracks, bodies)
        for movers in turns:
            self._loops.place_people(self._windows, starts, neighbors, movers, places, self._trust)
        if len(pairs[0]):
            tried = transfers.send_together(pairs[0].astype(np.int32), pairs[1].astype(np.float32))
            means = transfers.request(self._loops.score_boxes(self._windows, *tried))
        found = transfers.request(places)
        transfers.wait()
        for track, place in zip(tracks, found.tolist(), strict=True):
            track.settle(place)
        return means

    def add(self, newcomers: Sequence[Track]) -> None:
        """Give windows to people who entered after `arrange`, so that they can be labelled."""
        self._evaluate(newcomers, *self._transfers.send_together(_bodies(newcomers)))

    def glimpse(self, tracks: Sequence[Track]) -> tuple[np.ndarray, np.ndarray]:
        """The colours and marks of windows centred on newcomers, on the host at once. Needs `share_mask`."""
        if not self._from_host:
            (bodies,) = self._transfers.send_together(_windows(tracks))
            colors, marks = map(self._transfers.request, self._loops.cut_windows(self._frame, self._mask, bodies))
            self._transfers.wait()
            return colors, marks
        # `cut_windows` in NumPy: from a host frame it needs no wait, of which `deliver` has the last.
        left, top, cell = _windows(tracks)[:, : layout.CELL + 1].T[..., None]
        x = np.floor(left + (np.arange(COLUMNS) + 0.5) * cell).astype(np.intp)
        y = np.floor(top + (np.arange(ROWS) + 0.5) * cell).astype(np.intp)
        rows, columns = y.clip(0, self._mask.shape[0] - 1), x.clip(0, self._mask.shape[1] - 1)
        colors, seen = np.empty((len(tracks), ROWS, COLUMNS, 3), np.uint8), np.empty((len(tracks), ROWS, COLUMNS), bool)
        for image, windows in ((self._source, colors), (self._host_mask, seen)):
            for down, across, window in zip(rows, columns, windows, strict=True):
                image[down, across[0] : across[-1] + 1].take(across - across[0], axis=1, out=window, mode="clip")
        marks = np.where(seen, np.uint8(layout.FOREGROUND), np.uint8(layout.BACKGROUND))
        marks[(rows != y)[:, :, None] | (columns != x)[:, None]] = layout.OUTSIDE
        return colors, marks

    def capture(self, tracks: Sequence[Track], shown: list[Track]) -> tuple[np.ndarray, np.ndarray]:
        """The colours and marks of windows centred on some of those `shown`, on the host after `deliver`.

        The marks tell each person's own pixels from other people's.
        """
        identities, parts = self._label(shown)
        wanted = np.array([track.identity for track in tracks], np.int32)
        bodies, wanted = self._transfers.send_together(_windows(tracks), wanted)
        colors, marks = self._loops.cut_windows(self._frame, parts, bodies, identities, wanted)
        return self._transfers.request(colors), self._transfers.request(marks)

    def deliver(self, shown: list[Track]) -> tuple[Array, Array]:
        """New images of int32 identities and uint8 parts: on the host if the frame came from there."""
        if self._from_host and not shown:
            self._transfers.wait()  # for those who were captured, and have since given way to a newcomer
            return np.zeros(self._mask.shape, np.int32), np.zeros(self._mask.shape, np.uint8)
        labels = self._label(shown)
        if not self._from_host:
            self._transfers.wait()
            return labels
        identities, parts = map(self._transfers.request, labels)
        self._transfers.wait()
        return self._transfers.keep(identities, np.int32), self._transfers.keep(parts, np.uint8)

    def _evaluate(self, tracks: Sequence[Track], bodies: Array) -> None:
        """Cut a window where each person is expected, and evaluate their densities in it."""
        colors, marks = self._loops.cut_windows(self._frame, self._mask, bodies)
        (samples,) = self._transfers.send_together(join_densities([track.appearance.densities for track in tracks]))
        windows = BodyWindows(self._loops.evaluate_windows(colors, samples), marks, bodies)
        if self._slots:
            windows = BodyWindows(*map(self._device.xp.concatenate, zip(self._windows, windows, strict=True)))
        self._windows = windows
        self._slots |= {track: slot for slot, track in enumerate(tracks, len(self._slots))}

    def _label(self, tracks: list[Track]) -> tuple[Array, Array]:
        """The images of identities and parts for `tracks`, which run from front to back."""
        xp, (height, width) = self._device.xp, self._mask.shape
        if not tracks:
            return xp.zeros((height, width), np.int32), xp.zeros((height, width), np.uint8)
        if self._labelled is None or self._labelled[0] != tracks:
            regions = np.array([(self._slots[track], track.identity, *reach_of(track)) for track in tracks], np.int32)
            regions[:, 2:] = np.minimum(np.maximum(regions[:, 2:], 0), (width, height, width, height))
            areas = (regions[:, 4] - regions[:, 2]).astype(float) * (regions[:, 5] - regions[:, 3])
            if areas.sum() > (most := REACH.most_layers * height * width):
                plainest = np.argsort([-track.visibility for track in tracks], kind="stable")
                regions = regions[np.sort(plainest[areas[plainest].cumsum() <= most])]
            highest = int(regions[:, 1].max()) if self._from_host else _ANY_IDENTITY
            places, regions = self._transfers.send_together(_places(self._slots), regions)
            labels = self._loops.label_pixels(self._mask, self._windows, places, regions, self._trust, highest)
            self._labelled = tracks, labels
        return self._labelled[1]


def reach_of(track: Track) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of the pixels that may be this person's."""
    x, y, height = track.place
    across, down = REACH.labels[0] * height * track.appearance.girth, REACH.labels[1] * height
    return x - across, y - down, x + across, y + down


def _windows(tracks: Sequence[Track]) -> np.ndarray:
    """`bodies` with only their windows filled in, for those who have no appearance yet."""
    x, y, heights = np.array([track.place for track in tracks]).T
    bodies, cells = np.zeros((len(tracks), layout.BODY_SIZE), np.float32), heights / BODY
    bodies.T[: layout.CELL + 1] = x - cells * (COLUMNS / 2), y - cells * (ROWS / 2), cells
    return bodies


def _bodies(tracks: Sequence[Track]) -> np.ndarray:
    bodies = _windows(tracks)
    bodies[:, layout.GIRTH :] = [
        (t.appearance.girth, t.appearance.neck, t.appearance.waist, t.x.variance, t.y.variance, t.height.variance)
        for t in tracks
    ]
    bodies[:, layout.STIFFNESS_X :] = bodies[:, layout.CELL, None] ** 2 / (2 * bodies[:, layout.STIFFNESS_X :])
    return bodies


def _places(tracks: Collection[Track]) -> np.ndarray:
    places = np.zeros((len(tracks), layout.PLACE_SIZE), np.float32)
    places[:, :3] = [track.place for track in tracks]
    return places


def _find_rivals(places: np.ndarray) -> np.ndarray:
    """For each person, whether each other one may overlap them. In a pile, only those who overlap most count."""
    x, y, heights = places[:, :3].T.copy()
    pair_heights, lesser = heights[:, None] + heights, np.minimum(heights[:, None], heights)
    overlap = np.ones_like(pair_heights)
    for centres, reach in zip((x, y), REACH.rivals, strict=True):
        shared = reach * pair_heights - np.abs(centres[:, None] - centres)
        overlap *= np.maximum(np.minimum(shared, 2 * reach * lesser), 0)
    np.fill_diagonal(overlap, 0)
    rivals = overlap > 0
    if len(crowded := np.flatnonzero(rivals.sum(axis=1) > REACH.most_rivals)):
        rivals[crowded] = False
        rivals[crowded[:, None], overlap[crowded].argpartition(-REACH.most_rivals)[:, -REACH.most_rivals :]] = True
    return rivals


def _list_rows(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row p of a square array is true in `columns[starts[p]:starts[p + 1]]`."""
    rows, columns = np.divmod(np.flatnonzero(pairs), len(pairs))
    return rows.searchsorted(np.arange(len(pairs) + 1)), columns


def _take_turns(tracks: Sequence[Track], rivals: np.ndarray) -> list[list[int]]:
    """Who moves in each step of the search. Rivals move in different steps, the nearer first.

    Whoever moved before one of their rivals then moves again, now that they know where that one is.
    """
    starts, others = (indices.tolist() for indices in _list_rows(rivals | rivals.T))
    turn_of = [-1] * len(tracks)
    turns: list[list[int]] = []
    for person in np.argsort([-track.nearness for track in tracks], kind="stable").tolist():
        taken, turn = {turn_of[other] for other in others[starts[person] : starts[person + 1]]}, 0
        while turn in taken:
            turn += 1
        if turn == len(turns):
            turns.append([])
        turn_of[person] = turn
        turns[turn].append(person)
    steps = np.array(turn_of)
    was_early = (rivals & (steps[:, None] < steps)).any(axis=1).tolist()
    again = ([person for person in turn if was_early[person]] for turn in turns)
    return turns + [turn for turn in again if turn]
