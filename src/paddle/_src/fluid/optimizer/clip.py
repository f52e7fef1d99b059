"""Limits on gradients: on the parameters' before an update, or on any one as it flows back."""

import copy
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from paddle._src.fluid import layers
from paddle._src.fluid.framework import (
    Parameter,
    Program,
    VarBase,
    Variable,
    default_main_program,
    in_dygraph_mode,
)
from paddle._src.fluid.framework.backward import error_clip_callback
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.mode import require_static
from refluid.core.sparse import SparseRows
from refluid.ir import Role

__all__ = [
    "ClipByGlobalNorm",
    "ClipByNorm",
    "ClipByValue",
    "ErrorClipByValue",
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "error_clip_callback",
    "set_gradient_clip",
]

NeedClip = Callable[[Parameter], bool] | None
_LONGEST_SUM = 1 << 18


class BaseErrorClipAttr:
    """What a variable's `error_clip` holds."""


class ErrorClipByValue(BaseErrorClipAttr):
    """As a variable's `error_clip`, keeps the gradient that flows through it from `min` to `max`.

    By default `min` is `-max`.
    """

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max = float(max)
        self.min = -self.max if min is None else float(min)

    def __str__(self) -> str:
        return f"ByValue, min={self.min:f}, max={self.max:f}"


class GradientClipBase:
    """An optimizer's `grad_clip`. `need_clip` tells which parameters it applies to."""

    def __init__(self, need_clip: NeedClip = None) -> None:
        if need_clip is not None and not callable(need_clip):
            raise TypeError("need_clip must be a function from a parameter to True or False")
        self._need_clip_func = need_clip

    def __call__(self, params_grads: Iterable[Any]) -> list[Any]:
        """The (parameter, gradient) pairs, clipped. Those with no gradient are left out."""
        pairs = list(params_grads)
        if in_dygraph_mode():
            return self._dygraph_clip(pairs)
        if any(param.gradient_clip_attr for param, _ in pairs):
            warnings.warn("the optimizer's grad_clip overrides set_gradient_clip", stacklevel=2)
        return self._static_clip(pairs)

    def _static_clip(self, params_grads: list[Any]) -> list[Any]:
        return _clip_each(params_grads, lambda param: self)

    def _clipped(self, grads: list[Variable]) -> list[Variable]:
        raise NotImplementedError(f"{type(self).__name__} must define _static_clip")

    def _dygraph_clip(self, params_grads: list[Any]) -> list[Any]:
        pairs, need = [pair for pair in params_grads if pair[1] is not None], self._need_clip_func
        chosen = [index for index, pair in enumerate(pairs) if need is None or need(pair[0])]
        grads = [pairs[index][1].rows for index in chosen]
        grads = [grad.merged() if type(grad) is SparseRows else grad for grad in grads]
        given = [grad.values if type(grad) is SparseRows else grad for grad in grads]
        with torch.no_grad():
            clipped = self._clipped_tensors(given) if given else given
        for index, grad, values in zip(chosen, grads, clipped) if clipped is not given else ():
            rows = grad._replace(values=values) if type(grad) is SparseRows else values
            pairs[index] = pairs[index][0], VarBase.wrap(rows)
        return pairs

    def _clipped_tensors(self, grads: list[Tensor]) -> Sequence[Tensor]:
        """New tensors, or the same list if nothing changes."""
        raise NotImplementedError(f"{type(self).__name__} must define _dygraph_clip")


class GradientClipByValue(GradientClipBase):
    """Keeps each value of each gradient from `min` to `max`. By default `min` is `-max`."""

    def __init__(self, max: float, min: float | None = None, need_clip: NeedClip = None) -> None:
        super().__init__(need_clip)
        self.max = float(max)
        self.min = -self.max if min is None else float(min)
        if self.min > self.max:
            raise ValueError(f"no value lies between min={self.min} and max={self.max}")

    def __str__(self) -> str:
        return f"Gradient Clip By Value, min = {self.min:f}, max={self.max:f}"

    def _clipped(self, grads: list[Variable]) -> list[Variable]:
        return [layers.clip(grad, self.min, self.max) for grad in grads]

    def _clipped_tensors(self, grads: list[Tensor]) -> Sequence[Tensor]:
        clipped = torch._foreach_clamp_min(grads, self.min)
        torch._foreach_clamp_max_(clipped, self.max)
        return clipped


