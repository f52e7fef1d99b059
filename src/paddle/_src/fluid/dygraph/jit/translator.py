"""`@declarative` and `ProgramTranslator`: a function becomes a program for each kind of call."""

import re
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from types import MethodType
from typing import Any, ClassVar, Self

import numpy as np

from paddle._src.fluid.dygraph.jit import live_program
from paddle._src.fluid.dygraph.jit.calls import callee, undecorated, watch_layer
from paddle._src.fluid.dygraph.jit.guards import Guards, current_guards
from paddle._src.fluid.dygraph.jit.joining import Items, grows
from paddle._src.fluid.dygraph.jit.live_program import LiveProgram, chosen
from paddle._src.fluid.dygraph.jit.nests import items_of, leaves, mapped, rebuilt
from paddle._src.fluid.dygraph.jit.python_state import lost_names
from paddle._src.fluid.dygraph.jit.rewriting import rewritten_source
from paddle._src.fluid.dygraph.jit.symbolic import refuse
from paddle._src.fluid.dygraph.jit.values import as_array
from paddle._src.fluid.dygraph.layers import Layer
from paddle._src.fluid.framework import VarBase, Variable, in_dygraph_mode, mode
from refluid.core.interpreter import current_interpreter
from refluid.core.modes import is_transformed
from refluid.errors import EnforceNotMet, Unsupported
from refluid.formats.paths import StrPath
from refluid.ir import VarType

__all__ = ["ProgramTranslator", "declarative", "dygraph_to_static_func"]

Function = Callable[..., Any]
MOST_PROGRAMS = 128
# How many may differ only in the Python values that they read.
_MOST_VARIANTS = 8


@dataclass(frozen=True)
class _Input:
    """Stands for a variable or an array among the arguments."""

    shape: tuple[int, ...]
    dtype: VarType
    lod_level: int

    def for_any_batch(self) -> "_Input":
        shape = self.shape if self.shape == (1,) else (-1, *self.shape[1:])
        return _Input(shape, self.dtype, self.lod_level)


class ConcreteProgram:
    """What a function became, for one kind of arguments."""

    def __init__(self, function: Function, arguments: Any) -> None:
        self.function, self.arguments, self.guards = function, arguments, Guards()
        self.main_program, self.inputs = LiveProgram(), list[Variable]()
        self.startup_program = self.main_program.startup
        token = current_guards.set(self.guards)
        try:
            with self.main_program.building(), _explaining_lost_names():
                args, kwargs = given = mapped(self._feed, arguments)
                for each in getattr(function, "__self__", None), *leaves(given):
                    if isinstance(each, Layer):
                        watch_layer(each)
                before = list(map(id, leaves(given)))
                result = callee(function)(*args, **kwargs)
                if list(map(id, leaves(given))) != before:
                    refuse("a function that changes a list or a dict among its arguments")
                self.result = self._fetched(result)
        finally:
            current_guards.reset(token)
        self.outputs = [each for each in leaves(self.result) if isinstance(each, Variable)]
        self._fetches = tuple(dict.fromkeys(var.name for var in self.outputs))
        self._stopped = self.main_program.stopped()

    def _feed(self, given: Any) -> Any:
        if not isinstance(given, _Input):
            return given
        self.inputs.append(self.main_program.add_feed(f"feed_{len(self.inputs)}", **vars(given)))
        return self.inputs[-1]

    def _fetched(self, result: Any) -> Any:
        if grows(result):
            return as_array(result)
        if isinstance(result, list | tuple | dict):
            return rebuilt(result, [self._fetched(each) for each in items_of(result)])
        inside = leaves(vars(result)) if hasattr(result, "__dict__") else [result]
        if not isinstance(result, Variable) and any(map(_is_symbolic, inside)):
            refuse(f"variables returned in a {type(result).__name__}: use a tuple or a dict")
        return self.main_program._variable_for(result)

    def __call__(self, values: list[VarBase]) -> Any:
        for parameter in self.startup_program.all_parameters():
            refuse(f"a function that makes the parameter {parameter.name!r}: make it in __init__")
        program, feeds = self.main_program, {v.name: x for v, x in zip(self.inputs, values)}
        results = live_program.run(program.ir, program.state, feeds, self._fetches, self._stopped)
        found = dict(zip(self._fetches, results))

        def value_of(leaf: Any) -> Any:
            if not isinstance(leaf, Variable):
                return leaf
            if leaf.type == VarType.LOD_TENSOR_ARRAY:
                return [VarBase.wrap(*item) for item in found[leaf.name].rows]
            return found[leaf.name]

        return mapped(value_of, self.result)


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, Variable | Items) and not isinstance(value, VarBase)


