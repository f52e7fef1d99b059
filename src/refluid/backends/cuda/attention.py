"""Attention by torch's fused kernels, which keep no weights in memory."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.ops.nn.attention import attention, is_regular


def _takes(q: Tensor, k: Tensor, v: Tensor, bias: Any, mask: Any, **_: Any) -> bool:
    # Its own dropout would draw other masks.
    return mask is None and q.ndim == 4 and is_regular(q, k, v, bias, mask)


@attention.kernel("cuda", torch.float32, when=_takes)
def fused_attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Any, _mask: Any, *, scale: float, keep: float, **_: Any
) -> Tensor:
    if bias is None:
        out = F.scaled_dot_product_attention(q, k, v, scale=scale)
    else:
        spread = bias.expand(*q.shape[:-1], k.shape[-2])
        # torch gives zeros for a row that is -inf all along, where a softmax gives NaN.
        invalid = bias.detach().amax(-1, keepdim=True) * 0
        out = F.scaled_dot_product_attention(q, k, v, spread, scale=scale) + invalid
    return out if keep == 1 else out * keep
