"""The launches of kernels/background/sifting.cu, which takes swaying leaves and patches of light out of a mask."""

import cupy
import numpy as np

from gpufgt._arrays import Array
from gpufgt._cuda.background.regions import over_cells, sum_regions
from gpufgt._cuda.runtime import blocks_for
from gpufgt._layouts.background import TERMS, History, Rules


def sift_regions(frame: Array, history: History, rules: Rules, newest: int, cell: int, reach: int, mask: Array) -> None:
    height, width = mask.shape
    parents = cupy.empty((blocks_for(height, cell), blocks_for(width, cell)), np.int32)
    count = parents.size
    terms, sways = cupy.empty((count, TERMS), np.uint64), cupy.empty(count, np.uint8)
    wind = cupy.zeros(2, np.uint32)  # the number of all nodes, and the sum of their sways
    read = frame, history.samples, history.light, history.evidence, history.flicker, mask
    sizes = cell, height, width, history.samples.shape[3]
    over_cells("sifting", "describe_nodes", count, *read, parents, terms, sways, wind, rules, newest, reach, *sizes)
    sum_regions(parents, terms)
    over_cells("sifting", "clear_squares", count, parents, terms, sways, wind, mask, history.verdicts, rules, *sizes)
