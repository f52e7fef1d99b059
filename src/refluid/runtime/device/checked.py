"""Runs a plan on a device, and reads its error flags when it has ended."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch

from refluid.compiler import Plan
from refluid.compiler.codegen.errors import error_context
from refluid.core.error_flags import ErrorFlags
from refluid.core.values import Ragged


def run_flagged(plan: Plan, flags: ErrorFlags, *groups: Sequence[Ragged]) -> list[Ragged]:
    # Autograd's own thread for the device would have neither the flags nor the uploaded LoDs.
    with flags, torch.autograd.set_multithreading_enabled(False):
        return plan.run(*groups)


def run_checked(
    plan: Plan, groups: Sequence[Sequence[Ragged]], context: AbstractContextManager[None]
) -> list[Ragged]:
    """`plan.run`, inside the context. If it raises, the caller rolls the transaction back."""
    flags = ErrorFlags(error_context)
    try:
        with context:
            results = run_flagged(plan, flags, *groups)
    except Exception:
        flags.raise_if_set()  # A clamped index may be the cause.
        raise
    flags.raise_if_set()
    return results
