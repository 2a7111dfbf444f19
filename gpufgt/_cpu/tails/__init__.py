"""Relative accuracy and sums over balls: the tree, the scan, tilted cells and the peak."""

from gpufgt._cpu.tails.ball_sums import ball_sums
from gpufgt._cpu.tails.costs import route_prices
from gpufgt._cpu.tails.packs import log_sums
from gpufgt._cpu.tails.peak import box_masses
from gpufgt._cpu.tails.radial_sums import radial_sums
from gpufgt._cpu.tails.scan import scan_slices
from gpufgt._cpu.tails.tilted import interpolate_cells, sample_cells
from gpufgt._cpu.tails.tree import gather_leaves, kd_order
from gpufgt._cpu.tails.tree_means import weighted_means
from gpufgt._cpu.tails.tree_sums import gauss_sums

__all__ = [
    "ball_sums",
    "box_masses",
    "gather_leaves",
    "gauss_sums",
    "interpolate_cells",
    "kd_order",
    "log_sums",
    "radial_sums",
    "route_prices",
    "sample_cells",
    "scan_slices",
    "weighted_means",
]
