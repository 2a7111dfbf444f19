"""The launches of kernels/background/regions.cu, which sums over the connected regions of a grid of cells."""

from gpufgt._arrays import Array
from gpufgt._cuda.runtime import blocks_for, kernel, launch

_THREADS = 128


def over_cells(file: str, name: str, count: int, *arguments: object) -> None:
    """Launch a kernel of the family with a thread for each of `count` cells."""
    launch(kernel(f"background/{file}", name), blocks_for(count, _THREADS), _THREADS, *arguments)


def sum_regions(parents: Array, terms: Array) -> None:
    """Join the cells that are their own `parents`, and add each one's row of `terms` to that of its root."""
    over_cells("regions", "join_cells", parents.size, parents, parents.shape[1], parents.size)
    over_cells("regions", "sum_regions", parents.size, parents, terms, terms.shape[1], parents.size)
