"""Deep gradient compression, for one trainer."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Block, Operator, Variable, mode
from paddle._src.fluid.framework.emit import emit_in
from paddle._src.fluid.framework.regularizer import append_regularization_ops
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.optimizer.base import Clip, Rate, Regularizer, Variables
from paddle._src.fluid.optimizer.clip import GradientClipByNorm, append_gradient_clip_ops
from paddle._src.fluid.optimizer.sgd import MomentumOptimizer
from refluid.errors import Unsupported
from refluid.ir import VarType

_FEWEST_VALUES = 16384


def _is_compressed(param: Variable, grad: Variable) -> bool:
    dense = param.dtype is VarType.FP32 and grad.type is not VarType.SELECTED_ROWS
    return dense and math.prod(param.shape) >= _FEWEST_VALUES


def _clipping(init: Any, norm: float, /, *args: Any, **kwargs: Any) -> None:
    init(*args, grad_clip=GradientClipByNorm(norm), **kwargs)


class DGCMomentumOptimizer(MomentumOptimizer):
    """Momentum that moves only the values with the largest steps, and saves up the others.

    That applies to float32 parameters of at least 16,384 values with dense gradients. The rest
    get plain momentum. A job with several trainers is refused: they exchange only whole gradients.

    Args:
        rampup_begin_step: The steps before this one, counted from 0, use plain momentum.
        rampup_step: The next so many go through `sparsity` in equal periods. Then it is 0.999.
        sparsity: The shares of values that are held back.
        num_trainers: None or 1.
        grad_clip: A `GradientClipByNorm`. It applies to the large parameters from the ramp-up on.
    """

    @accepts_earlier(
        [
            f"learning_rate momentum rampup_begin_step rampup_step sparsity {between} use_nesterov "
            "local_grad_clip_norm num_trainers regularization name"
            for between in ("", "parameter_list")
        ],
        handled={"local_grad_clip_norm": _clipping},
        kinds={"num_trainers": (int, type(None))},
    )
    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        rampup_begin_step: int,
        rampup_step: int = 1,
        sparsity: Sequence[float] = [0.999],
        parameter_list: Variables = None,
        use_nesterov: bool = False,
        num_trainers: int | None = None,
        regularization: Regularizer = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        mode.require_static("DGCMomentumOptimizer")
        if (trainers := max(num_trainers or 1, int(os.environ.get("PADDLE_TRAINERS_NUM", 1)))) > 1:
            raise Unsupported(
                f"num_trainers={trainers}: DGCMomentumOptimizer cannot exchange compressed "
                "gradients between trainers. Use MomentumOptimizer."
            )
        if rampup_begin_step < 0 or rampup_step < 1:
            raise AssertionError("rampup_begin_step must be at least 0, and rampup_step at least 1")
        if not isinstance(grad_clip, GradientClipByNorm | None):
            raise TypeError(f"grad_clip must be a GradientClipByNorm, not {grad_clip!r}")
        super().__init__(
            learning_rate, momentum, parameter_list, use_nesterov, regularization, grad_clip, name
        )
        self._rampup_begin_step, self._rampup_step = int(rampup_begin_step), int(rampup_step)
        self._sparsity = list(sparsity)

    def apply_gradients(self, params_grads: Iterable[Any]) -> list[Operator]:
        """Clip the gradients, add weight decay, and update the parameters in order of name."""
        pairs = sorted(params_grads, key=lambda pair: pair[0].name)
        large = [pair for pair in pairs if _is_compressed(*pair)]
        small = [pair for pair in pairs if not _is_compressed(*pair)]
        small = (self._grad_clip or append_gradient_clip_ops)(small)
        self._step = layers.autoincreased_step_counter("__g_dgc_counter__", begin=0)
        large = [(param, self._clipped_once_compressed(grad)) for param, grad in large]
        pairs = append_regularization_ops([*small, *large], self.regularization)
        return self._create_optimization_pass(pairs)

    def _clipped_once_compressed(self, grad: Variable) -> Variable:
        if not isinstance(self._grad_clip, GradientClipByNorm):
            return grad
        with grad.block.program._optimized_guard():
            begun = layers.cast(self._step >= self._rampup_begin_step, grad.dtype)
            clipped = layers.clip_by_norm(grad, self._grad_clip.clip_norm)
            return clipped * begun + grad * (1.0 - begun)

    def _append_optimize_op(self, block: Block, param_and_grad: Sequence[Any]) -> Any:
        param, grad = param_and_grad
        if not _is_compressed(param, grad):
            return super()._append_optimize_op(block, param_and_grad)
        state = {
            "Param": param,
            "U": self._get_accumulator(self._velocity_acc_str, param),
            "V": self._add_accumulator("_dgc_v_", param),
        }
        emit_in(
            block,
            "compressed_momentum",
            "",
            **state,
            **{f"{slot}Out": var for slot, var in state.items()},
            Grad=grad,
            LearningRate=self._create_param_lr(param_and_grad),
            Step=self._step,
            rampup_begin_step=self._rampup_begin_step,
            rampup_step=self._rampup_step,
            sparsity=self._sparsity,
            **self._arguments(param),
        )
        return block.ops[-1]
