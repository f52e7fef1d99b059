"""Commands that move no numbers, or only copy them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.core.primitive import REGISTRY, Primitive
from refluid.core.shapes import axis_of
from refluid.core.values import VAR_TYPES, Ragged
from refluid.ir import NO_LOD, VarSpec
from refluid.ops.math.basic import assign, scale
from refluid.ops.state.storage import with_lod_of
from refluid.ops.tensor.creation import fill_zeros_like
from refluid.ops.tensor.joining import concat, split, stack, unstack
from refluid.ops.tensor.reshaping import require_permutation, reshape_like, with_rows
from refluid.ops.tensor.slicing import slice_, slices_of


def _is_plain(x: VarSpec | list[VarSpec], *sizes: Any) -> bool:
    """Whether no tensor gives its sizes, and its items can be copied."""
    specs = x if isinstance(x, list) else [x]
    return not any(sizes) and all(spec.dtype.numpy.itemsize in (4, 8) for spec in specs)


def _view(op: Primitive, when: Any = _is_plain, view: bool = True) -> Any:
    return op.command(when=when, exempt=[slot.name for slot in op.inputs], strided=True, view=view)


def _shapes(op: Primitive, x: Any, attrs: dict[str, Any]) -> Any:
    """By the shape rule, which also checks the input."""
    specs = [VarSpec(ref.shape, VAR_TYPES[ref.dtype]) for ref in (x if type(x) is list else [x])]
    given = [specs if type(x) is list else specs[0], *[None] * (len(op.inputs) - 1)]
    (found,) = op.output_specs(given, attrs)
    return [spec.shape for spec in found] if type(found) is list else found.shape


@_view(assign)
@_view(with_lod_of, when=lambda x: _is_plain(x))
@_view(scale, when=lambda x, by, *, scale, bias: _is_plain(x, by) and (scale, bias) == (1, 0))
def _same(recorder: Recorder, x: Ref) -> Ref:
    return x


@_view(reshape_like, when=lambda x: _is_plain(x))
def _reshape_like(recorder: Recorder, x: Ref, like: Ref) -> Ref:
    return x.reshape(*like.shape)


def _define_reshape(op: Primitive) -> None:
    @_view(op)
    def reshape(recorder: Recorder, x: Ragged, **attrs: Any) -> Ragged:
        return with_rows(x, x.rows.reshape(*_shapes(op, x.rows, attrs)))


def _define_transpose(op: Primitive) -> None:
    @_view(op)
    def transpose(recorder: Recorder, x: Ref, *, axis: Sequence[int]) -> Ref:
        require_permutation(axis, x.ndim)
        return x.permute(*axis)


for _suffix in "", "2":
    _define_transpose(REGISTRY[f"transpose{_suffix}"])
    for _name in "reshape", "squeeze", "unsqueeze", "flatten":
        _define_reshape(REGISTRY[_name + _suffix])


@_view(slice_, when=lambda *specs, infer_flags: _is_plain(*specs) and -1 not in infer_flags)
def _slice(recorder: Recorder, x: Ragged, **attrs: Any) -> Any:
    rows, axes = x.rows, attrs["axes"]
    shape = _shapes(slice_, rows, attrs)
    if len({axis_of(axis, rows.ndim) for axis in axes}) < len(axes):
        return NotImplemented
    slices = slices_of(rows.ndim, axes, attrs["starts"], attrs["ends"], attrs["decrease_axis"])
    for axis, window in enumerate(slices):
        taken = range(rows.shape[axis])[window]
        rows = rows.narrow(axis, taken.start, len(taken))
    return Ragged(rows.reshape(*shape), NO_LOD if 0 in axes else x.lod)


@fill_zeros_like.command(strided=True)
def _zeros_like(recorder: Recorder, x: Ref) -> Ref:
    recorder.keep(zero := torch.zeros(1, dtype=x.dtype, device="cpu"))
    return Ref(recorder, zero.data_ptr(), x.shape, (0,) * x.ndim, x.dtype).clone()


def parts_of(whole: Ref, axis: int, sizes: Sequence[int]) -> list[Ref]:
    return [whole.narrow(axis, at, size) for at, size in zip(accumulate([0, *sizes]), sizes)]


@_view(split)
def _split(recorder: Recorder, x: Ragged, **attrs: Any) -> list[Ragged]:
    axis = axis_of(attrs["axis"], x.rows.ndim)
    sizes = [shape[axis] for shape in _shapes(split, x.rows, attrs)]
    return [Ragged(part, x.lod if axis else NO_LOD) for part in parts_of(x.rows, axis, sizes)]


@_view(unstack)
def _unstack(recorder: Recorder, x: Ref, *, axis: int, num: int) -> list[Ref]:
    shape, *_ = _shapes(unstack, x, {"axis": axis, "num": num})
    return [part.reshape(*shape) for part in parts_of(x, axis_of(axis, x.ndim), [1] * num)]


def _joined(recorder: Recorder, parts: list[Ref], shape: Sequence[int], axis: int) -> Ref:
    last = all(part.is_channels_last() for part in parts) and not parts[0].is_contiguous()
    out = recorder.empty(*shape, dtype=parts[0].dtype, channels_last=last)
    recorder.copy(list(zip(parts_of(out, axis, [part.shape[axis] for part in parts]), parts)))
    return out


@_view(concat, view=False)
def _concat(recorder: Recorder, parts: list[Ragged], *, axis: int) -> Any:
    refs, lod = [part.rows for part in parts], parts[0].lod
    shape, axis = _shapes(concat, refs, {"axis": axis}), axis_of(axis, refs[0].ndim)
    return NotImplemented if lod and not axis else Ragged(_joined(recorder, refs, shape, axis), lod)


@_view(stack, view=False)
def _stack(recorder: Recorder, parts: list[Ref], *, axis: int) -> Ref:
    shape = _shapes(stack, parts, {"axis": axis})
    axis = axis_of(axis, len(shape))
    one = (*shape[:axis], 1, *shape[axis + 1 :])
    return _joined(recorder, [part.reshape(*one) for part in parts], shape, axis)
