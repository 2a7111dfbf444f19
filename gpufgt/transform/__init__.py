"""The Gauss transform."""

from gpufgt.transform.explanation import Explanation
from gpufgt.transform.field import GaussTransform, gauss_transform

__all__ = ["Explanation", "GaussTransform", "gauss_transform"]
