"""How a layer's parameter is named, initialised and trained."""

from typing import Any, ClassVar

import numpy as np

from paddle._src.fluid.framework.initializer import Initializer
from paddle._src.fluid.framework.regularizer import WeightDecayRegularizer
from paddle._src.fluid.framework.spellings import Function, accepts_earlier

_ORDER_2018 = "name initializer learning_rate regularizer trainable gradient_clip do_model_average"


def _clipped(init: Function, clip: Any, attr: Any, /, **kwargs: Any) -> None:
    init(attr, **kwargs)
    attr.gradient_clip = clip


_CLIPS = {"gradient_clip": _clipped, "clip": _clipped}


class ParamAttr:
    """How a layer's parameter is named, initialized and trained.

    A layer's `param_attr` may also be just a name, an initializer or a regularizer.

    Args:
        name: Layers that are given the same name share the parameter.
        initializer: One of `fluid.initializer`. By default it is the layer's choice.
        learning_rate: A factor on the optimizer's rate.
        regularizer: Weight decay, in place of the optimizer's `regularization`.
        trainable: False keeps optimizers from updating it.
        do_model_average: Whether `ModelAverage` and `ExponentialMovingAverage` cover it.

    >>> x, shared = fluid.data("x", [None, 4]), fluid.ParamAttr(name="w")
    >>> y = layers.fc(x, 3, param_attr=shared, bias_attr=False)
    >>> z = layers.fc(x, 3, param_attr=shared, bias_attr=False)
    >>> [each.name for each in fluid.default_main_program().all_parameters()]
    ['w']
    """

    initializer: Initializer | None
    regularizer: WeightDecayRegularizer | None
    gradient_clip: Any = None

    @accepts_earlier([_ORDER_2018], handled=_CLIPS)
    def __init__(
        self,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: Any = 1.0,
        regularizer: WeightDecayRegularizer | None = None,
        trainable: bool = True,
        do_model_average: bool = True,
    ) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"a parameter's name is a string, not {type(name).__name__}")
        if isinstance(learning_rate, str | list | tuple | None):
            raise TypeError(f"a parameter's learning_rate is a number, not {learning_rate!r}")
        if not isinstance(trainable, int | np.integer | np.bool_):
            raise TypeError(f"trainable is a bool, not {trainable!r}")
        if name == "":
            raise ValueError("a parameter's name cannot be empty")
        self.name = name
        self.initializer = initializer
        self.learning_rate = learning_rate
        self.regularizer = regularizer
        self.trainable = trainable
        self.do_model_average = do_model_average

    @staticmethod
    def _to_attr(arg: Any) -> Any:
        """What a layer's `param_attr` argument stands for. False means no parameter."""
        match arg:
            case ParamAttr() | False:
                return arg
            case None | True:
                return ParamAttr()
            case str():
                return ParamAttr(name=arg)
            case Initializer():
                return ParamAttr(initializer=arg)
            case WeightDecayRegularizer():
                return ParamAttr(regularizer=arg)
            case list() | tuple():
                return [ParamAttr._to_attr(each) for each in arg]
        raise TypeError(f"{type(arg).__name__} cannot stand for a ParamAttr")

    def _to_kwargs(self, with_initializer: bool = False) -> dict[str, Any]:
        """The arguments of `Block.create_parameter`."""
        return {
            "name": self.name,
            "initializer": self.initializer if with_initializer else None,
            "optimize_attr": {"learning_rate": self.learning_rate},
            "regularizer": self.regularizer,
            "trainable": self.trainable,
            "do_model_average": self.do_model_average,
            "gradient_clip_attr": self.gradient_clip,
        }

    # Public until 2018.
    to_attr = _to_attr
    to_kwargs = _to_kwargs


class WeightNormParamAttr(ParamAttr):
    """Trains a weight as a direction `name_v` and a length `name_g`.

    There is a length for each index along `dim`, or one for the whole weight.

    The other arguments are as in `ParamAttr`.
    """

    # The weights made so far, for scripts that fetch them.
    params_with_weight_norm: ClassVar[list[Any]] = []

    @accepts_earlier([f"dim {_ORDER_2018}"], handled=_CLIPS)
    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Initializer | None = None,
        learning_rate: Any = 1.0,
        regularizer: WeightDecayRegularizer | None = None,
        trainable: bool = True,
        do_model_average: bool = False,
    ) -> None:
        super().__init__(name, initializer, learning_rate, regularizer, trainable, do_model_average)
        self.dim = dim
