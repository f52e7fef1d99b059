"""The piecewise linear activations that end a fused convolution or batch norm."""

import math
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class Epilogue(NamedTuple):
    """A slope from 0 to 1 below zero, or else a slope of 0 and a cap. The default does nothing."""

    negative_slope: float = 1.0
    cap: float = math.inf

    def finish(self, fresh: Tensor, residual: Tensor | None) -> Tensor:
        """Add the residual and activate, overwriting a tensor that nothing else holds."""
        if residual is not None:
            fresh = fresh.add_(residual) if fresh.shape == residual.shape else fresh + residual
        if self.cap != math.inf:
            return F.hardtanh_(fresh, 0.0, self.cap)
        if self.negative_slope == 0:
            return fresh.relu_()
        return fresh if self.negative_slope == 1 else F.leaky_relu_(fresh, self.negative_slope)


IDENTITY = Epilogue()
