"""The launches of kernels/background/outlines.cu, which tells ghosts from people who stand still."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.background.regions import over_cells, sum_regions
from gpufgt._cuda.runtime import blocks_for
from gpufgt._layouts.background import History, Rules


def measure_outlines(frame: Array, history: History, rules: Rules, newest: int, cell: int) -> Array:
    height, width, _ = frame.shape
    doubts = cupy.empty((blocks_for(height, cell), blocks_for(width, cell)), np.float32)
    count = doubts.size
    parents, strengths = cupy.empty(doubts.shape, np.int32), cupy.empty((count, 2), np.uint64)
    arrays = frame, history.samples, history.light, history.still, history.verdicts, parents, strengths
    sizes = cell, height, width, history.samples.shape[3]
    over_cells("outlines", "trace_outlines", count, *arrays, rules.ghost_frames, newest, *sizes)
    sum_regions(parents, strengths)
    over_cells("outlines", "judge_regions", count, parents, strengths, doubts, count)
    return doubts
