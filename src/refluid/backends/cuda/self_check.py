"""Each specialization of a kernel must match its reference before it takes a call."""

import warnings
from collections.abc import Callable, Collection, Hashable
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from refluid.backends.cuda.launch import has_triton
from refluid.core.dispatch import needs_grad, reference_mode
from refluid.core.modes import plain_arithmetic
from refluid.core.primitive import Primitive
from refluid.ir import Level

Function = Callable[..., Any]
Call = tuple[tuple[Any, ...], dict[str, Any]]

# By the kernel, the device, whether gradients are recorded, and the key.
verdicts: dict[tuple[Function, torch.device, bool, Hashable], bool] = {}


class Sampler:
    """Seeded inputs for a check, on the host."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def level(self, longest: int = 5) -> Level:
        return Level.from_lengths([2, 0, longest, 1, 3])

    def tensor(self, *shape: int, scale: float = 1.0) -> Tensor:
        """Multiples of `scale / 32`. Short sums of them are exact, so ties are ties in float64."""
        return torch.from_numpy(self.rng.integers(-32, 33, shape) * (scale / 32)).float()

    def ids(self, count: int, limit: int) -> Tensor:
        return torch.from_numpy(self.rng.integers(0, limit, count))


def checked_kernel(
    op: Primitive,
    *,
    key: Callable[..., Hashable],
    sample: Callable[..., Call],
    when: Callable[..., object] | None = None,
    exempt: Collection[str] = (),
) -> Callable[[Function], Function]:
    """Register a `self_checked` kernel for float32 on CUDA. `Primitive.kernel` has the rest."""

    def register(function: Function) -> Function:
        checked = self_checked(op.name, op.reference, key=key, sample=sample)(function)
        return op.kernel("cuda", torch.float32, when=when, exempt=exempt)(checked)

    return register


def self_checked(
    name: str, reference: Function, *, key: Callable[..., Hashable], sample: Callable[..., Call]
) -> Callable[[Function], Function]:
    """Make a function that launches Triton kernels give NotImplemented unless they are right.

    key: takes the call, and gives all that decides what is compiled, forward and backward.
    sample: takes a `Sampler` and the call, and gives the inputs and attributes of a small one with
        the same key. A real batch may be too plain to show a fault, or may amplify rounding.
    """

    def decorate(function: Function) -> Function:
        def passes(call: Call, device: torch.device, taped: bool) -> bool:
            try:
                _compare(function, reference, call, device, taped)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                if all(verdict for case, verdict in verdicts.copy().items() if case[0] is function):
                    cause = " ".join(f"{type(error).__name__}: {error}".split())
                    warnings.warn(
                        f"refluid's GPU kernel for {name} failed its check, so the slower "
                        f"reference runs instead. {cause:.400}",
                        stacklevel=2,
                    )
                return False
            return True

        @wraps(function)
        def checked(*inputs: Any, **attrs: Any) -> Any:
            if not has_triton():
                return NotImplemented
            tensors = _tensors(inputs)
            device, taped = tensors[0].device, needs_grad(*tensors)
            if not all(tensor.is_cpu or tensor.device == device for tensor in tensors):
                return NotImplemented  # Torch refuses two cards, where a kernel would read wildly.
            case = function, device, taped, key(*inputs, **attrs)
            if case not in verdicts:
                if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                    return NotImplemented
                # Two threads may both check. A lock could deadlock with autograd's own thread.
                with plain_arithmetic():
                    verdicts[case] = passes(sample(Sampler(), *inputs, **attrs), device, taped)
            return function(*inputs, **attrs) if verdicts[case] else NotImplemented

        return checked

    return decorate


def _tensors(nested: Any) -> list[Tensor]:
    if isinstance(nested, Tensor):
        return [nested]
    if isinstance(nested, tuple | list):
        return [tensor for item in nested for tensor in _tensors(item)]
    return []


def _compare(
    function: Function, reference: Function, call: Call, device: torch.device, taped: bool
) -> None:
    # The caller's hooks, such as those of recomputation, must not see these tensors.
    hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with torch.inference_mode(False), torch.set_grad_enabled(taped), hooks:
        with reference_mode():
            expected = _results(reference, call, torch.device("cpu"), torch.float64)
        actual = _results(function, call, device, torch.float32)
    # A script may have allowed TF32 for the matmuls around a kernel.
    tolerance = 1e-2 if torch.backends.cuda.matmul.fp32_precision == "tf32" else 1e-4
    for got, wanted in zip(actual, expected, strict=True):
        floating = wanted.is_floating_point() and wanted.numel()
        scale = max(1.0, float(wanted.nan_to_num(0, 0, 0).abs().max())) if floating else 0.0
        torch.testing.assert_close(
            got.cpu(), wanted, rtol=0, atol=tolerance * scale, equal_nan=True, check_dtype=False
        )


def _results(
    function: Function, call: Call, device: torch.device, dtype: torch.dtype
) -> list[Tensor]:
    """The outputs, the inputs as the call leaves them, and the gradients if they are recorded."""

    def copied(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor.to(device, copy=True)
        return tensor.detach().to(device, dtype, copy=True).requires_grad_(torch.is_grad_enabled())

    inputs = tree_map_only(Tensor, copied, call[0])
    outputs = [x for x in tree_leaves(function(*inputs, **call[1])) if isinstance(x, Tensor)]
    results = [*outputs, *_tensors(inputs)]
    if roots := [output for output in outputs if output.requires_grad]:
        sampler, leaves = Sampler(), [x for x in _tensors(inputs) if x.requires_grad]
        grads = [sampler.tensor(root.numel()).view(root.shape).to(root) for root in roots]
        results += torch.autograd.grad(roots, leaves, grads, materialize_grads=True)
    return [result.detach() for result in results]
