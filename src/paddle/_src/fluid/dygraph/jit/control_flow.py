"""`if`, `while` and `for`: as in Python, or as blocks of the program if a variable decides."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from paddle._src.fluid.dygraph.jit.joining import UNSET, Slot, grows
from paddle._src.fluid.dygraph.jit.nests import items_of, rebuilt
from paddle._src.fluid.dygraph.jit.python_state import PythonState
from paddle._src.fluid.dygraph.jit.symbolic import Number, as_dtype, filled, number, refuse
from paddle._src.fluid.dygraph.jit.values import Indexed, length
from paddle._src.fluid.framework import Block, Variable, default_main_program
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.control_flow.branches import ConditionalBlock, select_input
from paddle._src.fluid.layers.control_flow.loops import While
from refluid.ir import VarType

Thunk = Callable[[], Any]
# Once a variable may end a Python loop, a longer range goes on as a loop of the program.
_MOST_UNROLLED = 64
_MOST_FROM_AN_ITERATOR = 1024
_MOST_ATTEMPTS = 16


def truth(value: Any) -> Any:
    """A bool, or a variable that holds one."""
    if grows(value):
        return length(value) > 0
    if not isinstance(value, Variable):
        return bool(value)
    if any(size not in (1, -1) for size in value.shape):
        raise AssertionError(f"a variable of shape {list(value.shape)} is not one number")
    if tuple(value.shape) != (1,):
        flat = emit("reshape2", X=as_dtype(value, _numeric(value.dtype)), shape=[1])
        flat = flat[0] if isinstance(flat, tuple) else flat
        value = number(flat) if isinstance(value, Number) else flat
    if value.dtype == VarType.BOOL:
        return value
    return value != 0 if isinstance(value, Number) else value > 0


def _numeric(dtype: VarType) -> VarType:
    return VarType.INT32 if dtype == VarType.BOOL else dtype


def not_(condition: Any) -> Any:
    if isinstance(condition, Variable):
        return number(emit("logical_not", X=condition))
    return not condition


def and_(left: Any, right: Thunk) -> Any:
    return branch(truth(left), right, lambda: left)


def or_(left: Any, right: Thunk) -> Any:
    return branch(truth(left), lambda: left, right)


def before_raise() -> None:
    if default_main_program().current_block_idx:
        refuse("`raise` under a condition on a variable")


@contextmanager
def _inside(block: Block) -> Iterator[None]:
    program = block.program
    outer, program.current_block_idx = program.current_block_idx, block.idx
    try:
        yield
    finally:
        program.current_block_idx = outer


def _new_block() -> Block:
    program = default_main_program()
    block = program._create_block()
    program._rollback()
    return block


def _slots(nest: list[Any]) -> list[Slot]:
    found: list[Slot] = []
    _replaced(nest, found.append)
    return found


def _replaced(nest: Any, function: Callable[[Slot], Any], seen: tuple[int, ...] = ()) -> Any:
    """Containers without slots stay the same objects."""
    if isinstance(nest, Slot):
        return function(nest)
    if not isinstance(nest, list | tuple | dict) or id(nest) in seen:
        return nest
    old = items_of(nest)
    new = [_replaced(each, function, (*seen, id(nest))) for each in old]
    return nest if all(a is b for a, b in zip(old, new)) else rebuilt(nest, new)


def branch(condition: Any, if_true: Thunk, if_false: Thunk) -> Any:
    if not isinstance(condition, Variable):
        return if_true() if condition else if_false()
    _result_: Any = None

    def keep(value: Any) -> None:
        nonlocal _result_
        _result_ = value

    state, outer = PythonState(if_true, if_false, keep), default_main_program().current_block()
    before, blocks, ends = state.snapshot(), [], []
    # A branch may overwrite the condition.
    conditions, mask = [emit("assign", X=condition), not_(condition)], condition.astype("int32")
    for side in if_true, if_false:
        blocks.append(_new_block())
        with _inside(blocks[-1]):
            keep(side())
        ends.append(state.snapshot())
        state.restore(before)
    after = state.join(*ends)
    results: dict[Slot, list[Variable]] = {slot: [] for slot in _slots(after)}
    for index, block in enumerate(blocks):
        with _inside(block):
            for slot, targets in results.items():
                targets.append(slot.kind.holding(slot.values[index], outer))
            ConditionalBlock([conditions[index]], is_scalar_condition=True).complete()
    state.restore(_replaced(after, lambda s: s.kind.seen(select_input(results[s][::-1], mask))))
    return _result_


def _unless(flags: list[Any], otherwise: Thunk, stopped: Any = False) -> Any:
    if not flags:
        return otherwise()
    return branch(flags[0], lambda: stopped, lambda: _unless(flags[1:], otherwise, stopped))


def while_loop(stops: Thunk, test: Thunk, body: Thunk) -> None:
    """`stops` gives the flags of `break` and `return`."""
    while not isinstance(running := _unless(stops(), test), Variable):
        if not running:
            return
        body()
    state = PythonState(stops, test, body)
    program = default_main_program()
    outer, before = program.current_block(), state.snapshot()
    op_count, block_count, plan = len(outer.ops), len(program.blocks), before
    # Each attempt shows more of what the body changes, and so of what the loop must carry.
    for _ in range(_MOST_ATTEMPTS):
        slots = _slots(plan)
        carried = {slot: slot.kind.holding(slot.values[0], outer) for slot in slots}
        seen = {slot: slot.kind.seen(var) for slot, var in carried.items()}
        state.restore(start := _replaced(plan, seen.__getitem__))
        with While(flag := emit("assign", X=running)).block():
            body()
            again = as_dtype(_unless(stops(), test), VarType.BOOL)
            changes = state.join(start, state.snapshot())
            if (updates := _updates(plan, start, changes)) is not None:
                block = program.current_block()
                # Copies come first, because the body may have swapped its variables.
                new = {slot: slot.kind.holding(value, block) for slot, value in updates}
                emit("assign", X=again, Out=flag)
                for slot, value in new.items():
                    slot.kind.copy(value, carried[slot])
        if updates is not None:
            for slot, var in carried.items():
                slot.kind.seen(var)
            state.restore(start)
            return
        plan = _widened(plan, changes)
        while len(outer.ops) > op_count:
            outer._remove_op(len(outer.ops) - 1)
        del program.blocks[block_count:], program.ir.blocks[block_count:]
    refuse("a loop whose variables keep changing their types")


def _are_alike(first: Any, second: Any) -> bool:
    nests = isinstance(first, list | tuple | dict) and type(first) is type(second)
    return nests and len(first) == len(second)


def _updates(plan: Any, start: Any, changes: Any) -> list[tuple[Slot, Any]] | None:
    """The next value of each carried variable, or None if the body changes more than those."""
    if changes is start:
        return []
    if isinstance(changes, Slot):
        fits = isinstance(plan, Slot) and plan.kind == changes.kind
        return [(plan, changes.values[1])] if fits else None
    if not _are_alike(start, changes):
        return None
    if isinstance(plan, Slot):
        return []
    parts = list(map(_updates, items_of(plan), items_of(start), items_of(changes)))
    return None if None in parts else [update for part in parts for update in part or ()]


def _widened(plan: Any, changes: Any) -> Any:
    """The values before the loop, with a slot for each that is now known to change."""
    if plan is changes:
        return plan
    if isinstance(changes, Slot):
        first = _replaced(plan, lambda slot: slot.values[0])
        return Slot(changes.kind, (first, None))
    if changes is UNSET or plan is UNSET:
        return changes
    if _are_alike(plan, changes):
        return rebuilt(plan, list(map(_widened, items_of(plan), items_of(changes))))
    return plan


@dataclass
class Range:
    """A `range` of which a variable gives a bound."""

    start: Any
    stop: Any
    step: Any

    def __iter__(self) -> Iterator[int]:
        refuse("a range of a variable, except directly in a `for` statement")


def range_(*bounds: Any) -> Any:
    if not any(isinstance(each, Variable) for each in bounds):
        return range(*bounds)
    whole = [
        number(each.astype("int64")) if isinstance(each, Variable) else each for each in bounds
    ]
    return Range(0, whole[0], 1) if len(whole) == 1 else Range(*[*whole, 1][:3])


def for_loop(stops: Thunk, items: Any, body: Callable[[Any], None]) -> None:
    if isinstance(items, Range):
        return _count(stops, items, body)
    if grows(items) or isinstance(items, Variable):
        rows = items
        return for_loop(stops, range_(length(rows)), lambda index: body(Indexed(rows)[index]))
    iterator, guarded = iter(items), 0
    while not any(flag is True for flag in stops()):
        if not (found := list(islice(iterator, 1))):
            return None
        if any(isinstance(flag, Variable) for flag in stops()):
            guarded += 1
            if isinstance(items, range) and len(items) > _MOST_UNROLLED:
                return _count(stops, Range(found[0], items.stop, items.step), body)
            if guarded > _MOST_FROM_AN_ITERATOR and not isinstance(items, Sized):
                refuse("a loop over an endless iterator that a variable ends: use `while`")
        _unless(stops(), lambda: body(found[0]), None)
    return None


def _count(stops: Thunk, bounds: Range, body: Callable[[Any], None]) -> None:
    index, stop, step = bounds.start, bounds.stop, bounds.step
    index = index if isinstance(index, Variable) else number(filled(index, VarType.INT64))

    def advance() -> None:
        nonlocal index
        body(index)
        index = index + step

    while_loop(stops, lambda: truth((stop - index) * step > 0), advance)
