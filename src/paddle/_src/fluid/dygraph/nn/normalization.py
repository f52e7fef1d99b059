"""Layers that standardise activations, or scale a weight."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.dygraph.spellings import accepts_scope
from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.mode import follows_training, may_fuse
from paddle._src.fluid.framework.param_attr import ParamAttr
from paddle._src.fluid.framework.var_base import VarBase
from paddle._src.fluid.layers.vision.normalization import (
    running_statistics,
    scale_and_bias,
    singular_vectors,
)
from refluid.core.interpreter import bind
from refluid.ir import VarType
from refluid.ops.vision.epilogue import IDENTITY, Epilogue
from refluid.ops.vision.fused import fused_batch_norm

__all__ = ["BatchNorm", "GroupNorm", "InstanceNorm", "LayerNorm", "SpectralNorm"]


def _with_is_test_honored(fuse_with_relu: bool = False, **given: Any) -> dict[str, Any]:
    """Until 1.6, dygraph mode read `is_test`. Only MKL-DNN read `fuse_with_relu`."""
    return given | {"use_global_stats": True} if given.get("is_test") else given


class BatchNorm(Layer):
    """Standardise each channel over the batch, then scale by `weight`, add `bias` and apply `act`.

    Training keeps `momentum * old + (1 - momentum) * batch` in the untrainable parameters `_mean`
    and `_variance`, which replace the batch's after `eval()`.

    Args:
        num_channels: The size of the channels' axis.
        is_test: Stands for `eval()` in a program. Like `in_place`, it is not read in dygraph mode.
        use_global_stats: Use `_mean` and `_variance` in training too, and leave them as they are.
        trainable_statistics: Use the batch's statistics after `eval()` too.

    The other arguments are as in `layers.batch_norm`.

    >>> with fluid.dygraph.guard():
    ...     x = fluid.dygraph.to_variable(np.float32([[1], [5]]))
    ...     fluid.dygraph.BatchNorm(1, epsilon=0.0)(x).numpy().tolist()
    [[-1.0], [1.0]]
    """

    @accepts_scope(
        "num_channels act is_test momentum epsilon param_attr bias_attr dtype data_layout "
        "in_place moving_mean_name moving_variance_name do_model_average_for_mean_and_var "
        "fuse_with_relu use_global_stats trainable_statistics",
        converted=_with_is_test_honored,
    )
    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        dtype = "float32" if VarType.of(dtype) == VarType.FP16 else dtype
        super().__init__(dtype=dtype)
        self._param_attr, self._bias_attr, self._act = param_attr, bias_attr, act
        self._momentum, self._epsilon, self._data_layout = momentum, epsilon, data_layout
        self._is_test, self._in_place, self._fuse_with_relu = is_test, in_place, False
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics
        shape, names = [num_channels], (moving_mean_name, moving_variance_name)
        self.weight, self.bias = scale_and_bias(self._helper, param_attr, bias_attr, shape, dtype)
        if use_global_stats and ParamAttr._to_attr(param_attr).learning_rate == 0:
            self.weight.stop_gradient = self.bias.stop_gradient = True
        self._mean, self._variance = running_statistics(
            self._helper, names, do_model_average_for_mean_and_var, shape, dtype
        )

    def forward(self, input: Variable) -> Variable:
        if self.training and not self._use_global_stats and self._fuses(input):
            return self._train_fused(input)
        eager = follows_training()
        out, _, _ = self._helper.emit(
            "batch_norm",
            X=input,
            Scale=self.weight,
            Bias=self.bias,
            Mean=self._mean,
            Variance=self._variance,
            Y=input if self._in_place and not eager else None,
            MeanOut=self._mean,
            VarianceOut=self._variance,
            momentum=self._momentum,
            epsilon=self._epsilon,
            is_test=not self.training if eager else self._is_test,
            data_layout=self._data_layout,
            use_global_stats=self._use_global_stats,
            trainable_statistics=self._trainable_statistics,
        )
        return self._helper.append_activation(out, self._act)

    def _fuses(self, x: Any) -> bool:
        if not (may_fuse() and isinstance(x, VarBase) and self._data_layout == "NCHW"):
            return False
        shape = x.shape
        return len(shape) == 4 and shape[1:2] == self._mean.shape and x.dtype is self._mean.dtype

    def _train_fused(self, x: Variable) -> Variable:
        relu, statistics = self._act == "relu", (self._mean, self._variance)
        out, _, _ = bind(
            fused_batch_norm,
            *(x, None, x, self.weight, self.bias, *statistics),
            out=dict(zip(("MeanOut", "VarianceOut"), statistics)),
            name="batch_norm",
            # The attributes of Fluid's operators are float32.
            momentum=float(np.float32(self._momentum)),
            epsilon=float(np.float32(self._epsilon)),
            data_layout="NCHW",
            epilogue=Epilogue(0.0) if relu else IDENTITY,
        )
        return out if relu else self._helper.append_activation(out, self._act)


class InstanceNorm(Layer):
    """Standardise each channel of each image, then multiply by `scale` and add `bias`.

    Args:
        num_channels: The number of channels.
        epsilon: Added to the variance.
        param_attr, bias_attr: The ParamAttrs of `scale`, which starts at 1, and of `bias`.
    """

    def __init__(
        self,
        num_channels: int,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._epsilon, self._param_attr, self._bias_attr = epsilon, param_attr, bias_attr
        shape = [num_channels]
        self.scale, self.bias = scale_and_bias(self._helper, param_attr, bias_attr, shape, dtype)

    def forward(self, input: Variable) -> Variable:
        return self._helper.emit(
            "instance_norm", X=input, Scale=self.scale, Bias=self.bias, epsilon=self._epsilon
        )


class LayerNorm(Layer):
    """Standardise over the last axes, then scale by `weight`, add `bias` and apply `act`.

    Args:
        normalized_shape: The sizes of those axes. `weight` and `bias` are flat.
        scale: Whether there is a `weight`.
        shift: Whether there is a `bias`.
        epsilon: Added to the variance.
        param_attr, bias_attr: The ParamAttrs of `weight`, which starts at 1, and of `bias`.

    >>> with fluid.dygraph.guard():
    ...     x = fluid.dygraph.to_variable(np.float32([[1, 5]]))
    ...     fluid.dygraph.LayerNorm(2, epsilon=0.0)(x).numpy().tolist()
    [[-1.0, 1.0]]
    """

    @accepts_scope(
        "scale shift begin_norm_axis epsilon param_attr bias_attr act",
        sized=lambda x, begin_norm_axis=1, **given: (
            given | {"normalized_shape": x.shape[begin_norm_axis:], "dtype": x.dtype}
        ),
    )
    def __init__(
        self,
        normalized_shape: Any,
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        single = isinstance(normalized_shape, Integral)
        self._normalized_shape = [normalized_shape] if single else list(normalized_shape)
        self._scale, self._shift, self._epsilon = scale, shift, epsilon
        self._param_attr, self._bias_attr, self._act = param_attr, bias_attr, act
        assert not (shift and bias_attr is False), "LayerNorm: for no bias, pass shift=False"
        shape = [math.prod(self._normalized_shape)]
        self.weight = self.create_parameter(
            shape, param_attr if scale else False, dtype, default_initializer=Constant(1.0)
        )
        self.bias = self.create_parameter(shape, bias_attr if shift else False, dtype, is_bias=True)

    def forward(self, input: Variable) -> Variable:
        shape = list(input.shape)
        axis = len(shape) - len(self._normalized_shape)
        if shape[axis:] != self._normalized_shape:
            raise ValueError(f"LayerNorm: {shape} does not end in {self._normalized_shape}")
        out = self._helper.emit(
            "layer_norm",
            X=input,
            Scale=self.weight,
            Bias=self.bias,
            epsilon=self._epsilon,
            begin_norm_axis=axis,
        )
        return self._helper.append_activation(out, self._act)


class GroupNorm(Layer):
    """Standardise each of `groups` groups of channels of each NCHW image.

    It has a `weight` only if `param_attr` is given, and a `bias` only if `bias_attr` is.

    Args:
        channels: The number of channels.
        data_layout: Must be "NCHW".
        epsilon: Added to the variance.
    """

    @accepts_scope(
        "groups epsilon param_attr bias_attr act data_layout",
        sized=lambda x, **given: given | {"channels": x.shape[1], "dtype": x.dtype},
    )
    def __init__(
        self,
        channels: int,
        groups: int,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        data_layout: str = "NCHW",
        dtype: Any = "float32",
    ) -> None:
        if data_layout != "NCHW":
            raise ValueError(f"GroupNorm: data_layout must be 'NCHW', not {data_layout!r}")
        super().__init__(dtype=dtype)
        self._channels, self._groups, self._epsilon = channels, groups, epsilon
        self._param_attr, self._bias_attr, self._act = param_attr, bias_attr, act
        self.weight = self.create_parameter(
            [channels], param_attr or False, dtype, default_initializer=Constant(1.0)
        )
        self.bias = self.create_parameter([channels], bias_attr or False, dtype, is_bias=True)

    def forward(self, input: Variable) -> Variable:
        out = self._helper.emit(
            "group_norm",
            X=input,
            Scale=self.weight,
            Bias=self.bias,
            epsilon=self._epsilon,
            groups=self._groups,
        )
        return self._helper.append_activation(out, self._act)


class SpectralNorm(Layer):
    """Divide a weight by an estimate of its largest singular value.

    Args:
        weight_shape: The shape of the weight that it is called with.
        dim: The axis that makes the rows of the matrix. The others make its columns.
        power_iters: The steps of power iteration, each call starting from `weight_u` and
            `weight_v`, which do not change.
        eps: Keeps the norms that divide those vectors above zero.
    """

    @accepts_scope(
        "dim power_iters eps name",
        sized=lambda x, name=None, **given: given | {"weight_shape": x.shape, "dtype": x.dtype},
    )
    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._weight_shape = list(weight_shape)
        self._dim, self._power_iters, self._eps = dim, power_iters, eps
        self.weight_u, self.weight_v = singular_vectors(self._helper, weight_shape, dim, dtype)

    def forward(self, weight: Variable) -> Variable:
        return self._helper.emit(
            "spectral_norm",
            Weight=weight,
            U=self.weight_u,
            V=self.weight_v,
            dim=self._dim,
            power_iters=self._power_iters,
            eps=self._eps,
        )
