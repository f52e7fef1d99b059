"""Tells a new user whether the installation works."""

import math

import numpy as np

from paddle._src.fluid import layers
from paddle._src.fluid.execution.compiler import CompiledProgram
from paddle._src.fluid.execution.executor import Executor
from paddle._src.fluid.framework import Program, program_guard, unique_name
from paddle._src.fluid.framework.initializer import Constant
from paddle._src.fluid.framework.mode import require_static
from paddle._src.fluid.optimizer.sgd import SGDOptimizer
from refluid.errors import require
from refluid.runtime import Scope
from refluid.runtime.places import cpu_places, cuda_places, is_compiled_with_cuda


def run_check() -> None:
    """Take a training step on one place and on several, and check the loss that follows."""
    require_static("run_check")
    main, startup = Program(), Program()
    with program_guard(main, startup), unique_name.guard():
        x = layers.data("x", [2])
        loss = layers.mean(layers.fc(x, 1, param_attr=Constant(1.0), bias_attr=False))
        SGDOptimizer(0.25).minimize(loss)
    places = cuda_places() if is_compiled_with_cuda() else cpu_places(2)
    executor, feed = Executor(places[0]), {"x": np.ones((len(places), 2), "float32")}
    for program in (main, CompiledProgram(main).with_data_parallel(loss.name, places=places)):
        scope = Scope()
        executor.run(startup, scope=scope)
        executor.run(program, feed, scope=scope)
        found = float(executor.run(program, feed, [loss], scope=scope)[0].mean())
        require(math.isclose(found, 1.5, rel_tol=1e-3), f"the loss should be 1.5, but is {found}")
    print(f"refluid is installed: Fluid programs train on {places[0]}, and on several places.")
