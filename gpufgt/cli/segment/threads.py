"""Reading and writing beside the main thread, which segments and is the one that hears signals."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from gpufgt.cli.stopping import StopRequests

Item = TypeVar("Item")

_QUEUED_PIXELS = 1 << 23  # four frames of 1080p, or one of 4K
_MOST_QUEUED_FRAMES = 8
_POLL_SECONDS = 0.1
_NICENESS = 5


def queue_length(size: tuple[int, ...]) -> int:
    """How many frames of `size` a thread may be ahead or behind: enough for a slow frame, in bounded memory."""
    return min(max(_QUEUED_PIXELS // (size[0] * size[1]), 1), _MOST_QUEUED_FRAMES)


def read_ahead(items: Iterator[Item], length: int, stop: StopRequests) -> Generator[Item, None, None]:
    """`items`, of which another thread makes up to `length` beforehand. Its error is raised in its turn.

    `items` must end soon after `stop` is requested, as it is if this is closed early.
    """
    with ThreadPoolExecutor(1, "gpufgt-read", _give_way) as thread:
        try:
            coming = deque(thread.submit(next, items, None) for _ in range(length))
            while (item := _result(coming.popleft())) is not None:
                coming.append(thread.submit(next, items, None))
                yield item
        except BaseException:
            stop.request()  # the thread may be waiting on a pipe
            raise


class Worker:
    """A context whose thread does jobs in order. On leaving, all are done, or the first error has been raised.

    That error also requests `stop`, since the main thread may be waiting on a pipe. No job runs after it.
    """

    def __init__(self, length: int, stop: StopRequests) -> None:
        self._length, self._stop = length, stop
        self._thread = ThreadPoolExecutor(1, "gpufgt-write", _give_way)
        self._jobs = deque[Future[None]]()
        self._error: BaseException | None = None

    def submit(self, job: Callable[..., None], *arguments: Any) -> None:
        """Have `job(*arguments)` done. Waits until fewer than `length` others are unfinished."""
        if len(self._jobs) == self._length:
            _result(self._jobs.popleft())
        self._jobs.append(self._thread.submit(self._do, job, arguments))

    def _do(self, job: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        try:
            if self._error is None:
                job(*arguments)
        except BaseException as error:
            self._error = error
            self._stop.request()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        if self._error is not None:
            raise self._error


def _give_way() -> None:
    """Let the segmenter's threads go first, so that this one fills the gaps in their work."""
    if sys.platform == "linux":  # elsewhere niceness belongs to the whole process
        os.nice(_NICENESS)


def _result(future: Future[Item]) -> Item:
    # A signal that the system hands to another thread does not wake this one, which has to run its handler.
    while not wait([future], _POLL_SECONDS).done:
        pass
    return future.result()
