"""Following the camera."""

from gpufgt._cpu.camera.patches import match_patches
from gpufgt._cpu.camera.shrinking import build_pyramid, shrink
from gpufgt._cpu.camera.warping import resample, restore_mask, steady

__all__ = ["build_pyramid", "match_patches", "resample", "restore_mask", "shrink", "steady"]
