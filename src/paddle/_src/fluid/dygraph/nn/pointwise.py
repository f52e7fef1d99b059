"""Layers that treat each number on its own."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.dygraph.spellings import accepts_scope
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.mode import follows_training
from paddle._src.fluid.layers.random import dropout_seed

__all__ = ["Dropout", "PRelu"]


class Dropout(Layer):
    """Zero each number with probability `p`, until `eval()`.

    Args:
        seed: Gives the same mask at every call, as does the default program's `random_seed`.
        dropout_implementation: "downgrade_in_infer" multiplies by 1 - p after `eval()`, and
            "upscale_in_train" divides by it in training.
        is_test: Stands for `eval()` in a program. It is not read in dygraph mode.

    >>> with fluid.dygraph.guard():
    ...     dropout = fluid.dygraph.Dropout(0.25)
    ...     dropout.eval()
    ...     dropout(layers.ones([2], "float32")).numpy().tolist()
    [0.75, 0.75]
    """

    def __init__(
        self,
        p: float = 0.5,
        seed: int | None = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        super().__init__()
        assert 0 <= p <= 1, f"Dropout: p is a probability, not {p!r}"
        assert seed is None or isinstance(seed, Integral), f"Dropout: {seed!r} is no seed"
        kinds = "downgrade_in_infer", "upscale_in_train"
        assert dropout_implementation in kinds, f"Dropout: the implementation is one of {kinds}"
        self._dropout_prob, self._seed, self._is_test = p, seed, is_test
        self._dropout_implementation = dropout_implementation

    def forward(self, input: Variable) -> Variable:
        return self._helper.emit(
            "dropout",
            X=input,
            dropout_prob=self._dropout_prob,
            is_test=not self.training if follows_training() else self._is_test,
            dropout_implementation=self._dropout_implementation,
            **dropout_seed(self._seed),
        )


class PRelu(Layer):
    """`max(x, 0) + weight * min(x, 0)`. `weight` starts at 1.

    Args:
        mode: "all" has one slope, "channel" one for each of `channel` channels, and "element" one
            for each number of a row of `input_shape`.
        param_attr: The ParamAttr of `weight`.
    """

    @accepts_scope(
        "mode param_attr",
        sized=lambda x, **given: given | {"channel": [*x.shape, 1][1], "input_shape": x.shape},
        strings=2,
    )
    def __init__(
        self,
        mode: str,
        channel: int | None = None,
        input_shape: Sequence[int] | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__("prelu", dtype)
        self._mode, self._param_attr = mode, param_attr
        if mode == "all":
            self._alpha_shape = [1]
        elif mode == "channel":
            assert channel is not None, "PRelu: the mode 'channel' needs channel"
            self._alpha_shape = [1, channel, 1, 1]
        elif mode == "element":
            assert input_shape is not None, "PRelu: the mode 'element' needs input_shape"
            self._alpha_shape = [1, *input_shape[1:]]
        else:
            raise ValueError(f"PRelu: mode is 'all', 'channel' or 'element', not {mode!r}")
        self.weight = self.create_parameter(
            self._alpha_shape, param_attr, dtype, default_initializer=Constant(1.0)
        )

    def forward(self, input: Variable) -> Variable:
        return self._helper.emit("prelu", X=input, Alpha=self.weight, mode=self._mode)
