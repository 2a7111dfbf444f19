"""Fixtures that run one test on the CPU, on the simulated card and on a real card."""

import ctypes
import os
import re
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import pytest

from gpufgt import _devices
from gpufgt._cpu import ledger
from gpufgt._probe import require_gpu, why_no_gpu
from tests.hostcuda.build import why_unavailable
from tests.hostcuda.card import Card
from tests.hostcuda.install import install_driver, simulated_card

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a card

CUDA_KINDS = [pytest.param("hostcuda", marks=pytest.mark.hostcuda), pytest.param("gpu", marks=pytest.mark.gpu)]
_WHY_NO_SIMULATOR = pytest.StashKey[str | None]()


def _has_real_card() -> bool:
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_configure(config: pytest.Config) -> None:
    """A process has the real driver or the simulated one, and must choose before it imports CuPy."""
    ledger.always_compile()  # or the route that a test takes would depend on the tests before it
    reason = why_unavailable()
    if not reason and not re.match(r"hostcuda( and |$)", config.option.markexpr) and _has_real_card():
        reason = "this process uses the real card; run `pytest -m hostcuda` for the simulated one"
    config.stash[_WHY_NO_SIMULATOR] = reason
    if not reason:
        install_driver()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if "hostcuda" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.hostcuda)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("hostcuda") and (reason := item.config.stash[_WHY_NO_SIMULATOR]):
        pytest.skip(reason)
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        if re.search(r"\bgpu\b", item.config.option.markexpr):  # whoever asks for these tests expects a card
            pytest.fail(f"No usable GPU: {reason}", pytrace=False)
        pytest.skip(reason)


@pytest.fixture
def hostcuda() -> Iterator[Card]:
    """The simulated card, which gpufgt takes for a GPU during the test. See tests/hostcuda/card.py."""
    _devices._forgone_seconds = _devices._start_seconds = 0.0
    with simulated_card() as card:
        yield card


@pytest.fixture
def uncompiled(monkeypatch: pytest.MonkeyPatch) -> None:
    """The CPU as in a new process, where NumPy serves small calls."""
    for name, value in {"_always_compile": False, "_spent": {}, "_loaded": set()}.items():
        monkeypatch.setattr(ledger, name, value)


def _start_cuda(request: pytest.FixtureRequest) -> ModuleType:
    if request.param == "hostcuda":
        request.getfixturevalue("hostcuda")
    return require_gpu()


@pytest.fixture(params=CUDA_KINDS)
def cuda(request: pytest.FixtureRequest) -> ModuleType:
    """CuPy, on the simulated card and then on a real one."""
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
    return _devices.choose_device(device).asarray
