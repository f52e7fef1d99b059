"""The first values of parameters. Each initializer puts one operator in the startup program."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Block, Operator, Variable
from paddle._src.fluid.framework.emit import emit_named, inserting_in
from refluid.ir import VarType

__all__ = [
    "Bilinear",
    "BilinearInitializer",
    "Constant",
    "ConstantInitializer",
    "Initializer",
    "MSRA",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "TruncatedNormal",
    "TruncatedNormalInitializer",
    "Uniform",
    "UniformInitializer",
    "Xavier",
    "XavierInitializer",
    "force_init_on_cpu",
    "init_on_cpu",
]

_on_cpu = False


def force_init_on_cpu() -> bool:
    """Whether this is called inside `init_on_cpu`."""
    return _on_cpu


@contextmanager
def init_on_cpu() -> Iterator[None]:
    """Mark constants as wanted on the CPU. The values are the same wherever they are kept."""
    global _on_cpu
    before, _on_cpu = _on_cpu, True
    try:
        yield
    finally:
        _on_cpu = before


class Initializer:
    """Gives a parameter its first values, when the startup program runs.

    Pass one as a layer's `param_attr`, or as the `initializer` of a `ParamAttr`.

    >>> w = layers.create_parameter([2], "float32", attr=fluid.initializer.Constant(0.5))
    >>> exe = fluid.Executor(fluid.CPUPlace())
    >>> exe.run(fluid.default_startup_program(), fetch_list=[w.name])[0].tolist()
    [0.5, 0.5]
    """

    def __call__(self, param: Variable, block: Block, /) -> Operator:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    def _compute_fans(self, var: Variable) -> tuple[int, int]:
        """How many inputs feed each output, and how many outputs each input feeds."""
        if len(var.shape) <= 2:
            sizes = var.shape or (1,)
            return sizes[0], sizes[-1]
        filters, channels, *window = var.shape
        return channels * math.prod(window), filters * math.prod(window)


def _fill(var: Variable, block: Block, op_type: str, **attrs: Any) -> Operator:
    return _write(var, block, op_type, **attrs | {"shape": var.shape, "dtype": var.dtype})


def _write(var: Variable, block: Block, op_type: str, **attrs: Any) -> Operator:
    with inserting_in(block, at_front=True):
        emit_named(op_type, "", Out=var, **attrs)
    return var.op  # type: ignore[return-value]


def _draw(var: Variable, block: Block, op_type: str, seed: int, **attrs: Any) -> Operator:
    if not var.dtype.is_floating:
        raise TypeError(f"{op_type} cannot initialise {var.name!r}, which holds {var.dtype.numpy}")
    return _fill(var, block, op_type, seed=seed or block.program.random_seed, **attrs)


class ConstantInitializer(Initializer):
    """One `value` everywhere. Zero is the default for biases. `force_cpu` changes no result."""

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        self._value = value
        self._force_cpu = force_cpu

    def __call__(self, var: Variable, block: Block) -> Operator:
        on_cpu = self._force_cpu or force_init_on_cpu()
        return _fill(var, block, "fill_constant", value=float(self._value), force_cpu=on_cpu)


class UniformInitializer(Initializer):
    """From `low` to `high`. The first `diag_num` of every `diag_step + 1` are `diag_val`."""

    def __init__(
        self,
        low: float = -1.0,
        high: float = 1.0,
        seed: int = 0,
        diag_num: int = 0,
        diag_step: int = 0,
        diag_val: float = 1.0,
    ) -> None:
        if high < low:
            raise ValueError(f"Uniform: high, {high}, is below low, {low}")
        self._low = low
        self._high = high
        self._seed = seed
        self._diagonal = {"diag_num": diag_num, "diag_step": diag_step, "diag_val": diag_val}

    def __call__(self, var: Variable, block: Block) -> Operator:
        limits = {"min": self._low, "max": self._high}
        return _draw(var, block, "uniform_random", self._seed, **limits, **self._diagonal)


class NormalInitializer(Initializer):
    """Normal with mean `loc` and standard deviation `scale`."""

    _op_type = "gaussian_random"

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        self._mean = loc
        self._std_dev = scale
        self._seed = seed

    def __call__(self, var: Variable, block: Block) -> Operator:
        return _draw(var, block, self._op_type, self._seed, mean=self._mean, std=self._std_dev)


class TruncatedNormalInitializer(NormalInitializer):
    """Normal, without the values that are more than twice `scale` from `loc`."""

    _op_type = "truncated_gaussian_random"


class XavierInitializer(Initializer):
    """Variance 2 / (fan_in + fan_out). It is the default for weights.

    Args:
        uniform: Uniform between plus and minus `sqrt(3 * variance)`. With False it is normal.
        fan_in, fan_out: By default a matrix's rows and columns. For filters [out, in, ...], they
            are `in` and `out`, each times the size of the window.
    """

    def __init__(
        self,
        uniform: bool = True,
        fan_in: int | None = None,
        fan_out: int | None = None,
        seed: int = 0,
    ) -> None:
        self._uniform = uniform
        self._fan_in = fan_in
        self._fan_out = fan_out
        self._seed = seed

    def __call__(self, var: Variable, block: Block) -> Operator:
        fan_in, fan_out = self._compute_fans(var)
        fans = (self._fan_in or fan_in) + (self._fan_out or fan_out)
        return _centered(var, block, 2 / fans, self._uniform, self._seed)


class MSRAInitializer(Initializer):
    """Variance 2 / fan_in, which suits rectified layers.

    Args:
        uniform: Uniform between plus and minus `sqrt(3 * variance)`. With False it is normal.
        fan_in: By default a matrix's rows, or for filters [out, in, ...] the values of one filter.
    """

    def __init__(self, uniform: bool = True, fan_in: int | None = None, seed: int = 0) -> None:
        self._uniform = uniform
        self._fan_in = fan_in
        self._seed = seed

    def __call__(self, var: Variable, block: Block) -> Operator:
        fan_in = self._fan_in or self._compute_fans(var)[0]
        return _centered(var, block, 2 / fan_in, self._uniform, self._seed)


def _centered(var: Variable, block: Block, variance: float, uniform: bool, seed: int) -> Operator:
    if uniform:
        limit = math.sqrt(3 * variance)
        return _draw(var, block, "uniform_random", seed, min=-limit, max=limit)
    return _draw(var, block, "gaussian_random", seed, mean=0.0, std=math.sqrt(variance))


class NumpyArrayInitializer(Initializer):
    """The array `value`, converted to the variable's dtype.

    It keeps its shape, whatever was declared.
    """

    def __init__(self, value: np.ndarray) -> None:
        if not isinstance(value, np.ndarray):
            raise TypeError(f"NumpyArrayInitializer takes an array, not {type(value).__name__}")
        self._value = value

    def __call__(self, var: Variable, block: Block) -> Operator:
        attrs = array_attributes(self._value.astype(var.dtype.numpy, copy=False))
        return _write(var, block, "assign_value", **attrs)


class BilinearInitializer(Initializer):
    """Square filters with which a transposed convolution enlarges an image bilinearly."""

    def __call__(self, var: Variable, block: Block) -> Operator:
        if len(var.shape) != 4 or var.shape[2] != var.shape[3]:
            raise ValueError(f"Bilinear needs a shape [n, c, k, k], not {list(var.shape)}")
        factor = math.ceil(var.shape[3] / 2)
        center = (2 * factor - 1 - factor % 2) / (2 * factor)
        tent = 1 - np.abs(np.arange(var.shape[3]) / factor - center)
        return NumpyArrayInitializer(np.broadcast_to(np.outer(tent, tent), var.shape))(var, block)


def array_attributes(array: np.ndarray) -> dict[str, Any]:
    """The attributes of the assign_value operator that gives this `array`."""
    dtype, values = VarType.of(array.dtype), array.ravel()
    if dtype is VarType.FP64:
        field, values = "fp64_bits", values.view(np.int64)
    elif dtype.is_floating:
        field = "fp32_values"
    else:
        field = f"{array.dtype}_values" if array.dtype in (bool, np.int64) else "int32_values"
    return {"shape": array.shape or (1,), "dtype": dtype, field: values.tolist()}


Bilinear = BilinearInitializer
Constant = ConstantInitializer
MSRA = MSRAInitializer
Normal = NormalInitializer
TruncatedNormal = TruncatedNormalInitializer
Uniform = UniformInitializer
Xavier = XavierInitializer
