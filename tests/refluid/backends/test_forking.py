import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

SCRIPT = """
import os, signal, sys, threading, time
import numpy as np, torch
import paddle.fluid as fluid
from refluid.backends.cpu import pointwise
from refluid.backends.cpu.jit import loading
from refluid.ir import Level

def in_child(function):
    if not os.fork():
        signal.alarm(60)  # Ends a child that hangs.
        print(function(), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0

torch.set_num_threads(2)
image = fluid.data("image", [None, 3, 32, 32])
out = fluid.layers.fc(fluid.layers.conv2d(image, 16, 3, act="relu"), 10)
executor, startup = fluid.Executor(fluid.CPUPlace()), fluid.default_startup_program()
executor.run(startup)
fluid.io.save_inference_model("model", ["image"], [out], executor)
config = fluid.core.AnalysisConfig("model")
config.set_cpu_math_library_num_threads(2)
predictor = fluid.core.create_paddle_predictor(config)

def serve():
    return predictor.run([fluid.core.PaddleTensor(np.ones((8, 3, 32, 32), "f"))])[0].as_ndarray()

expected = serve()
in_child(lambda: np.allclose(serve(), expected, atol=1e-4))

def hold_the_compiler():
    with loading._lock:
        held.set()
        time.sleep(0.2)

held = threading.Event()
threading.Thread(target=hold_the_compiler).start()
held.wait()
in_child(lambda: bool(loading.load("jobs.work")))

class SlowOffsets:
    def __getitem__(self, _):
        reading.set()
        forked.wait()
        return 0

reading, forked, level = threading.Event(), threading.Event(), Level([0])
level.offsets = SlowOffsets()
threading.Thread(target=lambda: level.lengths, daemon=True).start()
reading.wait()
in_child(lambda: Level([0, 2]).lengths[0] == 2)
forked.set()

def import_slowly(event, arguments):
    if event == "exec" and arguments[0].co_filename.endswith("launches.py"):
        importing.set()
        time.sleep(0.2)

importing = threading.Event()
sys.addaudithook(import_slowly)
threading.Thread(target=pointwise._planner).start()
assert importing.wait(60)
in_child(lambda: callable(pointwise._planner()))

def draw():
    return executor.run(startup, fetch_list=["conv2d_0.w_0"])[0].sum()

in_child(draw), in_child(draw)
torch.manual_seed(3)
in_child(draw), print(draw())
"""


def test_a_forked_child_serves_and_draws_its_own_numbers_unless_seeded(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    served, loaded, measured, imported, first, second, seeded, parent = result.stdout.split()
    assert served == loaded == measured == imported == "True"
    assert first != second and seeded == parent
