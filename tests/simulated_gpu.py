"""Stand-ins for GPUs, which compute on the CPU and keep CUDA's rules about placement.

Their tensors are on `meta:0` and `meta:1` as far as refluid and autograd can tell. Mixing devices
or reading one as an array raises, and whatever would make the host wait for a GPU is recorded.
An index out of range is fatal.
They say that they are `is_cuda`, so a backend's kernels take them. Whatever stands in for such a
kernel's launch goes through `launch`. `simulated_graphs` has the stand-in for a CUDA graph.
"""

import threading
import traceback
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes, return_and_correct_aliasing

from refluid.core.modes import Observer

aten = torch.ops.aten
COPIES = (aten._to_copy, aten.copy_)
# These take indices from the host too.
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_ALONG_AN_AXIS = """gather index_select index_add index_add_ index_copy index_copy_
    scatter scatter_ scatter_add scatter_add_ scatter_reduce scatter_reduce_"""
# From the arguments to the indices that a kernel asserts on, their limit, and one that it skips.
INDEX_RANGES = {
    aten.embedding: lambda table, ids, *_: (ids, len(table)),
    aten.embedding_dense_backward: lambda grad, ids, height, *_: (ids, height),
    aten.nll_loss_forward: lambda x, labels, *rest: (labels, x.shape[-1], rest[2]),
    aten.nll_loss_backward: lambda grad, x, labels, *rest: (labels, x.shape[-1], rest[2]),
    **dict.fromkeys(
        [getattr(aten, name) for name in _ALONG_AN_AXIS.split()],
        lambda x, axis, indices, *_: (indices, x.shape[axis] if x.ndim else 1),
    ),
}
WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

# For each wait: the torch call, and the line of refluid that made it.
waits = []
# The name of each ATen call on a device, views included, and of each launch.
calls = []


class DeviceSideAssert(BaseException):
    """It would end the process, so no handler of refluid's may catch it."""


class _Thread(threading.local):
    # The graph that this thread is capturing.
    capture = None


thread = _Thread()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True

    @staticmethod
    def __new__(cls, numbers, device):
        layout = () if numbers.is_sparse else (numbers.stride(), numbers.storage_offset())
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, numbers.shape, *layout, dtype=numbers.dtype, device=device
        )
        tensor.numbers = numbers
        if not numbers.is_sparse:
            numbers.untyped_storage().on_device = True
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _simulated(function, args, kwargs or {})

    def __repr__(self):
        return f"{self.numbers} on {self.device}"

    def data_ptr(self):
        return self.numbers.data_ptr()

    def record_stream(self, stream):
        pass

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"cannot convert a tensor on {self.device} to numpy")
        return self.detach().cpu().numpy()

    @property
    def is_sparse(self):
        return self.numbers.is_sparse

    def _indices(self):
        return DeviceTensor(self.numbers._indices(), self.device)

    def _values(self):
        return DeviceTensor(self.numbers._values(), self.device)

    def to_dense(self):
        return DeviceTensor(self.numbers.to_dense(), self.device)


def tensors_in(*nested):
    found = []
    for each in nested:
        if isinstance(each, torch.Tensor):
            found.append(each)
        elif isinstance(each, list | tuple | dict):
            found += tensors_in(*(each.values() if isinstance(each, dict) else each))
    return found


def mapped(kind, function, nested):
    """As torch's `tree_map_only`, at a fraction of its cost."""
    if isinstance(nested, kind):
        return function(nested)
    if type(nested) in (list, tuple):
        return type(nested)([mapped(kind, function, each) for each in nested])
    if type(nested) is dict:
        return {key: mapped(kind, function, each) for key, each in nested.items()}
    return nested


def launch(name, kernel, *args, **kwargs):
    """Count one call, and run `kernel` with the numbers of the device's tensors in their place."""
    if any(not isinstance(each, DeviceTensor) for each in tensors_in(args, kwargs)):
        raise RuntimeError(f"{name} got a tensor that is on the host")
    calls.append(name)
    args, kwargs = mapped(DeviceTensor, lambda each: each.numbers, (args, kwargs))
    with _disable_current_modes():
        if thread.capture:
            thread.capture.record(kernel, args, kwargs, written=tensors_in(args, kwargs))
        else:
            kernel(*args, **kwargs)


def _on_host(function, args, kwargs):
    if not kwargs.get("pin_memory"):
        return function(*args, **kwargs)
    if thread.capture:
        thread.capture.refuse("allocating pinned memory")
    tensor = function(*args, **kwargs | {"pin_memory": False})
    tensor.untyped_storage().pinned = True
    return tensor


def _is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "pinned")