class GradientClipByNorm(GradientClipBase):
    """Shrinks each gradient on its own to a norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float, need_clip: NeedClip = None) -> None:
        super().__init__(need_clip)
        self.clip_norm = float(clip_norm)

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"

    def _clipped(self, grads: list[Variable]) -> list[Variable]:
        return [layers.clip_by_norm(grad, self.clip_norm) for grad in grads]

    def _clipped_tensors(self, grads: list[Tensor]) -> Sequence[Tensor]:
        factors = (self.clip_norm / _norms(grads)).clamp_max_(1)
        return torch._foreach_mul(grads, factors.unbind())


class GradientClipByGlobalNorm(GradientClipBase):
    """Shrinks a group of gradients by one factor, to a joint norm of at most `clip_norm`.

    The factor is `clip_norm / max(norm, clip_norm)`, where the norm is over all their values.

    Args:
        group_name: With `set_gradient_clip`, the parameters of one name form a group.

    >>> with fluid.dygraph.guard():
    ...     w = layers.create_parameter([2], "float32", attr=fluid.initializer.Constant(0.0))
    ...     loss = layers.reduce_sum(w * fluid.dygraph.to_variable(np.float32([6, 8])))
    ...     loss.backward()
    ...     clip = fluid.clip.GradientClipByGlobalNorm(5.0)
    ...     _ = fluid.optimizer.SGD(1.0, parameter_list=[w], grad_clip=clip).minimize(loss)
    >>> w.numpy().tolist()
    [-3.0, -4.0]
    """

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", need_clip: NeedClip = None
    ) -> None:
        super().__init__(need_clip)
        self.clip_norm = float(clip_norm)
        self.group_name = group_name

    def __str__(self) -> str:
        return f"Gradient Clip By GlobalNorm, global_norm={self.clip_norm:f}"

    def _clipped(self, grads: list[Variable]) -> list[Variable]:
        norm = layers.sqrt(layers.sums([emit("squared_l2_norm", X=grad) for grad in grads]))
        limit = layers.fill_constant([1], norm.dtype, self.clip_norm)
        factor = layers.elementwise_div(limit, layers.elementwise_max(limit, norm))
        return [layers.elementwise_mul(grad, factor) for grad in grads]

    def _clipped_tensors(self, grads: list[Tensor]) -> Sequence[Tensor]:
        norm = torch.linalg.vector_norm(_norms(grads))
        if norm.is_cpu:  # Looking would stall a device.
            size = norm.item()
            return (
                grads
                if size <= max(self.clip_norm, 0)
                else torch._foreach_mul(grads, self.clip_norm / size)
            )
        return torch._foreach_mul(grads, self.clip_norm / norm.clamp_min(self.clip_norm))


def _norms(grads: list[Tensor]) -> Tensor:
    """Torch's norm on the CPU loses digits in a long sum, so a large tensor goes by rows."""
    parts = [
        torch.linalg.vector_norm(grad, dim=tuple(range(1, grad.ndim)))
        if grad.numel() > _LONGEST_SUM and grad.ndim > 1 and grad.is_cpu
        else grad
        for grad in grads
    ]
    return torch.stack(torch._foreach_norm(parts))


def set_gradient_clip(
    clip: GradientClipBase,
    param_list: Iterable[Parameter | str] | None = None,
    program: Program | None = None,
) -> None:
    """Have a later `minimize` clip the gradients of these parameters, by default all so far.

    Args:
        clip: How, such as a `GradientClipByGlobalNorm`.
        param_list: The parameters, or their names.
        program: Their program, by default the main one.
    """
    require_static("set_gradient_clip, unlike an optimizer's grad_clip,")
    if not isinstance(clip, GradientClipBase):
        raise TypeError(f"clip must be one of fluid.clip's GradientClip classes, not {clip!r}")
    block = (program or default_main_program()).global_block()
    listed = block.all_parameters() if param_list is None else param_list
    params: list[Any] = [block.var(each) if isinstance(each, str) else each for each in listed]
    if not all(isinstance(param, Parameter) for param in params):
        raise TypeError("param_list must hold parameters or their names")
    names = {param.name for param in params}
    if any(op.role == Role.Optimize and names & {*op.output_names} for op in block.ir.ops):
        warnings.warn("set_gradient_clip does not change an earlier minimize", stacklevel=2)
    clip = copy.copy(clip)
    for param in params:
        param.gradient_clip_attr = clip


def append_gradient_clip_ops(param_grads: Iterable[Any]) -> list[Any]:
    """Clip `param_grads`, pairs of a parameter and its gradient, as `set_gradient_clip` asked."""
    groups: dict[str, GradientClipByGlobalNorm] = {}

    def clip_of(param: Parameter) -> GradientClipBase | None:
        clip = param.gradient_clip_attr
        if not isinstance(clip, GradientClipBase | None):
            raise TypeError(f"the gradient_clip_attr of {param.name!r} cannot be {clip!r}")
        if not isinstance(clip, GradientClipByGlobalNorm):
            return clip
        first = groups.setdefault(clip.group_name, clip)
        if first.clip_norm != clip.clip_norm:
            raise ValueError(f"the group {clip.group_name!r} has more than one clip_norm")
        return first

    return _clip_each(param_grads, clip_of)


def _clip_each(
    params_grads: Iterable[Any], clip_of: Callable[[Parameter], GradientClipBase | None]
) -> list[Any]:
    """Clip together the gradients whose parameters share a clip."""
    pairs = [(param, grad) for param, grad in params_grads if grad is not None]
    members: dict[GradientClipBase, list[int]] = {}
    for position, (param, _) in enumerate(pairs):
        clip = clip_of(param)
        if clip and (clip._need_clip_func is None or clip._need_clip_func(param)):
            members.setdefault(clip, []).append(position)
    for clip, positions in members.items():
        with default_main_program()._optimized_guard():
            grads = clip._clipped([pairs[position][1] for position in positions])
        for position, grad in zip(positions, grads):
            pairs[position] = pairs[position][0], grad
    return pairs


ClipByGlobalNorm = GradientClipByGlobalNorm
ClipByNorm = GradientClipByNorm
ClipByValue = GradientClipByValue
