"""The Gauss transform."""

from typing import TYPE_CHECKING

from gpufgt._lazy import import_on_use

if TYPE_CHECKING:
    from gpufgt.transform.explanation import Explanation
    from gpufgt.transform.field import GaussTransform, gauss_transform

__all__ = ["Explanation", "GaussTransform", "gauss_transform"]

# The estimators import modules of this package, and need none of these.
__getattr__ = import_on_use(__name__, Explanation="explanation", GaussTransform="field", gauss_transform="field")
