"""Run GIL-free loops on Python threads, which unlike Numba's own are safe to nest and to fork."""

import operator
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from gpufgt._progress import with_progress


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    setting = os.environ.get("GPUFGT_NUM_THREADS", str(cores))
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"GPUFGT_NUM_THREADS must be a positive whole number, not {setting!r}")
    return int(setting)


_limit = _default_threads()


def get_num_threads() -> int:
    """The most threads that one call uses: `GPUFGT_NUM_THREADS`, or else the cores this process may use."""
    return _limit


def set_num_threads(count: int) -> None:
    """Cap the threads that one call uses. Results do not depend on the cap."""
    global _limit
    if operator.index(count) < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    _limit = operator.index(count)


class _Pool:
    """Threads that sleep on one queue. A third of the hand-over cost of `concurrent.futures`."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0

    def lend(self, work: Callable[[], None], count: int) -> None:
        while self.size < count:
            self.size += 1
            threading.Thread(target=self._serve, name="gpufgt", daemon=True).start()
        for _ in range(count):
            self.queue.put(work)

    def _serve(self) -> None:
        while True:
            self.queue.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


class _Current(threading.local):
    errors: list[BaseException] | None = None
    """What has gone wrong in the run that this thread works for."""


_current = _Current()


def run_has_failed() -> bool:
    """For a job to ask: has an error or Ctrl-C made its result useless?"""
    return bool(_current.errors)


def in_a_job() -> bool:
    """Whether this thread is at one of several jobs, whose order varies from run to run."""
    return _current.errors is not None


def run_as_job(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` as a job, for a task that someone else's scheduler runs in any order."""
    return run_jobs(lambda _: function(*arguments), 1)[0]


def run_aside(job: Callable[[], Any]) -> Any:
    """`job()`, out of reach of signal handlers, which Python runs in the main thread wherever that happens to be.

    Ctrl-C is raised here once the job has ended. The job can end early by asking `run_has_failed`.
    """
    if threading.current_thread() is not threading.main_thread():
        return job()
    results: list[Any] = []
    errors = [] if _current.errors is None else _current.errors
    running, ended = threading.Lock(), threading.Event()

    def work() -> None:
        with running:
            _current.errors = errors
            try:
                results.append(None if errors else job())
            except BaseException as error:
                errors.append(error)
        ended.set()

    try:
        threading.Thread(target=work, name="gpufgt").start()
        ended.wait()
    except BaseException as error:
        errors.insert(0, error)
        running.acquire()
        running.release()
    if errors:
        raise errors[0]
    return results[0]


def run_jobs(job: Callable[..., Any], count: int, scratch: Callable[[], Any] | None = None) -> list[Any]:
    """`[job(i) for i in range(count)]` on several threads, the caller's among them.

    With `scratch`, each thread calls it once and passes the result on as `job(i, result)`.
    An error or Ctrl-C stops the run once the jobs under way have ended.
    """
    results: list[Any] = [None] * count
    waiting = list(range(count - 1, -1, -1))
    errors: list[BaseException] = []
    busy: list[threading.Lock] = []

    def work() -> None:
        with (lock := threading.Lock()):
            busy.append(lock)
            outer, _current.errors = _current.errors, errors
            try:
                extra = (scratch(),) if scratch and waiting else ()
                for turn in with_progress(range(count), "working", count) if count > _limit else range(count):
                    if turn < count - len(waiting):  # Other threads have got further.
                        continue
                    try:
                        index = waiting.pop()
                    except IndexError:  # Another thread took the last one.
                        break
                    results[index] = job(index, *extra)
            except BaseException as error:
                waiting.clear()
                errors.append(error)
            finally:
                _current.errors = outer

    def wait() -> None:
        # Only threads that have started are awaited, so nested and concurrent calls cannot deadlock.
        for lock in busy:
            with lock:
                pass

    try:
        _pool.lend(work, min(count, _limit) - 1)
        work()
        wait()
    except BaseException as error:  # Ctrl-C outside a job. A process that ends under a compiling thread crashes.
        waiting.clear()
        errors.insert(0, error)
        wait()
    # A pool thread may hold `work` for longer. If it freed a PyTorch tensor during exit, Python would abort.
    job = scratch = None  # type: ignore[assignment]
    if errors:
        raise errors.pop(0)
    return results


def run_chunks(job: Callable[[int, int], Any], total: int, chunk: int) -> list[Any]:
    """`job(start, stop)` over `range(total)` in equal pieces of at most `chunk`, on several threads.

    The pieces depend on the arguments alone, so results have the same bits with any number of threads.
    """
    count = -(-total // max(chunk, 1))
    if count <= 1:
        return [job(0, total)] if count else []
    return run_jobs(lambda i: job(total * i // count, total * (i + 1) // count), count)
