"""Convolution, pooling and resizing written out in NumPy, for channels-first arrays."""

import zlib

import numpy as np

from cases import sample


def parameter(name, *shape):
    """The value that a row's parameter of this name gets."""
    return sample(*shape, seed=zlib.crc32(name.encode())) / 2


def last(x):
    return np.moveaxis(x, 1, -1)


def per_channel(values, rank=4):
    return values.reshape(-1, *[1] * (rank - 2))


def _taps(kernel, strides, dilations, counts):
    """For each place in a window, the slices that pick it from every window."""
    for place in np.ndindex(*kernel):
        steps = zip(place, strides, dilations, counts)
        yield place, tuple(slice(p * d, p * d + (n - 1) * s + 1, s) for p, s, d, n in steps)


def _windows(x, kernel, strides, pads, dilations, fill):
    x = np.pad(x, [(0, 0), (0, 0), *pads], "constant", constant_values=fill)
    steps = zip(x.shape[2:], kernel, strides, dilations)
    counts = [(size - d * (k - 1) - 1) // s + 1 for size, k, s, d in steps]
    return [(place, x[(..., *taps)]) for place, taps in _taps(kernel, strides, dilations, counts)]


def convolve(x, weight, strides, pads, dilations, groups=1):
    def one_group(x, weight):
        windows = _windows(x, weight.shape[2:], strides, pads, dilations, 0)
        return sum(np.einsum("nc...,oc->no...", at, weight[(..., *place)]) for place, at in windows)

    return np.concatenate(list(map(one_group, np.split(x, groups, 1), np.split(weight, groups))), 1)


def spread(x, weight, strides, cuts, dilations, groups=1):
    """A transposed convolution, with `cuts` taken off the ends. Negative cuts add zeros."""

    def one_group(x, weight):
        steps = zip(x.shape[2:], weight.shape[2:], strides, dilations, cuts)
        ends = [(n - 1) * s + d * (k - 1) + 1 - cut[1] for n, k, s, d, cut in steps]
        out = np.zeros([len(x), weight.shape[1], *(e + 8 for e in ends)], x.dtype)
        for place, taps in _taps(weight.shape[2:], strides, dilations, x.shape[2:]):
            out[(..., *taps)] += np.einsum("nc...,co->no...", x, weight[(..., *place)])
        return out[(..., *(slice(cut[0], end) for cut, end in zip(cuts, ends)))]

    return np.concatenate(list(map(one_group, np.split(x, groups, 1), np.split(weight, groups))), 1)


def pool(x, kind, kernel, strides, pads, exclusive=True):
    fill = np.nan if exclusive or kind == "max" else 0
    windows = [at for _, at in _windows(x, kernel, strides, pads, [1] * len(kernel), fill)]
    return (np.nanmax if kind == "max" else np.nanmean)(windows, 0)


def adaptive_pool(x, kind, sizes):
    for axis, count in enumerate(sizes, 2):
        size = x.shape[axis]
        bins = [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
        x = np.stack(
            [(np.max if kind == "max" else np.mean)(x.take(b, axis), axis) for b in bins], axis
        )
    return x


def standardise(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def interpolate(x, *places):
    """The values at these fractional places along each axis of the image."""
    for axis, at in enumerate(places, 2):
        x = np.apply_along_axis(lambda v, at=at: np.interp(at, np.arange(len(v)), v), axis, x)
    return x.astype("float32")
