"""SplitMix64, whose draws are hashes of a counter, so that threads can take any part of them."""

import numpy as np

GAMMA = 0x9E3779B97F4A7C15
MULTIPLIERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def mix(words: np.ndarray) -> np.ndarray:
    for shift, multiplier in zip((30, 27), MULTIPLIERS):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(multiplier)
    return words ^ (words >> np.uint64(31))


def threshold(probability: float) -> int:
    """The top 53 bits of a draw are less than this with the given probability."""
    return int(probability * 2**53)
