"""Optimizer steps, in place, on many parameters at once."""

import math
from array import array
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import NativeRoutine, address, even_spans, launch, threads_for
from refluid.core.sparse import SparseRows
from refluid.ops.optimizers.foreach import Gradients, Tensors, UpdateRule, checked_state, update_all

_PREPARE, _ALL_DENSE = NativeRoutine("updates.prepare"), NativeRoutine("updates.all_dense")
_SPARSE = NativeRoutine("updates.sparse")
_WORK_PER_VALUE = 16  # in multiply-adds of a matmul


@update_all.kernel("cpu", torch.float32)
def _update_all(
    params: Tensors, grads: Gradients, rates: Tensors, state: Tensors, *, rule: UpdateRule
) -> Any:
    arrays, scalars = checked_state(params, grads, rates, state)
    count = len(params)
    if all(map(Tensor.is_contiguous, arrays)) and len(set(map(Tensor.data_ptr, params))) == count:
        _native(rule, grads, arrays, scalars)
    elif count == 1:
        return NotImplemented
    else:
        for index, (param, grad, rate) in enumerate(zip(params, grads, rates)):
            update_all([param], [grad], [rate], list(state[index::count]), rule=rule)
    return None


def _native(rule: UpdateRule, grads: Gradients, arrays: Tensors, scalars: Tensors) -> None:
    """Lists the tensors in the table that `routines/updates.py` describes."""
    count, work, widest, alive = len(grads), 0, 0, []
    dense = [grad.contiguous() if isinstance(grad, Tensor) else None for grad in grads]
    sizes = [-1 if grad is None else grad.numel() for grad in dense]
    table = array("q", [*sizes, *map(address, dense), *[0] * count])
    for group in arrays, scalars:
        table.extend(map(Tensor.data_ptr, group))
        table.extend([0] * (3 * count - len(group)))
    common = table.buffer_info()[0], count, rule.formula, rule.decay1, rule.decay2, rule.epsilon
    parts = torch.get_num_threads()
    chains = [_ALL_DENSE.call(*common, part, parts) for part in range(parts)]
    for index, grad in enumerate(grads):
        if isinstance(grad, SparseRows):
            ids = np.ascontiguousarray(grad.ids.cpu().numpy(), np.int64)
            values, order = grad.values.contiguous(), _stable_order(ids, grad.height)
            width = math.prod(values.shape[1:])
            given = address(values), width, ids.ctypes.data, order.ctypes.data, len(ids)
            for part, rows in enumerate(_row_ranges(rule, ids, order, grad.height, parts)):
                chains[part] += _SPARSE.call(*common, index, *given, *rows, rule.every_row)
            work += width * (grad.height if rule.every_row else len(ids))
            widest = max(widest, width)
            alive.append((ids, values, order))
    launch([_PREPARE.call(*common)])
    shared = threads_for(max(work + sum(sizes), 0) * _WORK_PER_VALUE) > 1
    launch(chains if shared else [b"".join(chains)], widest)


def _row_ranges(
    rule: UpdateRule, ids: np.ndarray, order: np.ndarray, height: int, parts: int
) -> Iterable[tuple[int, int]]:
    if rule.every_row or not len(ids):
        return even_spans(height, parts)
    cuts = [ids.item(order[len(ids) * part // parts]) for part in range(1, parts)]
    return pairwise([0, *cuts, height])


def _stable_order(ids: np.ndarray, height: int) -> np.ndarray:
    """The stable argsort. Sorting keys that never tie is several times faster."""
    count = len(ids)
    if height * count >= 2**63:
        return ids.argsort(kind="stable")
    return np.sort(ids * count + np.arange(count)) % max(count, 1)
