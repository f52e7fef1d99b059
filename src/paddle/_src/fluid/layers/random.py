"""Layers that draw random numbers. A seed gives the same numbers at every run; 0 gives new ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable, default_main_program, unique_name
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.initializer import NumpyArrayInitializer
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import follows_training, in_dygraph_mode, tape_switch
from paddle._src.fluid.layers.arguments import FLOATS, WIDE_FLOATS, check_type, checked
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.fluid.layers.tensor.creation import Integers, integer_arguments
from refluid.ir import VarType

__all__ = [
    "dropout",
    "gaussian_random",
    "gaussian_random_batch_size_like",
    "random_crop",
    "sampling_id",
    "uniform_random",
    "uniform_random_batch_size_like",
]


@accepts_2018()
@checked(x=FLOATS)
def dropout(
    x: Variable,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Variable:
    """Zero each value with probability `dropout_prob` in training.

    Args:
        x: A float tensor, whose shape and LoD are kept.
        dropout_prob: The probability p of dropping a value.
        is_test: Drop nothing. `Program.clone(for_test=True)` sets it.
        seed: With this, or the program's `random_seed`, every step drops the same places.
        name: A prefix for the names of the variables that it creates.
        dropout_implementation: "downgrade_in_infer" multiplies by 1 - p in testing.
            "upscale_in_train" divides by 1 - p in training, as PyTorch does.

    >>> y = layers.dropout(layers.ones([2], "float32"), 0.25, is_test=True)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])
    [array([0.75, 0.75], dtype=float32)]
    """
    layer = LayerHelper("dropout", name=name)
    out = mask = None
    if follows_training():
        is_test = not tape_switch.on
    if not in_dygraph_mode():
        out = layer.create_variable_for_type_inference(x.dtype)
        mask = layer.create_variable_for_type_inference("uint8", stop_gradient=True)
    return layer.emit(
        "dropout",
        X=x,
        Out=out,
        Mask=mask,
        dropout_prob=dropout_prob,
        is_test=is_test,
        dropout_implementation=dropout_implementation,
        **dropout_seed(seed),
    )


def dropout_seed(seed: int | None) -> dict[str, Any]:
    seed = seed or default_main_program().random_seed or seed
    return {"fix_seed": seed is not None, "seed": seed or 0}


@accepts_2018()
def uniform_random(
    shape: Integers, dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Variable:
    """Values spread evenly from `min` to `max`.

    Args:
        shape: The sizes, as numbers or variables, or as one integer variable.
        dtype: A float type.
        min: The lower bound.
        max: The upper bound.
        seed: Any but 0 gives the same values in every run.

    >>> layers.uniform_random([2, 3]).shape
    (2, 3)
    """
    layer = LayerHelper("uniform_random")
    sizes = integer_arguments(shape, "shape", "ShapeTensor", "ShapeTensorList", layer)
    return layer.emit(
        "uniform_random", **sizes, dtype=_floating(dtype), min=min, max=max, seed=seed
    )


@accepts_2018()
def gaussian_random(
    shape: Integers, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Variable:
    """Values from a normal distribution.

    Args:
        shape: The sizes, as numbers or variables, or as one integer variable.
        mean: The distribution's mean.
        std: Its standard deviation.
        seed: Any but 0 gives the same values in every run.
        dtype: A float type.

    >>> layers.gaussian_random([2, 3]).shape
    (2, 3)
    """
    sizes = integer_arguments(shape, "shape", "ShapeTensor", "ShapeTensorList")
    return emit("gaussian_random", **sizes, dtype=_floating(dtype), mean=mean, std=std, seed=seed)


@accepts_2018()
@checked(input=WIDE_FLOATS)
def uniform_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    dtype: Any = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Variable:
    """`uniform_random`, with one size taken from `input`.

    Args:
        input: The tensor that gives the size.
        shape: The result's sizes, of which the one at `output_dim_idx` is replaced.
        dtype: As in `uniform_random`.
        input_dim_idx: The axis of `input` to read.
        output_dim_idx: The axis of the result to set.
        min, max, seed: As in `uniform_random`.

    >>> with fluid.dygraph.guard():
    ...     x = layers.zeros([3, 8], "float32")
    ...     print(layers.uniform_random_batch_size_like(x, [-1, 2]).shape)
    [3, 2]
    """
    batch = _for_batch(input, shape, dtype, input_dim_idx, output_dim_idx)
    return emit("uniform_random_batch_size_like", **batch, min=min, max=max, seed=seed)


@accepts_2018()
def gaussian_random_batch_size_like(
    input: Variable,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
) -> Variable:
    """`gaussian_random`, with one size taken from `input`.

    Args:
        input: The tensor that gives the size.
        shape: The result's sizes, of which the one at `output_dim_idx` is replaced.
        input_dim_idx: The axis of `input` to read.
        output_dim_idx: The axis of the result to set.
        mean, std: As in `gaussian_random`.
        seed, dtype: As in `gaussian_random`.

    >>> with fluid.dygraph.guard():
    ...     x = layers.zeros([3, 8], "float32")
    ...     print(layers.gaussian_random_batch_size_like(x, [-1, 2]).shape)
    [3, 2]
    """
    batch = _for_batch(input, shape, dtype, input_dim_idx, output_dim_idx)
    return emit("gaussian_random_batch_size_like", **batch, mean=mean, std=std, seed=seed)


def _for_batch(
    like: Variable, shape: Sequence[int], dtype: Any, input_axis: int, output_axis: int
) -> dict[str, Any]:
    check_type("a random layer", "shape", shape, list, tuple)
    axes = {"input_dim_idx": input_axis, "output_dim_idx": output_axis}
    return {"Input": like, "shape": shape, "dtype": _floating(dtype), **axes}


def _floating(dtype: Any) -> VarType:
    if not VarType.of(dtype).is_floating:
        raise TypeError(f"random values are floats, so dtype cannot be {dtype!r}")
    return VarType.of(dtype)


@accepts_2018()
def sampling_id(
    x: Variable, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: Any = "float32"
) -> Variable:
    """Draw a column for each row of probabilities.

    Args:
        x: [N, classes]. The result is [N].
        min: The lower bound of the uniform number that is compared with a row's running sums.
        max: Its upper bound.
        seed: The seed of the draw, or 0 for none.
        dtype: Not used: the ids are int64.

    >>> with fluid.dygraph.guard():
    ...     p = layers.assign(np.float32([[0, 1, 0]]))
    ...     print(layers.sampling_id(p).numpy())
    [1]
    """
    return emit("sampling_id", X=x, min=min, max=max, seed=seed)


@accepts_2018(renamed={"input": "x"})
@checked(x=(*WIDE_FLOATS, "int16", "int32", "uint8"))
def random_crop(x: Variable, shape: Sequence[int], seed: int | Variable | None = None) -> Variable:
    """A part of the last axes of `x`, from a new place for each item at each run.

    Args:
        shape: The part's sizes. The axes before those count the items.
        seed: An int that starts the series of places, or a variable that holds its state.

    >>> layers.random_crop(fluid.data("x", [None, 3, 32, 32]), [3, 28, 28]).shape
    (-1, 3, 28, 28)
    """
    check_type("random_crop", "shape", shape, list, tuple)
    layer = LayerHelper("random_crop")
    seed = np.random.randint(-65536, 65536) if seed is None else seed
    if not isinstance(seed, int | Variable):
        raise ValueError(f"random_crop: seed must be an integer or a Variable, not {seed!r}")
    state, first = seed, None
    if isinstance(seed, int):
        name, first = unique_name.generate("random_crop_seed"), seed
        state = layer.create_global_variable(True, name=name, shape=[1], dtype="int64")
        layer.set_variable_initializer(state, NumpyArrayInitializer(np.array([seed])))
    out, _ = layer.emit(
        "random_crop", X=x, Seed=state, SeedOut=state, shape=shape, startup_seed=first
    )
    return out
