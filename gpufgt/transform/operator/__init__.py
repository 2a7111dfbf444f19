"""The kernel matrix as a SciPy `LinearOperator`."""

from gpufgt.transform.operator.linear import GaussOperator, gauss_operator

__all__ = ["GaussOperator", "gauss_operator"]
