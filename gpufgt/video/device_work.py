"""The work that one frame does on the device: colour likelihoods, the search, and labelling.

The host waits for a GPU twice at most: in `arrange`, and then either in `glimpse`, if the frame lies on the GPU,
or in `deliver`, if it came from the host. Everything else is queued.
"""

from collections.abc import Collection, Sequence

import numpy as np

from gpufgt._arrays import Array
from gpufgt._devices import Device
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import BODY, COLUMNS, ROWS, BodyWindows, Transfers, Trust
from gpufgt.video.densities import join_densities
from gpufgt.video.track import Track

# Labels reach this many body heights from the centre, to take in strides, arms and bags.
_REACH_ACROSS, _REACH_DOWN = 0.36, 0.62
_ANY_IDENTITY = 2**31 - 1

Pairs = tuple[np.ndarray, np.ndarray]
"""Indices of people, and for each a place (x, y, height) at which to try them."""
_NO_PAIRS = np.empty(0), np.empty((0, 3))


class DeviceWork:
    """Everyone's colour likelihoods in one frame, evaluated once and kept on the device.

    `source` is the frame where the caller has it, and `frame` and the boolean `mask` are on `device`.
    """

    _windows: BodyWindows
    host_mask: np.ndarray
    """Ready after `arrange`, if `share_mask` was called."""

    def __init__(
        self, source: Array, frame: Array, mask: Array, trust: Trust, device: Device, transfers: Transfers
    ) -> None:
        self._frame, self._mask, self._trust = frame, mask.view(np.uint8), trust
        self._device, self._transfers, self._loops = device, transfers, device.people
        self._from_host = isinstance(source, np.ndarray)
        self._source = source if self._from_host else frame
        self._slots: dict[Track, int] = {}
        self._labelled: tuple[list[Track], tuple[Array, Array]] | None = None

    def share_mask(self, given: Array | None) -> None:
        """Have the mask brought to the host, unless the caller has `given` it there."""
        self.host_mask = given if isinstance(given, np.ndarray) else self._transfers.request(self._mask).view(bool)

    def arrange(self, tracks: Sequence[Track], pairs: Pairs = _NO_PAIRS) -> np.ndarray:
        """Move everyone to where they make the foreground most likely, one at a time given the others.

        Returns the (n, 3) mean log-likelihood of each blob for each of `pairs`, which shares this wait.
        """
        transfers, means = self._transfers, np.empty((0, 3), np.float32)
        if not tracks:
            transfers.wait()
            return means
        places = _places(tracks)
        starts, neighbors = _find_neighbors(places)
        turns = _take_turns(tracks, starts.tolist(), neighbors.tolist())
        lists = (np.array(indices, np.int32) for indices in (starts, neighbors, *turns))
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
        """The colours and marks of windows centred on newcomers, on the host at once. Needs `host_mask`."""
        # `cut_windows` in NumPy: from a host frame it needs no wait, of which `deliver` has the last.
        left, top, cell = np.array([_window(track) for track in tracks], np.float32).T[..., None, None]
        x = np.floor(left + (np.arange(COLUMNS) + 0.5) * cell).astype(np.intp)
        y = np.floor(top + (np.arange(ROWS)[:, None] + 0.5) * cell).astype(np.intp)
        rows, columns = y.clip(0, self._mask.shape[0] - 1), x.clip(0, self._mask.shape[1] - 1)
        marks = np.where(self.host_mask[rows, columns], layout.FOREGROUND, layout.BACKGROUND).astype(np.uint8)
        marks[(rows != y) | (columns != x)] = layout.OUTSIDE
        colors = self._source[rows, columns]
        if not self._from_host:
            colors = self._transfers.request(colors)
            self._transfers.wait()
        return colors, marks

    def capture(self, tracks: Sequence[Track], shown: list[Track]) -> tuple[np.ndarray, np.ndarray]:
        """The colours and marks of windows centred on some of those `shown`, on the host after `deliver`.

        The marks tell each person's own pixels from other people's.
        """
        identities, parts = self._label(shown)
        wanted = np.array([track.identity for track in tracks], np.int32)
        bodies, wanted = self._transfers.send_together(_bodies(tracks), wanted)
        colors, marks = self._loops.cut_windows(self._frame, parts, bodies, identities, wanted)
        return self._transfers.request(colors), self._transfers.request(marks)

    def deliver(self, shown: list[Track]) -> tuple[Array, Array]:
        """New images of int32 identities and uint8 parts: on the host if the frame came from there."""
        if self._from_host and not shown:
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
            highest = int(regions[:, 1].max()) if self._from_host else _ANY_IDENTITY
            places, regions = self._transfers.send_together(_places(self._slots), regions)
            labels = self._loops.label_pixels(self._mask, self._windows, places, regions, self._trust, highest)
            self._labelled = tracks, labels
        return self._labelled[1]


def reach_of(track: Track) -> tuple[float, float, float, float]:
    """The left, top, right and bottom of the pixels that may be this person's."""
    x, y, height = track.place
    across, down = _REACH_ACROSS * height * track.appearance.girth, _REACH_DOWN * height
    return x - across, y - down, x + across, y + down


def _window(track: Track) -> tuple[float, ...]:
    x, y, height = track.place
    cell = height / BODY
    return x - cell * COLUMNS / 2, y - cell * ROWS / 2, cell


def _bodies(tracks: Sequence[Track]) -> np.ndarray:
    rows = []
    for track in tracks:
        window, look = _window(track), track.appearance
        half_square = window[layout.CELL] ** 2 / 2
        stiffness = half_square / track.x.variance, half_square / track.y.variance, half_square / track.height.variance
        rows.append((*window, look.girth, look.neck, look.waist, *stiffness))
    return np.array(rows, np.float32)


def _places(tracks: Collection[Track]) -> np.ndarray:
    places = np.zeros((len(tracks), layout.PLACE_SIZE), np.float32)
    places[:, :3] = [track.place for track in tracks]
    return places


def _find_neighbors(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Person p may overlap `neighbors[starts[p]:starts[p + 1]]`."""
    x, y, heights = places[:, :3].T
    pair_heights = heights[:, None] + heights
    near = (np.abs(x[:, None] - x) < 0.45 * pair_heights) & (np.abs(y[:, None] - y) < 0.58 * pair_heights)
    near.flat[:: len(places) + 1] = False
    people, neighbors = near.nonzero()
    return people.searchsorted(np.arange(len(places) + 1)), neighbors


def _take_turns(tracks: Sequence[Track], starts: list[int], neighbors: list[int]) -> list[list[int]]:
    """Who moves in each step of the search. Neighbours move in different steps, the nearer first, twice."""
    turn_of: dict[int, int] = {}
    turns: list[list[int]] = []
    for person in sorted(range(len(tracks)), key=lambda person: -tracks[person].nearness):
        taken = {turn_of.get(other) for other in neighbors[starts[person] : starts[person + 1]]}
        turn_of[person] = turn = next(turn for turn in range(len(taken) + 1) if turn not in taken)
        if turn == len(turns):
            turns.append([])
        turns[turn].append(person)
    again = ([person for person in turn if starts[person] < starts[person + 1]] for turn in turns)
    return turns + [turn for turn in again if turn]
