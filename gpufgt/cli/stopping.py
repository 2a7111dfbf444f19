"""Ending a long command in good order on Ctrl-C, SIGTERM or a closed terminal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class StopRequests:
    """A context in which those signals only set `event`, so that no output is left half written."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self._at_once = self._asked = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
                numbers.append(signal.SIGHUP)
            self._handlers = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For work that may take long and writes nothing: here the first request raises `KeyboardInterrupt`."""
        self._at_once = True
        try:
            if self.event.is_set():
                raise KeyboardInterrupt
            yield
        finally:
            self._at_once = False

    def request(self) -> None:
        """Set `event`, from any thread."""
        if not self._asked:  # a signal may land inside `set`, which holds a lock
            self._asked = True
            self.event.set()

    def _handle(self, *_: object) -> None:
        at_once, self._at_once = self._at_once, False
        self.request()
        if at_once:
            raise KeyboardInterrupt
