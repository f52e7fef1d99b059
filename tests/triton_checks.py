"""Runs the Triton kernels without a GPU, and finds the faults that only a GPU would show.

As a script, it compiles the launches that stand on its input as JSON, and prints their resources.
"""

import inspect
import json
import linecache
import os
import re
import runpy
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

ARCHITECTURES = 80, 90
# What a program may use on every card since 2012, without opting in to more.
SHARED_BYTES = 48 * 1024
# To run more programs at once, ptxas spills a few words by choice.
SPILLED_BYTES = 64


class Memory:
    """Follows one interpreted launch, and fails on an access out of bounds or in a race.

    An epoch is the stretch of a program between two barriers. Any thread may make any access.
    """

    def __init__(self, tensors):
        spans = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors}
        self.starts = np.array(sorted(spans))
        self.sizes = np.array([spans[start] for start in self.starts])
        self.bases = self.sizes.cumsum() - self.sizes
        self.written, self.first_read, self.last_read = np.zeros((3, self.sizes.sum()), np.int32)
        self.epoch = self.program = 0

    def barrier(self):
        self.epoch += 1

    def next_program(self):
        self.program = self.epoch = self.epoch + 1

    def load(self, pointers, mask):
        places = self._places(pointers, mask)
        assert not self._races(self.written[places]), "a load races with a store"
        self.last_read[places] = self.epoch
        self.first_read[places[self.first_read[places] == 0]] = self.epoch

    def store(self, pointers, mask):
        places = self._places(pointers, mask)
        assert len(np.unique(places)) == len(places), "lanes store to one address"
        assert not self._races(self.written[places]), "two stores race"
        for reads in self.first_read, self.last_read:
            assert not self._races(reads[places]), "a store races with a load"
        self.written[places] = self.epoch

    def _races(self, epochs):
        return ((epochs == self.epoch) | ((epochs > 0) & (epochs < self.program))).any()

    def _places(self, pointers, mask):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        addresses = addresses.astype(np.int64)
        owners = self.starts.searchsorted(addresses, "right") - 1
        inside = addresses - self.starts[owners]
        assert ((owners >= 0) & (inside < self.sizes[owners])).all(), "an access is out of bounds"
        return self.bases[owners] + inside


@contextmanager
def watching(tensors):
    """Check the accesses of the launch that the interpreter runs on these tensors."""
    from triton.runtime.interpreter import interpreter_builder as builder

    memory = Memory(tensors)
    hooks = {
        "create_masked_load": lambda pointers, mask, *_: memory.load(pointers, mask),
        "create_masked_store": lambda pointers, value, mask, *_: memory.store(pointers, mask),
        "create_barrier": memory.barrier,
        "set_grid_idx": lambda *_: memory.next_program(),
    }

    def hooked(hook, original):
        def call(*args, **kwargs):
            hook(*args)
            return original(*args, **kwargs)

        return call

    patches = {name: hooked(hook, getattr(builder, name)) for name, hook in hooks.items()}
    with mock.patch.multiple(builder, **patches), np.errstate(all="ignore"):
        yield


def specialization(function, args, options):
    """All that decides what Triton compiles for a launch, as JSON."""
    import triton.language as tl

    from refluid.backends.cuda.kernels.language import Aligned

    kinds = []
    parameters = inspect.signature(function.fn).parameters.values()
    for parameter, value in zip(parameters, args):
        if parameter.annotation is Aligned:
            assert value.data_ptr() % 16 == 0, f"{parameter.name} is not aligned"
        if hasattr(value, "data_ptr"):
            kinds.append([str(value.dtype), parameter.annotation is Aligned])
        else:
            assert parameter.annotation in (tl.int64, tl.float32), f"{parameter.name} needs a type"
            kinds.append([str(parameter.annotation), False])
    return json.dumps([function.fn.__code__.co_filename, function.fn.__name__, kinds, options])


def assert_compiles(specializations):
    """Each compiles for every architecture, in float32 proper, and fits on the chip."""
    assert specializations, "nothing was launched"
    launches = [json.loads(each) for each in sorted(specializations)]
    # A generated kernel has no file, so the sources go along.
    sources = {path: "".join(linecache.getlines(path)) for path, *_ in launches}
    done = subprocess.run(
        [sys.executable, __file__],
        input=json.dumps([sources, launches]),
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    print(done.stdout)
    builds = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(builds) == len(launches) * len(ARCHITECTURES)
    for build in builds:
        assert build["shared"] <= SHARED_BYTES and build["spilled"] <= SPILLED_BYTES, build
        assert not build["tensor cores"], build


def _argument(kind, aligned, size):
    if kind.startswith("torch."):
        return SimpleNamespace(dtype=kind, data_ptr=lambda: 16 * size if aligned else 4 * size)
    return float(size) if kind == "fp32" else size


def _compile(sources, launches, folder):
    import triton
    from triton.backends.compiler import GPUTarget

    modules = {}
    for path, text in sources.items():
        copy = folder / f"kernels{len(modules)}.py"
        copy.write_text(text)
        modules[path] = runpy.run_path(str(copy))
    for path, name, kinds, options in launches:
        for architecture in ARCHITECTURES:
            # With a stand-in for the driver, Triton binds the arguments as it does for a launch.
            driver = mock.Mock()
            driver.get_current_device.return_value = architecture
            driver.get_current_target.return_value = GPUTarget("cuda", architecture, 32)
            triton.runtime.driver.set_active(driver)
            built, *others = (
                modules[path][name].warmup(
                    *(_argument(*kind, size) for kind in kinds), grid=(1,), **options
                )
                for size in (1, 16, 2**33 + 1)
            )
            assert all(each is built for each in others), f"{name} is built for each size"
            (folder / "kernel.cubin").write_bytes(built.asm["cubin"])
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", folder / "kernel.cubin"]
            usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
            yield {
                "kernel": f"{Path(path).stem}.{name} for sm_{architecture}",
                "registers": int(usage["REG"]),
                "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
                "shared": built.metadata.shared,
                "tensor cores": bool(re.search(r"mma\.(sync|mma_async)", built.asm["ptx"])),
                "constants": list(options.values()),
            }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for build in _compile(*json.load(sys.stdin), Path(folder)):
            print(json.dumps(build))
