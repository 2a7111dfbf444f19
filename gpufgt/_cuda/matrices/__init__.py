"""Stored kernel matrices."""

from gpufgt._cuda.matrices.products import (
    entry_costs,
    fill_kernel,
    keep_dense,
    keep_sparse,
    multiply_dense,
    multiply_sparse,
)

__all__ = ["entry_costs", "fill_kernel", "keep_dense", "keep_sparse", "multiply_dense", "multiply_sparse"]
