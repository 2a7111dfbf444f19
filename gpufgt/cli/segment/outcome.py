"""What `gpufgt segment` says at the end, and its exit status."""

import argparse

from gpufgt.cli import INTERRUPTED, report
from gpufgt.video.detections import Detections
from gpufgt.video.footage.frames import Damage, Frame, extend_runs, name_frames
from gpufgt.video.results import Segmentation

DAMAGED = 3
"""The exit status when frames were lost, and all the others were written."""
UNSEARCHED = 4
"""The exit status when no one could be looked for, for more than a moment."""

_MOMENT_SECONDS, _MOMENTS_SHARE = 1.0, 0.05  # if each such spell is shorter, and all are fewer frames, they only warn


class Outcome:
    """An account of the frames that have been written."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self.last_number = 0
        self._count, self._people = 0, set[int]()
        self._unsearched: dict[str, list[range]] = {}  # for each cause
        self._spell_start: float | None = None
        self._longest_spell = 0.0

    def add(self, frame: Frame, result: Segmentation) -> None:
        """Take note of the next frame."""
        self.last_number, self._count = frame.number, self._count + 1
        self._people.update(person.identity for person in result.people)
        if result.problem is None:
            self._spell_start = None
            return
        extend_runs(self._unsearched.setdefault(result.problem, []), range(frame.number, frame.number + 1))
        self._spell_start = frame.time if self._spell_start is None else self._spell_start
        self._longest_spell = max(self._longest_spell, frame.time + frame.duration - self._spell_start)

    def announce(self, damage: Damage, detections: Detections | None, finished: bool) -> int:
        """Say what the results cover and what they lack, and return the exit status."""
        video, out, count = self._args.video, self._args.out, self._count
        damage = damage if finished else damage.before(self.last_number + 1)
        if damage.patched:
            report(f"warning: {video} is damaged in {name_frames(damage.patched)}, which the decoder patched")
        is_unsearched = self._announce_unsearched()
        if not finished:
            lost = f"; {damage}" if damage else ""
            report(f"interrupted; the results in {out} cover the first {self.last_number} frames{lost}")
            return INTERRUPTED
        if damage:
            report(f"{video} is damaged: {damage}; the results in {out} cover the {count} frames read")
        elif detections is not None and detections.last_frame > count:
            file, last = self._args.detections, detections.last_frame
            report(f"warning: {file} runs to frame {last}, but the video has only {count}")
        if is_unsearched:  # before DAMAGED, which promises that the frames read can be trusted
            return UNSEARCHED
        if damage:
            return DAMAGED
        people = f"{len(self._people)} {'person' if len(self._people) == 1 else 'people'}"
        print(f"{count} frames, {people}; results in {out}")
        return 0

    def _announce_unsearched(self) -> bool:
        """Name the frames where no one could be looked for. Returns whether they are more than a moment."""
        count = sum(len(run) for runs in self._unsearched.values() for run in runs)
        is_long = round(self._longest_spell, 6) >= _MOMENT_SECONDS or count > _MOMENTS_SHARE * self._count
        remedy = "pass --detect, or --detections FILE"
        if self._args.detections:
            remedy = "give detections for more of the frames, or pass --detect"
        for cause, runs in self._unsearched.items():
            report(f"{'' if is_long else 'warning: '}no one is reported in {name_frames(runs)}: {cause}; {remedy}")
        return is_long