def _simulated(function, args, kwargs):
    tensors, target = tensors_in(args, kwargs), kwargs.get("device")
    remote = [each for each in tensors if isinstance(each, DeviceTensor)]
    if not remote and (target is None or target.type != "meta"):
        return _on_host(function, args, kwargs)
    _check_placement(function, args, tensors, remote)
    calls.append(str(function))
    device = target or (args[0] if function.overloadpacket is aten.copy_ else remote[0]).device
    if _makes_the_host_wait(function, args, kwargs, device):
        _record_wait(function)
        if thread.capture:
            thread.capture.refuse(function)
    elif thread.capture and function.overloadpacket in COPIES and len(remote) < len(tensors):
        thread.capture.refuse("a copy from host memory, which a replay would read again")
    host_args, host_kwargs = mapped(DeviceTensor, lambda each: each.numbers, (args, kwargs))
    if target:
        host_kwargs["device"] = torch.device("cpu")
    _check_indices(function.overloadpacket, host_args)
    if thread.capture and not function.is_view:
        written = _written(function, host_args, host_kwargs)
        results = thread.capture.record(function, host_args, host_kwargs, written)
    else:
        results = function(*host_args, **host_kwargs)
    if device.type == "cpu":
        return results
    results = mapped(torch.Tensor, lambda each: DeviceTensor(each, device), results)
    if function._schema.is_mutable and function._schema.returns:
        return return_and_correct_aliasing(function, args, kwargs, results)
    return results


def _check_indices(packet, args):
    if packet not in INDEX_RANGES:
        return
    indices, size, *ignored = INDEX_RANGES[packet](*args)
    bad = (indices < 0) | (indices >= size)
    if (bad & (indices != ignored[0]) if ignored else bad).any():
        raise DeviceSideAssert(f"{packet} got an index outside [0, {size})")


def _written(function, args, kwargs):
    if function is aten.native_batch_norm.default:  # Its schema hides that it does.
        return tensors_in(args[3:5])
    parameters = function._schema.arguments
    given = dict(zip((each.name for each in parameters), args)) | kwargs
    writes = (each.name for each in parameters if each.alias_info and each.alias_info.is_write)
    return tensors_in([given.get(name) for name in writes])


def _check_placement(function, args, tensors, remote):
    if function.overloadpacket in COPIES or not remote:
        return
    if function.overloadpacket in INDEXING and isinstance(args[0], DeviceTensor):
        tensors = tensors_in(args[0], args[2:]) + remote
    if function.overloadpacket in (aten._ctc_loss, aten._ctc_loss_backward):
        tensors = [each for each in tensors if each.is_floating_point()]  # Lengths may be anywhere.
    # A number without axes may stay on the host, unless it is written.
    written = args[0] if function._schema.is_mutable else None
    devices = {t.device for t in tensors if t.ndim or not t.is_cpu or t is written}
    if len(devices) > 1:
        raise RuntimeError(f"{function} got tensors on {sorted(map(str, devices))}")


def _makes_the_host_wait(function, args, kwargs, device):
    packet = function.overloadpacket
    if packet is aten._to_copy:
        overlaps = args[0].is_cpu and kwargs.get("non_blocking") and _is_pinned(args[0])
        return device.type == "cpu" or (args[0].is_cpu and not overlaps)
    if packet is aten.copy_:
        overlaps = args[1].is_cpu and args[2:] == (True,) and _is_pinned(args[1])
        return args[0].is_cpu or (args[1].is_cpu and not overlaps)
    if packet in INDEXING:
        return any(each.is_cpu or each.dtype is torch.bool for each in tensors_in(args[1]))
    return bool(WAITING_TAGS.intersection(function.tags)) and not kwargs.get("output_size")


def _record_wait(function):
    frames = [frame for frame in traceback.extract_stack() if "/refluid/" in frame.filename]
    lines = (f"{frame.filename.rpartition('/refluid/')[2]}:{frame.lineno}" for frame in frames)
    waits.append((str(function), *reversed(list(lines)[-3:])))


class _Operators(Observer):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _simulated(function, args, kwargs or {})


class _Literals(TorchFunctionMode):
    """Asked for on `meta`, these would drop their numbers before any operator saw them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and not args[0].is_cpu:
            kwargs = {"dtype": args[0].dtype, "device": args[0].device} | kwargs
            function, args = torch.tensor, args[1:]
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") is not None:
            device = kwargs.pop("device")
            return function(*args, **kwargs).to(device)
        return function(*args, **kwargs)


@contextmanager
def simulating():
    """Make `meta` tensors in this thread the simulated kind. Gives the list of waits."""
    waits.clear()
    calls.clear()
    with in_this_thread():
        yield waits


@contextmanager
def in_this_thread():
    with _Literals(), _Operators():
        yield
