"""`IrGraph` and its nodes: the interface through which passes edit a `Graph`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from paddle._src.fluid.framework import graph as graphs
from paddle._src.fluid.framework.descriptions import VarDesc
from paddle._src.fluid.framework.graph import Graph, Node
from paddle._src.fluid.framework.op_description import OpDesc
from paddle._src.fluid.framework.program import Program
from paddle._src.fluid.framework.variable import as_list
from refluid import ir
from refluid.ir import VarSpec, VarType


class IrNode:
    """A node of a graph. `inputs` and `outputs` are the nodes that it is linked to."""

    _kind: ClassVar[Node.Type | None] = None

    def __init__(self, node: Node) -> None:
        if not isinstance(node, Node) or self._kind not in (None, node.node_type()):
            raise AssertionError(f"{type(self).__name__} takes a core.Node of its own kind")
        self.node = node

    def name(self) -> str:
        return self.node.name()

    def node_type(self) -> Node.Type:
        return self.node.node_type()

    def var(self) -> Any:
        return self.node.var()

    def op(self) -> Any:
        return self.node.op()

    def id(self) -> int:
        return self.node.id()

    def is_op(self) -> bool:
        return self.node.is_op()

    def is_var(self) -> bool:
        return self.node.is_var()

    def is_ctrl_var(self) -> bool:
        return self.node.is_ctrl_var()

    def clear_inputs(self) -> None:
        self.node.clear_inputs()

    def remove_input_by_id(self, node_id: int) -> None:
        self.node.remove_input(node_id)

    def remove_input(self, node: IrNode) -> None:
        self.node.remove_input(node.node)

    def append_input(self, node: IrNode) -> None:
        self.node.append_input(node.node)

    def clear_outputs(self) -> None:
        self.node.clear_outputs()

    def remove_output_by_id(self, node_id: int) -> None:
        self.node.remove_output(node_id)

    def remove_output(self, node: IrNode) -> None:
        self.node.remove_output(node.node)

    def append_output(self, node: IrNode) -> None:
        self.node.append_output(node.node)

    @property
    def inputs(self) -> list[Any]:
        return list(map(_wrapped, self.node.inputs))

    @property
    def outputs(self) -> list[Any]:
        return list(map(_wrapped, self.node.outputs))


class IrVarNode(IrNode):
    """One value of a variable."""

    _kind = Node.Type.Variable

    def set_shape(self, shape: Sequence[int]) -> None:
        self.var().set_shape(shape)

    def persistable(self) -> bool:
        return self.var().persistable()

    def type(self) -> VarType:
        return self.var().type()

    def dtype(self) -> VarType:
        return self.var().dtype()

    def shape(self) -> list[int]:
        return self.var().shape()


class IrOpNode(IrNode):
    """An operator. Renaming an argument changes its description, and not its links."""

    _kind = Node.Type.Operation

    def rename_input(self, old_input_name: str, new_input_name: str) -> None:
        self.op()._rename_input(old_input_name, new_input_name)

    def rename_output(self, old_output_name: str, new_output_name: str) -> None:
        self.op()._rename_output(old_output_name, new_output_name)

    def input(self, name: str) -> list[str]:
        return self.op().input(name)

    def output(self, name: str) -> list[str]:
        return self.op().output(name)

    def set_type(self, new_type: str) -> None:
        self.op().set_type(new_type)

    def set_attr(self, name: str, val: Any) -> None:
        self.op()._set_attr(name, val)

    def input_arg_names(self) -> list[str]:
        return self.op().input_arg_names()

    def output_arg_names(self) -> list[str]:
        return self.op().output_arg_names()


def _wrapped(node: Node) -> Any:
    return IrOpNode(node) if node.is_op() else IrVarNode(node)


class IrGraph:
    """A program as a graph of operators and variables, which passes edit in place.

    Args:
        graph: As `core.Graph(program.desc)` gives it. The program itself is never changed.
        for_test: Whether passes should add operators in test mode.
    """

    def __init__(self, graph: Graph, for_test: bool = False) -> None:
        if not isinstance(graph, Graph):
            raise AssertionError(f"IrGraph takes a core.Graph, not {type(graph).__name__}")
        self.graph = graph
        self._for_test = for_test

    def clone(self) -> IrGraph:
        return IrGraph(self.graph.clone(), self._for_test)

    def is_test(self) -> bool:
        return self._for_test

    def to_program(self) -> Program:
        """A new program that computes what the graph does now."""
        return self.graph._to_program()

    def all_nodes(self) -> set[IrNode]:
        return set(map(_wrapped, self.graph.nodes()))

    def all_var_nodes(self) -> set[IrVarNode]:
        return {IrVarNode(node) for node in self.graph.nodes() if node.is_var()}

    def all_persistable_nodes(self) -> set[IrVarNode]:
        return {node for node in self.all_var_nodes() if node.var() and node.persistable()}

    def all_op_nodes(self) -> set[IrOpNode]:
        return {IrOpNode(node) for node in self.graph.nodes() if node.is_op()}

    def create_var_node(
        self, name: str, var_type: VarType, shape: Sequence[int], var_dtype: Any
    ) -> IrVarNode:
        spec = VarSpec(tuple(map(int, shape)), VarType.of(var_dtype), kind=VarType(var_type))
        return self.create_var_node_from_desc(graphs.lone_variable(ir.VarDesc(name, spec)))

    def create_persistable_node(
        self, name: str, var_type: VarType, shape: Sequence[int], var_dtype: Any
    ) -> IrVarNode:
        node = self.create_var_node(name, var_type, shape, var_dtype)
        node.var().set_persistable(True)
        return node

    def create_control_dep_var(self) -> IrVarNode:
        """A variable without a value, which only orders the operators that it links."""
        return IrVarNode(self.graph.create_control_dep_var())

    def create_var_node_from_desc(self, var_desc: VarDesc) -> IrVarNode:
        return IrVarNode(self.graph.create_var_node(var_desc))

    def create_op_node(
        self,
        op_type: str,
        attrs: Mapping[str, Any],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
    ) -> IrOpNode:
        """An operator over these nodes, by slot. `link_to` must still join it to them."""
        desc = OpDesc()
        desc.set_type(op_type)
        for name, value in attrs.items():
            desc._set_attr(name, value)
        for slots, fill in (inputs, desc.set_input), (outputs, desc.set_output):
            for slot, nodes in slots.items():
                fill(slot, [node.name() for node in as_list(nodes)])
        return self.create_op_node_from_desc(desc)

    def create_op_node_from_desc(self, op_desc: OpDesc) -> IrOpNode:
        return IrOpNode(self.graph.create_op_node(op_desc))

    def link_to(self, node_in: IrNode, node_out: IrNode) -> None:
        self._require_members(node_in, node_out)
        node_in.append_output(node_out)
        node_out.append_input(node_in)

    def update_input_link(
        self, old_input_node: IrNode, new_input_node: IrNode, op_node: IrOpNode
    ) -> None:
        """Make an operator read another variable."""
        self._require_members(old_input_node, new_input_node, op_node)
        old_input_node.remove_output(op_node)
        op_node.remove_input(old_input_node)
        self.link_to(new_input_node, op_node)
        op_node.rename_input(old_input_node.name(), new_input_node.name())

    def update_output_link(
        self, old_output_node: IrNode, new_output_node: IrNode, op_node: IrOpNode
    ) -> None:
        """Make an operator write another variable."""
        self._require_members(old_output_node, new_output_node, op_node)
        old_output_node.remove_input(op_node)
        op_node.remove_output(old_output_node)
        self.link_to(op_node, new_output_node)
        op_node.rename_output(old_output_node.name(), new_output_node.name())

    def safe_remove_nodes(self, remove_nodes: IrNode | Iterable[IrNode]) -> None:
        graphs.graph_safe_remove_nodes(self.graph, (each.node for each in as_list(remove_nodes)))

    def resolve_hazard(self) -> None:
        self.graph.resolve_hazard()

    def has_circle(self) -> bool:
        return graphs.has_circle(self.graph)

    def graph_num(self) -> int:
        return graphs.graph_num(self.graph)

    def topology_sort(self) -> list[IrNode]:
        return list(map(_wrapped, graphs.topology_sort(self.graph)))

    def build_adjacency_list(self) -> dict[IrNode, set[IrNode]]:
        adjacent = graphs.build_adjacency_list(self.graph)
        return {_wrapped(op): set(map(_wrapped, before)) for op, before in adjacent.items()}

    def draw(
        self, save_path: str, name: str, marked_nodes: Any = None, remove_ctr_var: bool = True
    ) -> None:
        """Write `name`.dot and `name`.pdf in a folder."""
        from pygraphviz import AGraph

        from refluid.formats.dot import label_text

        marked = {each.node for each in as_list(marked_nodes)}
        nodes = {each for each in self.graph.nodes() if not (remove_ctr_var and each.is_ctrl_var())}
        lines = []
        for node in sorted(nodes, key=Node.id):
            shape = "box" if node.is_op() else "ellipse"
            fill = " style=filled fillcolor=yellow" if node in marked else ""
            lines.append(f'n{node.id()} [label="{label_text(node.name())}" shape={shape}{fill}]')
            lines += (f"n{each.id()} -> n{node.id()}" for each in node.inputs if each in nodes)
        path = Path(save_path, f"{name}.dot").absolute()
        path.parent.mkdir(parents=True, exist_ok=True)
        text = "\n".join(["digraph G {", *lines, "}\n"])
        path.write_text(text, encoding="utf-8")
        path.with_suffix(".pdf").write_bytes(AGraph(string=text).draw(format="pdf", prog="dot"))

    def _require_members(self, *nodes: IrNode) -> None:
        for each in nodes:
            if self.graph.retrieve_node(each.id()) is not each.node:
                raise AssertionError(f"the node {each.name()!r} is not in this graph")

    def _find_node_by_name(self, nodes: Iterable[Any], node_name: str) -> Any:
        if found := [node for node in nodes if node.name() == node_name]:
            return found[-1]
        raise AssertionError(f"none of the nodes is named {node_name!r}")
