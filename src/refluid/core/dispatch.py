"""The choice between a tuned kernel and its plain twin."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from refluid.core.modes import plain_arithmetic
from refluid.errors import Unsupported


class _Mode(threading.local):
    plain = False


_mode = _Mode()


@contextmanager
def reference_mode() -> Iterator[None]:
    """Make every kernel that this thread calls take its plain twin."""
    before, _mode.plain = _mode.plain, True
    try:
        yield
    finally:
        _mode.plain = before


def supports_kernel(*tensors: Tensor | None) -> bool:
    """Whether native code may work on these tensors."""
    for tensor in tensors:
        if tensor is not None and not (tensor.dtype is torch.float32 and tensor.is_cpu):
            return False
    return not _mode.plain


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Refuse to record a native backward pass, which torch would take for a constant."""

    @wraps(backward)
    def checked(ctx: Any, *grads: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise Unsupported(
                "the tuned kernels have no second derivatives: for create_graph=True, "
                "run the forward pass inside refluid.kernels.reference_mode()"
            )
        with plain_arithmetic():
            return backward(ctx, *grads)

    return checked


def needs_grad(*tensors: Tensor | None) -> bool:
    """Whether autograd must record a call on these tensors."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False
