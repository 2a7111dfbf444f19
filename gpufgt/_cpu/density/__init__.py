"""Covariances and blocks of pairs."""

from gpufgt._cpu.density.blocks import pairs_in_a_block
from gpufgt._cpu.density.covariance import binning, moments, shear

__all__ = ["binning", "moments", "pairs_in_a_block", "shear"]
