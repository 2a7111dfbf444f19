"""Sums over the connected regions of a grid of cells. kernels/background/regions.cu is the twin."""

import numpy as np

from gpufgt._cpu.jit import bare
from gpufgt._cpu.union_find import find_root, unite


def sum_regions(cells: np.ndarray, occupied: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Add each cell's row of `terms` to that of its region's first cell, and give that root for each cell.

    `cells` lists the flat places at which the grid `occupied` is true. The roots of other places are not set.
    """
    parents = np.empty(occupied.size, np.int32)
    _sum_regions(cells, occupied.ravel(), occupied.shape[1], terms, parents)
    return parents


@bare
def _sum_regions(cells: np.ndarray, occupied: np.ndarray, columns: int, terms: np.ndarray, parents: np.ndarray) -> None:
    for index in cells:
        parents[index] = index
        if index >= columns and occupied[index - columns]:
            unite(parents, index, index - columns)
        if occupied[index - 1] and np.uint32(index) % np.uint32(columns):
            unite(parents, index, index - 1)
    for index in cells:
        parents[index] = root = find_root(parents, index)
        if root != index:
            for term in range(terms.shape[1]):
                terms[root, term] += terms[index, term]
