"""Variables: the names that a program's operators read and write."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterator, Sequence, Set, ValuesView
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from paddle._src.fluid.framework import descriptions, unique_name
from paddle._src.fluid.framework.arithmetic import Arithmetic
from paddle._src.fluid.framework.indexing import indexed
from refluid.formats.program import program_text
from refluid.ir import VarDesc, VarSpec, VarType, grad_name

if TYPE_CHECKING:
    from paddle._src.fluid.framework.block import Block
    from paddle._src.fluid.framework.operator import Operator


class Variable(Arithmetic):
    """A variable of a block. Making one with a name that the block has gives a new handle to it."""

    def __init__(
        self,
        block: Block,
        type: VarType = VarType.LOD_TENSOR,
        name: str | None = None,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        lod_level: int | None = None,
        capacity: int | None = None,
        persistable: bool | None = None,
        error_clip: Any = None,
        stop_gradient: bool = False,
        is_data: bool = False,
        need_check_feed: bool = False,
        belong_to_optimizer: bool = False,
        **kwargs: Any,
    ) -> None:
        name = unique_name.generate("_generated_var") if name is None else name
        name = name.decode() if isinstance(name, bytes) else name
        stated: dict[str, Any] = {"kind": VarType(type)}
        if shape is not None:
            stated["shape"] = _sizes(name, shape)
        if dtype is not None:
            stated["dtype"] = VarType.of(dtype)
        if lod_level is not None:
            stated["lod_level"] = lod_level
        new = VarDesc(name, VarSpec(**stated), bool(persistable), need_check_feed)
        self.ir = block.ir.vars.setdefault(name, new)
        for field, value in stated.items():
            _require_unchanged(name, field, getattr(self.ir.spec, field), value)
        if persistable is not None:
            _require_unchanged(name, "persistable", self.ir.persistable, persistable)
        self.block = block
        self.op: Operator | None = None
        self.error_clip = error_clip
        self._stop_gradient = stop_gradient
        self.is_data = is_data
        # Whether nothing checks its declared shape, or those of the variables that it comes from.
        self.shape_is_hint = not (self.ir.need_check_feed or self.ir.persistable)
        self.belong_to_optimizer = belong_to_optimizer
        block.vars[name] = self

    @property
    def name(self) -> str:
        """Its key in a feed, in a fetch list and in a scope."""
        return self.ir.name

    @name.setter
    def name(self, new_name: str) -> None:
        # As in 1.8.5, operators keep the old name. `Block._rename_var` changes them too.
        self.desc.set_name(new_name)
        self.block._sync_with_cpp()

    @property
    def desc(self) -> descriptions.VarDesc:
        return descriptions.VarDesc(self.block.desc, self.ir)

    @property
    def grad_name(self) -> str:
        return grad_name(self.name)

    @property
    def spec(self) -> VarSpec:
        return self.ir.spec

    @property
    def shape(self) -> tuple[int, ...]:
        """The declared sizes, with -1 for those that only a run knows."""
        return self.ir.spec.shape

    @property
    def dtype(self) -> VarType:
        """The type of its values, as a `core.VarDesc.VarType`."""
        return self.ir.spec.dtype

    @property
    def lod_level(self) -> int:
        """How deeply its sequences are declared to nest. A plain tensor has 0."""
        return self.ir.spec.lod_level

    @property
    def type(self) -> VarType:
        """Its kind, such as `LOD_TENSOR`, `SELECTED_ROWS` or `LOD_TENSOR_ARRAY`."""
        return self.ir.spec.kind

    @property
    def persistable(self) -> bool:
        """Whether its value stays in the scope between runs, as a parameter's does."""
        return self.ir.persistable

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        self.ir.persistable = bool(persistable)
        self.block.program.ir.bump_version()

    @property
    def stop_gradient(self) -> bool:
        """Whether gradients that are appended from now on end here."""
        return self._stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._stop_gradient = stop

    def redeclare(self, **changes: Any) -> None:
        """Change fields of the variable's spec, where a layer knows more than the shape rule."""
        self.ir.spec = replace(self.ir.spec, **changes)
        self.block.program.ir.bump_version()

    def _set_error_clip(self, error_clip: Any) -> None:
        self.error_clip = error_clip

    def __getitem__(self, item: Any) -> Variable:
        return indexed(self, item)

    def _needs_a_value(self, method: str) -> NoReturn:
        raise AssertionError(f"{method}() is for dygraph mode: a program's variable holds no value")

    def numpy(self) -> Any:
        self._needs_a_value("numpy")

    def set_value(self, value: Any) -> None:
        self._needs_a_value("set_value")

    def detach(self) -> Variable:
        self._needs_a_value("detach")

    def backward(self, backward_strategy: Any = None) -> None:
        self._needs_a_value("backward")

    def gradient(self) -> Any:
        self._needs_a_value("gradient")

    def clear_gradient(self) -> None:
        self._needs_a_value("clear_gradient")

    def _details(self) -> dict[str, Any]:
        return {"error_clip": self.error_clip, "stop_gradient": self.stop_gradient}

    def to_string(self, throw_on_error: bool, with_details: bool = False) -> str:
        details = self._details() if with_details else {}
        return program_text(self.ir) + "".join(f"{k}: {v}\n" for k, v in details.items())

    def __repr__(self) -> str:
        return self.to_string(True)

    # Public until 2018.
    set_error_clip = _set_error_clip


