"""Where the channels are. Operators work on channels-first views, so no layout costs a copy."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from refluid.errors import EnforceNotMet
from refluid.ir import VarSpec

Layout = Literal["NCHW", "NHWC", "NCDHW", "NDHWC", "AnyLayout"]
CHANNELS_LAST = ("NHWC", "NDHWC")


def channels_first(x: Tensor, layout: Layout) -> Tensor:
    return x.movedim(-1, 1) if layout in CHANNELS_LAST else x


def in_layout(x: Tensor, layout: Layout) -> Tensor:
    """Undo `channels_first`."""
    return x.movedim(1, -1) if layout in CHANNELS_LAST else x


def channel_count(shape: Sequence[int], layout: Layout) -> int:
    return shape[-1 if layout in CHANNELS_LAST else 1]


def image_sizes(shape: Sequence[int], layout: Layout, axes: int) -> tuple[int, ...]:
    """The sizes besides the batch and the channels, of which there must be `axes`."""
    if len(shape) != axes + 2:
        raise EnforceNotMet(f"the input must have {axes + 2} axes, not {len(shape)}")
    return tuple(shape[1:-1] if layout in CHANNELS_LAST else shape[2:])


def image_spec(x: VarSpec, channels: int, sizes: Sequence[int], layout: Layout) -> VarSpec:
    """The batch of `x` with other channels and sizes."""
    rest = (*sizes, channels) if layout in CHANNELS_LAST else (channels, *sizes)
    return x.with_shape(x.shape[0], *rest)


def per_channel(values: Tensor, rank: int) -> Tensor:
    """A value for each channel, shaped to broadcast over a channels-first tensor."""
    return values.reshape(-1, *[1] * (rank - 2))
