"""Fixtures that run one test on the CPU, on the host executor and on a real card."""

import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import pytest

from gpufgt._cuda.probe import require_gpu, why_no_gpu
from gpufgt._devices import choose_device
from tests.hostcuda.build import why_unavailable

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a card

CUDA_KINDS = [pytest.param("hostcuda", marks=pytest.mark.hostcuda), pytest.param("gpu", marks=pytest.mark.gpu)]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if "hostcuda" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.hostcuda)


@pytest.fixture
def hostcuda() -> Iterator[Any]:
    """The simulated card, which gpufgt takes for a GPU during the test. See tests/hostcuda/card.py."""
    if reason := why_unavailable():
        pytest.skip(reason)
    from tests.hostcuda.install import simulated_card  # imports CuPy, which is slow

    with simulated_card() as card:
        yield card


def _start_cuda(request: pytest.FixtureRequest) -> ModuleType:
    if request.param == "hostcuda":
        request.getfixturevalue("hostcuda")
    elif reason := why_no_gpu():
        pytest.skip(reason)
    return require_gpu()


@pytest.fixture(params=CUDA_KINDS)
def cuda(request: pytest.FixtureRequest) -> ModuleType:
    """The cupy module of the host executor, and then of a real card."""
    return _start_cuda(request)


@pytest.fixture(params=["cpu", *CUDA_KINDS])
def device(request: pytest.FixtureRequest) -> str:
    """What to pass as `device=`, for each of the three in turn."""
    if request.param == "cpu":
        return "cpu"
    _start_cuda(request)
    return "cuda"


@pytest.fixture
def to_device(device: str) -> Callable[..., Any]:
    """A function of (array, dtype=None) that puts an array where `device` is."""
    return choose_device(device).asarray
