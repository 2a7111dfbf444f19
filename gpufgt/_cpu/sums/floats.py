"""Pass float32 and float64 arrays to one compiled loop."""

import numpy as np


def either_float(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flat views of a C-contiguous array: as float64, which is empty if it holds float32, and as float32.

    A loop reads the first unless that is empty. The second always has the array's address, for prefetches.
    """
    flat = array.reshape(-1)
    return (flat if array.itemsize == 8 else flat[:0].view(np.float64)), flat.view(np.float32)
