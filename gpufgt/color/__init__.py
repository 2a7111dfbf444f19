"""Colour models: kernel densities over a region's colours, evaluated many at a time."""

from gpufgt.color.likelihood import log_likelihoods
from gpufgt.color.model import ColorModel, estimate_bandwidth
from gpufgt.color.spaces import coordinates

__all__ = ["ColorModel", "coordinates", "estimate_bandwidth", "log_likelihoods"]
