"""Puts the stand-in CuPy in the real one's place, and takes it out again."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import cupy as real_cupy
import cupyx

from tests.hostcuda import card, fake_cupy
from tests.hostcuda.driver import Stream

# CuPy loads cupyx on first use, which fails under the stand-in, and Hypothesis touches every module.
vars(cupyx)


@contextmanager
def simulated_card() -> Iterator[card.Card]:
    """While this is open, gpufgt finds a GPU: an empty simulated one."""
    state = card.insert_new()
    state.cupy, state.current_stream = fake_cupy, Stream(null=True)
    _swap(real_cupy, fake_cupy)
    try:
        yield state
    finally:
        _swap(fake_cupy, real_cupy)


def _swap(old: ModuleType, new: ModuleType) -> None:
    """Rebind the CUDA back end's `import cupy`, and drop what it has memoised about the other card."""
    sys.modules["cupy"] = new
    for name, module in list(sys.modules.items()):
        if name.startswith("gpufgt._cuda.") and name != "gpufgt._cuda.source":
            for attribute, value in list(vars(module).items()):
                if value is old:
                    setattr(module, attribute, new)
                elif getattr(value, "__module__", None) == name and hasattr(value, "cache_clear"):
                    value.cache_clear()