@contextmanager
def _explaining_lost_names() -> Iterator[None]:
    lost_names.clear()
    try:
        yield
    except NameError as error:
        found = re.search(r"variable '(\w+)'", str(error))
        if not found or found[1] not in lost_names:
            raise
        message = f"cannot translate {found[1]!r} after a condition on a variable: "
        raise Unsupported(message + lost_names[found[1]]).with_traceback(
            error.__traceback__
        ) from None


def _key(nest: Any) -> Hashable:
    if isinstance(nest, list | tuple | dict):
        return type(nest), *(nest if isinstance(nest, dict) else ()), *map(_key, items_of(nest))
    if isinstance(nest, set):
        return frozenset(nest)
    # The program keeps its arguments alive, so no other object takes the id.
    return (type(nest), nest) if isinstance(nest, Hashable) else id(nest)


class ProgramCache:
    """The programs that were used last."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, list[ConcreteProgram]] = {}
        self._last: ConcreteProgram | None = None
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return sum(map(len, self._programs.values()))

    def program_for(self, function: Function, arguments: Any) -> ConcreteProgram:
        key = function, _key(arguments), bool(mode.tape_switch.on)
        with self._lock:
            variants = self._programs.pop(key, [])
            found = next((each for each in variants if each.guards.hold()), None)
            self._last = found or ConcreteProgram(function, arguments)
            others = [each for each in variants if each is not found]
            self._programs[key] = [self._last, *others[: _MOST_VARIANTS - 1]]
            while found is None and len(self) > MOST_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            return self._last

    def last(self) -> ConcreteProgram:
        if self._last is None:
            raise AssertionError("no function has been translated: call one under @declarative")
        return self._last


class ProgramTranslator:
    """The one switch of `@declarative`, and its programs. Every call gives the same object."""

    _instance: ClassVar[Any] = None
    enable_declarative: bool
    _program_cache: ProgramCache

    def __new__(cls) -> Self:
        if cls._instance is None:
            cls._instance = super().__new__(cls)
            cls.reset()
        return cls._instance

    @classmethod
    def get_instance(cls) -> Self:
        return cls()

    @classmethod
    def reset(cls) -> None:
        """Forget all programs, and switch translation on."""
        vars(cls()).update(enable_declarative=True, _program_cache=ProgramCache())

    def enable(self, enable_declarative: bool) -> None:
        """With False, decorated functions run as they are written."""
        if not isinstance(enable_declarative, bool):
            raise TypeError(f"enable takes a bool, not {type(enable_declarative).__name__}")
        self.enable_declarative = enable_declarative

    def _program(self, function: Function, arguments: Any) -> tuple[ConcreteProgram, list[VarBase]]:
        values: list[VarBase] = []

        def described(leaf: Any) -> Any:
            if not isinstance(leaf, VarBase | np.ndarray):
                return leaf
            values.append(value := leaf if isinstance(leaf, VarBase) else VarBase(leaf))
            return _Input(tuple(value.shape), value.dtype, value.lod_level)

        return self._program_cache.program_for(function, mapped(described, arguments)), values

    def get_output(self, dygraph_func: Function, *args: Any, **kwargs: Any) -> Any:
        """Call a function through its program. Arrays are taken as variables."""
        if not self.enable_declarative:
            return dygraph_func(*args, **kwargs)
        if not in_dygraph_mode():
            if any(isinstance(each, np.ndarray) for each in leaves((args, kwargs))):
                mode.require_dygraph("a call with arrays")
            return self.get_func(dygraph_func)(*args, **kwargs)
        if current_interpreter() != mode.tracer.interpret or is_transformed():
            # A trace must see each operator.
            args, kwargs = mapped(
                lambda x: VarBase(x) if isinstance(x, np.ndarray) else x, (args, kwargs)
            )
            return dygraph_func(*args, **kwargs)
        program, values = self._program(dygraph_func, (args, kwargs))
        return program(values)

    def get_func(self, dygraph_func: Function) -> Function:
        """The rewritten function, which adds its control flow to the current program."""
        if not self.enable_declarative:
            return dygraph_func

        @wraps(dygraph_func)
        def rewritten(*args: Any, **kwargs: Any) -> Any:
            if in_dygraph_mode():
                return dygraph_func(*args, **kwargs)
            with _explaining_lost_names():
                return callee(dygraph_func)(*args, **kwargs)

        return rewritten

    def get_program(self, dygraph_func: Function, *args: Any, **kwargs: Any) -> Any:
        """The main and startup programs for these arguments, and their inputs and outputs."""
        if not self.enable_declarative:
            return dygraph_func(*args, **kwargs)
        found = self._program(dygraph_func, (args, kwargs))[0]
        return found.main_program, found.startup_program, found.inputs, found.outputs

    def get_code(self, dygraph_func: Function) -> str:
        """The rewritten source."""
        function = dygraph_func.__func__ if isinstance(dygraph_func, MethodType) else dygraph_func
        source = rewritten_source(undecorated.get(function, function).__code__)
        if source is None:
            refuse(f"{function.__name__}, which is a generator or has no source file")
        return source

    def save_inference_model(
        self,
        dirname: StrPath,
        feed: Sequence[int] | None = None,
        fetch: Sequence[int] | None = None,
    ) -> None:
        """Save the function that was called last, in test mode and with its control flow.

        `feed` and `fetch` are positions, by default all. The model takes any batch size, unless
        Python needs that as a number: then it checks the shapes of its feeds.
        """
        last = self._program_cache.last()
        arguments = mapped(lambda x: x.for_any_batch() if type(x) is _Input else x, last.arguments)
        try:
            found = ConcreteProgram(last.function, arguments)
        except (Unsupported, EnforceNotMet, TypeError, ValueError, AssertionError):
            found = last
        program = found.main_program.clone()
        feeds, fetches = ([var.name for var in each] for each in (found.inputs, found.outputs))
        for name in feeds:
            program.global_block().var(name).ir.need_check_feed = True
        ports = chosen(feeds, feed or None), chosen(fetches, fetch or None)
        live_program.save(dirname, program, found.main_program.state, *ports)

    def get_program_cache(self) -> ProgramCache:
        return self._program_cache


def declarative(func: Function) -> Function:
    """Run a function or a `forward` as a compiled program, with its control flow on variables.

    Gradients reach its inputs and parameters. It is translated again for other shapes, dtypes or
    Python arguments, and when a Python value that it read has changed.

    Args:
        func: The function that it decorates.
    """

    @wraps(func)
    def translated(*args: Any, **kwargs: Any) -> Any:
        return ProgramTranslator().get_output(func, *args, **kwargs)

    undecorated[translated] = func
    return translated


def dygraph_to_static_func(func: Function) -> Function:
    """Let a function with Python's control flow on variables build a static program.

    Args:
        func: The function that it decorates.
    """

    @wraps(func)
    def translated(*args: Any, **kwargs: Any) -> Any:
        return ProgramTranslator().get_func(func)(*args, **kwargs)

    undecorated[translated] = func
    return translated
