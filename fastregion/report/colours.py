"""A colour for each class."""

import numpy as np
from numpy.typing import NDArray

# Class 0 is dark. The rest are Tableau's ten colours, and then paler ones of the same hues.
_STRONG = np.frombuffer(bytes.fromhex("1f77b4ff7f0e2ca02cd627289467bd8c564be377c27f7f7fbcbd2217becf"), np.uint8)
_COLOURS = np.concatenate([[26, 26, 31], _STRONG, _STRONG // 2 + 128]).reshape(-1, 3) / 255


def colours(labels: NDArray[np.integer]) -> NDArray[np.float64]:
    return _COLOURS[np.where(labels == 0, 0, 1 + (labels.astype(np.int64) - 1) % (len(_COLOURS) - 1))]
