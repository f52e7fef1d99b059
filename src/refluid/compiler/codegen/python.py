"""Writes a list of nodes as one Python function.

Values become local variables, loops become `while`, and a LoD that is only passed along costs
nothing. The source holds only names made here, never text from the program.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any

import torch

from refluid.compiler.graph import Argument, Node, Value, last_uses
from refluid.core.signatures import Slot
from refluid.core.values import Ragged
from refluid.errors import Unsupported
from refluid.ir import NO_LOD

# Wraps an operator's call, to time it or to check its results.
Hook = Callable[[Node, Callable[..., Any]], Callable[..., Any]]
# Python refuses more than 20.
MAX_LOOP_NESTING = 16
# Python refuses more than 100 levels of indentation. Deeper branches test a flag on each line.
_DEEPEST_BRANCH = 64
# Under this name, a frame of generated code has the table of its nodes.
NODE_AT_LINE = "_node_at_line"
_UNSET = ("None", "NO_LOD")


@dataclass(frozen=True)
class GeneratedCode:
    """Generated code that takes and returns lists of run-time values."""

    code: CodeType
    calls: dict[str, tuple[Node, Callable[..., Any]]]
    node_at_line: dict[int, Node]
    locals: dict[Value, tuple[str, str]]

    def function(self, hooks: Iterable[Hook] = ()) -> Callable[..., list[Any]]:
        namespace: dict[str, Any] = {"Ragged": Ragged, "NO_LOD": NO_LOD, "new": tuple.__new__}
        namespace[NODE_AT_LINE] = self.node_at_line
        for name, (node, call) in self.calls.items():
            for hook in hooks:
                call = hook(node, call)
            namespace[name] = call
        exec(self.code, namespace)
        return namespace["plan"]


def generate(
    parameters: Sequence[Iterable[Value]],
    nodes: Sequence[Node],
    results: Sequence[Value],
    device: torch.device,
) -> GeneratedCode:
    """A function with one argument for each group of parameters."""
    writer = _Writer(device)
    writer.line(0, f"def plan({', '.join(f'group{i}' for i in range(len(parameters)))}):")
    for index, group in enumerate(parameters):
        writer.line(1, f"[{', '.join(map(writer.new_pair, group))}] = group{index}")
    writer.region(nodes, results, depth=1, loops=0)
    writer.line(1, f"return [{', '.join(map(writer.ragged, results))}]")
    code = compile("\n".join(writer.lines), "<refluid plan>", "exec")
    return GeneratedCode(code, writer.calls, writer.node_at_line, writer.locals)


class _Writer:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.lines: list[str] = []
        self.calls: dict[str, tuple[Node, Callable[..., Any]]] = {}
        self.node_at_line: dict[int, Node] = {}
        # The expressions for each value's data and LoD. A value that is not here was never set.
        self.locals: dict[Value, tuple[str, str]] = {}
        self._numbers = itertools.count()
        self._flag = ""

    def line(self, depth: int, text: str, node: Node | None = None) -> None:
        self.lines.append(" " * depth + (f"if {self._flag}: {text}" if self._flag else text))
        if node:
            self.node_at_line[len(self.lines)] = node

    def new_data(self, value: Value, lod: str) -> str:
        self.locals[value] = (f"v{next(self._numbers)}", lod)
        return self.locals[value][0]

    def new_pair(self, value: Value) -> str:
        self.new_data(value, f"l{next(self._numbers)}")
        return self.pair(value)

    def _local(self, value: Value | None) -> tuple[str, str]:
        return self.locals.get(value, _UNSET) if value else _UNSET

    def pair(self, value: Value) -> str:
        return "({}, {})".format(*self._local(value))

    def ragged(self, value: Value) -> str:
        return f"new(Ragged, {self.pair(value)})"  # It skips the constructor's Python frame.

    def region(self, nodes: Sequence[Node], kept: Sequence[Value], depth: int, loops: int) -> None:
        """Write the nodes, and free each value that they give after its last use."""
        last_use = last_uses(nodes) | dict.fromkeys(kept, len(nodes))
        expiring: dict[int, list[str]] = {}
        for position, node in enumerate(nodes):
            if node.body:
                self._block(node, depth, loops + node.body.repeats)
            else:
                outputs = map(partial(self._target, node), node.op.outputs, node.outputs)
                call = self._call(node)
                self.line(depth, f"{', '.join(outputs) or '_'} = {call}", node)
            for value in node.results():
                expiring.setdefault(last_use.get(value, position), []).append(self.locals[value][0])
            if position in expiring:
                self.line(depth, f"del {', '.join(expiring[position])}")

    def _block(self, node: Node, depth: int, loops: int) -> None:
        assert node.body is not None
        if loops > MAX_LOOP_NESTING:
            raise Unsupported(f"loops can be nested at most {MAX_LOOP_NESTING} deep")
        carries = node.carries
        carried = ", ".join(self.new_pair(carry.inside) for carry in carries)
        self.locals.update((carry.result, self.locals[carry.inside]) for carry in carries)
        self.line(depth, f"[{carried}] = [{', '.join(self.pair(c.initial) for c in carries)}]")
        outer_flag, self._flag = self._flag, ""
        condition = f"{outer_flag} and {self._call(node)}" if outer_flag else self._call(node)
        if node.body.repeats or depth < _DEEPEST_BRANCH:
            self.line(depth, f"{'while' if node.body.repeats else 'if'} {condition}:", node)
            depth += 1
        else:
            flag = f"c{next(self._numbers)}"
            self.line(depth, f"{flag} = {condition}", node)
            self._flag = flag
        finals = [carry.final for carry in carries]
        self.region(node.body.nodes, finals, depth, loops)
        self.line(depth, f"[{carried}] = [{', '.join(map(self.pair, finals))}]")
        self._flag = outer_flag

    def _call(self, node: Node) -> str:
        defaults = node.op.defaults
        given = {k: v for k, v in node.attrs.items() if k not in defaults or v != defaults[k]}
        if node.op.takes_device:
            given["device"] = self.device
        name, function = f"f{len(self.calls)}", node.op if node.op.kernels else node.op.reference
        self.calls[name] = (node, partial(function, **given) if given else function)
        return f"{name}({', '.join(map(self._argument, node.op.inputs, node.inputs))})"

    def _argument(self, slot: Slot, argument: Argument) -> str:
        if isinstance(argument, list):
            return f"[{', '.join(self._argument(slot, value) for value in argument)}]"
        if slot.ragged and argument is not None:
            return self.ragged(argument)
        return self._local(argument)[0]

    def _target(self, node: Node, slot: Slot, argument: Argument) -> str:
        if not argument:
            return "_"
        values = argument if slot.many else [argument]
        sources = node.op.lod_sources(slot, node.inputs, len(values))

        def target(value: Value | None, source: Value | None) -> str:
            if value is None:
                return "_"
            return (
                self.new_pair(value)
                if slot.ragged
                else self.new_data(value, self._local(source)[1])
            )

        targets = ", ".join(map(target, values, sources))
        return f"[{targets}]" if slot.many else targets
