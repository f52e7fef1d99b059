"""What the optimizers of 2017 and 2018 took, besides the arguments that 1.8.5 kept."""

from typing import Any

from paddle._src.fluid import layers
from paddle._src.fluid.framework import Block, Variable
from paddle._src.fluid.framework.spellings import Function, accepts_earlier
from refluid.errors import Unsupported


def accepts_2018_optimizer(leading: str) -> accepts_earlier:
    """After its `leading` arguments came `global_step` at first, and later `regularization`."""
    return accepts_earlier(
        [f"{leading} global_step", f"{leading} regularization name"],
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
