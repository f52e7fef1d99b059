"""Matmuls whose factors are rounded to bfloat16, and the devices that are fast at them."""

from typing import Any

import torch
from torch import Tensor

from refluid.core.primitive import Tag, operator
from refluid.errors import Unsupported
from refluid.ir import OpDesc
from refluid.ops.math.linear import as_matrix, fc, fc_vjp, matmul_shape
from refluid.ops.math.named_activations import ACTIVATIONS, GELUS

# The types of operator that may be asked to multiply in bfloat16.
BFLOAT16_TYPES = frozenset({"conv2d", "depthwise_conv2d", "fc", "matmul", "mul"})
_ATTRIBUTE = "mkldnn_data_type"


def allow_bfloat16(op: OpDesc) -> None:
    """Mark an operator as Paddle 2 does. Its variables stay float32."""
    op.attrs[_ATTRIBUTE] = "bfloat16"


def allows_bfloat16(op: OpDesc | None) -> bool:
    return op is not None and op.attrs.get(_ATTRIBUTE) == "bfloat16"


def require_bfloat16(device: torch.device) -> None:
    """Refuse a device that would only emulate it."""
    if device.type == "cuda":
        if torch.cuda.get_device_capability(device) < (8, 0):
            raise Unsupported("bfloat16 needs a GPU of compute capability 8.0 or more: use float32")
    elif not any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16"))):
        raise Unsupported(
            "bfloat16 needs a processor with AVX512-BF16, AMX or Arm's BF16, and would be slower "
            "on this one: use float32"
        )


@operator(
    "Input, W, Bias -> Out",
    infer=fc.infer,
    lod_from="Input",
    weights=["W"],
    tags={Tag.FRESH},
    internal=True,
)
def bfloat16_fc(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
) -> Tensor:
    """`fc` with both factors rounded. A kernel need not round their product too."""
    rows = as_matrix(x, in_num_col_dims)
    width = matmul_shape(rows, weight, bias)[2]
    out = rows.bfloat16().mm(weight.bfloat16()).to(x.dtype)
    out = out if bias is None else out + bias.reshape(width)
    out = (ACTIVATIONS | GELUS)[activation_type or "identity"](out)
    return out.view(*x.shape[:in_num_col_dims], width)


@bfloat16_fc.vjp
def _bfloat16_fc_vjp(
    grad: Any,
    x: Any,
    weight: Any,
    bias: Any,
    out: Any,
    *,
    in_num_col_dims: int,
    activation_type: str,
) -> Any:
    attrs: dict[str, Any] = {"in_num_col_dims": in_num_col_dims, "activation_type": activation_type}
    return fc_vjp(grad, x, weight, bias, out, **attrs, multiply=bfloat16_fc)
