"""How a formula's routine is called on tensors of given layouts, and how its work is shared out."""

import math
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

from refluid.backends.common.loop_nests import Layout, LoopNest, Sizes, loop_nest
from refluid.backends.common.pointwise import is_float32
from refluid.backends.cpu.generated.llvm_ir import ELEMENTS, LANES, Mode, write_routine
from refluid.backends.cpu.jit.launch import NativeRoutine, even_spans, threads_for
from refluid.backends.cpu.jit.loading import load_generated, target_machine
from refluid.core.formulas.expressions import Formula

# In multiply-adds of a matmul, for each value.
_WORK_PER_ACCESS, _WORK_PER_STEP = 2, 1
_MOST_TENSORS = 62  # A call has a bit for each pointer, in one signed word.


class Launch(NamedTuple):
    outputs: list[Layout]
    routine: NativeRoutine
    # One for each thread. The calls point at them.
    tables: list[array]

    def chains(self, addresses: Sequence[int]) -> list[bytes]:
        """Given the address of each input, then of each output."""
        return [self.routine.call(*addresses, each.buffer_info()[0]) for each in self.tables]


@lru_cache(maxsize=4096)
def plan_launch(
    formula: Formula, inputs: tuple[tuple[Sizes, Sizes, torch.dtype], ...], threads: int
) -> Launch | None:
    """For the shape, strides and dtype of each input. None if the reference must run."""
    dtypes = tuple(dtype for _, _, dtype in inputs)
    if not (is_float32(formula, dtypes) and all(each in ELEMENTS for each in dtypes)):
        return None
    if len(inputs) + len(formula.outputs) > _MOST_TENSORS:
        return None
    if not (nest := loop_nest(formula, [each[:2] for each in inputs])):
        return None
    nest = nest if nest.sizes[1:] else _in_one_row(nest)
    modes = {0: Mode.FIXED, 1: Mode.CONTIGUOUS}
    accesses = tuple(modes.get(each.strides[-1], Mode.STRIDED) for each in nest.accesses)
    routine, constants = _compiled(formula, dtypes, accesses, len(nest.sizes))
    work = _WORK_PER_ACCESS * len(accesses) + _WORK_PER_STEP * len(formula.steps)
    shares = _shares(nest, min(threads, threads_for(math.prod(nest.sizes) * work)))
    return Launch(nest.outputs, routine, [array("q", share) + constants for share in shares])


def _in_one_row(nest: LoopNest) -> LoopNest:
    """So that one routine serves a formula with and without rows."""
    accesses = [each._replace(strides=(0, *each.strides)) for each in nest.accesses]
    return LoopNest((1, *nest.sizes), accesses, nest.outputs)


@lru_cache(maxsize=1024)
def _compiled(
    formula: Formula, dtypes: tuple[torch.dtype, ...], modes: tuple[Mode, ...], depth: int
) -> tuple[NativeRoutine, array]:
    x86 = target_machine().triple.startswith("x86_64")
    text, constants = write_routine(formula, dtypes, modes, depth, x86)
    name = load_generated(text, "P" * (len(dtypes) + len(formula.outputs) + 1))
    return NativeRoutine(name), array("q", array("d", constants).tobytes())


def _shares(nest: LoopNest, threads: int) -> list[list[int]]:
    """Cut the outermost loop that divides well."""
    outer = nest.sizes[:-1]
    fair = (i for i, size in enumerate(outer) if size >= 4 * threads or size % threads == 0)
    loop = next(fair, len(outer))
    unit, size = LANES if loop == len(outer) else 1, nest.sizes[loop]
    shares = []
    for first, last in even_spans(-(-size // unit), threads):
        sizes, start = list(nest.sizes), first * unit
        sizes[loop] = min(last * unit, size) - start
        places = ((offset + start * strides[loop], *strides) for offset, strides in nest.accesses)
        shares.append([*sizes, *(word for place in places for word in place)])
    return shares
