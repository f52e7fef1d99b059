"""How a module behaves under torch's tracers, transforms and autocast."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from refluid.core.dispatch import reference_mode
from refluid.core.modes import is_transformed, plain_arithmetic
from refluid.export.trace_guards import TraceGuards


@contextmanager
def autograd_modes() -> Iterator[None]:
    """Compute in the declared precision, and in calls that any tracer or transform can follow."""
    with ExitStack() as stack:
        stack.enter_context(plain_arithmetic())
        if is_transformed():
            stack.enter_context(reference_mode())
        if torch.jit.is_tracing():
            stack.enter_context(TraceGuards())
        yield


def is_recorded() -> bool:
    return torch.jit.is_tracing() or torch.compiler.is_exporting()


def uncast(module: nn.Module, feed: Tensor) -> Tensor:
    """Under autocast, a feed from an earlier layer goes back to the weights' precision."""
    kind = feed.device.type
    if not (torch.is_autocast_enabled(kind) and feed.dtype is torch.get_autocast_dtype(kind)):
        return feed
    return feed.to(next((each.dtype for each in module.parameters()), torch.float32))
