"""Optimizer steps, in place, on many parameters at once."""

import math
from array import array
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import NativeRoutine, address, launch, padded, threads_for
from refluid.backends.cpu.jit.recorder import Recorder, Ref
from refluid.backends.cpu.jit.replays import replay
from refluid.core.checks import check_range
from refluid.core.sparse import SparseRows
from refluid.ops.optimizers.foreach import Gradients, Tensors, UpdateRule, checked_state, update_all

_PREPARE, _ALL_DENSE = NativeRoutine("updates.prepare"), NativeRoutine("updates.all_dense")
CHECK_IDS, _SPARSE = NativeRoutine("updates.check_ids"), NativeRoutine("updates.sparse")
_LIST_DENSE = NativeRoutine("updates.list_dense")
_TABLE_ROWS = 9
_WORK_PER_VALUE = 16  # in multiply-adds of a matmul


@update_all.kernel("cpu", torch.float32)
def _update_all(
    params: Tensors, grads: Gradients, rates: Tensors, state: Tensors, *, rule: UpdateRule
) -> Any:
    arrays, scalars = checked_state(params, grads, rates, state)
    count, places = len(params), list(map(Tensor.data_ptr, params))
    if not all(map(Tensor.is_contiguous, arrays)) or len(set(places)) < count:
        if count == 1:
            return NotImplemented
        for index, (param, grad, rate) in enumerate(zip(params, grads, rates)):
            update_all([param], [grad], [rate], list(state[index::count]), rule=rule)
    elif SparseRows in map(type, grads):
        _native(rule, grads, arrays, scalars)
    elif count:
        dense = list(map(Tensor.contiguous, grads))  # type: ignore[arg-type]
        places += map(Tensor.data_ptr, (*dense, *arrays[count:], *scalars))
        shapes = tuple([each.shape for each in params]) * (1 + len(arrays) // count)
        replay(_record_step, places, shapes + ((1,),) * len(scalars), rule, count)
    return None


def _record_step(recorder: Recorder, refs: list[Ref], rule: UpdateRule, count: int) -> None:
    params, grads, *others = (refs[start : start + count] for start in range(0, len(refs), count))
    rates = others.pop(min(len(others) - 1, 2))  # They follow the moments.
    _update_command(recorder, params, grads, rates, list(chain(*others)), rule=rule)


def _native(rule: UpdateRule, grads: Gradients, arrays: Tensors, scalars: Tensors) -> None:
    """Lists the tensors in the table that `routines/updates.py` describes."""
    count, work, scratch, alive = len(grads), 0, 0, []
    dense = [grad.contiguous() if isinstance(grad, Tensor) else None for grad in grads]
    sizes = [-1 if grad is None else grad.numel() for grad in dense]
    table = array("q", [*sizes, *map(address, dense), *[0] * count])
    for group in arrays, scalars:
        table.extend(map(Tensor.data_ptr, group))
        table.extend([0] * (3 * count - len(group)))
    common = table.buffer_info()[0], count, rule.formula, rule.decay1, rule.decay2, rule.epsilon
    parts = torch.get_num_threads()
    chains = [_ALL_DENSE.call(*common, part, parts) for part in range(parts)]
    tables = [(index, grad) for index, grad in enumerate(grads) if isinstance(grad, SparseRows)]
    # Each part of a table reads all of its ids, so many small tables go to the threads whole.
    most_ids = sum(grad.ids.numel() for _, grad in tables) // (2 * parts)
    refused, checks = array("q", [0]), []
    for index, (ids, values, height) in tables:
        ids, values = ids.cpu().long().contiguous(), values.contiguous()
        width, given = math.prod(values.shape[1:]), (ids.data_ptr(), ids.numel(), height)
        checks.append(CHECK_IDS.call(*given, refused.buffer_info()[0]))
        arguments = *common, index, values.data_ptr(), width, *given, rule.every_row
        cuts = parts if rule.every_row or ids.numel() > most_ids else 1
        chains += [_SPARSE.call(*arguments, part, cuts) for part in range(cuts)]
        work += width * (height if rule.every_row else ids.numel())
        scratch = max(scratch, padded(width) + 4 * ids.numel())
        alive.append((ids, values))
    if checks:
        launch([b"".join(checks)])
        for _, grad in tables if refused[0] else ():
            check_range("row id", grad.ids, grad.height)
    launch([_PREPARE.call(*common)])
    shared = threads_for(max(work + sum(sizes), 0) * _WORK_PER_VALUE) > 1
    launch(chains if shared else [b"".join(chains)], scratch)


@update_all.command(strided=True)
def _update_command(
    recorder: Recorder,
    params: list[Ref],
    grads: list[Ref],
    rates: list[Ref],
    state: list[Ref],
    *,
    rule: UpdateRule,
) -> Any:
    count, parts = len(params), threads_for(sum(map(Ref.numel, params)) * _WORK_PER_VALUE)
    table, listing = recorder.empty(_TABLE_ROWS, count, dtype=torch.int64), b""
    for index, (param, grad, rate) in enumerate(zip(params, grads, rates, strict=True)):
        own = state[index::count]
        arrays, scalars = [param, *own[:2]], [rate, *own[2:]]
        if not all(each.shape == grad.shape and each.is_contiguous() for each in arrays):
            return NotImplemented
        if any(each.numel() != 1 for each in scalars):
            return NotImplemented
        places = [at for group in (arrays, scalars) for at in [*map(address, group), 0, 0][:3]]
        column = table.narrow(1, index, 1).address
        listing += _LIST_DENSE.call(column, count, grad.numel(), grad.contiguous().address, *places)
    common = table.address, count, rule.formula, rule.decay1, rule.decay2, rule.epsilon
    recorder.launch([listing + _PREPARE.call(*common)])
    recorder.launch([_ALL_DENSE.call(*common, part, parts) for part in range(parts)])
    return None
