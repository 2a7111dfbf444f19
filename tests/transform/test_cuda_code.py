"""Limits on the transform's kernels as compiled for sm_90. docs/cuda-design.md quotes these counts."""

import numpy as np
import pytest

from tests.cuda.nvrtc import compiled

F4, F8 = np.float32, np.float64
FLOAT64_OPCODES = ("DADD", "DMUL", "DFMA", "DSETP", "F2F")


def count(loop, *prefixes):
    return sum(times for opcode, times in loop.items() if opcode.startswith(prefixes))


@pytest.mark.parametrize(
    ("kernel", "most_instructions", "most_registers"),
    [
        (("tiled_sum", F4, 3, 1, 1, 1, True, 4, F4, F4), 10, 64),
        (("tiled_sum", F4, 3, 1, 1, 1, False, 4, F4, F4), 12, 64),
        (("tiled_sum", F4, 3, 3, 1, 1, True, 4, F8, F8), 23, 128),
        (("ranged_sum", F4, 3, 1, 1, 1, True, F4, F4), 20, 64),
    ],
)
def test_a_float32_pair(kernel, most_instructions, most_registers):
    result = compiled("direct", *kernel)
    loop = result.inner_loop("MUFU.EX2")
    assert loop.total() / loop["MUFU.EX2"] <= most_instructions
    assert count(loop, *FLOAT64_OPCODES) == 0
    assert result.registers <= most_registers
    assert result.stack_bytes == 0


def test_a_float64_pair():
    result = compiled("direct", "tiled_sum", F8, 3, 1, 1, 1, True, 4, F8, F8)
    loop = result.inner_loop("DFMA")
    assert count(loop, "DADD", "DMUL", "DFMA") / 16 <= 23
    assert loop.total() / 16 <= 30
    assert result.stack_bytes == 0


@pytest.mark.parametrize("dims", [2, 3])
def test_a_block_of_moments(dims):
    """One pass of the loop adds 8 terms of 256 points, with one conversion and one atomic."""
    result = compiled("moments", "moments", F4, dims, F4, F4)
    loop = result.inner_loop("FFMA")
    assert count(loop, "FFMA") == 96
    assert loop.total() <= 155
    assert (count(loop, *FLOAT64_OPCODES), count(loop, "RED", "ATOM"), count(loop, "LD")) == (1, 1, 0)
    assert result.registers <= 168  # three blocks on a multiprocessor
    assert result.stack_bytes == 0


@pytest.mark.parametrize(("name", "dims"), [("evaluate_unsorted", 2), ("evaluate_sorted", 3)])
def test_a_block_of_a_taylor_series(name, dims):
    result = compiled("evaluate", name, F4, dims, F4, F4)
    loop = result.inner_loop("FFMA")
    assert count(loop, "LD") == count(loop, "LDG.E.128") == 2
    assert loop.total() <= 27
    assert count(loop, *FLOAT64_OPCODES) == 0
    assert result.registers <= 64
    assert result.stack_bytes == 0


@pytest.mark.parametrize(
    "kernel",
    [
        *(("translate", name, F4) for name in ("moments_to_lines", "sweep_to_lattice")),
        *(("translate", name, F4) for name in ("sweep_from_lattice", "lines_to_taylor")),
        ("direct", "wide_sum", F4, 1),
    ],
)
def test_float32_loops_hold_no_float64(kernel):
    result = compiled(*kernel)
    assert count(result.inner_loop("FFMA"), *FLOAT64_OPCODES) == 0
    assert result.stack_bytes == 0


def test_sorting_keeps_two_blocks_on_a_multiprocessor():
    for kernel in (("count_window", 3, F4), ("place",)):
        result = compiled("partition", *kernel)
        assert result.registers <= 64
        assert result.shared_bytes <= 4096  # beside up to 60 KB of bins
