"""What a user at a terminal sees during a long wait."""

import sys
import threading
from collections.abc import Iterable, Iterator
from time import monotonic
from typing import TypeVar

Step = TypeVar("Step")

_PATIENCE_SECONDS = 2.0


def on_terminal() -> bool:
    """Whether someone is watching the standard error stream."""
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # There is none, or it is closed.
        return False


def with_progress(steps: Iterable[Step], label: str, total: float | None = None) -> Iterator[Step]:
    """`steps`, with a bar on a terminal once they have taken two seconds. Without `total` it shows a count.

    Only the main thread draws, and the bar is erased at the end. A short loop neither imports tqdm nor starts it.
    """
    steps, deadline = iter(steps), monotonic() + _PATIENCE_SECONDS
    for done, step in enumerate(steps, start=1):
        yield step
        if monotonic() > deadline:
            if done != total and on_terminal() and threading.current_thread() is threading.main_thread():
                from tqdm import tqdm

                steps = tqdm(steps, f"gpufgt: {label}", total, initial=done, leave=False)
            yield from steps
            return
