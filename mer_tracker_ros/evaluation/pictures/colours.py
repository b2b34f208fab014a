"""A track has the same colour in every picture."""

import cv2
import numpy as np

_HUES = 180  # OpenCV's
_HUE_STEP = 67  # shares no factor with the above, and keeps neighbouring ids far apart
_HSV = np.stack(np.broadcast_arrays(np.arange(_HUES), 210, 255), -1).astype(np.uint8)
_RGB = cv2.cvtColor(_HSV[None], cv2.COLOR_HSV2RGB)[0]


def track_colours(ids: np.ndarray) -> np.ndarray:
    """uint8 RGB [N, 3]."""
    return _RGB[ids % _HUES * _HUE_STEP % _HUES]