class Parameter(Variable):
    """A persistable variable that optimizers train."""

    regularizer: Any

    def __init__(
        self,
        block: Block,
        shape: Sequence[int],
        dtype: Any,
        type: VarType = VarType.LOD_TENSOR,
        **kwargs: Any,
    ) -> None:
        self._configure(shape, dtype, kwargs)
        kwargs["persistable"] = True
        super().__init__(block, type, shape=shape, dtype=dtype, **kwargs)

    def _configure(self, shape: Sequence[int], dtype: Any, kwargs: dict[str, Any]) -> None:
        if shape is None or dtype is None or not len(shape) or min(shape) < 0:
            raise ValueError(
                f"the parameter {kwargs.get('name')!r} needs a dtype and a shape that is fully "
                f"known, not {shape}: check the shape of the layer's input"
            )
        self.trainable: bool = kwargs.get("trainable", True)
        self.optimize_attr: dict[str, Any] = kwargs.get("optimize_attr", {"learning_rate": 1.0})
        self.regularizer = kwargs.get("regularizer")
        self.do_model_average: bool | None = kwargs.get("do_model_average")
        self.gradient_clip_attr: Any = kwargs.get("gradient_clip_attr")
        self.is_distributed = False

    def _details(self) -> dict[str, Any]:
        names = ("trainable", "optimize_attr", "regularizer", "do_model_average")
        return super()._details() | {name: getattr(self, name) for name in names}


def name_of(variable: Variable | str) -> str:
    """The name of a variable that may be given by its name."""
    if not isinstance(variable, Variable | str):
        raise TypeError(f"expected a Variable or its name, not {type(variable).__name__}")
    return variable if isinstance(variable, str) else variable.name


_COLLECTIONS = (list, tuple, dict, Set, ValuesView, Iterator, deque)


def as_list(items: Any) -> list[Any]:
    """An argument that may be None, one thing, or a collection of them."""
    if items is None:
        return []
    if isinstance(items, Variable):  # Asking the abstract classes takes ten times as long.
        return [items]
    return list(items) if isinstance(items, _COLLECTIONS) else [items]


def _sizes(name: str, shape: Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(-1 if size is None else operator.index(size) for size in shape)
    except TypeError:
        raise TypeError(f"the shape of {name!r} must be a list of integers, not {shape}") from None


def _require_unchanged(name: str, field: str, old: Any, new: Any) -> None:
    if old != new:
        raise ValueError(f"the variable {name!r} already exists with {field} {old}, not {new}")
