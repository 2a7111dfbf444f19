"""Mean shift on photos: edge-preserving smoothing, and segmentation into regions."""

from gpufgt.image.filtering import mean_shift_filter
from gpufgt.image.segmentation import mean_shift_segment

__all__ = ["mean_shift_filter", "mean_shift_segment"]
