"""Copying images, so that their channels come last."""

from refluid.backends.cpu.jit.toolchain import Floats, routine
from refluid.backends.cpu.routines.functions import clear, copy


@routine
def gather(
    scratch: Floats,
    first: int,
    last: int,
    x: Floats,
    channels: int,
    x_height: int,
    x_width: int,
    x_image: int,
    x_channel: int,
    x_row: int,
    x_pixel: int,
    pad_top: int,
    pad_left: int,
    out: Floats,
    height: int,
    width: int,
) -> None:
    """Rows `first` to `last` of a copy, padded with zeros, of images with any strides."""
    count = max(0, min(x_width, width - pad_left))
    for index in range(first, last):
        image, row = index // height, index % height - pad_top
        line = out + index * width * channels
        if not (0 <= row < x_height and count):
            clear(line, width * channels)
            continue
        source, target = x + (image * x_image + row * x_row), line + pad_left * channels
        clear(line, pad_left * channels)
        clear(target + count * channels, (width - pad_left - count) * channels)
        if x_pixel == channels and (x_channel == 1 or channels == 1):
            copy(target, source, count * channels)
        elif x_pixel == 1 and channels == 3:  # Constant strides let the compiler use vectors.
            for i in range(count):
                target[3 * i] = source[i]
                target[3 * i + 1] = source[x_channel + i]
                target[3 * i + 2] = source[2 * x_channel + i]
        else:
            for start in range(0, channels, 16):
                for i in range(count):
                    for channel in range(start, min(start + 16, channels)):
                        target[i * channels + channel] = source[channel * x_channel + i * x_pixel]
