"""Chains of pointwise operators, each as one generated Triton kernel."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor

from refluid.backends.common.loop_nests import Layout, Sizes, loop_nest
from refluid.backends.common.pointwise import is_float32, recorded
from refluid.backends.cuda.launch import TritonKernel, cdiv, has_triton
from refluid.backends.cuda.self_check import Call, Sampler, self_checked
from refluid.core.formulas.expressions import Formula
from refluid.ops.math.pointwise import pointwise

_BLOCK = 256
_SAMPLE_SIZE = 3  # along each axis


class _Launch(NamedTuple):
    outputs: list[Layout]
    kernel: TritonKernel
    # The arguments that follow the tensors. The first is the number of places.
    arguments: list[Any]


@lru_cache(maxsize=1024)
def _generated(formula: Formula, depth: int) -> tuple[TritonKernel, list[float]]:
    writer = import_module("refluid.backends.cuda.kernels.pointwise")
    text, constants = writer.write_kernel(formula, depth)
    return _kernel(text), constants


@lru_cache(maxsize=1024)
def _kernel(text: str) -> TritonKernel:
    writer = import_module("refluid.backends.cuda.kernels.pointwise")
    return TritonKernel(partial(writer.define_kernel, text))


@lru_cache(maxsize=4096)
def _plan(
    formula: Formula, inputs: tuple[tuple[Sizes, Sizes, torch.dtype], ...], depth: int = 0
) -> _Launch | None:
    """With at least `depth` loops."""
    nest = loop_nest(formula, [each[:2] for each in inputs])
    if not (nest and is_float32(formula, [dtype for *_, dtype in inputs])):
        return None
    idle = max(depth - len(nest.sizes), 0)
    sizes = (*[1] * idle, *nest.sizes)
    kernel, constants = _generated(formula, len(sizes))
    places = (n for offset, strides in nest.accesses for n in (offset, *[0] * idle, *strides))
    return _Launch(nest.outputs, kernel, [math.prod(sizes), *sizes[1:], *places, *constants])


def _run(launch: _Launch, inputs: Sequence[Tensor]) -> list[Tensor]:
    device = inputs[0].device
    outputs = [torch.empty_strided(*x, dtype=torch.float32, device=device) for x in launch.outputs]
    grid = (cdiv(launch.arguments[0], _BLOCK),)
    launch.kernel(grid, *inputs, *outputs, *launch.arguments, BLOCK=_BLOCK)
    return outputs


def _layouts(inputs: Sequence[Tensor]) -> tuple[tuple[Sizes, Sizes, torch.dtype], ...]:
    return tuple([(x.shape, x.stride(), x.dtype) for x in inputs])


def _key(inputs: list[Tensor], *, formula: Formula, depth: int) -> Any:
    return formula, depth, tuple([x.dtype for x in inputs])


def _sample(sampler: Sampler, inputs: list[Tensor], *, formula: Formula, depth: int) -> Call:
    """Smaller inputs that broadcast alike. None is zero, where many formulas have a pole."""

    def like(x: Tensor, parts: int, axis: int) -> Tensor:
        shape = list(x.shape)
        shape[axis] //= parts
        shape = [1 if size == 1 else _SAMPLE_SIZE for size in shape]
        shape[axis] *= parts
        values = sampler.tensor(*shape, scale=2.0) + 1 / 32
        return values if x.is_floating_point() else (values.abs() + 1).to(x.dtype)

    small = [like(x, view.parts, view.axis) for x, view in zip(inputs, formula.inputs)]
    return (small,), {"formula": formula, "depth": depth}


def _reference(inputs: list[Tensor], *, formula: Formula, depth: int) -> list[Tensor]:
    return pointwise.reference(inputs, [], formula=formula)


@self_checked("pointwise", _reference, key=_key, sample=_sample)
def _checked(inputs: list[Tensor], *, formula: Formula, depth: int) -> list[Tensor]:
    launch = _plan(formula, _layouts(inputs), depth)
    assert launch is not None
    return recorded(partial(_run, launch), formula, inputs)


@pointwise.kernel("cuda", exempt=["LoDs"], when=lambda *_, **__: has_triton())
def _pointwise(inputs: list[Tensor], lods: list[Tensor], *, formula: Formula) -> Any:
    # A sample may need as many loops as it has axes.
    depth = max(x.ndim + view.trailing for x, view in zip(inputs, formula.inputs))
    if not _plan(formula, _layouts(inputs), depth):
        return NotImplemented
    return _checked(inputs, formula=formula, depth=depth)
