"""Covariances and blocks of pairs."""

from gpufgt._cuda.density.blocks import pairs_in_a_block
from gpufgt._cuda.density.covariance import binning, moments, shear

__all__ = ["binning", "moments", "pairs_in_a_block", "shear"]
