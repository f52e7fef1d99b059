"""The hierarchical sigmoid, which reads the vectors of a path's nodes where they lie."""

from array import array
from typing import Any

import torch
from torch import Tensor

from refluid.backends.cpu.jit.launch import (
    NativeRoutine,
    address,
    contiguous,
    even_spans,
    launch,
    threads_for,
)
from refluid.core.dispatch import needs_grad
from refluid.core.sparse import SparseRows
from refluid.ops.losses.sampled_losses import (
    MAX_SCORE,
    hierarchical_sigmoid,
    hierarchical_sigmoid_grad,
)

_SCORES = NativeRoutine("hsigmoid.find_scores")
_LOSS, _GRADIENT = NativeRoutine("hsigmoid.loss"), NativeRoutine("hsigmoid.gradient")
_PATH_SLOTS = ["Label", "PathTable", "PathCode"]
_WORK_PER_VALUE = 4


def _spans(x: Tensor, steps: int) -> list[tuple[int, int]]:
    return even_spans(len(x), threads_for(x.numel() * steps * _WORK_PER_VALUE))


def _fits(x: Tensor, weight: Tensor, label: Tensor, nodes: Any, branches: Any, bias: Any) -> bool:
    if nodes is None:
        paths, shaped = [label], label.numel() == len(x)
    else:
        paths = [nodes, branches]
        shaped = branches is not None and nodes.ndim == 2 and nodes.shape == branches.shape
    return (
        shaped
        and all(each.dtype is torch.int64 and each.is_cpu and each.numel() for each in paths)
        and len(x) == len(label) == len(paths[0])
        and x.ndim == weight.ndim == 2
        and x.shape[1] == weight.shape[1]
        and weight.numel() > 0
        and (bias is None or bias.numel() == len(weight))
        and not needs_grad(x, weight, bias)
    )


def _find_scores(
    x: Tensor, weight: Tensor, label: Tensor, nodes: Any, branches: Any, bias: Any, classes: int
) -> tuple[Tensor, Tensor] | None:
    """The steps and their scores, or None for inputs that the reference has to explain."""
    if not _fits(x, weight, label, nodes, branches, bias):
        return None
    steps = (classes - 1).bit_length() if nodes is None else nodes.shape[1]
    paths = (label, None) if nodes is None else (nodes, branches)
    bias, nodes, branches = map(contiguous, (bias, *paths))
    ids, scores = nodes.new_empty(len(x), steps), x.new_empty(len(x), steps)
    refused = array("q", [0])
    given = steps, x.shape[1], *map(address, (x, weight, ids, scores, bias)), len(weight), classes
    rest = address(nodes), address(branches), MAX_SCORE, refused.buffer_info()[0]
    launch([_SCORES.call(*span, *given, *rest) for span in _spans(x, steps)])
    return None if refused[0] else (ids, scores)


@hierarchical_sigmoid.kernel("cpu", torch.float32, exempt=_PATH_SLOTS)
def _loss(x: Tensor, weight: Tensor, *others: Any, num_classes: int, **_: Any) -> Any:
    label, nodes, branches, bias = others
    found = _find_scores(
        x.contiguous(), weight.contiguous(), label, nodes, branches, bias, num_classes
    )
    if not found:
        return NotImplemented
    out, steps = x.new_empty(len(x), 1), found[0].shape[1]
    launch([_LOSS.call(*span, steps, *map(address, (*found, out))) for span in _spans(x, steps)])
    return out


@hierarchical_sigmoid_grad.kernel("cpu", torch.float32, exempt=_PATH_SLOTS)
def _gradient(grad: Tensor, x: Tensor, weight: Tensor, *others: Any, num_classes: int) -> Any:
    label, nodes, branches, bias = others
    grad, x, weight = grad.contiguous(), x.contiguous(), weight.contiguous()
    found = _find_scores(x, weight, label, nodes, branches, bias, num_classes)
    if not found or grad.numel() != len(x):
        return NotImplemented
    steps, (ids, scores) = found[0].shape[1], (each.view(-1) for each in found)
    for_x, rows = torch.empty_like(x), x.new_empty(len(ids), x.shape[1])
    given = steps, x.shape[1], *map(address, (x, weight, ids, scores, grad, for_x, rows))
    launch([_GRADIENT.call(*span, *given) for span in _spans(x, steps)])
    for_bias = weight.new_zeros(len(weight)).scatter_add_(0, ids, scores)
    return for_x, SparseRows(ids, rows, len(weight)), for_bias
