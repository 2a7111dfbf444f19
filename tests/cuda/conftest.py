"""Lets a test bring its own kernels."""

import hashlib
import shutil

import pytest

from gpufgt._cuda import source


@pytest.fixture
def write_stage(tmp_path, monkeypatch):
    """A function that saves CUDA text as a stage beside common.cuh, and returns the stage's name."""
    shutil.copy(source.kernel_directory() / "common.cuh", tmp_path)
    monkeypatch.setattr(source, "kernel_directory", lambda: tmp_path)

    def write(text):
        stage = "test_" + hashlib.sha256(text.encode()).hexdigest()[:8]
        (tmp_path / f"{stage}.cu").write_text(f'#include "common.cuh"\n{text}')
        return stage

    return write
