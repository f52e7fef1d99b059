"""The numbers that Fluid drew from a seed: C++'s minstd_rand under libstdc++'s distributions."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

MULTIPLIER, MODULUS = 48271, 2**31 - 1


def states(seed: int, count: int) -> NDArray[np.uint64]:
    """The engine's first outputs. Each pass doubles them, by jumping ahead as far as there are."""
    out = np.empty(count, np.uint64)
    out[:1] = (seed % MODULUS or 1) * MULTIPLIER % MODULUS
    done = 1
    while done < count:
        ahead = out[done : 2 * done]
        np.multiply(out[: len(ahead)], np.uint64(pow(MULTIPLIER, done, MODULUS)), out=ahead)
        ahead %= np.uint64(MODULUS)
        done *= 2
    return out


def uniform(seed: int, count: int, dtype: DTypeLike) -> np.ndarray:
    """Values in [0, 1). A float32 takes one output of the engine, and a float64 two."""
    span = float(MODULUS - 1)
    if dtype == np.float64:
        low, high = (states(seed, 2 * count) - 1.0).reshape(-1, 2).T
        values = (low + high * span) / (span * span)
    else:
        values = (states(seed, count) - np.uint64(1)).astype(np.float32) / np.float32(span)
    return np.minimum(values, 1 - np.finfo(values.dtype).epsneg, out=values)


def normal(seed: int, count: int, dtype: DTypeLike) -> np.ndarray:
    """Standard normal values by the polar method: two from each point inside the unit circle."""
    tries = count * 2 // 3 + 8
    while True:
        points = 2 * uniform(seed, 2 * tries, dtype).reshape(-1, 2) - 1
        squares = points[:, 0] ** 2 + points[:, 1] ** 2
        inside = np.flatnonzero((squares <= 1) & (squares > 0))
        if 2 * len(inside) >= count:
            break
        tries *= 2
    squares = squares[inside, None]
    # NumPy's float32 logarithm is less exact than C's.
    logs = np.log(squares, dtype=np.float64).astype(squares.dtype)
    return (points[inside, ::-1] * np.sqrt(-2 * logs / squares)).ravel()[:count]


def integers(seed: int, count: int, span: int) -> NDArray[np.int64]:
    """Values in [0, span). Outputs past the last whole multiple of `span` are drawn again."""
    step = (MODULUS - 2) // span
    if not step:  # The engine has fewer outputs than there are values.
        return np.random.default_rng(seed).integers(span, size=count)
    tries = count + 8
    while True:
        values = (states(seed, tries).astype(np.int64) - 1) // step
        values = values[values < span]
        if len(values) >= count:
            return values[:count]
        tries *= 2
