"""Branches that a whole batch takes or skips."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

from paddle._src.fluid.framework import Block, Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import in_dygraph_mode, require_static
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import (
    INTEGERS,
    check_callable,
    check_dtype,
    check_type,
    checked,
)
from paddle._src.fluid.layers.control_flow.blocks import (
    BlockGuard,
    append_owner,
    outer_variables,
    parent_of,
)
from paddle._src.fluid.layers.spellings import KEPT_PROGRAMS, KeepsPrograms
from paddle._src.fluid.layers.tensor.creation import assign, cast, fill_constant
from paddle._src.fluid.layers.utils import assert_same_structure, map_structure

Branch = Callable[[], Any]


class ConditionalBlock(KeepsPrograms):
    """Runs its block if a scalar condition is true, or else if no tensor that it reads is empty.

    Args:
        inputs: A list of variables, of which the first is the condition.
        is_scalar_condition: Whether it is that one boolean that decides.
    """

    @accepts_earlier(handled=KEPT_PROGRAMS)
    def __init__(
        self, inputs: Sequence[Variable], is_scalar_condition: bool = False, name: str | None = None
    ) -> None:
        require_static("ConditionalBlock")
        for each in inputs:
            check_type("ConditionalBlock", "each input", each, Variable)
        self.inputs = inputs
        self.is_scalar_condition = is_scalar_condition
        self.helper = LayerHelper("conditional_block", name=name)

    @contextmanager
    def block(self) -> Iterator[Block]:
        with self._in_own_programs(), BlockGuard(self.helper.main_program) as block:
            yield block
            self.complete()

    def complete(self) -> None:
        """Append the operator that runs the current block."""
        block = self.helper.main_program.current_block()
        read, written = outer_variables(block)
        inputs, scalar = {"Cond": list(self.inputs), "Input": read}, self.is_scalar_condition
        append_owner(
            block,
            "conditional_block",
            inputs,
            {"Out": written},
            "Scope",
            is_scalar_condition=scalar,
        )


def _only_if(condition: Variable) -> AbstractContextManager[Block]:
    return ConditionalBlock([condition], is_scalar_condition=True).block()


class Switch:
    """Inside `with Switch() as switch:`, runs the first `case` that holds, or else `default`.

    Args:
        name: A prefix for the names of the variables that it creates.

    >>> y = layers.zeros([1], "float32")
    >>> with layers.Switch() as switch:
    ...     with switch.case(y > 0):
    ...         _ = layers.assign(y - 1, y)
    ...     with switch.default():
    ...         _ = layers.assign(y + 5, y)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].item()
    5.0
    """

    def __init__(self, name: str | None = None) -> None:
        require_static("Switch")
        self.helper = LayerHelper("switch", name=name)
        self.inside_scope = False
        self._none_so_far: Variable | None = None

    def __enter__(self) -> Self:
        self.inside_scope = True
        return self

    def __exit__(self, exc_type: Any, exc_val: Any, exc_tb: Any) -> None:
        self.inside_scope = False

    def case(self, condition: Variable) -> AbstractContextManager[Block]:
        """A `with` block that runs if `condition`, of shape [1], holds and no earlier one did."""
        if not self.inside_scope:
            raise ValueError("Switch.case belongs inside `with Switch() as switch:`")
        check_dtype("Switch.case", "condition", condition, ["bool"])
        earlier, self._none_so_far = self._none_so_far, emit("logical_not", X=condition)
        if earlier is None:
            return _only_if(condition)
        self._none_so_far = emit("logical_and", X=earlier, Y=self._none_so_far)
        return _only_if(emit("logical_and", X=earlier, Y=condition))

    def default(self) -> AbstractContextManager[Block]:
        """A `with` block that runs if no case did."""
        if self._none_so_far is None:
            raise ValueError("Switch.default needs a case before it")
        return _only_if(self._none_so_far)


@checked(mask=("int32",))
def select_input(inputs: Sequence[Variable], mask: Variable) -> Variable:
    """The variable at position `mask`, an int32 of shape [1], in the list `inputs`."""
    check_type("select_input", "inputs", inputs, list, tuple)
    layer, first = LayerHelper("select_input"), inputs[0]
    out = layer.create_variable(dtype=first.dtype, shape=first.shape, type=first.type)
    return layer.emit("select_input", X=inputs, Mask=mask, Out=out)


@checked(mask=("int32",))
def select_output(input: Variable, outputs: Sequence[Variable], mask: Variable) -> Any:
    """Copy `input` into the variable at position `mask` of `outputs`, and return them all."""
    check_type("select_output", "input", input, Variable)
    check_type("select_output", "outputs", outputs, list, tuple)
    return emit("select_output", X=input, Mask=mask, Out=outputs)


@checked(pred=("bool",))
def cond(
    pred: Variable,
    true_fn: Branch | None = None,
    false_fn: Branch | None = None,
    name: str | None = None,
) -> Any:
    """Run the layers that one function or the other adds, and give that function's results.

    Both must return the same nest of variables, or nothing.

    Args:
        pred: A boolean of shape [1].
        true_fn, false_fn: Functions without arguments. In a program both are called at once, to
            build their branches, and only one branch runs.

    >>> x = layers.assign(np.float32([3]))
    >>> y = layers.cond(x > 0, lambda: x * 2, lambda: x - 1)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [6.0]
    """
    check_type("cond", "name", name, str, type(None))
    if in_dygraph_mode():
        taken = true_fn if pred else false_fn
        if taken is None:
            return None
        check_callable("cond", "each branch", taken)
        return taken()
    LayerHelper("cond", name=name)
    if_true = None if true_fn is None else _branch(pred, true_fn)
    if_false = None if false_fn is None else _branch(emit("logical_not", X=pred), false_fn)
    return _selected([if_false, if_true], lambda: cast(pred, "int32"))


def _selected(results: list[Any], make_mask: Callable[[], Variable]) -> Any:
    """Of the branches' results, those of the one at the mask's position."""
    if all(each is None for each in results):
        return None
    try:
        for other in results[:-1]:
            assert_same_structure(results[-1], other, check_types=False)
            map_structure(_require_both, results[-1], other)
    except ValueError as error:
        raise ValueError(
            f"Incompatible return values of true_fn and false_fn in cond: {error}"
        ) from None
    mask = make_mask()
    return map_structure(lambda *each: each[0] and select_input(each, mask), *results)


def _require_both(if_true: Variable | None, if_false: Variable | None) -> None:
    if (if_true is None) != (if_false is None):
        raise ValueError("one gives a variable where the other gives None")


def _branch(condition: Variable, function: Branch) -> Any:
    """Build a branch, and copy its results to variables that outlast it."""
    check_callable("cond", "each branch", function)

    def lifted(var: Variable | None) -> Variable | None:
        if var is None:
            return None
        check_type("cond", "each result of a branch", var, Variable)
        outer = parent_of(block).create_var(dtype=var.dtype, shape=var.shape, type=var.type)
        return assign(var, outer)

    with _only_if(condition) as block:
        return map_structure(lifted, function())


def case(
    pred_fn_pairs: Sequence[tuple[Variable, Branch]],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """Run the function of the first true predicate, or else `default`, or else the last one.

    Args:
        pred_fn_pairs: Pairs of a bool variable of shape [1] and a function without arguments. All
            the functions return the same structure of variables.
        default: The function for when no predicate holds.
        name: A prefix for the names of the variables that it creates.

    >>> x = layers.ones([1], "float32")
    >>> y = layers.case([(x < 0, lambda: x - 1), (x > 0, lambda: x + 1)])
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].item()
    2.0
    """
    LayerHelper("case", name=name)
    check_type("case", "pred_fn_pairs", pred_fn_pairs, list, tuple)
    pairs = _checked_pairs("case", pred_fn_pairs, Variable)
    return _first_that_holds(*_with_default("case", pairs, default))


@checked(branch_index=(*INTEGERS, "uint8"))
def switch_case(
    branch_index: Variable,
    branch_fns: Mapping[int, Branch] | Sequence[Any],
    default: Branch | None = None,
    name: str | None = None,
) -> Any:
    """Run the function with this index, or else `default`, or else that of the highest index.

    `branch_fns` is a dict, a list of (index, function) pairs, or a list of functions.

    Args:
        branch_index: The index, an integer of shape [1].

    >>> branches = {1: lambda: layers.ones([1], "int32"), 4: lambda: layers.zeros([1], "int32")}
    >>> y = layers.switch_case(layers.fill_constant([1], "int32", 1), branches)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [1]
    """
    LayerHelper("switch_case", name=name)
    check_type("switch_case", "branch_fns", branch_fns, list, tuple, dict)
    if branch_index.dtype.numpy.name != "int64":
        branch_index = cast(branch_index, "int64")
    given = list(branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns)
    numbered = list(enumerate(given)) if all(map(callable, given)) else given
    pairs = _checked_pairs("switch_case", numbered, int)
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"switch_case: an index is repeated in {[index for index, _ in pairs]}")
    pairs, default = _with_default("switch_case", pairs if default else sorted(pairs), default)

    def chosen(index: int) -> Variable:
        constant = fill_constant([1], "int64", index)
        return emit("equal", X=branch_index, Y=constant, stop_gradient=True)

    return _first_that_holds([(chosen(index), each) for index, each in pairs][::-1], default)


def _checked_pairs(layer: str, pairs: Sequence[Any], key_type: type) -> list[tuple[Any, Branch]]:
    for pair in pairs:
        if not (isinstance(pair, tuple) and len(pair) == 2):
            raise TypeError(f"{layer}: each branch is a tuple ({key_type.__name__}, function)")
        check_type(layer, "the first of each pair", pair[0], key_type)
        check_callable(layer, "the second of each pair", pair[1])
    return list(pairs)


def _with_default(
    layer: str, pairs: list[tuple[Any, Branch]], default: Branch | None
) -> tuple[list[tuple[Any, Branch]], Branch]:
    if default is None and pairs:
        return pairs[:-1], pairs[-1][1]
    check_callable(layer, "default", default)
    assert default is not None
    return pairs, default


def _first_that_holds(pairs: list[tuple[Variable, Branch]], otherwise: Branch) -> Any:
    """The branches stand side by side, where the original nests each in the one before."""
    for pred, _ in pairs:
        check_dtype("case", "each predicate", pred, ["bool"])
    if not pairs or in_dygraph_mode():
        return next((function for pred, function in pairs if pred), otherwise)()
    results, none_so_far, skipped = [], fill_constant([1], "bool", True), []
    for pred, function in pairs:
        results.append(_branch(emit("logical_and", X=none_so_far, Y=pred), function))
        none_so_far = emit("logical_and", X=none_so_far, Y=emit("logical_not", X=pred))
        skipped.append(cast(none_so_far, "int32"))
    results.append(_branch(none_so_far, otherwise))
    return _selected(results, lambda: emit("sum", X=skipped))
