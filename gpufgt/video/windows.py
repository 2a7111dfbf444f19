"""The work that one frame does on the device: colour likelihoods, the search, and labelling."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gpufgt._arrays import Array, to_host
from gpufgt._cpu.threads import run_jobs
from gpufgt._devices import CPU, Device
from gpufgt._layouts import people as layout
from gpufgt._layouts.people import BODY, COLUMNS, ROWS, Trust
from gpufgt.color import log_likelihoods
from gpufgt.video.track import Track

# A launch evaluates every model on every window it is given, so this keeps the cost linear in people.
_PEOPLE_A_LAUNCH = 16
# Labels reach this many body heights from the centre, to take in strides, arms and bags.
_LABEL_REACH = np.array([0.36, 0.62])


class Windows:
    """Everyone's colour likelihoods in one frame, evaluated once and kept on the device."""

    _bodies: Array
    _marks: Array
    _likelihoods: Array

    def __init__(self, frame: Array, mask: Array, trust: Trust, device: Device) -> None:
        self._frame, self.mask, self._trust, self.device = frame, mask, trust, device
        self._loops = device.loops("people")
        self._slots: dict[Track, int] = {}

    def add(self, tracks: Sequence[Track]) -> None:
        """Open a window where each person is expected, and evaluate their models in it."""
        if not tracks:
            return
        bodies = self.device.asarray(np.array([_body(track) for track in tracks], np.float32))
        colors, marks = self._loops.sample(self._frame, self.mask, bodies)
        arrays = [bodies, marks, self._evaluate(tracks, colors)]
        if self._slots:
            earlier = self._bodies, self._marks, self._likelihoods
            arrays = [self.device.xp.concatenate(pair) for pair in zip(earlier, arrays, strict=True)]
        self._bodies, self._marks, self._likelihoods = arrays
        self._slots |= {track: slot for slot, track in enumerate(tracks, len(self._slots))}

    def arrange(self) -> None:
        """Move everyone to where they make the foreground most likely, one at a time given the others."""
        if not self._slots:
            return
        device, tracks = self.device, list(self._slots)
        places = self._places()
        x, y, heights = places[:, :3].T
        pair_heights = heights[:, None] + heights
        near = (np.abs(x[:, None] - x) < 0.45 * pair_heights) & (np.abs(y[:, None] - y) < 0.58 * pair_heights)
        np.fill_diagonal(near, False)
        people, neighbors = np.nonzero(near)
        starts = np.searchsorted(people, np.arange(len(tracks) + 1))
        turns = _take_turns(tracks, starts.tolist(), neighbors.tolist())
        # One upload holds every list of indices.
        lists: list[Array] = [starts, neighbors, *turns]
        packed = device.asarray(np.concatenate(lists).astype(np.int32))
        edges = np.cumsum([0, *map(len, lists)]).tolist()
        starts, neighbors, *turns = (packed[a:b] for a, b in pairwise(edges))
        places, search = device.asarray(places), device.loops("arrangement").search
        for movers in turns:
            search(self._likelihoods, self._marks, self._bodies, starts, neighbors, movers, places, self._trust)
        for track, place in zip(tracks, to_host(places).tolist(), strict=True):
            track.settle(place)

    def compare(self, people: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """The (n, 3) mean log-likelihood of each blob of `people[i]` at the place `boxes[i]`."""
        people, boxes = self.device.asarray(people, np.int32), self.device.asarray(boxes, np.float32)
        return to_host(self._loops.compare(self._likelihoods, self._marks, self._bodies, people, boxes))

    def label(self, tracks: Sequence[Track]) -> tuple[Array, Array]:
        """The images of identities and parts for `tracks`, which run from front to back."""
        device, size = self.device, self.mask.shape
        if not tracks:
            return device.xp.zeros(size, np.int32), device.xp.zeros(size, np.uint8)
        places = self._places()
        slots = [self._slots[track] for track in tracks]
        reach = places[slots, 2:3] * _LABEL_REACH
        reach[:, 0] *= [track.appearance.girth for track in tracks]
        corners = [np.clip(places[slots, :2] + side * reach, 0, size[::-1]) for side in (-1, 1)]
        regions = np.column_stack([slots, [track.identity for track in tracks], *corners])
        places, regions = device.asarray(places), device.asarray(regions, np.int32)
        return self._loops.label(self.mask, self._likelihoods, self._bodies, places, regions, self._trust)

    def capture(
        self, tracks: Sequence[Track], labels: tuple[Array, Array] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The colours and marks, on the host, of windows centred on `tracks`.

        With `labels`, the marks tell each person's own pixels from other people's.
        """
        device = self.device
        bodies = device.asarray(np.array([_window(track) + (0,) * 6 for track in tracks], np.float32))
        if labels is None:
            colors, marks = self._loops.sample(self._frame, self.mask, bodies)
        else:
            wanted = device.asarray(np.array([track.identity for track in tracks], np.int32))
            colors, marks = self._loops.sample(self._frame, labels[1], bodies, labels[0], wanted)
        return to_host(colors), to_host(marks)

    def _places(self) -> np.ndarray:
        places = np.zeros((len(self._slots), layout.PLACE_SIZE), np.float32)
        places[:, :3] = [track.place for track in self._slots]
        return places

    def _evaluate(self, tracks: Sequence[Track], colors: Array) -> Array:
        device = self.device
        if device == CPU:
            return np.stack(
                run_jobs(lambda p: log_likelihoods(tracks[p].appearance.models, colors[p], device=CPU), len(tracks))
            )
        batches = []
        for start in range(0, len(tracks), _PEOPLE_A_LAUNCH):
            batch = tracks[start : start + _PEOPLE_A_LAUNCH]
            models = [model for track in batch for model in track.appearance.models]
            values = log_likelihoods(models, colors[start : start + len(batch)], device=device)
            own = values.reshape(len(batch), 4, len(batch), ROWS, COLUMNS).diagonal(0, 0, 2)
            batches.append(own.transpose(3, 0, 1, 2))
        return device.xp.ascontiguousarray(device.xp.concatenate(batches))


def _window(track: Track) -> tuple[float, ...]:
    x, y, height = track.place
    cell = height / BODY
    return x - cell * COLUMNS / 2, y - cell * ROWS / 2, cell


def _body(track: Track) -> tuple[float, ...]:
    window, look = _window(track), track.appearance
    stiffness = (window[layout.CELL] ** 2 / (2 * axis.variance) for axis in (track.x, track.y, track.height))
    return *window, look.girth, look.neck, look.waist, *stiffness


def _take_turns(tracks: list[Track], starts: list[int], neighbors: list[int]) -> list[list[int]]:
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
