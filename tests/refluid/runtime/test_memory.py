import platform
import subprocess
import sys

import pytest

# In a process of its own, so that what other tests left in the heap does not count.
SCRIPT = """
import numpy as np, paddle.fluid as fluid

def resident_mb():
    return int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0]) // 1024

x = fluid.data("x", [None, 1])
out = fluid.layers.mean(fluid.layers.sums([x * float(factor) for factor in range(2, 14)]))
executor = fluid.Executor(fluid.CPUPlace())
huge = np.ones((5_000_000, 1), "float32")
executor.run(feed={"x": huge[:10]}, fetch_list=[out])
before = resident_mb()
executor.run(feed={"x": huge}, fetch_list=[out])
print(resident_mb() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is tuned")
def test_the_240_mb_of_one_huge_batch_are_given_back():
    assert int(subprocess.check_output([sys.executable, "-c", SCRIPT])) < 40
