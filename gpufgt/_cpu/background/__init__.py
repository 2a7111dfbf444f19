"""Background subtraction."""

from gpufgt._cpu.background.outlines import measure_outlines
from gpufgt._cpu.background.sifting import sift_regions
from gpufgt._cpu.background.subtraction import find_foreground, learn
from gpufgt._cpu.background.switching import follow_switch

__all__ = ["find_foreground", "follow_switch", "learn", "measure_outlines", "sift_regions"]
