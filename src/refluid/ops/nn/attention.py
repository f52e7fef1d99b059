"""Scaled dot-product attention, as the compiler fuses it from matmuls and a softmax."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.core.vjp import recomputed_gradients
from refluid.ir import VarSpec
from refluid.ops.math.elementwise import broadcast_shape, elementwise_add
from refluid.ops.math.matmul import matmul
from refluid.ops.nn.softmax import softmax
from refluid.ops.random.dropout import dropout
from refluid.ops.tensor.broadcasting import matmul_v2


def _scores_shape(q: VarSpec, k: VarSpec, bias: VarSpec | None, *, broadcasts: bool) -> VarSpec:
    scores = q.with_shape(*q.shape[:-1], k.shape[-2])
    if broadcasts:
        scores = broadcast_shape(scores, k.with_shape(*k.shape[:-2], 1, 1), axis=-1)
    return broadcast_shape(scores, bias, axis=-1) if bias else scores


def _attention_shape(
    q: VarSpec, k: VarSpec, v: VarSpec, bias: VarSpec | None, *, broadcasts: bool
) -> VarSpec:
    out = q.with_shape(*_scores_shape(q, k, bias, broadcasts=broadcasts).shape[:-1], v.shape[-1])
    return broadcast_shape(out, v.with_shape(*v.shape[:-2], 1, 1), axis=-1) if broadcasts else out


@operator(
    "Q, K, V, Bias, Mask -> Out",
    infer=_attention_shape,
    lod_from="Q",
    no_grad=["Mask"],
    internal=True,
)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    scale: float = 1.0,
    keep: float = 1.0,
    broadcasts: bool = False,
) -> Tensor:
    """`(softmax(scale * q @ k.T + bias) * mask * keep) @ v`, on [batch, (heads,) rows, width].

    With `broadcasts` the matmuls are NumPy's, and otherwise Fluid's.
    """
    q = q if scale == 1 else q * scale
    scores = matmul_v2(q, k, trans_y=True) if broadcasts else matmul(q, k, transpose_y=True)
    weights = softmax(scores if bias is None else elementwise_add(scores, bias))
    out = (matmul_v2 if broadcasts else matmul)(weights if mask is None else weights * mask, v)
    return out if keep == 1 else out * keep


def is_regular(q: Any, k: Any, v: Any, bias: Any, mask: Any, **_: Any) -> bool:
    """Whether nothing is empty, and only the bias is broadcast."""
    *batch, rows, depth = q.shape
    scores = (*batch, rows, k.shape[-2])
    if (*k.shape, *v.shape[:-1]) != (*batch, scores[-1], depth, *batch, scores[-1]):
        return False
    if 0 in (*scores, depth, v.shape[-1]) or (mask is not None and tuple(mask.shape) != scores):
        return False
    return bias is None or all(a in (1, b) for a, b in zip(bias.shape[::-1], scores[::-1]))


@operator("Q, K, Bias -> Mask", infer=_scores_shape, no_grad=True, tags={Tag.RANDOM}, internal=True)
def attention_dropout(
    q: Tensor, k: Tensor, bias: Tensor | None, *, broadcasts: bool, settings: dict[str, Any]
) -> Tensor:
    """What a `dropout` with these settings multiplies the weights by, from the same draws."""
    shapes = [(*q.shape[:-1], k.shape[-2])]
    shapes += [(*k.shape[:-2], 1, 1)] if broadcasts else []
    shapes += [] if bias is None else [bias.shape]
    ones = torch.broadcast_tensors(*(q.new_ones(()).expand(shape) for shape in shapes))[0]
    return dropout(ones, None, **settings)


@operator(
    "Grad, Q, K, V, Bias, Mask -> QGrad, KGrad, VGrad",
    infer=lambda grad, q, k, v: (q, k, v),
    lod_from={"QGrad": "Q", "KGrad": "K", "VGrad": "V"},
    internal=True,
)
def attention_backward(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    scale: float = 1.0,
    keep: float = 1.0,
    broadcasts: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights are computed again, so that nothing of their size has to be kept."""

    def forward(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return attention(q, k, v, bias, mask, scale=scale, keep=keep, broadcasts=broadcasts)

    d_q, d_k, d_v = recomputed_gradients(forward, (q, k, v), grad)
    return d_q, d_k, d_v


@attention.vjp
def _attention_vjp(
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    bias: Any,
    mask: Any,
    *,
    scale: float,
    keep: float,
    broadcasts: bool,
) -> Any:
    """The fusion leaves alone a bias that needs a gradient."""
    attrs: dict[str, Any] = {"scale": scale, "keep": keep, "broadcasts": broadcasts}
    return *bind(attention_backward, grad, q, k, v, bias, mask, **attrs), None, None
