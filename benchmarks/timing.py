"""How the benchmarks time a call."""

import time
from collections.abc import Callable


def best_time(call: Callable[[], object], budget: float = 0.3) -> float:
    """The least seconds of as many runs as fill `budget`. There are at least two, unless one takes seconds."""
    times: list[float] = []
    while not times or sum(times) < budget or (len(times) < 2 and sum(times) < 2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)
