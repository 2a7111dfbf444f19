"""Background subtraction."""

from gpufgt._cuda.background.outlines import measure_outlines
from gpufgt._cuda.background.sifting import sift_regions
from gpufgt._cuda.background.subtraction import find_foreground, learn
from gpufgt._cuda.background.switching import follow_switch

__all__ = ["find_foreground", "follow_switch", "learn", "measure_outlines", "sift_regions"]
