"""Long waits show on a terminal, and nowhere else."""

import io
import sys

import numba
import pytest

from gpufgt import _progress
from gpufgt._cpu import jit
from gpufgt._threads import run_jobs


class Stream(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal


def thrice(value):
    return 3 * value


@pytest.mark.parametrize(
    ("is_terminal", "patience", "shown"), [(True, -1, True), (False, -1, False), (True, 60, False)]
)
def test_a_long_run_shows_a_bar(monkeypatch, is_terminal, patience, shown):
    monkeypatch.setattr(sys, "stderr", Stream(is_terminal))
    monkeypatch.setattr(_progress, "_PATIENCE_SECONDS", patience)
    monkeypatch.setattr("gpufgt._threads._limit", 1)
    assert run_jobs(thrice, 50) == list(range(0, 150, 3))
    assert "1/50" in sys.stderr.getvalue() if shown else not sys.stderr.getvalue()


def test_a_program_without_a_standard_error_stream(monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    monkeypatch.setattr(_progress, "_PATIENCE_SECONDS", -1)
    assert list(_progress.with_progress(range(3), "counting")) == [0, 1, 2]


@pytest.mark.parametrize(("is_terminal", "tick", "lines"), [(True, 0.2, 1), (False, 0.2, 0), (True, 0.01, 0)])
def test_a_long_compilation_says_so_once(monkeypatch, tmp_path, is_terminal, tick, lines):
    times = iter(range(1000))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "stderr", Stream(is_terminal))
    monkeypatch.setattr(jit, "monotonic", lambda: tick * next(times))
    monkeypatch.setattr(jit._explainer, "latest", -100)
    monkeypatch.setattr(thrice, "__module__", "gpufgt._cpu.jit")
    assert jit.jit(thrice)(2) == 6
    assert sys.stderr.getvalue().count("compiling") == lines
