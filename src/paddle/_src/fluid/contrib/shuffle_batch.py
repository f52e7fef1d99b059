"""Shuffling inside a program, which makes negative samples from a batch."""

import numpy as np

from paddle._src.fluid.framework import Variable, unique_name
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.layer_helper import LayerHelper


def shuffle_batch(x: Variable, seed: int | Variable | None = None) -> Variable:
    """The rows along the last axis of `x`, in a new order at each run."""
    helper = LayerHelper("shuffle_batch")
    if seed is None:
        seed = helper.main_program.random_seed or int(np.random.randint(-(2**16), 2**16 - 1))
    startup_seed = None
    if not isinstance(seed, Variable):
        startup_seed, name = seed, unique_name.generate("shuffle_batch_seed")
        seed = helper.create_global_variable(True, name=name, shape=[1], dtype="int64")
        helper.set_variable_initializer(seed, Constant(startup_seed))
    return helper.emit("shuffle_batch", X=x, Seed=seed, SeedOut=seed, startup_seed=startup_seed)[0]
