"""A dropout mask in one launch."""

import torch
from torch import Tensor

from refluid.ops.random.dropout import dropout_mask


@dropout_mask.kernel("cuda", when=lambda x, *, probability: x.is_floating_point())
def _dropout_mask(x: Tensor, *, probability: float) -> Tensor:
    return torch.empty(x.shape, dtype=x.dtype, device=x.device).bernoulli_(1 - probability)
