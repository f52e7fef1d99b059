import gc
import subprocess
import sys

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers
from refluid.core.collection import without_gc


@pytest.mark.parametrize("enabled", [False, True])
def test_a_pause_that_fails_leaves_the_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(ZeroDivisionError), without_gc():
            assert not gc.isenabled()
            raise ZeroDivisionError
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.parametrize("frozen", [False, True])
def test_importing_leaves_the_collector_as_it_was(frozen):
    code = f"""
import gc
mine = []
if {frozen}:
    gc.freeze()
thresholds = gc.get_threshold()
import paddle.fluid
assert gc.isenabled() and gc.get_threshold() == thresholds
assert any(each is mine for each in gc.get_objects()) != {frozen}
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_compiling_makes_no_cyclic_garbage_for_each_operator():
    def garbage(depth):
        with fluid.program_guard(fluid.Program(), fluid.Program()):
            x = fluid.data("x", [None, 64])
            for _ in range(depth):
                x = x + layers.fc(x, 64, act="tanh")
            fluid.optimizer.SGD(0.1).minimize(layers.mean(x))
            executor = fluid.Executor(fluid.CPUPlace())
            executor.run(fluid.default_startup_program())
            gc.collect()
            with without_gc():
                executor.run(feed={"x": np.ones((8, 64), "float32")})
                return gc.collect()

    garbage(20)  # This one loads the routines.
    assert garbage(50) < garbage(20) + 30


def test_a_child_forked_during_another_threads_pause_collects():
    code = """
import gc, os, threading
import paddle.fluid
from refluid.core.collection import without_gc

def collects_in_child():
    if not os.fork():
        os._exit(gc.isenabled())
    return bool(os.wait()[1])

paused, forked = threading.Event(), threading.Event()
thread = threading.Thread(target=without_gc()(lambda: (paused.set(), forked.wait())))
thread.start()
paused.wait()
collects = collects_in_child()
forked.set()
thread.join()
gc.disable()
assert collects and not collects_in_child()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
