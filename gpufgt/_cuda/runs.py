"""Long work, cut into launches that are short enough for Ctrl-C and for a display's watchdog."""

from collections.abc import Iterable, Iterator

from gpufgt._cuda.runtime import wait
from gpufgt._plan.card import LAUNCH_SECONDS
from gpufgt._progress import with_progress


def most_in_a_launch(seconds_each: float) -> int:
    """How many items of this cost one launch may take. Always at least one."""
    return max(int(LAUNCH_SECONDS / seconds_each), 1)


def short_runs(count: int, seconds_each: float, least: int = 1) -> Iterable[tuple[int, int]]:
    """The first item and the length of each launch's share of `count` items.

    The host waits between two runs, or it would queue them all and then be deaf until the last had ended.
    """
    if 0 < count * seconds_each <= LAUNCH_SECONDS:
        return ((0, count),)
    return _with_waits(count, max(most_in_a_launch(seconds_each), least))


def _with_waits(count: int, length: int) -> Iterator[tuple[int, int]]:
    firsts = range(0, count, length)
    for first in with_progress(firsts, "working", len(firsts)):
        if first:
            wait()
        yield first, min(length, count - first)
