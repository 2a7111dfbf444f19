"""Kernel regression: local means and local planes."""

from gpufgt.regression.estimator import KernelRegression

__all__ = ["KernelRegression"]
