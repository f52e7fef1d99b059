"""What the optimizers of 2017 and 2018 took, besides the arguments that 1.8.5 kept."""

from types import NoneType
from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Block, Variable
from paddle._src.fluid.framework.spellings import Function, accepts_earlier
from paddle._src.fluid.optimizer.clip import GradientClipBase
from refluid.errors import Unsupported


def accepts_2018_optimizer(leading: str, last: str = "name") -> accepts_earlier:
    """After its `leading` arguments came `global_step` at first, then `regularization` and the
    `last` ones. 1.7 put `parameter_list` before those, and had no `grad_clip` yet.
    """
    return accepts_earlier(
        [
            f"{leading} global_step",
            f"{leading} regularization {last}",
            f"{leading} parameter_list regularization {last}",
        ],
        kinds={"grad_clip": (GradientClipBase, NoneType), "global_step": (Variable,)},
        handled={"global_step": _counting, "LARS_weight_decay": _without_lars},
    )


def _counting(init: Function, step: Variable, trainer: Any, /, **kwargs: Any) -> None:
    init(trainer, **kwargs)
    finish_update = trainer._finish_update

    def finish_and_count(block: Block, parameters_and_grads: Any) -> None:
        finish_update(block, parameters_and_grads)
        layers.increment(step)

    trainer._finish_update = finish_and_count


def _without_lars(init: Function, decay: float, /, *args: Any, **kwargs: Any) -> None:
    if decay:
        raise Unsupported("LARS_weight_decay: use fluid.optimizer.LarsMomentum")
    init(*args, **kwargs)
