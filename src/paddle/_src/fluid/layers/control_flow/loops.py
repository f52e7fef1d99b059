"""Loops that run while a condition holds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import in_dygraph_mode, require_static
from paddle._src.fluid.framework.spellings import accepts_earlier
from paddle._src.fluid.layers.arguments import check_callable, check_dtype, check_type
from paddle._src.fluid.layers.control_flow.blocks import BlockGuard, append_owner, outer_variables
from paddle._src.fluid.layers.spellings import KEPT_PROGRAMS, KeepsPrograms
from paddle._src.fluid.layers.tensor.creation import assign
from paddle._src.fluid.layers.utils import assert_same_structure, flatten, map_structure
from refluid.core.shapes import product


class While(KeepsPrograms):
    """Repeats the layers inside `with loop.block():` for as long as `cond` is true.

    The block must write `cond`, and whatever else is to outlast an iteration, into outer variables.

    Args:
        cond: A bool variable of shape [1].
        is_test: The loop needs no gradient.
        name: A prefix for the names of the variables that it creates.

    >>> i, n = layers.zeros([1], "int64"), layers.fill_constant([1], "int64", 3)
    >>> going = layers.less_than(i, n)
    >>> with layers.While(going).block():
    ...     _ = layers.less_than(layers.increment(i), n, cond=going)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[i])[0].item()
    3
    """

    @accepts_earlier(["cond name"], handled=KEPT_PROGRAMS)
    def __init__(self, cond: Variable, is_test: bool = False, name: str | None = None) -> None:
        require_static("While")
        self.helper = LayerHelper("while", name=name)
        check_dtype("While", "cond", cond, ["bool"])
        # A counter may be compared with a fed bound, whose size is declared as unknown.
        if product(cond.shape) != 1 and not (cond.op and product(cond.shape) < 0):
            raise TypeError(f"a loop's condition must be one value, not of shape {cond.shape}")
        self.cond_var = cond
        self.is_test = is_test

    @contextmanager
    def block(self) -> Iterator[None]:
        """The loop's body, as a `with` block."""
        with self._in_own_programs(), BlockGuard(self.helper.main_program) as block:
            yield
        read, written = outer_variables(block)
        inputs = {"X": [x for x in read if x is not self.cond_var], "Condition": [self.cond_var]}
        outputs = {"Out": list(dict.fromkeys([self.cond_var, *written]))}
        append_owner(block, "while", inputs, outputs, "StepScopes", is_test=self.is_test)


def while_loop(
    cond: Callable[..., Variable],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> Sequence[Any]:
    """While `cond(*loop_vars)` holds, assign them `body(*loop_vars)`. Returns `loop_vars`.

    Args:
        cond: Takes the loop's variables, and returns a bool variable of shape [1].
        body: Takes them, and returns their next values in the same structure.
        loop_vars: A list of variables, or of nests of them.
        is_test: The loop needs no gradient.
        name: A prefix for the names of the variables that it creates.

    >>> [y] = layers.while_loop(lambda x: x < 5, lambda x: x * 2, [layers.ones([1], "int64")])
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].item()
    8
    """
    LayerHelper("while_loop", name=name)
    check_callable("while_loop", "cond", cond)
    check_callable("while_loop", "body", body)
    check_type("while_loop", "loop_vars", loop_vars, list, tuple)
    if not loop_vars:
        raise ValueError("while_loop: loop_vars is empty")
    running = cond(*loop_vars)
    if in_dygraph_mode():
        check_dtype("while_loop", "the result of cond", running, ["bool"])
        while running:
            results = body(*loop_vars)
            results = results if isinstance(results, list | tuple) else [results]
            if len(results) != len(loop_vars):
                raise ValueError(f"while_loop: body must return {len(loop_vars)} values")
            loop_vars, running = results, cond(*results)
        return loop_vars
    with While(running, is_test, name).block():
        # The body may edit the lists and dicts that it gets.
        results = body(*map_structure(lambda var: var, loop_vars))
        results = results if isinstance(results, list | tuple) else [results]
        try:
            assert_same_structure(results, loop_vars, check_types=False)
        except ValueError as error:
            raise ValueError(
                f"while_loop: body must return the like of loop_vars: {error}"
            ) from None
        still_running = cond(*results)
        assign_together([*flatten(results), still_running], [*flatten(loop_vars), running])
    return loop_vars


def assign_together(values: list[Any], targets: list[Variable]) -> None:
    """Assign as if all at once, so that a body can swap its variables."""
    overwritten: set[Variable] = set()
    sources = []
    for value, target in zip(values, targets):
        stale = isinstance(value, Variable) and value is not target and value in overwritten
        sources.append(assign(value) if stale else value)
        if value is not target:
            overwritten.add(target)
    for source, target in zip(sources, targets):
        assign(source, target)
