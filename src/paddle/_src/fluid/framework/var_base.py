"""The variables of dygraph mode, which hold their values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from paddle._src.fluid.framework import mode, unique_name
from paddle._src.fluid.framework.error_context import at_call_site
from paddle._src.fluid.framework.variable import Parameter, Variable
from refluid.core.interpreter import bind, current_interpreter, interpreting
from refluid.core.sparse import SparseRows
from refluid.core.transfers import to_device
from refluid.core.values import VAR_TYPES, describe, spec_of
from refluid.eager import EagerTensor, tensor
from refluid.errors import EnforceNotMet
from refluid.ir import NO_LOD, LoD, VarSpec, VarType
from refluid.ops import lookup
from refluid.ops.autodiff.tape import detach
from refluid.runtime import LoDTensor, ScopeVariable, as_fetched

if TYPE_CHECKING:
    from paddle._src.fluid.framework.block import Block

_SCALE, _CAST = lookup("scale"), lookup("cast")
_SLICE, _STRIDED_SLICE = lookup("slice"), lookup("strided_slice")
_DENSE = VarType.LOD_TENSOR
_MOST_UNBOUND = 1024
_TO_THE_END = 2**31 - 1


def _method(
    name: str, op_type: str, as_scale: Callable[[float], tuple[float, float]] | None = None
) -> Any:
    """A short way for the usual operands, and otherwise that of any variable."""
    op, general = lookup(op_type), getattr(Variable, name)
    swapped = name.startswith("__r")

    def method(self: VarBase, other: Any) -> Any:
        interpreter = current_interpreter()
        if getattr(interpreter, "builds_only", False):
            with interpreting(mode.tracer.interpret):  # A variable outlives its guard.
                return method(self, other)
        rows = self.rows
        if isinstance(other, VarBase):
            if not swapped and getattr(other.rows, "dtype", 0) is getattr(rows, "dtype", 1):
                return interpreter(op, (self, other), {}, None, None)
        elif isinstance(other, Real):
            if as_scale and isinstance(rows, Tensor) and rows.is_floating_point():
                factor, bias = as_scale(float(other))
                return interpreter(_SCALE, (self,), {"scale": factor, "bias": bias}, None, None)
            other = other.item() if isinstance(other, np.generic) else other
        elif isinstance(other, np.ndarray):
            other = VarBase.from_array(other.copy())
        return general(self, other)

    return method


class VarBase(EagerTensor, Variable):
    """A variable that holds its value. `dygraph.to_variable` makes one of an array."""

    op = error_clip = None
    like_numpy = True
    is_data = shape_is_hint = belong_to_optimizer = False
    _name: str | None = None
    _persistable = False
    # What it was made as, until an operator writes it.
    _declared = VarSpec()
    # Whether gradients stop here, where the tensor cannot say.
    _stop_gradient = True
    _items: tuple[Tensor, list[Tensor | None]] | None = None

    def __init__(
        self,
        value: Any = None,
        place: Any = None,
        persistable: bool = False,
        zero_copy: bool = False,
        name: str | None = None,
    ) -> None:
        self._name = name or None
        if isinstance(value, LoDTensor):
            self.rows, self.lod = _tensor_of(np.asarray(value), place), value.value.lod
        elif value is not None:
            self.rows, self.mutable = (
                _tensor_of(value if zero_copy else np.array(value), place),
                zero_copy,
            )
        self.persistable = persistable

    @staticmethod
    def from_array(array: np.ndarray) -> VarBase:
        """A variable of an array that nothing else will write."""
        return VarBase.wrap(_tensor_of(array, None))

    @staticmethod
    def declared(
        type: VarType = VarType.LOD_TENSOR,
        name: str | None = None,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        persistable: bool | None = None,
        stop_gradient: bool = False,
        **_: Any,
    ) -> VarBase:
        """A variable for an operator to write, from the arguments of `Block.create_var`."""
        var = VarBase(name=name, persistable=bool(persistable))
        sizes = tuple(
            -1 if size is None else int(size) for size in (() if shape is None else shape)
        )
        var._declared = VarSpec(sizes, VarType.of(dtype or VarType.FP32), kind=type)
        var._stop_gradient = stop_gradient
        return var

    def rebind(self, rows: Any, lod: LoD = NO_LOD) -> None:
        if self.rows is None and isinstance(rows, Tensor):
            if self.persistable:
                rows = rows.detach().clone(memory_format=torch.contiguous_format)
                rows.requires_grad_(rows.is_floating_point() and not self._stop_gradient)
            elif self._stop_gradient and self._declared is not VarBase._declared:
                rows = rows.detach()
        super().rebind(rows, lod)

    @property
    def name(self) -> str:
        if self._name is None:
            self._name = unique_name.generate("generated_var")
        return self._name

    @name.setter
    def name(self, new_name: str) -> None:
        self._name = new_name

    @property
    def spec(self) -> VarSpec:
        return spec_of(self.rows, self._declared)

    @property
    def shape(self) -> list[int]:  # type: ignore[override]
        return list(self.rows.shape if isinstance(self.rows, Tensor) else self.spec.shape)

    @property
    def dtype(self) -> VarType:
        rows = self.rows
        return VAR_TYPES[rows.dtype] if type(rows) is Tensor else self.spec.dtype

    @property
    def lod_level(self) -> int:
        return len(self.lod)

    @property
    def type(self) -> VarType:
        return _DENSE if type(self.rows) is Tensor else self.spec.kind

    @property
    def block(self) -> Block:  # type: ignore[override]
        return mode.tracer.program.global_block()

    @property
    def persistable(self) -> bool:
        return self._persistable

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        self._persistable = bool(persistable)

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients end here. Setting it also acts on the uses that were made before."""
        if isinstance(self.rows, Tensor) and self.rows.is_floating_point():
            return not self.rows.requires_grad
        return self._stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._stop_gradient, self.requires_grad = bool(stop), not stop

    def redeclare(self, **changes: Any) -> None:
        """Its value has the last word."""

    def _tensor(self) -> Tensor:
        if isinstance(self.rows, SparseRows):
            return self.rows.dense()
        if not isinstance(self.rows, Tensor):
            raise at_call_site(EnforceNotMet(f"{self.name!r} has no value: nothing has written it"))
        return self.rows

    def numpy(self) -> np.ndarray:
        """A copy of the value."""
        return as_fetched(self._tensor().numpy(force=True).copy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def value(self) -> ScopeVariable:
        """A handle whose `get_tensor()` reads and sets the value."""
        return ScopeVariable(_TensorHandle(self))

    def set_value(self, value: Any) -> None:
        """Take the numbers of an array or a variable of the same shape and dtype."""
        if not isinstance(value, np.ndarray | VarBase):
            raise AssertionError(
                f"set_value takes an array or a variable, not {type(value).__name__}"
            )
        new = value._tensor().detach() if isinstance(value, VarBase) else _tensor_of(value, None)
        if self.rows is None:
            self.rebind(new.clone())
            return
        old = self._tensor()
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise AssertionError(
                f"{self.name!r} is {describe(old)}, and cannot be set to {describe(new)}"
            )
        if self.mutable:
            old.data.copy_(new)
        else:
            self.rebind(new.to(old.device, copy=True).requires_grad_(old.requires_grad), self.lod)

    def detach(self) -> VarBase:
        """The same numbers, through which no gradient passes."""
        return self._bind(detach)

    def astype(self, dtype: Any) -> VarBase:
        """This variable, cast to another type."""
        return self._bind(_CAST, in_dtype=self.dtype, out_dtype=VarType.of(dtype))

    def _bind(self, op: Any, **attrs: Any) -> Any:
        if getattr(current_interpreter(), "builds_only", False):
            return mode.tracer.interpret(op, (self,), attrs, None, None)
        return bind(op, self, **attrs)

    def backward(self, backward_strategy: Any = None, retain_graph: bool = False) -> None:
        """Give each variable that this depends on its gradient, in place of the one that it had.

        A variable of any shape counts as the sum of its values. The operators on the way are
        freed, unless `retain_graph` is set.
        """
        try:
            tensor.backward(self, retain_graph)
        except EnforceNotMet as error:
            raise at_call_site(error) from None

    def gradient(self) -> Any:
        """A copy of the gradient, or None. A sparse one comes as its values and their rows."""
        grad = self.grad_value
        if isinstance(grad, SparseRows):
            return grad.values.numpy(force=True).copy(), grad.ids.numpy(force=True).copy()
        return None if grad is None else as_fetched(grad.numpy(force=True).copy())

    def _grad_ivar(self) -> VarBase | None:
        """The gradient as a variable. What is written to that becomes the gradient."""
        grad = self.grad_value
        if grad is None:
            return None
        ivar = _Gradient.wrap(grad)
        ivar.owner = self
        return ivar

    def clear_gradient(self) -> None:
        """Make the gradient zeros, if there is one."""
        self.zero_grad()

    def __len__(var) -> int:
        return var.shape[0]

    def _number(self) -> Any:
        rows = self._tensor()
        if rows.numel() != 1:
            raise AssertionError(f"a variable of shape {self.shape} is not one number")
        return rows.item()

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    __index__ = __int__

    def __bool__(self) -> bool:
        return self._number() > 0

    def __iter__(self) -> Iterator[VarBase]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, item: Any) -> VarBase:
        if type(item) is int and (found := self._unbound(item)):
            return found[0]
        items, shape = list(item) if isinstance(item, tuple) else [item], self.shape
        for place in [place for place, each in enumerate(items) if each is Ellipsis][:1]:
            items[place : place + 1] = [slice(None)] * (len(shape) - len(items) + 1)
        if len(items) > len(shape):
            raise IndexError(f"{len(items)} indices for a variable of shape {shape}")
        windows = [_window(each, size) for each, size in zip(items, shape)]
        starts, ends, strides = map(list, zip(*windows))
        dropped = [axis for axis, each in enumerate(items) if not isinstance(each, slice)]
        attrs = {"axes": [*range(len(items))], "starts": starts, "ends": ends}
        if set(strides) == {1}:
            return self._bind(_SLICE, **attrs, decrease_axis=dropped)
        attrs["infer_flags"] = [1] * len(items)  # The original crashes on a trace without them.
        return self._bind(_STRIDED_SLICE, **attrs, strides=strides, decrease_axis=dropped)

    def _unbound(self, index: int) -> list[VarBase]:
        """Each slice's gradient is as large as the whole, so a loop's slices are cut at once."""
        rows = self.rows
        if not (mode.may_fuse() and mode.tape_switch.on):
            return []
        if self.mutable or not (self.requires_grad and rows.ndim > 1 and torch.is_grad_enabled()):
            return []
        if self._items is None or self._items[0] is not rows:
            self._items = rows, []  # One slice is no loop yet.
            return []
        items = self._items[1]
        if not items and len(rows) <= _MOST_UNBOUND:
            items += rows.unbind()
        if not -len(items) <= index < len(items) or items[index] is None:
            return []
        item, items[index] = items[index], None
        return [VarBase.wrap(item)]

    def __neg__(var) -> VarBase:
        return var._bind(_SCALE, scale=-1.0)

    __add__ = __radd__ = _method("__add__", "elementwise_add", lambda number: (1.0, number))
    __sub__ = _method("__sub__", "elementwise_sub", lambda number: (1.0, -number))
    __rsub__ = _method("__rsub__", "elementwise_sub", lambda number: (-1.0, number))
    __mul__ = __rmul__ = _method("__mul__", "elementwise_mul", lambda number: (number, 0.0))
    __truediv__ = __div__ = _method("__truediv__", "elementwise_div")
    __rtruediv__ = __rdiv__ = _method("__rtruediv__", "elementwise_div")
    __pow__ = _method("__pow__", "elementwise_pow")
    __rpow__ = _method("__rpow__", "elementwise_pow")
    __floordiv__ = _method("__floordiv__", "elementwise_floordiv")
    __mod__ = _method("__mod__", "elementwise_mod")
    __eq__ = _method("__eq__", "equal")
    __ne__ = _method("__ne__", "not_equal")
    __lt__ = _method("__lt__", "less_than")
    __le__ = _method("__le__", "less_equal")
    __gt__ = _method("__gt__", "greater_than")
    __ge__ = _method("__ge__", "greater_equal")
    __hash__ = object.__hash__

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the numbers and the settings, but no history and no gradient."""
        dropped = ("_grad", "_freed", "_was_root", "_stopped", "_items")
        state = {name: value for name, value in vars(self).items() if name not in dropped}
        return state | {"rows": self.numpy(), "_stop_gradient": self.stop_gradient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, rows=_tensor_of(np.array(state["rows"]), None))
        self.stop_gradient = self._stop_gradient

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        if self.rows is None:
            return f"name {self.name}, shape: {self.shape}, not inited"
        return f"name {self.name}, dtype: {self.dtype} shape: {self.shape}\n{self.numpy()}"


class _Gradient(VarBase):
    owner: VarBase

    def rebind(self, rows: Any, lod: LoD = NO_LOD) -> None:
        self.rows = self.owner.grad_value = rows.detach() if isinstance(rows, Tensor) else rows


class ParamBase(VarBase, Parameter):
    """A parameter that holds its value. Optimizers overwrite that in place."""

    mutable = _persistable = True

    def __init__(self, shape: Sequence[int], dtype: Any, **kwargs: Any) -> None:
        self._name = kwargs.get("name") or unique_name.generate("_param_base")
        self._configure(shape, dtype, kwargs)
        self._declared = VarSpec(tuple(map(int, shape)), VarType.of(dtype))
        self._stop_gradient = bool(kwargs.get("stop_gradient"))


class _TensorHandle(LoDTensor):
    def __init__(self, var: VarBase) -> None:
        super().assign(var.rows, var.lod)
        self._var = var

    def assign(self, value: Any, lod: LoD = NO_LOD) -> None:
        if value is not self._var.rows:
            mode.tracer.assign(self._var, VarBase.wrap(to_device(value, mode.tracer.device)))
        self._var.lod = lod
        super().assign(self._var.rows, lod)


def _tensor_of(array: np.ndarray, place: Any) -> Tensor:
    """It shares the memory of a contiguous array on the CPU."""
    if not (array.flags.carray and array.ndim):
        array = np.array(array, order="C", ndmin=1)
    VarType.of(array.dtype)
    rows = torch.from_numpy(array)
    owner = place or mode.tracer
    return rows if owner is None or owner.device.type == "cpu" else to_device(rows, owner.device)


def _window(item: Any, size: int) -> tuple[int, int, int]:
    """The start, end and stride that a subscript takes from an axis."""
    if isinstance(item, slice):
        start, stop, step = item.indices(size)
        if not range(start, stop, step):
            return 0, 0, 1
        if step < 0:  # An end of -1 means past the front.
            return _kept(item.start, start, -1), _kept(item.stop, stop, -1), step
        return _kept(item.start, start, 0), _kept(item.stop, stop, _TO_THE_END), step
    try:
        index = operator.index(item)
    except TypeError:
        kind = type(item).__name__
        raise TypeError(f"a subscript holds integers and slices, not {kind}") from None
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for an axis of size {size}")
    return index, index + 1 or _TO_THE_END, 1


def _kept(given: Any, clamped: int, default: int) -> int:
    """A bound as it was written, so that a trace of it fits other sizes."""
    if given is None:
        return default
    return int(given) if abs(int(given)) < _TO_THE_END else clamped
