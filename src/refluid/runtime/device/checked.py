"""Runs a plan on a device, and reads its error flags when it has ended."""

from collections.abc import Sequence

import torch

from refluid.compiler import Plan
from refluid.compiler.codegen.errors import error_context
from refluid.core.error_flags import ErrorFlags
from refluid.core.values import Ragged


def run_checked(plan: Plan, *groups: Sequence[Ragged]) -> list[Ragged]:
    """`plan.run`. If it raises, the caller rolls the transaction back."""
    # Autograd's own thread for the device would have neither these flags nor the uploaded LoDs.
    with ErrorFlags(error_context) as flags, torch.autograd.set_multithreading_enabled(False):
        try:
            results = plan.run(*groups)
        except Exception:
            flags.raise_if_set()  # A clamped index may be the cause.
            raise
    flags.raise_if_set()
    return results
