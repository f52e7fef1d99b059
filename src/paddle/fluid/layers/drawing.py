"""Layers that draw random numbers. A seed gives the same numbers at every run; 0 gives new ones."""

from paddle.fluid.framework import Variable, default_main_program
from paddle.fluid.layer_helper import LayerHelper
from paddle.fluid.layers.arguments import FLOATS, check_dtype

__all__ = ["dropout"]


def dropout(
    x: Variable,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Variable:
    """Zero each value with probability `dropout_prob` in training.

    "downgrade_in_infer" scales the values down in testing, and "upscale_in_train" scales them up
    in training. With `seed`, or the program's `random_seed`, every step drops the same places.
    """
    check_dtype("dropout", "x", x, FLOATS)
    seed = seed or default_main_program().random_seed or seed
    layer = LayerHelper("dropout", name=name)
    return layer.emit(
        "dropout",
        X=x,
        Out=layer.create_variable_for_type_inference(x.dtype),
        Mask=layer.create_variable_for_type_inference("uint8", stop_gradient=True),
        dropout_prob=dropout_prob,
        is_test=is_test,
        fix_seed=seed is not None,
        seed=seed or 0,
        dropout_implementation=dropout_implementation,
    )
