"""Images in bare memory with their channels last, as the native routines take them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.cpu.jit.immediate import Immediate
from refluid.backends.cpu.jit.launch import (
    FLOAT_BYTES,
    MATMUL_SCRATCH,
    NativeRoutine,
    even_spans,
    threads_for,
)
from refluid.core.dispatch import needs_grad
from refluid.core.primitive import Function, Primitive
from refluid.errors import EnforceNotMet, require
from refluid.ops.vision.layouts import CHANNELS_LAST, Layout

GATHER = NativeRoutine("images.gather")

_FEWEST_CHANNELS = 4


class Launch(NamedTuple):
    """The arguments of `launch`."""

    chains: Sequence[bytes]
    extra_scratch: int = 0


def extra_scratch(floats: int) -> int:
    """What a routine that uses all of its scratch must ask for."""
    return max(0, floats - MATMUL_SCRATCH)


class Image(NamedTuple):
    address: int
    batch: int
    height: int
    width: int
    channels: int

    @property
    def pixels(self) -> int:
        return self.batch * self.height * self.width

    @property
    def size(self) -> int:
        return self.batch * self.height * self.width * self.channels

    @property
    def strides(self) -> tuple[int, int, int]:
        """Of images, rows and pixels."""
        return self.height * self.width * self.channels, self.width * self.channels, self.channels

    def allocated(self, recorder: Any) -> "Image":
        return Image(recorder.empty(self.size).data_ptr(), *self[1:])

    def rows(self, image: int, first: int, last: int) -> "Image":
        offset = (image * self.height + first) * self.width * self.channels * FLOAT_BYTES
        return Image(self.address + offset, 1, last - first, self.width, self.channels)


class Strided(NamedTuple):
    """Images with any strides. Both tuples are in the order NCHW."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Any, channels_last: bool = False) -> "Strided":
        shape, strides = tuple(tensor.shape), tuple(tensor.stride())
        if channels_last:
            shape, strides = ((each[0], each[3], *each[1:3]) for each in (shape, strides))
        return cls(tensor.data_ptr(), shape, strides)

    @classmethod
    def of_image(cls, image: Image) -> "Strided":
        batch, row, pixel = image.strides
        return cls(
            image.address, (image.batch, image.channels, *image[2:4]), (batch, 1, row, pixel)
        )

    @property
    def image(self) -> Image:
        """Its address is of use only if it `is_dense`."""
        batch, channels, height, width = self.shape
        return Image(self.address, batch, height, width, channels)

    @property
    def is_dense(self) -> bool:
        batch, row, pixel = self.image.strides
        triples = zip(self.shape, self.strides, (batch, 1, row, pixel))
        return all(size == 1 or stride == dense for size, stride, dense in triples)


def gather_call(
    x: Strided, out: Image, rows: tuple[int, int], before: Sequence[int] = (0, 0)
) -> bytes:
    source = x.address, *x.shape[1:], *x.strides
    return GATHER.call(*rows, *source, *before, out.address, out.height, out.width)


def gather(x: Strided, out: Image, before: Sequence[int] = (0, 0)) -> Launch:
    """Copy, with zeros around."""
    return Launch([gather_call(x, out, span, before) for span in row_spans(out, 16 * out.size)])


def row_spans(image: Image, work: int) -> list[tuple[int, int]]:
    """Each thread's rows, counted through the batch."""
    rows = image.batch * image.height
    return even_spans(rows, min(rows, threads_for(work)))


def dense(recorder: Any, x: Strided) -> Image:
    """The images themselves if their channels are last, or else a copy."""
    if x.is_dense:
        return x.image
    copy = x.image.allocated(recorder)
    recorder.launch(*gather(x, copy))
    return copy


def dense_like(recorder: Any, x: Any, sizes: Image, channels_last: bool) -> Image:
    """`dense`, of a tensor that must have these sizes. None gives a null address."""
    if x is None:
        return sizes._replace(address=0)
    require(x.ndim == 4, "an image must have 4 axes")
    source = Strided.of(x, channels_last)
    require(source.image[1:] == sizes[1:], "the images differ in size")
    return dense(recorder, source)


def new_result(recorder: Any, sizes: Image, channels_last: bool) -> tuple[Any, Image]:
    """An operator's output, whose shape is NHWC or NCHW, and the same as an image."""
    out = recorder.empty(*sizes[1:])
    return out if channels_last else out.permute(0, 3, 1, 2), Image(out.data_ptr(), *sizes[1:])


def also_kernel(op: Primitive) -> Callable[[Function], Function]:
    """Register a strided command for a gradient, whose first input is `Grad`, and as its kernel."""

    def register(record: Function) -> Function:
        @op.kernel("cpu", torch.float32, when=lambda grad, *_, **__: grad.numel(), exempt=exempt)
        def kernel(*inputs: Any, **attrs: Any) -> Any:
            with suppress(EnforceNotMet):
                result = record(recorder := Immediate(), *inputs, **attrs)
                return NotImplemented if recorder.has_refused else result
            return NotImplemented

        return op.command(strided=True, exempt=exempt)(record)

    exempt = [slot.name for slot in op.inputs if slot.name == "Places"]
    return register


def suits_kernel(x: Tensor, layout: Layout) -> bool:
    """Whether these are images that need no gradient, with enough channels, which are last."""
    if x.dim() != 4 or not x.numel() or needs_grad(x):
        return False
    source = Strided.of(x, layout in CHANNELS_LAST)
    return source.shape[1] >= _FEWEST_CHANNELS and source.is_dense
