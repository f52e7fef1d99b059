"""Bicubic resizing by OpenCV's rules. Pillow's has another kernel and smooths as it shrinks."""

import numpy as np

_SHARPNESS = -0.75
# OpenCV rounds the weights for 8-bit pictures to multiples of one over this.
_WEIGHT_STEPS = 2048


def resize_cubic(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize the first two axes, keeping the dtype."""
    quantise = pixels.dtype == np.uint8
    rows = _resample_rows(pixels, height, quantise)
    resized = _resample_rows(rows.swapaxes(0, 1), width, quantise).swapaxes(0, 1)
    if np.issubdtype(pixels.dtype, np.integer):
        limits = np.iinfo(pixels.dtype)
        resized = resized.round().clip(limits.min, limits.max)
    return np.ascontiguousarray(resized, pixels.dtype)


def _resample_rows(pixels: np.ndarray, count: int, quantise: bool) -> np.ndarray:
    """Each new row is a weighted sum of the four nearest old ones."""
    pixels = np.ascontiguousarray(pixels)
    centers = ((np.arange(count) + 0.5) * (len(pixels) / count) - 0.5).astype(np.float32)
    taps = np.floor(centers) + np.arange(-1, 3, dtype=np.float32)[:, None]
    weights = _cubic(np.abs(taps - centers))
    if quantise:
        weights = (weights * _WEIGHT_STEPS).round() / _WEIGHT_STEPS
    weights = weights.reshape(4, count, *[1] * (pixels.ndim - 1))
    sources = taps.astype(int).clip(0, len(pixels) - 1)
    total = pixels[sources[0]] * weights[0]
    for source, weight in zip(sources[1:], weights[1:]):
        total += pixels[source] * weight
    return total


def _cubic(distance: np.ndarray) -> np.ndarray:
    near = ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance**2 + 1
    far = _SHARPNESS * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)
